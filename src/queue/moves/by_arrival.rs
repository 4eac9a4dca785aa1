//! Sorting the places of dead letters by arrival. What does not fit in memory is sorted in runs, in a temporary file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::path::PathBuf;

use crate::error::{Error, Result};
use crate::event::Lane;
use crate::store::Span;
use crate::sys::scratch::Scratch;

/// An arrival number, a segment, and two offsets.
type Letter = [u64; 4];
const LETTER_BYTES: usize = size_of::<Letter>();

pub struct ByArrival {
    folder: PathBuf,
    most_in_memory: usize,
    /// The run that is being gathered.
    letters: Vec<Letter>,
    file: Option<Scratch>,
    /// The part of the file that is left of each earlier run.
    runs: Vec<Range<u64>>,
    /// The letters in memory, and the first of each run with the run's number.
    firsts: BinaryHeap<Reverse<(Letter, Option<usize>)>>,
}

impl ByArrival {
    pub fn new(folder: PathBuf, most_in_memory: usize) -> Self {
        Self {
            folder,
            most_in_memory,
            letters: Vec::new(),
            file: None,
            runs: Vec::new(),
            firsts: BinaryHeap::new(),
        }
    }

    pub fn add(&mut self, arrival: u64, span: Span) -> Result<()> {
        if self.letters.len() == self.most_in_memory {
            self.write_run().map_err(|cause| self.failure(cause))?;
        }
        self.letters
            .push([arrival, span.segment, span.from, span.to]);
        Ok(())
    }

    fn write_run(&mut self) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Scratch::new(&self.folder, 0)?),
        };
        self.letters.sort_unstable();
        let numbers = self.letters.drain(..).flatten();
        let bytes: Vec<u8> = numbers.flat_map(u64::to_le_bytes).collect();
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + bytes.len() as u64);
        file.write_at(&bytes, start)
    }

    /// Call it after the last `add`, and before `next`.
    pub fn sort(&mut self) -> Result<()> {
        let letters = self.letters.drain(..);
        self.firsts = letters.map(|letter| Reverse((letter, None))).collect();
        (0..self.runs.len()).try_for_each(|run| self.read_from(run))
    }

    pub fn next(&mut self) -> Result<Option<Span>> {
        let Some(Reverse(([_, segment, from, to], run))) = self.firsts.pop() else {
            return Ok(None);
        };
        if let Some(run) = run {
            self.read_from(run)?;
        }
        Ok(Some(Span {
            lane: Lane::Dead,
            segment,
            from,
            to,
        }))
    }

    fn read_from(&mut self, run: usize) -> Result<()> {
        let Some(file) = self.file.as_ref().filter(|_| !self.runs[run].is_empty()) else {
            return Ok(());
        };
        let mut bytes = [[0; 8]; 4];
        let read = file.read_at(bytes.as_flattened_mut(), self.runs[run].start);
        read.map_err(|cause| self.failure(cause))?;
        self.runs[run].start += LETTER_BYTES as u64;
        let letter = bytes.map(u64::from_le_bytes);
        self.firsts.push(Reverse((letter, Some(run))));
        Ok(())
    }

    fn failure(&self, cause: std::io::Error) -> Error {
        Error::io("sort letters in", &self.folder, cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_the_same_however_little_fits_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let mut arrivals = Vec::from_iter(0..100);
        fastrand::Rng::with_seed(1).shuffle(&mut arrivals);
        for most in [1, 7, 100, 1000] {
            let mut letters = ByArrival::new(folder.path().to_owned(), most);
            for &n in &arrivals {
                let span = Span {
                    lane: Lane::Dead,
                    segment: 1,
                    from: n,
                    to: n + 1,
                };
                letters.add(n, span).unwrap();
            }
            letters.sort().unwrap();
            let sorted = std::iter::from_fn(|| letters.next().unwrap());
            assert!(sorted.map(|span| span.from).eq(0..100), "{most}");
        }
    }
}
