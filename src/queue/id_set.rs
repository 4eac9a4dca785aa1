//! The ids that a command was given, and which of them it has found.

use crate::event::Id;

/// Each id is in full, or in the form of [`Id::short`].
pub struct IdSet {
    /// Sorted, without repeats.
    ids: Vec<Id>,
    found: Vec<bool>,
    missing_count: usize,
    wants_every_copy: bool,
}

impl IdSet {
    pub fn new(mut ids: Vec<Id>) -> Self {
        ids.sort_unstable();
        ids.dedup();
        Self {
            found: vec![false; ids.len()],
            missing_count: ids.len(),
            wants_every_copy: false,
            ids,
        }
    }

    /// Goes on looking for an id that has been found, since `copy_to` gives it to several queues.
    pub fn look_for_every_copy(&mut self) {
        self.wants_every_copy = true;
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

    pub(super) fn is_found(&self, id: Id) -> bool {
        self.ids
            .binary_search(&id)
            .is_ok_and(|index| self.found[index])
    }

    fn index_of(&self, id: Id) -> Option<usize> {
        if let Ok(index) = self.ids.binary_search(&id) {
            return Some(index);
        }
        // A short id selects one event only, even if two events' ids end in the same digits.
        let index = self.ids.binary_search(&id.short()).ok()?;
        (self.wants_every_copy || !self.found[index]).then_some(index)
    }

    pub(super) fn are_all_found(&self) -> bool {
        self.missing_count == 0 && !self.wants_every_copy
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
