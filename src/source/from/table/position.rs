//! Which keys of a growing table have not been read. There is no I/O and no clock here.
//!
//! A key is drawn before its row is committed, so a row can appear below the highest key that was read. Each range of
//! keys that had no rows is therefore kept as a gap, and searched again. Most gaps are left by rollbacks and never fill.
//! One is forgotten only when all of this holds, in this order:
//!
//! 1. Every transaction that was open after the gap was seen has ended, where the database names them.
//! 2. A search then finds no row in it. Where the database names no transactions, it shows uncommitted rows instead.
//! 3. It is not among the newest gaps. Those stay for writers that draw a key before their transaction begins.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};

use super::witnesses::Witnesses;

/// The first and the last key.
pub type Range = (i64, i64);

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Position {
    /// The highest key that was read. No row has the key `i64::MIN`.
    pub high: i64,
    /// The last key of each gap, by its first.
    gaps: BTreeMap<i64, i64>,
    /// A value that `high` had, and the transactions that were open afterwards.
    awaited: Option<(i64, Writers)>,
    pub witnesses: Witnesses,
    /// A row up to this key may count as read without having been stored, and so must not be deleted.
    pub unsure_up_to: i64,
}

/// The transactions that were open at one moment. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Writers {
    /// Those that have a number have one from this on.
    pub oldest: u64,
    /// The first number that had not been given.
    pub next: u64,
    /// Those that may not have a number yet.
    pub names: Vec<String>,
}

impl Writers {
    fn have_ended_by(&self, now: &Self) -> bool {
        now.oldest >= self.next && !self.names.iter().any(|name| now.names.contains(name))
    }
}

impl Position {
    /// With everything up to `high` passed over.
    pub fn after(high: i64) -> Self {
        Self {
            high,
            gaps: BTreeMap::new(),
            awaited: None,
            witnesses: Witnesses::default(),
            unsure_up_to: high,
        }
    }

    pub fn has_read(&self, key: i64) -> bool {
        key <= self.high && self.gap_with(key).is_none()
    }

    /// Takes every key above `high` for unread again.
    pub fn cut_back_to(&mut self, high: i64) {
        let mut gaps = std::mem::take(&mut self.gaps);
        gaps.retain(|_, last| *last < high);
        *self = Self {
            gaps,
            ..Self::after(high)
        };
    }

    pub fn gap_count(&self) -> usize {
        self.gaps.len()
    }

    /// Lowest first.
    pub fn newest_gaps(&self, count: usize) -> Vec<Range> {
        let gaps = self.gaps.iter().skip(self.gaps.len().saturating_sub(count));
        gaps.map(|(first, last)| (*first, *last)).collect()
    }

    pub fn gap_with(&self, key: i64) -> Option<Range> {
        let (first, last) = self.gaps.range(..=key).next_back()?;
        (key <= *last).then_some((*first, *last))
    }

    pub fn mark_read(&mut self, key: i64) {
        if key > self.high {
            self.add_gap(self.high + 1, key - 1);
            self.high = key;
        } else if let Some((first, last)) = self.gap_with(key) {
            self.gaps.remove(&first);
            self.add_gap(first, key - 1);
            self.add_gap(key + 1, last);
        }
    }

    fn add_gap(&mut self, first: i64, last: i64) {
        if first <= last {
            self.gaps.insert(first, last);
        }
    }

    /// Takes note of the transactions that are open, and gives the key up to which none of them can add a row.
    pub fn settle(&mut self, now: Writers) -> i64 {
        let mut settled = i64::MIN;
        match &self.awaited {
            // The numbers are another server's.
            Some((_, then)) if now.next < then.next => {}
            Some((high, then)) if then.have_ended_by(&now) => settled = *high,
            Some(_) if !now.have_ended_by(&now) => return settled,
            _ => {}
        }
        if now.have_ended_by(&now) {
            self.awaited = None;
            return self.high;
        }
        self.awaited = Some((self.high, now));
        settled
    }

    /// `found` has a key of each gap that had a row, in a search of all gaps that began after `settled` was given.
    pub fn forget_gaps(&mut self, settled: i64, found: &[i64], kept: usize) {
        let occupied: BTreeMap<i64, i64> =
            found.iter().filter_map(|key| self.gap_with(*key)).collect();
        let older = self.gaps.keys().rev().nth(kept).copied();
        self.gaps.retain(|first, last| {
            let stays = Some(*first) > older || *last > settled || occupied.contains_key(first);
            if !stays {
                self.unsure_up_to = self.unsure_up_to.max(*last);
            }
            stays
        });
    }
}
