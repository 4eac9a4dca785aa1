//! The ids that a command was given, and which of them it has found.

use crate::event::Id;

/// Each id is in full, or in the form of [`Id::short`].
pub struct IdSet {
    /// Sorted, without repeats.
    ids: Vec<Id>,
    found: Vec<bool>,
    missing_count: usize,
}

impl IdSet {
    pub fn new(mut ids: Vec<Id>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Self {
            found: vec![false; ids.len()],
            missing_count: ids.len(),
            ids,
        }
    }

    /// Whether the set names the event with this id. If so, that id counts as found.
    pub(super) fn mark_found(&mut self, id: Id) -> bool {
        let Some(index) = self.index_of(id) else {
            return false;
        };
        if !self.found[index] {
            self.found[index] = true;
            self.missing_count -= 1;
        }
        true
    }

    fn index_of(&self, id: Id) -> Option<usize> {
        if let Ok(index) = self.ids.binary_search(&id) {
            return Some(index);
        }
        // A short id selects one event only, even if two events' ids end in the same digits.
        let index = self.ids.binary_search(&id.short()).ok()?;
        if self.found[index] { None } else { Some(index) }
    }

    pub(super) fn are_all_found(&self) -> bool {
        self.missing_count == 0
    }

    pub(super) fn forget_found(&mut self) {
        self.found.fill(false);
        self.missing_count = self.ids.len();
    }

    pub fn missing(&self) -> impl Iterator<Item = Id> {
        let marked = self.ids.iter().zip(&self.found);
        marked.filter(|(_, found)| !**found).map(|(id, _)| *id)
    }
}
