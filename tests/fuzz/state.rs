//! A state of either version. One that can be read is the same after it has been written again.

use std::sync::LazyLock;

use super::{fuzz, put_checksum, version_1_file};
use crate::proofs::model::{Op, busy_spool, open, spool_after};
use crate::queue::{BookmarkOwner, Queue};
use crate::store::encode_state;
use crate::store::sim::Sim;

const STATE: &str = "queues/default/state";
const SECTOR_BYTES: usize = 512;
const DATA_AT: usize = 20;
const DATA_BYTES: usize = SECTOR_BYTES - DATA_AT - 4;
const SLOT_BYTES: usize = 64 * SECTOR_BYTES;

static EMPTY: LazyLock<Sim> = LazyLock::new(|| spool_after(&[Op::Recover]));

/// A queue that has `data` in every slot, under the right checksums.
fn queue_with(version: u8, data: &[u8]) -> Queue {
    let mut file = EMPTY.files()[STATE].to_vec();
    for slot in file.chunks_mut(SLOT_BYTES) {
        for (sector, part) in slot.chunks_mut(SECTOR_BYTES).zip(data.chunks(DATA_BYTES)) {
            sector[4] = version;
            sector[6..8].copy_from_slice(&(data.len() as u16).to_le_bytes());
            sector[8..16].copy_from_slice(&1_u64.to_le_bytes());
            sector[16..20].copy_from_slice(&crc32fast::hash(data).to_le_bytes());
            sector[DATA_AT..][..part.len()].copy_from_slice(part);
            put_checksum(sector);
        }
    }
    open(&EMPTY.tampered(STATE, Some(file))).unwrap()
}

/// The first byte gives the version.
fn check(input: &[u8]) {
    let queue = queue_with(1 + (input[0] & 1), &input[1..]);
    let Ok(state) = queue.snapshot() else { return };
    queue.peek_bookmarks(BookmarkOwner::Tail).unwrap();
    let again = queue_with(2, &encode_state(&state)).snapshot().unwrap();
    assert_eq!(again, state);
}

#[test]
fn run() {
    let old = version_1_file("state");
    let length = usize::from(u16::from_le_bytes([old[6], old[7]]));
    let parts = old
        .chunks(SECTOR_BYTES)
        .flat_map(|sector| &sector[DATA_AT..][..DATA_BYTES]);
    let old = [0].iter().chain(parts.take(length)).copied().collect();
    let new = encode_state(&open(&busy_spool()).unwrap().snapshot().unwrap());
    fuzz(check, [old, [&[1], &new[..]].concat()]);
}
