//! Reading files to find what content they share, with bookmarks and with each other.

use std::io::{self, Read};

use super::content::{Attempt, OpenFile};
use super::fingerprint::{Comparison, Fingerprint, Trail, WINDOW_BYTES, compare};
use super::ledger::Progress;
use super::listing::Listed;

/// How much of a file is compared with one that it may be a copy of, besides its end.
const COPY_CHECK_BYTES: u64 = 1 << 20;

/// How a file begins.
pub struct Head {
    /// The first [`WINDOW_BYTES`] of its content.
    pub bytes: Vec<u8>,
    pub is_compressed: bool,
    pub leading_nuls: u64,
}

#[derive(Clone, Copy)]
pub struct Examiner {
    pub begins_with_nul: bool,
}

/// Takes the end of an archive that is still being made for the end of its content.
struct SoFar<R>(R);

impl<R: Read> Read for SoFar<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            outcome => outcome,
        }
    }
}

impl Examiner {
    fn read<T>(self, file: &Listed, read: impl FnOnce(&OpenFile) -> io::Result<T>) -> Attempt<T> {
        let open = OpenFile::open(file)?;
        read(&open).map_err(|cause| open.cannot_read(cause))
    }

    pub fn head(self, file: &Listed) -> Attempt<Head> {
        self.read(file, |open| {
            let content = open.content(self.begins_with_nul)?;
            let mut bytes = Vec::new();
            let mut start = SoFar(content.reader).take(WINDOW_BYTES as u64);
            start.read_to_end(&mut bytes)?;
            Ok(Head {
                bytes,
                is_compressed: content.is_compressed,
                leading_nuls: content.leading_nuls,
            })
        })
    }

    pub fn compare(self, file: &Listed, prints: &[&Fingerprint]) -> Attempt<Comparison> {
        self.read(file, |open| {
            compare(SoFar(open.content(self.begins_with_nul)?.reader), prints)
        })
    }

    /// How many bytes were found equal, if `original` begins with all that `copy` holds.
    pub fn shared_bytes(
        self,
        (copy, copy_head): (&Listed, &Head),
        (original, original_head): (&Listed, &Head),
    ) -> Attempt<Option<u64>> {
        if copy_head.bytes.len() < WINDOW_BYTES {
            let is_shared = original_head.bytes.starts_with(&copy_head.bytes);
            return Ok(is_shared.then_some(copy_head.bytes.len() as u64));
        }
        let mut start = Trail::default();
        self.read(copy, |open| {
            let content = open.content(self.begins_with_nul)?;
            start.read_to(COPY_CHECK_BYTES, &mut SoFar(content.reader))
        })?;
        if self
            .compare(original, &[&start.fingerprint])?
            .contains
            .is_empty()
        {
            return Ok(None);
        }
        if copy_head.is_compressed || original_head.is_compressed {
            return Ok(Some(start.offset));
        }
        let length = copy.stamp.size.saturating_sub(copy_head.leading_nuls);
        let end = self.read(copy, |open| open.window(copy_head.leading_nuls, length))?;
        let same_place = self.read(original, |open| {
            open.window(original_head.leading_nuls, length)
        })?;
        Ok((end == same_place).then_some(length))
    }
}

/// Whether the later half of the whole lines in `text` also occurs earlier in it.
pub fn is_repetitive(text: &[u8]) -> bool {
    let ends: Vec<usize> = memchr::memchr_iter(b'\n', text).collect();
    if ends.len() < 2 {
        return false;
    }
    let start = ends[ends.len().div_ceil(2) - 1] + 1;
    let later_half = &text[start..=ends[ends.len() - 1]];
    memchr::memmem::find(text, later_half) != Some(start)
}

/// For a file that has the bookmark's inode: whether it still begins with what was read.
pub fn is_own_file(progress: &Progress, file: &Listed) -> Attempt<bool> {
    if progress.has_stamp(file.stamp) || progress.is_compressed {
        return Ok(progress.has_stamp(file.stamp));
    }
    let open = OpenFile::open(file)?;
    let holds = open.holds(progress.leading_nuls, &progress.fingerprint);
    holds.map_err(|cause| open.cannot_read(cause))
}
