//! A segment of either version with any frames in it. They can be listed, and a repair keeps each that could be.

use std::sync::LazyLock;

use super::{fuzz, put_checksum, version_1_file};
use crate::event::{Lane, Record};
use crate::proofs::model::{Op, open, open_with, spool_after};
use crate::store::sim::Sim;

const SEGMENT: &str = "queues/default/pending/0000000000000001.seg";
const FIRST_FRAME: usize = 64;
const HEADER_BYTES: usize = 28;

static SOUND: LazyLock<Sim> = LazyLock::new(|| spool_after(&[Op::Enqueue(vec![1, 2, 3, 5])]));

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap())
}

fn bind_header(segment: &mut [u8], at: usize) {
    let salt = word(segment, 12);
    if let Some(header) = segment.get_mut(at..at + HEADER_BYTES) {
        let checksum = crc32fast::hash(&header[..24]) ^ salt ^ at as u32;
        header[24..].copy_from_slice(&checksum.to_le_bytes());
    }
}

/// Makes the checksums right, going from frame to frame by their lengths.
///
/// It stops at a frame that is shorter than a gap. No writer makes one, and a repair relies on that.
fn forge(segment: &mut [u8]) {
    let mut at = FIRST_FRAME;
    while at + HEADER_BYTES <= segment.len() {
        let frame = &mut segment[at..];
        let kind = frame[1];
        let length = match kind {
            b'G' => word(frame, 12) as usize,
            _ => HEADER_BYTES + word(frame, 4) as usize + word(frame, 8) as usize,
        };
        if length < 2 * HEADER_BYTES && kind != b'S' {
            return;
        }
        if kind == b'G' {
            bind_header(segment, at + length - HEADER_BYTES);
        } else if let Some(body) = frame.get(HEADER_BYTES..length) {
            let checksum = crc32fast::hash(body);
            frame[20..24].copy_from_slice(&checksum.to_le_bytes());
        }
        bind_header(segment, at);
        if kind == b'S' {
            return;
        }
        at += length;
    }
}

fn listing(sim: &Sim) -> Vec<Vec<u8>> {
    let store = open(sim).unwrap().store;
    let state = store.snapshot().unwrap();
    let mut scanner = store.scan(Lane::Pending, &state).unwrap();
    let mut records = Vec::new();
    while let Some(item) = scanner.next_stored().unwrap() {
        let Ok(stored) = item else { continue };
        let record = Record {
            queue: "default",
            lane: Lane::Pending,
            meta: &stored.event.meta,
            payload: &stored.event.payload,
        };
        let mut json = Vec::new();
        record.write_json(&mut json);
        records.push(json);
    }
    records
}

/// The first byte gives the version, and whether the state is lost and has to be rebuilt from the frames.
fn check(input: &[u8]) {
    let mut segment = SOUND.files()[SEGMENT][..FIRST_FRAME].to_vec();
    for copy in segment.chunks_mut(FIRST_FRAME / 2) {
        copy[8] = 1 + (input[0] & 1);
        put_checksum(copy);
    }
    segment.extend(&input[1..]);
    forge(&mut segment);
    let mut sim = SOUND.tampered(SEGMENT, Some(segment));
    if input[0] & 2 != 0 {
        sim = sim.tampered("queues/default/state", Some(b"lost".to_vec()));
    }
    let before = listing(&sim);
    Op::Repair.run(&sim).0.unwrap();
    let after = listing(&sim);
    assert!(before.iter().all(|record| after.contains(record)));
}

#[test]
fn run() {
    let compressed = Sim::new();
    let queue = open_with(&compressed, "compress = true", Default::default()).unwrap();
    let enqueue = Op::Enqueue(vec![3, 4]);
    enqueue.run_on(queue, &Default::default()).unwrap();
    let with_gap = spool_after(&[Op::Enqueue(vec![1, 2, 5]), Op::Hold(vec![2])]);
    let mut segments =
        Vec::from([&*SOUND, &compressed, &with_gap].map(|sim| (1, sim.files()[SEGMENT].to_vec())));
    for lane in ["retry", "dlq", "deferred"] {
        segments.push((0, version_1_file(&format!("{lane}/0000000000000001.seg"))));
    }
    let seeds = segments.iter().flat_map(|(version, bytes)| {
        [0, 2].map(|loss| [&[version | loss], &bytes[FIRST_FRAME..]].concat())
    });
    fuzz(check, seeds);
}
