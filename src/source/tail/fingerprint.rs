//! Checksums by which the content that has been read from a file is known again, wherever it has gone.

use std::io::{self, Read};

use bincode::{Decode, Encode};

/// A file that keeps its inode is checked by this much at its start, and as much before the end of what was read.
pub const WINDOW_BYTES: usize = 4096;
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Fingerprint {
    pub length: u64,
    crc: u32,
    /// The CRC of the first 1, 2, 4, 8… bytes, [`shortened`]. By these a copy is known that was made before all of it
    /// was written.
    prefix_crcs: Vec<u32>,
    /// The CRC of the last [`WINDOW_BYTES`].
    window_crc: u32,
}

/// Keeps one bit of a CRC for each byte that it covers. The whole CRC of a few bytes would give them away.
fn shortened(crc: u32, bytes: u64) -> u32 {
    crc & (u32::MAX >> u64::from(u32::BITS).saturating_sub(bytes))
}

impl Fingerprint {
    /// Release 0.2 kept every CRC whole.
    pub fn shorten_prefix_crcs(&mut self) {
        for (power, crc) in (0..u64::BITS).zip(&mut self.prefix_crcs) {
            *crc = shortened(*crc, 1 << power);
        }
    }

    fn extend(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let next_prefix = 1_u64 << self.prefix_crcs.len();
            let count = (next_prefix - self.length).min(bytes.len() as u64);
            let (part, rest) = bytes.split_at(count as usize);
            let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
            hasher.update(part);
            self.crc = hasher.finalize();
            self.length += count;
            if self.length == next_prefix {
                self.prefix_crcs.push(shortened(self.crc, self.length));
            }
            bytes = rest;
        }
    }

    /// `bytes` must be a power of two, and at least 32.
    pub fn crc_of_first(&self, bytes: u64) -> Option<u32> {
        self.prefix_crcs.get(bytes.ilog2() as usize).copied()
    }

    /// `head` and `window` are the first and the last [`WINDOW_BYTES`] of content of this length.
    pub fn has_ends(&self, head: &[u8], window: &[u8]) -> bool {
        let head_crc = self.prefix_crcs.get(WINDOW_BYTES.ilog2() as usize);
        crc32fast::hash(window) == self.window_crc
            && crc32fast::hash(head) == *head_crc.unwrap_or(&self.crc)
    }
}

/// Takes the fingerprint of content as it is read.
#[derive(Default)]
pub struct Trail {
    pub fingerprint: Fingerprint,
    /// How far reading has got. It is short of the fingerprint's length while content is read a second time.
    pub offset: u64,
    /// The last [`WINDOW_BYTES`] before `offset`.
    pub window: Vec<u8>,
}

impl Trail {
    pub fn push(&mut self, bytes: &[u8]) {
        let last = &bytes[bytes.len().saturating_sub(WINDOW_BYTES)..];
        self.window.extend_from_slice(last);
        let excess = self.window.len().saturating_sub(WINDOW_BYTES);
        self.window.drain(..excess);
        let known = self.fingerprint.length - self.offset;
        self.offset += bytes.len() as u64;
        if known < bytes.len() as u64 {
            self.fingerprint.extend(&bytes[known as usize..]);
            self.fingerprint.window_crc = crc32fast::hash(&self.window);
        }
    }

    /// Reads on to `offset`. Returns whether the content goes that far.
    pub fn read_to(&mut self, offset: u64, content: &mut impl Read) -> io::Result<bool> {
        let mut buffer = vec![0; (offset - self.offset).min(READ_BYTES as u64) as usize];
        while self.offset < offset {
            let wanted = (offset - self.offset).min(buffer.len() as u64) as usize;
            match content.read(&mut buffer[..wanted])? {
                0 => return Ok(false),
                count => self.push(&buffer[..count]),
            }
        }
        Ok(true)
    }
}

/// How some content compares with several fingerprints, which are named by their indexes.
#[derive(Default)]
pub struct Comparison {
    /// The content begins with all that these stand for.
    pub contains: Vec<usize>,
    /// The content is a beginning of what these stand for.
    pub begins: Vec<usize>,
    /// Whether the content ends where it was read to.
    pub has_ended: bool,
    /// That of the content as far as it was read, which is to its end if it begins any.
    pub own: Fingerprint,
}

/// Reads no further than some fingerprint may still agree.
pub fn compare(mut content: impl Read, others: &[&Fingerprint]) -> io::Result<Comparison> {
    let mut undecided: Vec<usize> = (0..others.len()).collect();
    undecided.sort_by_key(|index| std::cmp::Reverse(others[*index].length));
    let mut trail = Trail::default();
    let mut contains = Vec::new();
    while let Some(&shortest) = undecided.last() {
        let prefixes = trail.fingerprint.prefix_crcs.len();
        let target = others[shortest].length.min(1 << prefixes);
        let goes_on = trail.read_to(target, &mut content)?;
        let own = &trail.fingerprint;
        if !goes_on {
            break;
        }
        if own.length == others[shortest].length {
            undecided.pop();
            if own == others[shortest] {
                contains.push(shortest);
            }
        }
        if own.prefix_crcs.len() > prefixes {
            undecided.retain(|index| others[*index].prefix_crcs.starts_with(&own.prefix_crcs));
        }
    }
    Ok(Comparison {
        contains,
        begins: undecided,
        has_ended: content.read(&mut [0]).is_ok_and(|count| count == 0),
        own: trail.fingerprint,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksums_of_short_prefixes_fit_many_beginnings() {
        let prefix_crcs = |number: u32| {
            let mut trail = Trail::default();
            trail.push(format!("{number:04} is the PIN").as_bytes());
            trail.fingerprint.prefix_crcs
        };
        let known = prefix_crcs(4711);
        let fitting = (0..10_000).filter(|it| prefix_crcs(*it)[..3] == known[..3]);
        assert!(fitting.count() > 50);
    }
}
