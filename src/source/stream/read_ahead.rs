//! Handing chunks to whoever commits them, reading ahead on a second thread once there is enough input to pay for one.

use std::ops::ControlFlow;
use std::sync::mpsc;

use super::reader::{CHUNK_BYTES, Chunk, Reader};

/// Small, so that the disk is soon at work. One event from a script never starts a thread.
const FIRST_CHUNK_BYTES: usize = 512 << 10;
const BULK_BYTES: usize = 32 << 10;

/// Calls `store` with each chunk in turn, until the input ends or it says to stop. It never waits for input after that.
pub fn read_ahead(mut reader: Reader, mut store: impl FnMut(&mut Chunk) -> ControlFlow<()>) {
    let mut chunk = Chunk::default();
    loop {
        reader.fill(&mut chunk, FIRST_CHUNK_BYTES);
        if chunk.ending.is_none() && chunk.frames.byte_len() >= BULK_BYTES {
            break;
        }
        let is_last = chunk.ending.is_some();
        if store(&mut chunk).is_break() || is_last {
            return;
        }
    }
    let (full_sender, full) = mpsc::channel::<Chunk>();
    let (empty_sender, empty) = mpsc::channel::<Chunk>();
    // Not joined: it may be waiting on a pipe that stays open long after a commit has failed.
    std::thread::spawn(move || {
        let mut max_bytes = FIRST_CHUNK_BYTES;
        for mut chunk in empty {
            max_bytes = CHUNK_BYTES.min(max_bytes * 2);
            reader.fill(&mut chunk, max_bytes);
            let is_last = chunk.ending.is_some();
            if full_sender.send(chunk).is_err() || is_last {
                return;
            }
        }
    });
    // Three in all, so that a slow sync does not stop the reader at once.
    for _ in 0..2 {
        let _ = empty_sender.send(Chunk::default());
    }
    loop {
        let is_last = chunk.ending.is_some();
        if store(&mut chunk).is_break() || is_last {
            return;
        }
        let _ = empty_sender.send(chunk);
        chunk = full
            .recv()
            .expect("the reader sends a last chunk before it ends");
    }
}
