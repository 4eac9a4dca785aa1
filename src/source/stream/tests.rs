//! The splitter and the reader, on chosen and on random input.

use fastrand::Rng;

use super::chunk::ChunkLimit;
use super::json::{self, Parsed};
use super::parser::{InputState, Parser};
use super::piece::{Piece, Sink};
use super::split::Splitter;
use super::*;
use crate::event::Format;
use crate::proofs::effort;

/// Each piece, with `!` before an invalid one.
#[derive(Default)]
struct Pieces(Vec<Vec<u8>>);

impl Sink for Pieces {
    fn push(&mut self, piece: Piece<'_>) {
        match piece.problem {
            Some(_) => self.0.push([b"!", piece.payload].concat()),
            None => self.0.push(piece.payload.to_vec()),
        }
    }

    fn is_full(&self) -> bool {
        false
    }
}

/// The pieces of the input when it arrives `step` bytes at a time.
fn split_with(splitter: &mut Splitter, input: &[u8], step: usize) -> Vec<Vec<u8>> {
    let mut pieces = Pieces::default();
    let mut used = 0;
    for start in (0..input.len()).step_by(step) {
        let arrived = &input[used..input.len().min(start + step)];
        used += splitter
            .split(arrived, InputState::Open, &mut pieces)
            .used_bytes;
    }
    used += splitter
        .split(&input[used..], InputState::Ended, &mut pieces)
        .used_bytes;
    assert_eq!(used, input.len());
    pieces.0
}

fn split(input: &[u8], format: Format, splits_arrays: bool, step: usize) -> Vec<Vec<u8>> {
    split_with(&mut Splitter::new(format, splits_arrays), input, step)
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
fn no_piece_of_a_broken_value_without_indentation_becomes_an_event() {
    for broken in [
        "{\n\"a\": NaN,\n\"b\": [\n{\"c\":1},\n{\"c\":2}\n]\n}",
        "{\"a\": NaN, \"b\": [\n{\"c\":1},\n{\"c\":2}\n]}",
        "{\"a\": NaN,\n\"b\":\n{\n\"c\":1\n}\n}",
        "[\n{\"c\":1}\n{\"c\":2}\n]",
    ] {
        let input = format!("{broken}\n{{\"ok\":1}}\n");
        assert_splits(&input, false, &[&format!("!{broken}"), "{\"ok\":1}"]);
    }
    assert_splits("[\n{},\n{}\n", false, &["![\n{},\n{}"]);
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
    assert_splits("[1,oops,3]\n[4]", true, &["1", "!oops", "3", "4"]);
    assert_splits("[{}\n{\"n\":2}\n", true, &["{}", "!", "{\"n\":2}"]);
    assert_splits("[1,]", true, &["1", "!]"]);
    assert_splits("[true,12x]", true, &["true", "!12x"]);
    assert_splits("[{\"a\":[NaN,{}]},{}]", true, &["!{\"a\":[NaN,{}]}", "{}"]);
    assert_splits("[\n  {}\n  {}\n]", true, &["{}", "!", "{}"]);
    assert_splits(
        "[\n{\"a\":\"cut,\n{\"b\":2},\n{\"c\":3}\n]\n",
        true,
        &["!{\"a\":\"cut,", "{\"b\":2}", "{\"c\":3}"],
    );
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
    let visible = |bytes: &[u8]| {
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
            splits_arrays || visible(&pieces.concat()) == visible(&input),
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

#[test]
fn broken_input_is_read_a_few_times_at_most() {
    let cut = "{\"id\":7,\"data\":\n";
    for (input, count) in [
        (cut.repeat(5000), 5000),
        (cut.repeat(5000) + "oops\n", 5000),
        ((cut.repeat(100) + "oops\n").repeat(50), 5000),
        ("{\"a\":[1,\n".repeat(5000), 5000),
        ("[1,{\"a\":\n".repeat(5000), 5000),
        (
            "{\"a\":\n".repeat(5000) + "1" + &"}\n".repeat(5000),
            2 * (5000 - json::MAX_DEPTH),
        ),
        ("{\"a\":[\n".repeat(60) + &"1,\n".repeat(20_000), 60),
    ] {
        for splits_arrays in [false, true] {
            let mut splitter = Splitter::new(Format::Json, splits_arrays);
            let pieces = split_with(&mut splitter, input.as_bytes(), 32 << 10);
            let broken = pieces.iter().filter(|piece| piece.starts_with(b"!"));
            assert_eq!(broken.count(), count, "{input:.30}");
            let wasted = splitter.parser.wasted_bytes;
            assert!(wasted < 4 * input.len(), "{wasted} for {input:.30}");
        }
    }
}

#[test]
fn remembering_a_failure_never_changes_which_values_are_valid() {
    const LINES: [&str; 10] = [
        "[\n",
        "[\n",
        "{\"a\":\n",
        "[1,\n",
        "[\"]\\\"\",\n",
        "]\n",
        "]\n",
        "[]\n",
        "1}\n",
        "x]\n",
    ];
    for seed in 0..200 * effort() {
        let mut rng = Rng::with_seed(seed);
        let mut input = String::new();
        for _ in 0..6 {
            let count = [1, 2, 64, 127, 130][rng.usize(..5)];
            input += &LINES[rng.usize(..LINES.len())].repeat(count);
        }
        let mut parser = Parser::default();
        let mut position = 0;
        for line in input.split_inclusive('\n') {
            let rest = &input.as_bytes()[position..];
            let parsed = parser.parse(rest, position as u64, InputState::Ended);
            match json::parse(rest) {
                Parsed::Value(len) => assert_eq!(parsed, Parsed::Value(len), "seed {seed}"),
                _ => assert!(matches!(parsed, Parsed::Invalid(_)), "seed {seed}"),
            }
            position += line.len();
        }
    }
}

/// Everything that a reader gave, in all its chunks.
#[derive(Default)]
struct Read {
    payloads: Vec<Vec<u8>>,
    /// Each position that it gave, with the number of events before it.
    positions: Vec<(usize, InputPosition)>,
    largest_chunk_bytes: usize,
    end: InputPosition,
    error: Option<String>,
}

fn read(inputs: &[Vec<u8>], options: &ReadOptions, chunk_bytes: usize) -> Read {
    let sources = inputs.iter().map(|bytes| Source::Bytes {
        name: "in",
        bytes: bytes.clone().into(),
    });
    let mut reader = Reader::new(sources.collect(), options.clone());
    let mut read = Read::default();
    let mut chunk = Chunk::default();
    while chunk.ending.is_none() {
        reader.fill(&mut chunk, ChunkLimit::Bytes(chunk_bytes));
        for (n, mark) in chunk.marks.iter().enumerate() {
            read.payloads.push(chunk.frames.event(n).payload);
            read.positions.push((read.payloads.len(), *mark));
        }
        read.positions.push((read.payloads.len(), chunk.end));
        read.largest_chunk_bytes = read.largest_chunk_bytes.max(chunk.frames.byte_len());
    }
    read.end = chunk.end;
    read.error = chunk.ending.unwrap().err().map(|error| error.message);
    read
}

fn with_limit(max_event_bytes: usize) -> ReadOptions {
    ReadOptions {
        max_event_bytes,
        ..ReadOptions::default()
    }
}

fn after_lines(lines: u64) -> InputPosition {
    InputPosition { lines, events: 0 }
}

#[test]
fn resuming_after_any_event_gives_exactly_the_rest() {
    for seed in 0..500 * effort() {
        let mut rng = Rng::with_seed(seed);
        let inputs = [random_input(&mut rng), random_input(&mut rng)];
        let mut options = with_limit(9999);
        options.format = [Format::Json, Format::Json, Format::Lines, Format::Raw][rng.usize(..4)];
        options.splits_arrays = options.format == Format::Json && rng.bool();
        let whole = read(&inputs, &options, usize::MAX);
        let one_by_one = read(&inputs, &options, 1);
        assert_eq!(one_by_one.payloads, whole.payloads, "seed {seed}");
        let mut positions = [whole.positions, one_by_one.positions].concat();
        positions.sort();
        positions.dedup();
        for (stored, skip) in positions {
            options.skip = skip;
            let rest = read(&inputs, &options, usize::MAX).payloads;
            assert_eq!(rest, whole.payloads[stored..], "seed {seed}, {skip:?}");
        }
    }
}

#[test]
fn a_chunk_is_over_its_limit_by_one_event_at_most() {
    let array = format!("[{}1]", "1,".repeat(1999));
    for (input, format, splits_arrays) in [
        ("1\n".repeat(2000), Format::Json, false),
        ("1 ".repeat(2000), Format::Json, false),
        ("x\n".repeat(2000), Format::Json, false),
        ("x\n".repeat(2000), Format::Lines, false),
        (array, Format::Json, true),
    ] {
        let options = ReadOptions {
            format,
            splits_arrays,
            labels: [("k".to_owned(), "x".repeat(1000))].into(),
            ..with_limit(9999)
        };
        let read = read(&[input.into_bytes()], &options, 10_000);
        assert_eq!(read.payloads.len(), 2000);
        assert!(read.largest_chunk_bytes < 11_500);
    }
}

#[test]
fn skipping_more_lines_than_there_are_ends_at_the_last() {
    let mut options = with_limit(9999);
    options.skip = after_lines(500);
    let read = read(&[b"1\n".repeat(100)], &options, usize::MAX);
    assert_eq!((read.payloads.len(), read.end), (0, after_lines(100)));
}

#[test]
fn the_size_limit_is_exact_and_an_event_over_it_can_be_skipped() {
    let line = |bytes: usize| format!("\"{}\"\r\n", "a".repeat(bytes - 2));
    for over in [20_001, 900_000] {
        let mut options = with_limit(20_000);
        let input = [format!("{}{}3\n", line(20_000), line(over)).into_bytes()];
        let first = read(&input, &options, usize::MAX);
        assert!(first.error.unwrap().contains("in line 2"));
        assert_eq!((first.payloads.len(), first.end), (1, after_lines(1)));
        options.skip = after_lines(2);
        assert_eq!(read(&input, &options, usize::MAX).payloads, [b"3"]);
    }
}

#[test]
fn indenting_changes_only_the_space_between_tokens() {
    let indented = json::indented(br#"{"a" : [ ],"b":[1.10,{"c":"{ ,\":"}]}"#);
    let expected = r#"{
  "a": [],
  "b": [
    1.10,
    {
      "c": "{ ,\":"
    }
  ]
}"#;
    assert_eq!(String::from_utf8(indented).unwrap(), expected);
}

#[test]
fn an_endless_record_is_refused_and_a_large_one_gives_its_id() {
    use std::io::Read as _;
    for (start, repeated, why) in [
        ("{\"id\":\"", b'a', "too long"),
        ("{\"", b'a', "too long"),
        ("{\"payload\":", b'[', "too deep"),
    ] {
        let mut values = Values::new(start.as_bytes().chain(std::io::repeat(repeated)));
        assert!(values.next_id().unwrap_err().message.contains(why));
    }
    let large = format!(r#"{{"payload":"{}","id":"a"}} b"#, "x".repeat(200_000));
    let mut values = Values::new(large.as_bytes());
    for expected in [Some("a"), Some("b"), None] {
        let id = values.next_id().unwrap().map(|given| given.id);
        assert_eq!(id.as_deref(), expected);
    }
}
