//! Coverage-guided fuzzing of the parsers. Only `tests/fuzz/run` builds this.
//!
//! The targets are unit tests of the library, so they reach its private parts and the simulated disk.

mod frames;
mod logstash;
mod splitters;
mod state;
mod templates;

use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::OnceLock;

type Callback = extern "C" fn(*const u8, usize) -> c_int;

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(argc: *mut c_int, argv: *mut *mut *mut c_char, run: Callback) -> c_int;
}

static TARGET: OnceLock<fn(&[u8])> = OnceLock::new();

/// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
extern "C" fn run_one(bytes: *const u8, length: usize) -> c_int {
    if length > 0 {
        // SAFETY: libFuzzer lends this many bytes until the call returns.
        TARGET.get().unwrap()(unsafe { std::slice::from_raw_parts(bytes, length) });
    }
    0
}

/// Calls `target` with inputs that grow from `seeds` and are never empty. libFuzzer ends the process.
fn fuzz(target: fn(&[u8]), seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = std::env::var("FUZZ_CORPUS").unwrap();
    let seconds = std::env::var("FUZZ_SECONDS").unwrap();
    for (n, seed) in seeds.into_iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{n}")), seed).unwrap();
    }
    TARGET.set(target).unwrap();
    let arguments = [
        "fuzz".to_owned(),
        format!("-max_total_time={seconds}"),
        format!("-artifact_prefix={corpus}-"),
        "-max_len=4096".to_owned(),
        "-len_control=20".to_owned(),
        "-timeout=60".to_owned(),
        corpus,
    ];
    let mut pointers = arguments.map(|argument| CString::new(argument).unwrap().into_raw());
    let mut count = pointers.len() as c_int;
    // SAFETY: there are `count` strings, and they are never freed.
    unsafe { LLVMFuzzerRunDriver(&mut count, &mut pointers.as_mut_ptr(), run_one) };
}

/// Overwrites the last four of `bytes` with the checksum of the rest, which no fuzzer would find.
fn put_checksum(bytes: &mut [u8]) {
    let (rest, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = crc32fast::hash(rest).to_le_bytes();
}

/// A file of the queue that version 1 wrote.
fn version_1_file(name: &str) -> Vec<u8> {
    let project = env!("CARGO_MANIFEST_DIR");
    std::fs::read(format!("{project}/fixtures/v1/spool/queues/default/{name}")).unwrap()
}
