//! The rows of a summary's table. A group that several queues have is one row.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::event::Time;
use crate::queue::FaultGroup;

pub struct Row<'a> {
    /// One for each queue, largest first. There is at least one.
    pub parts: Vec<&'a FaultGroup>,
}

impl<'a> Row<'a> {
    pub fn sum(&self, of: impl Fn(&FaultGroup) -> u64) -> u64 {
        self.parts.iter().map(|part| of(part)).sum()
    }

    pub fn count(&self) -> u64 {
        self.sum(|part| part.count)
    }

    pub fn first_at(&self) -> Time {
        let times = self.parts.iter().map(|part| part.first_at);
        times.min().unwrap_or_default()
    }

    /// The part that has the letter which died last.
    pub fn latest(&self) -> &'a FaultGroup {
        let latest = self.parts.iter().max_by_key(|part| part.last_at);
        latest.expect("a row has a part")
    }

    pub fn messages_differ(&self) -> bool {
        let message = &self.parts[0].message;
        let differs = |part: &&FaultGroup| part.messages_differ || part.message != *message;
        self.parts.iter().any(differs)
    }
}

/// Largest first, as `groups` are.
pub fn across_queues(groups: &[FaultGroup]) -> Vec<Row<'_>> {
    let mut rows: Vec<Row<'_>> = Vec::new();
    let mut places = HashMap::new();
    for group in groups {
        let place = *places.entry(group.identity()).or_insert(rows.len());
        match rows.get_mut(place) {
            Some(row) => row.parts.push(group),
            None => rows.push(Row { parts: vec![group] }),
        }
    }
    rows.sort_by_key(|row| Reverse(row.count()));
    rows
}
