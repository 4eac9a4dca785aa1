//! The reader on files from our own writer: sound, at the edges of the format, and mangled.

use std::path::Path;

use fastrand::Rng;

use super::cbor::decode;
use super::entry::Problem;
use super::writer::{checkpoint, entry, head, map, numbered, page, segment, text, typed, wrapped};
use super::*;
use crate::proofs::effort;
use crate::proofs::model::Heard;
use crate::source::stream::json;

const OPTIONS: Options = Options {
    max_event_bytes: 1 << 20,
    decimals: Decimals::Auto,
    includes_acked: false,
};

fn json_of(event: &[u8], decimals: Decimals) -> Result<String, Problem> {
    decode(event, 1 << 20, decimals).map(|event| String::from_utf8(event.data).unwrap())
}

fn hex(digits: &str) -> Vec<u8> {
    digits
        .split(' ')
        .map(|byte| u8::from_str_radix(byte, 16).unwrap())
        .collect()
}

fn number_in(payload: &[u8]) -> u64 {
    serde_json::from_slice::<serde_json::Value>(payload).unwrap()["n"]
        .as_u64()
        .unwrap()
}

/// The numbers of the events in a folder of these files, and the damage that was reported.
fn read(folder: &Path, files: &[(&str, &[u8])]) -> (Vec<u64>, Vec<String>) {
    for (name, bytes) in files {
        std::fs::write(folder.join(name), bytes).unwrap();
    }
    let heard = Heard::default();
    let mut numbers = Vec::new();
    for found in find(&[folder.to_owned()], &heard).unwrap() {
        let mut letters = Letters::open(&found, OPTIONS, &heard).unwrap().unwrap();
        while let Some(event) = letters.next().unwrap() {
            numbers.push(number_in(&event.payload));
        }
    }
    (numbers, heard.0.into_inner().unwrap())
}

#[test]
fn the_sign_of_an_exponent_is_taken_from_the_event_or_refused() {
    let (doubtful, legacy, standard) = ("c4 82 03 01", "c4 82 02 19 30 39", "c4 82 21 19 30 39");
    let read = |other| {
        json_of(
            &typed(&[("v", hex(doubtful)), ("w", hex(other))]),
            Decimals::Auto,
        )
    };
    assert_eq!(read(legacy).unwrap(), r#"{"v":0.001,"w":123.45}"#);
    assert_eq!(read(standard).unwrap(), r#"{"v":1e3,"w":123.45}"#);
    assert_eq!(read("01"), Err(super::entry::UNKNOWN_SIGN));
}

#[test]
fn values_are_exact_where_jackson_departs_from_the_standard() {
    for (cbor, decimals, expected) in [
        (
            "c2 49 01 00 00 00 00 00 00 00 01",
            Decimals::Auto,
            "18446744073709551617",
        ),
        (
            "c3 49 01 00 00 00 00 00 00 00 01",
            Decimals::Auto,
            "-18446744073709551617",
        ),
        (
            "3b ff ff ff ff ff ff ff ff",
            Decimals::Auto,
            "-18446744073709551616",
        ),
        ("c4 82 02 19 30 39", Decimals::Auto, "123.45"),
        ("c4 82 21 19 30 39", Decimals::Auto, "123.45"),
        ("c4 82 02 19 30 39", Decimals::Standard, "12345e2"),
        ("c4 82 22 01", Decimals::Legacy, "1e3"),
        ("c4 82 23 c3 41 05", Decimals::Standard, "-0.0005"),
        (
            "c4 82 3a 7f ff ff fe 01",
            Decimals::Standard,
            "1e-2147483647",
        ),
        ("fb 40 00 00 00 00 00 00 00", Decimals::Auto, "2.0"),
        ("fa 3d cc cc cd", Decimals::Auto, "0.1"),
        (
            "fb ff f0 00 00 00 00 00 00",
            Decimals::Auto,
            "\"-Infinity\"",
        ),
        ("7f 61 61 62 c3 a9 ff", Decimals::Auto, "\"aé\""),
        ("9f 61 53 42 22 ff ff", Decimals::Auto, "\"\\\"\u{fffd}\""),
        ("82 61 4e f6", Decimals::Auto, "null"),
    ] {
        assert_eq!(
            json_of(&typed(&[("v", hex(cbor))]), decimals).unwrap(),
            format!("{{\"v\":{expected}}}")
        );
    }
}

#[test]
fn a_list_that_looks_like_a_wrapper_stays_a_list() {
    let list = wrapped("org.jruby.RubyString", &text("x"));
    let untyped = map(&[("DATA", map(&[("v", list.clone())])), ("META", map(&[]))]);
    for event in [
        typed(&[("v", wrapped("org.logstash.ConvertedList", &list))]),
        untyped,
    ] {
        assert_eq!(
            json_of(&event, Decimals::Auto).unwrap(),
            r#"{"v":["org.jruby.RubyString","x"]}"#
        );
    }
}

fn referring(data: Vec<u8>) -> Vec<u8> {
    [hex("d9 01 00"), wrapped("Map", &map(&[("DATA", data)]))].concat()
}

fn reference(index: u64) -> Vec<u8> {
    [hex("d8 19"), head(0, index)].concat()
}

#[test]
fn only_strings_long_enough_for_the_table_get_a_reference() {
    // After Map and DATA these fill the table to 24, from where three bytes are too few.
    let keys: Vec<String> = (2..24).map(|n| format!("k{n:02}")).collect();
    let mut fields: Vec<(&str, Vec<u8>)> =
        keys.iter().map(|key| (key.as_str(), text("no"))).collect();
    fields.extend([
        ("few", text("four")),
        ("a", reference(23)),
        ("b", reference(24)),
        ("c", hex("c4 82 02 01")),
    ]);
    assert!(
        json_of(&referring(map(&fields)), Decimals::Auto)
            .unwrap()
            .ends_with(r#""a":"k23","b":"four","c":1e2}"#)
    );
    fields.push(("d", reference(25)));
    assert!(
        json_of(&referring(map(&fields)), Decimals::Auto)
            .unwrap_err()
            .contains("refers to")
    );
}

#[test]
fn nesting_forged_lengths_and_bombs_are_refused() {
    let nested = |depth: usize| {
        map(&[(
            "DATA",
            map(&[("v", [vec![0x81; depth - 1], vec![1]].concat())]),
        )])
    };
    assert!(json::exactly_one(json_of(&nested(128), Decimals::Auto).unwrap().as_bytes()).is_ok());
    let echoes = wrapped(
        "L",
        &[
            vec![0x9f],
            text(&"x".repeat(100_000)),
            reference(2).repeat(100_000),
            vec![0xff],
        ]
        .concat(),
    );
    for (event, problem) in [
        (nested(129), "nested"),
        (nested(1_000_000), "nested"),
        (typed(&[("v", head(3, u64::MAX))]), "too soon"),
        (typed(&[("v", head(5, u64::MAX))]), "not CBOR"),
        (
            typed(&[("v", [vec![0xc2], head(2, 9000), vec![1; 9000]].concat())]),
            "8 KiB",
        ),
        (referring(map(&[("v", echoes)])), "larger"),
    ] {
        assert!(
            json_of(&event, Decimals::Auto)
                .unwrap_err()
                .contains(problem),
            "{problem}"
        );
    }
    let packed = [numbered(1, 20 << 20), numbered(2, 0)]
        .map(|event| zstd::bulk::compress(&event, 1).unwrap());
    let (numbers, damage) = read(
        tempfile::tempdir().unwrap().path(),
        &[("page.0", &page(1, packed))],
    );
    assert!(numbers == [2] && damage[0].contains("offset 1: the event is larger"));
}

#[test]
fn an_entry_may_end_anywhere_near_the_end_of_a_block() {
    let folder = tempfile::tempdir().unwrap();
    let overhead = entry(&numbered(1, 100), "").len() - 100;
    for padding in [1, 2]
        .into_iter()
        .flat_map(|blocks| (0..32).map(move |n| blocks * 32_755 - overhead - 16 + n))
    {
        for count in [1, 2] {
            let file = segment((1..=count).map(|n| entry(&numbered(n, padding), "")));
            assert_eq!(
                read(folder.path(), &[("1.log", &file)]),
                ((1..=count).collect(), vec![]),
                "{padding}"
            );
        }
    }
}

#[test]
fn only_what_the_checkpoints_leave_owed_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let events = |first: u64| page(first, (first..first + 3).map(|n| numbered(n, 0)));
    let files: [(&str, &[u8]); 7] = [
        ("page.2", &events(1)),
        ("checkpoint.2", &checkpoint(2, 3, 1, 3)),
        ("page.9", &events(4)),
        ("page.10", &events(7)),
        // A head's count may lag behind its page, and the head wins over a numbered one.
        ("checkpoint.head", &checkpoint(10, 8, 0, 0)),
        ("checkpoint.10", &checkpoint(10, 10, 7, 3)),
        ("page.11", &[0; 50]),
    ];
    assert_eq!(
        read(folder.path(), &files),
        (vec![3, 4, 5, 6, 8, 9], vec![])
    );
    let (_, damage) = read(
        folder.path(),
        &[
            ("checkpoint.2", &checkpoint(2, 3, 1, 5)),
            ("checkpoint.3", &checkpoint(3, 1, 1, 4)),
        ],
    );
    assert!(
        damage[0].contains("page.3 is missing") && damage[1].contains("promises 2 more"),
        "{damage:?}"
    );
}

fn small_files() -> [(&'static str, Vec<u8>); 2] {
    let events = || (1..=4).map(|n| numbered(n, 3));
    [
        ("1.log", segment(events().map(|event| entry(&event, "why")))),
        ("page.0", page(1, events())),
    ]
}

#[test]
fn one_flipped_byte_or_a_cut_costs_at_most_one_event_and_is_reported() {
    for (name, sound) in small_files() {
        let folder = tempfile::tempdir().unwrap();
        let mut before_cut = 0;
        for at in 0..sound.len() {
            let mut bytes = sound.clone();
            bytes[at] ^= 0x21;
            let (numbers, damage) = read(folder.path(), &[(name, &bytes)]);
            assert!(
                numbers.len() == 4 || (numbers.len() == 3 && damage.len() == 1),
                "{name} {at}: {numbers:?} {damage:?}"
            );
            let (numbers, damage) = read(folder.path(), &[(name, &sound[..at])]);
            let is_clean = at <= 1 || numbers.len() > before_cut || sound[at - 1] == 0;
            assert!(
                numbers.len() >= before_cut && (is_clean || damage.len() == 1),
                "{name} cut at {at}: {damage:?}"
            );
            before_cut = numbers.len();
        }
    }
}

fn mangle(bytes: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(..bytes.len().max(1));
        let to = bytes.len().min(at + (1 << rng.u8(..9)));
        match rng.u8(..5) {
            0 => bytes[at..to].fill([0, 0x9f, 0xff][rng.usize(..3)]),
            1 => rng.fill(&mut bytes[at..to]),
            2 => drop(bytes.drain(at..to)),
            3 => drop(bytes.splice(at..at, bytes[at..to].to_vec())),
            _ => {
                let heads = b"\x1b\x5f\x7f\x82\x9f\xbf\xc2\xc3\xc4\xd8\xfb";
                bytes.splice(at..(at + 1).min(to), [*rng.choice(heads).unwrap()]);
            }
        }
    }
}

#[test]
fn mangled_files_and_events_are_never_misread() {
    let folders = [0, 1].map(|_| tempfile::tempdir().unwrap());
    let files = small_files();
    let fields = [
        ("big", hex("c4 82 21 c3 42 01 02")),
        ("again", reference(2)),
        ("list", wrapped("L", &hex("9f f5 7f 61 61 ff ff"))),
    ];
    for seed in 0..1000 * effort() {
        let mut rng = Rng::with_seed(seed);
        let (name, mut bytes) = files[seed as usize % 2].clone();
        mangle(&mut bytes, &mut rng);
        assert!(
            read(folders[seed as usize % 2].path(), &[(name, &bytes)])
                .0
                .iter()
                .all(|n| (1..=4).contains(n)),
            "seed {seed}"
        );
        for _ in 0..20 {
            let mut event = referring(map(&fields));
            mangle(&mut event, &mut rng);
            if let Ok(decoded) = json_of(&event, Decimals::Auto) {
                assert_eq!(
                    json::exactly_one(decoded.as_bytes()),
                    Ok(decoded.into_bytes()),
                    "seed {seed}"
                );
            }
        }
    }
}
