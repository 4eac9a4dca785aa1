//! What a spool takes from the machine that it is on, apart from the disk. A simulation has its own.

use std::time::Duration;

use crate::event::Time;

/// None of the sizes changes a result.
pub struct Surroundings {
    pub clock: Box<dyn Fn() -> Time + Send + Sync>,
    /// How long a writer stands back between large transactions.
    pub turn_gap: Duration,
    /// The most events in a section of the retry lane.
    pub section_events: u64,
    /// The most order keys that one map keeps in memory.
    pub keys_in_memory: usize,
    /// The most dead letters that are sorted in memory.
    pub letters_in_memory: usize,
    /// The journal of bookmarks may grow to this, however small their file is. Each run reads all of it.
    pub journal_bytes: u64,
    /// How much of the lane of dedup keys may be outside its index.
    pub key_tail_bytes: u64,
    /// The size of a block of that index.
    pub key_block_bytes: usize,
}

impl Default for Surroundings {
    fn default() -> Self {
        Self {
            clock: Box::new(Time::now),
            turn_gap: Duration::from_micros(200),
            section_events: 256,
            keys_in_memory: 50_000,
            letters_in_memory: 100_000,
            journal_bytes: 32 << 10,
            key_tail_bytes: 32 << 10,
            key_block_bytes: 4096,
        }
    }
}
