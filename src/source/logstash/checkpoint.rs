//! Checkpoints, which say how much of each page has been acknowledged.

use std::path::Path;

use super::window::{Window, big_endian};

pub const HEAD: &str = "checkpoint.head";
const BYTES: usize = 34;
const VERSION: [u8; 2] = [0, 1];

#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub page: u64,
    /// Meaningful only in the head.
    first_unacked_page: u64,
    pub first_unacked: u64,
    /// The number of the page's first element, or 0. With `count`, it may lag behind the head page.
    pub first: u64,
    count: u64,
}

impl Checkpoint {
    /// `None` if it is missing or damaged.
    pub fn read(path: &Path) -> Option<Self> {
        let mut window = Window::open(path).ok()?;
        let bytes = window.array::<BYTES>(0).ok()??;
        let (fields, crc) = bytes.split_at(BYTES - 4);
        if !fields.starts_with(&VERSION) || crc32fast::hash(fields).to_be_bytes() != crc {
            return None;
        }
        Some(Self {
            page: big_endian(&bytes[2..6]),
            first_unacked_page: big_endian(&bytes[6..10]),
            first_unacked: big_endian(&bytes[10..18]),
            first: big_endian(&bytes[18..26]),
            count: big_endian(&bytes[26..30]),
        })
    }

    /// The head is preferred, because after a crash, both it and a numbered one can describe the same page.
    pub fn of_page(folder: &Path, page: u64) -> Option<Self> {
        let names = [HEAD.to_owned(), format!("checkpoint.{page}")];
        names
            .iter()
            .filter_map(|name| Self::read(&folder.join(name)))
            .find(|checkpoint| checkpoint.page == page)
    }

    /// Whether Logstash, starting from this head, would read that page.
    pub fn reaches(self, page: u64) -> bool {
        (self.first_unacked_page..=self.page).contains(&page)
    }

    /// How many unacknowledged elements it counts from the number `next` on.
    pub fn owed_from(self, next: u64) -> u64 {
        let end = self.first.saturating_add(self.count);
        let start = next.max(self.first_unacked).max(self.first);
        end.saturating_sub(start)
    }
}
