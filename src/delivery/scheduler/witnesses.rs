//! Choosing the events that a probe sends as witnesses.
//!
//! They come from the front of the queue, from its newest end and from anywhere between, so that no
//! run of bad events can pass for an outage. A place that gave a pass is used again.

use std::collections::HashMap;

use super::batch::FirstFailure;
use crate::queue::Span;

/// More failed witnesses than this are not remembered, and may be tried again.
const MAX_REMEMBERED: usize = 100_000;

/// While the endpoint is taking events, this many witnesses in a row may fail at the front before
/// other places are tried. That keeps the order, and keeps the newest as witnesses for the last.
const MISSES_AT_FRONT: u32 = 4;

/// Where to look for a witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WitnessPlace {
    /// The first event in the order of delivery.
    First,
    /// The event after the last one found by `First` or `Next`.
    Next,
    /// The newest event that this has not found before.
    Newest,
    Random,
    /// The event before the last one found by `Random` or `BesideRandom`.
    BesideRandom,
}

/// Which events may be witnesses. A probe goes down this list as each kind runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Supply {
    /// Those that have not failed in this pass.
    Untried,
    /// Members of batches in doubt, which lose their idempotency key if one of them passes alone.
    Pinned,
    /// Those that have failed before, which at a flaky endpoint may have been chance.
    Failed,
    Nothing,
}

pub struct Witnesses {
    /// The witnesses that have failed in this pass, and are still waiting.
    failed: HashMap<Span, FirstFailure>,
    /// Whether a whole search found no untried event.
    are_all_tried: bool,
    supply: Supply,
    place: WitnessPlace,
    /// Whether the search of this supply began at the front of the queue.
    is_whole_search: bool,
    /// How many witnesses this search has found, and how many this probe has.
    found_in_search: u32,
    found_in_probe: u32,
    /// How many witnesses in a row have failed.
    misses: u32,
}

impl Witnesses {
    pub fn new() -> Self {
        Self {
            failed: HashMap::new(),
            are_all_tried: false,
            supply: Supply::Untried,
            place: WitnessPlace::Next,
            is_whole_search: false,
            found_in_search: 0,
            found_in_probe: 0,
            misses: 0,
        }
    }

    pub fn begin_probe(&mut self, is_flaky: bool) {
        self.supply = Supply::Untried;
        self.place = WitnessPlace::Next;
        self.is_whole_search = false;
        self.found_in_probe = 0;
        self.misses = 0;
        if self.are_all_tried {
            self.next_supply(is_flaky);
        }
    }

    /// Where to look for the next witness. `None` if they have run out.
    pub fn place(&self) -> Option<WitnessPlace> {
        if self.supply == Supply::Nothing {
            return None;
        }
        Some(self.place)
    }

    pub fn may_use_pinned(&self) -> bool {
        self.supply == Supply::Pinned
    }

    /// Whether some witness that failed is still waiting.
    pub fn have_any_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn has_tried_all(&self) -> bool {
        self.supply == Supply::Failed
    }

    /// Takes in what was found at `place`. Returns whether it is to be sent.
    pub fn consider(&mut self, found: Option<Span>, is_flaky: bool) -> bool {
        let is_at_front = matches!(self.place, WitnessPlace::First | WitnessPlace::Next);
        if is_at_front {
            self.place = WitnessPlace::Next;
        }
        let is_fit = |span: Span| self.supply == Supply::Failed || !self.failed.contains_key(&span);
        if found.is_some_and(is_fit) {
            self.found_in_search += 1;
            self.found_in_probe += 1;
            return true;
        }
        if !is_at_front {
            self.move_on();
        } else if found.is_none() {
            self.end_search(is_flaky);
        }
        false
    }

    fn end_search(&mut self, is_flaky: bool) {
        let can_go_round = self.supply == Supply::Failed && self.found_in_search > 0;
        if !self.is_whole_search || can_go_round {
            self.search_from_front();
            return;
        }
        self.are_all_tried |= self.supply == Supply::Untried;
        self.next_supply(is_flaky);
    }

    fn next_supply(&mut self, is_flaky: bool) {
        self.supply = match self.supply {
            Supply::Untried if self.found_in_probe == 0 && self.failed.is_empty() => Supply::Pinned,
            Supply::Untried | Supply::Pinned if is_flaky => Supply::Failed,
            _ => Supply::Nothing,
        };
        self.search_from_front();
    }

    fn search_from_front(&mut self) {
        self.place = WitnessPlace::First;
        self.is_whole_search = true;
        self.found_in_search = 0;
    }

    fn move_on(&mut self) {
        self.place = match self.place {
            WitnessPlace::First | WitnessPlace::Next => WitnessPlace::Newest,
            WitnessPlace::Newest => WitnessPlace::Random,
            WitnessPlace::Random | WitnessPlace::BesideRandom => WitnessPlace::Next,
        };
    }

    pub fn passed(&mut self) {
        self.misses = 0;
        if self.place == WitnessPlace::Random {
            self.place = WitnessPlace::BesideRandom;
        }
    }

    pub fn failed(&mut self, span: Span, when: FirstFailure, have_others_passed: bool) {
        if self.failed.len() < MAX_REMEMBERED {
            self.failed.entry(span).or_insert(when);
        }
        self.misses += 1;
        if self.place != WitnessPlace::Next || !have_others_passed || self.misses >= MISSES_AT_FRONT
        {
            self.move_on();
        }
    }

    /// Returns when this event failed as a witness, if it did, and forgets that.
    #[inline]
    pub fn take_failure(&mut self, span: Span) -> Option<FirstFailure> {
        if self.failed.is_empty() {
            return None;
        }
        self.failed.remove(&span)
    }

    /// A batch has been split, so events that were passed over with it can now be witnesses.
    pub fn expect_untried(&mut self) {
        self.are_all_tried = false;
    }
}
