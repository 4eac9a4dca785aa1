//! The splitter and the reader, on chosen and on random input.

use fastrand::Rng;

use super::split::Splitter;
use super::*;
use crate::event::Format;
use crate::proofs::effort;

/// Each piece, with `!` before an invalid one, when the input arrives `step` bytes at a time.
fn split(input: &[u8], format: Format, splits_arrays: bool, step: usize) -> Vec<Vec<u8>> {
    let mut splitter = Splitter::new(format, splits_arrays);
    let mut pieces = Vec::new();
    let mut used = 0;
    for (arrived, is_last) in (step..input.len())
        .step_by(step)
        .chain([input.len()])
        .map(|n| (n, false))
        .chain([(input.len(), true)])
    {
        used += splitter.split(&input[used..arrived], is_last, &mut |piece| {
            pieces.push(
                [
                    if piece.problem.is_some() {
                        &b"!"[..]
                    } else {
                        b""
                    },
                    piece.payload,
                ]
                .concat(),
            );
        });
    }
    assert_eq!(used, input.len());
    pieces
}

#[track_caller]
fn assert_splits(input: &str, splits_arrays: bool, expected: &[&str]) {
    for step in [1, 3, 4096] {
        let pieces = split(input.as_bytes(), Format::Json, splits_arrays, step);
        assert_eq!(
            pieces
                .iter()
                .map(|piece| String::from_utf8_lossy(piece))
                .collect::<Vec<_>>(),
            expected,
            "{step} at a time"
        );
    }
}

#[test]
fn values_keep_their_bytes_unless_they_span_lines() {
    assert_splits(
        " {\"a\": 1.10, \"a\" :1e400}\r\n\n \n7\n\"x\"",
        false,
        &["{\"a\": 1.10, \"a\" :1e400}", "7", "\"x\""],
    );
    assert_splits(
        "{\n  \"a b\": [\n    \"\\\" \\\\\",\r\n 2 ]\n}\n",
        false,
        &["{\"a b\":[\"\\\" \\\\\",2]}"],
    );
    assert_splits(
        "[\n{\"a\":1},\n{\"a\":2}\n]\n",
        false,
        &["[{\"a\":1},{\"a\":2}]"],
    );
    assert_splits("{}{} 3\n\u{feff}[]\n", false, &["{}", "{}", "3", "[]"]);
}

#[test]
fn a_broken_line_costs_that_line_alone() {
    assert_splits(
        "1\noops\n2\n{\"a\":1} x\n3",
        false,
        &["1", "!oops", "2", "!{\"a\":1} x", "3"],
    );
    assert_splits(
        "{\"cut\":\n{\"n\":3}\n{\"n\":4}\n",
        false,
        &["!{\"cut\":", "{\"n\":3}", "{\"n\":4}"],
    );
    assert_splits("{\"cut\":\"ab\n42\n", false, &["!{\"cut\":\"ab", "42"]);
    assert_splits(
        "{\"a\":oops}\n  {\"n\":2}\n",
        false,
        &["!{\"a\":oops}", "{\"n\":2}"],
    );
    assert_splits(
        "1,\n2026-01-01 boot\ntruefalse\n{\"n\":",
        false,
        &["!1,", "!2026-01-01 boot", "!truefalse", "!{\"n\":"],
    );
    assert_eq!(
        split(b"\"\xff\"\n1\n", Format::Json, false, 9),
        [&b"!\"\xff\""[..], b"1"]
    );
}

#[test]
fn no_piece_of_a_broken_pretty_value_becomes_an_event() {
    let broken = "{\n  \"a\": oops,\n  \"b\": [\n    1,\n    2\n  ]\n}";
    assert_splits(
        &format!("{broken}\n{{\n  \"ok\": 1\n}}\n"),
        false,
        &[&format!("!{broken}"), "{\"ok\":1}"],
    );
    assert_splits(
        "{ oops\n  \"b\"\n}\n[1]\n",
        false,
        &["!{ oops\n  \"b\"\n}", "[1]"],
    );
    assert_splits(
        "{\n  \"a\": 1\n} x\n{}",
        false,
        &["!{\n  \"a\": 1\n} x", "{}"],
    );
}

#[test]
fn nesting_is_limited_to_128() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let in_a_string = format!("\"{}\"", "[".repeat(500));
    assert_splits(
        &format!("{}\n{}\n{in_a_string}", nested(128), nested(129)),
        false,
        &[&nested(128), &format!("!{}", nested(129)), &in_a_string],
    );
}

#[test]
fn arrays_are_split_and_the_elements_before_a_break_stand() {
    assert_splits(
        "[1, {\"a\": [2]},\n {\n\"b\": 3\n}]\n[]\n{}",
        true,
        &["1", "{\"a\": [2]}", "{\"b\":3}", "{}"],
    );
    assert_splits("[1,{\"a\":", true, &["1", "!{\"a\":"]);
    assert_splits("[1,23", true, &["1", "!23"]);
    assert_splits("[1,oops,3]\n[4]", true, &["1", "!oops,3]", "4"]);
    assert_splits("[{}\n{\"n\":2}\n", true, &["{}", "!", "{\"n\":2}"]);
    assert_splits("[1,]", true, &["1", "!]"]);
    assert_splits("[true,12x]", true, &["true", "!12x]"]);
}

fn random_input(rng: &mut Rng) -> Vec<u8> {
    const PARTS: [&[u8]; 24] = [
        b"{",
        b"}",
        b"[",
        b"]",
        b",",
        b":",
        b"\"",
        b"\\",
        b"\n",
        b"\n",
        b"\r\n",
        b" ",
        b"  ",
        b"1",
        b"-2.5e3",
        b"true",
        b"x",
        b"\xff",
        b"\"k\":",
        b"\"a b\"",
        b"{\"n\":1}\n",
        b"[1,2,\n3]\n",
        b"{\n  \"a\": [\n    1\n  ]\n}\n",
        b"[{},{}]",
    ];
    (0..rng.usize(..24))
        .flat_map(|_| PARTS[rng.usize(..PARTS.len())])
        .copied()
        .collect()
}

#[test]
fn random_input_loses_nothing_and_splits_the_same_however_it_arrives() {
    let ink = |bytes: &[u8]| {
        bytes
            .iter()
            .copied()
            .filter(|byte| !byte.is_ascii_whitespace() && *byte != b'!')
            .collect::<Vec<_>>()
    };
    for seed in 0..20_000 * effort() {
        let mut rng = Rng::with_seed(seed);
        let input = random_input(&mut rng);
        let splits_arrays = rng.bool();
        let pieces = split(&input, Format::Json, splits_arrays, 4096);
        let shown = input.escape_ascii();
        assert_eq!(
            split(&input, Format::Json, splits_arrays, rng.usize(1..8)),
            pieces,
            "{shown}"
        );
        assert!(
            splits_arrays || ink(&pieces.concat()) == ink(&input),
            "{shown}"
        );
        for event in pieces.iter().filter(|piece| !piece.starts_with(b"!")) {
            assert!(
                serde_json::from_slice::<&serde_json::value::RawValue>(event).is_ok()
                    && !event.contains(&b'\n'),
                "{shown}"
            );
        }
    }
}

fn read(inputs: &[Vec<u8>], options: &ReadOptions) -> (Vec<Vec<u8>>, Chunk) {
    let sources = inputs
        .iter()
        .map(|bytes| Source::Bytes {
            name: "in",
            bytes: bytes.clone(),
        })
        .collect();
    let mut chunk = Chunk::default();
    Reader::new(sources, options.clone()).fill(&mut chunk, usize::MAX);
    (
        (0..chunk.frames.len())
            .map(|n| chunk.frames.event(n).payload)
            .collect(),
        chunk,
    )
}

#[test]
fn resuming_after_any_event_gives_exactly_the_rest() {
    for seed in 0..500 * effort() {
        let mut rng = Rng::with_seed(seed);
        let inputs = [random_input(&mut rng), random_input(&mut rng)];
        let format = [Format::Json, Format::Json, Format::Lines, Format::Raw][rng.usize(..4)];
        let options = ReadOptions {
            format,
            splits_arrays: format == Format::Json && rng.bool(),
            max_event_bytes: 9999,
            ..ReadOptions::default()
        };
        let (all, chunk) = read(&inputs, &options);
        for (stored, skip) in (1..).zip(chunk.marks).chain([(all.len(), chunk.end)]) {
            let shown = inputs
                .each_ref()
                .map(|input| input.escape_ascii().to_string());
            assert_eq!(
                read(
                    &inputs,
                    &ReadOptions {
                        skip,
                        ..options.clone()
                    }
                )
                .0,
                all[stored..],
                "{shown:?} from {skip:?}, {}",
                options.splits_arrays
            );
        }
    }
}

#[test]
fn the_size_limit_is_exact_and_an_event_over_it_can_be_skipped() {
    let options = ReadOptions {
        max_event_bytes: 20_000,
        ..ReadOptions::default()
    };
    let line = |bytes: usize| format!("\"{}\"\r\n", "a".repeat(bytes - 2));
    for over in [20_001, 900_000] {
        let input = [format!("{}{}3\n", line(20_000), line(over)).into_bytes()];
        let (stored, chunk) = read(&input, &options);
        assert!(
            chunk
                .ending
                .unwrap()
                .unwrap_err()
                .message
                .contains("in line 2")
        );
        assert_eq!(
            (stored.len(), chunk.end),
            (
                1,
                InputPosition {
                    lines: 1,
                    events: 0
                }
            )
        );
        assert_eq!(
            read(
                &input,
                &ReadOptions {
                    skip: InputPosition {
                        lines: 2,
                        events: 0
                    },
                    ..options.clone()
                }
            )
            .0,
            [b"3"]
        );
    }
}
