//! Handing chunks to whoever commits them, reading ahead on a second thread once there is enough input to pay for one.

use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use super::chunk::{Chunk, ChunkLimit};
use super::reader::Reader;

/// The first chunk is small, so that writing starts early.
const FIRST_CHUNK_BYTES: usize = 512 << 10;
/// What one commit takes when input comes faster than the disk. Larger saves syncs; smaller saves memory.
const MAX_CHUNK_BYTES: usize = 5 << 20;
/// A chunk of this size means that more is likely to follow. One event from a script never starts a thread.
const BULK_BYTES: usize = 32 << 10;
/// How many chunks may be read while one is being committed, so that a slow sync does not stop the reader at once.
const CHUNKS_AHEAD: usize = 2;

/// Calls `store` with each chunk in turn, until the input ends or it says to stop. It never waits for input after that.
pub fn read_ahead(mut reader: Reader, mut store: impl FnMut(&mut Chunk) -> ControlFlow<()>) {
    let mut store_and_go_on = |chunk: &mut Chunk| {
        let is_last = chunk.ending.is_some();
        store(chunk).is_continue() && !is_last
    };
    let mut chunk = Chunk::default();
    let mut limit = ChunkLimit::Bytes(FIRST_CHUNK_BYTES);
    let thread = loop {
        reader.fill(&mut chunk, limit);
        if chunk.ending.is_none() && chunk.frames.byte_len() >= BULK_BYTES {
            if let Ok(thread) = ReaderThread::spawn() {
                break thread;
            }
            // No thread is to be had, so this one both reads and commits.
            limit = ChunkLimit::Bytes(MAX_CHUNK_BYTES);
        }
        if !store_and_go_on(&mut chunk) {
            return;
        }
    };
    let _ = thread.reader.send(reader);
    for _ in 0..CHUNKS_AHEAD {
        let _ = thread.empty.send(Chunk::default());
    }
    while store_and_go_on(&mut chunk) {
        let _ = thread.empty.send(chunk);
        chunk = thread
            .full
            .recv()
            .expect("the reader sends a last chunk before it ends");
    }
}

/// A thread that fills each empty chunk that it is sent.
///
/// It is never joined, because it may be waiting on a pipe that stays open long after a commit has failed.
struct ReaderThread {
    /// The reader is sent once the thread has started, so that it is not lost if the thread cannot start.
    reader: Sender<Reader>,
    empty: Sender<Chunk>,
    full: Receiver<Chunk>,
}

impl ReaderThread {
    fn spawn() -> std::io::Result<Self> {
        let (reader, reader_receiver) = mpsc::channel();
        let (empty, empty_receiver) = mpsc::channel();
        let (full_sender, full) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            if let Ok(reader) = reader_receiver.recv() {
                fill_chunks(reader, empty_receiver, full_sender);
            }
        })?;
        Ok(Self {
            reader,
            empty,
            full,
        })
    }
}

fn fill_chunks(mut reader: Reader, empty: Receiver<Chunk>, full: Sender<Chunk>) {
    let mut max_bytes = FIRST_CHUNK_BYTES;
    for mut chunk in empty {
        max_bytes = MAX_CHUNK_BYTES.min(max_bytes * 2);
        reader.fill(&mut chunk, ChunkLimit::Bytes(max_bytes));
        let is_last = chunk.ending.is_some();
        if full.send(chunk).is_err() || is_last {
            return;
        }
    }
}
