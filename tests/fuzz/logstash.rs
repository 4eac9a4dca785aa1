//! Logstash's segments, pages and checkpoints, and the events in them. Whatever is read as JSON is valid JSON.

use std::path::PathBuf;

use serde_json::value::RawValue;

use super::fuzz;
use crate::event::Format;
use crate::proofs::model::Heard;
use crate::source::logstash::writer::{checkpoint, entry, numbered, page, segment};
use crate::source::logstash::{Decimals, Letters, Options, find};

const OPTIONS: Options = Options {
    max_event_bytes: 1 << 16,
    decimals: Decimals::Auto,
    includes_acked: false,
};

fn sound_page() -> Vec<u8> {
    page(1, (1..=3).map(|n| numbered(n, 3)))
}

/// The first byte says which part the rest is. The parts around it are sound, with the right checksums.
fn files_for(input: &[u8]) -> Vec<(&'static str, Vec<u8>)> {
    let part = input[1..].to_vec();
    match input[0] % 6 {
        0 => vec![("1.log", part)],
        1 => vec![("1.log", segment([part]))],
        2 => vec![("1.log", segment([entry(&part, "why")]))],
        3 => vec![("page.0", part)],
        4 => vec![("page.0", page(1, [part]))],
        _ => {
            let checksum = crc32fast::hash(&part).to_be_bytes();
            let head = [&part[..], &checksum].concat();
            vec![("page.0", sound_page()), ("checkpoint.head", head)]
        }
    }
}

fn check(input: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files_for(input) {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let heard = Heard::default();
    for found in find(&[PathBuf::from(folder.path())], &heard).unwrap_or_default() {
        let Ok(Some(mut letters)) = Letters::open(&found, OPTIONS, &heard) else {
            continue;
        };
        while let Some(event) = letters.next().unwrap() {
            if event.meta.format == Format::Json {
                serde_json::from_slice::<&RawValue>(&event.payload).unwrap();
            }
        }
    }
}

#[test]
fn run() {
    let event = numbered(1, 3);
    let head = checkpoint(0, 2, 1, 3);
    let parts = [
        segment([entry(&event, "why"), entry(&event, "")]),
        entry(&event, "why"),
        event.clone(),
        sound_page(),
        event,
        head[..head.len() - 4].to_vec(),
    ];
    fuzz(
        check,
        (0..)
            .zip(parts)
            .map(|(kind, part)| [vec![kind], part].concat()),
    );
}
