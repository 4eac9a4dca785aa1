//! What is offered to a queue, and what the queue says that it did with it.

use bincode::{Decode, Encode};

use crate::error::Error;
use crate::event::{Id, Mode};
use crate::store::{Frames, Origins};

/// Events that arrive together from one source. Those that already have a cause of death go to the dead lane.
pub struct NewEvents<'a> {
    pub frames: &'a mut Frames,
    pub source: Option<&'a str>,
    /// Whether a queue without room for all of them takes none, rather than the first few.
    pub is_indivisible: bool,
    /// Whether the queue's mode applies. It does not apply to dead letters that are being rescued.
    pub obeys_mode: bool,
}

/// What a queue did with one [`NewEvents`].
#[derive(Clone, Debug)]
pub struct Receipt {
    pub mode: Mode,
    /// How many were taken, from the first on. A duplicate counts as taken.
    pub taken: usize,
    /// How many of those are dead letters.
    pub dead: usize,
    /// The numbers of those that were dropped as duplicates, in order.
    pub duplicates: Vec<usize>,
    /// What the first request was told, if these events are a repeat of it.
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub repeats: Option<Acknowledgement>,
    /// How many of the inputs that `prepare` dropped are resends, and were counted when they first came.
    pub filtered_before: u64,
    /// How many of the queue's oldest events were dropped to make room.
    pub dropped: u64,
    /// Why the rest were not taken.
    pub refusal: Option<Error>,
    /// Set if the queue has `prepare`. `taken` still counts what was offered, but `dead` and `duplicates` are of these.
    pub prepared: Option<Prepared>,
}

/// What `prepare` made of the events that were offered.
#[derive(Clone, Debug)]
pub struct Prepared {
    /// How many events the queue took.
    pub taken: usize,
    /// The ids of those, and then of any in the fallback spool.
    pub ids: Vec<Id>,
    pub filtered: u64,
}

impl Receipt {
    pub(super) fn taking(mode: Mode, taken: usize) -> Self {
        Self {
            mode,
            taken,
            dead: 0,
            duplicates: Vec::new(),
            repeats: None,
            filtered_before: 0,
            dropped: 0,
            refusal: None,
            prepared: None,
        }
    }

    pub fn refused(mode: Mode, refusal: Error) -> Self {
        Self {
            refusal: Some(refusal),
            ..Self::taking(mode, 0)
        }
    }

    pub fn may_have_raised_alert(&self) -> bool {
        self.dead > 0 || self.dropped > 0
    }

    /// The numbers of the first `count` events, without the duplicates.
    pub fn originals(&self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).filter(|n| self.duplicates.binary_search(n).is_err())
    }

    /// The ids that the first `count` of `frames` are stored under.
    pub fn ids(&self, frames: &Frames, count: usize) -> Vec<Id> {
        match &self.prepared {
            Some(Prepared { ids, .. }) => self.originals(ids.len()).map(|n| ids[n]).collect(),
            None => self.originals(count).map(|n| frames.id(n)).collect(),
        }
    }

    /// For a receipt of prepared events: how many of their inputs have been dealt with.
    pub fn inputs_taken(&self, origins: &Origins) -> usize {
        match self.refusal {
            Some(_) => origins.inputs_up_to(self.taken),
            None => origins.input_count(),
        }
    }
}

/// What a request is told. It is stored with the request's key, for the repeats.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Acknowledgement {
    /// Of the events that were stored.
    pub ids: Vec<Id>,
    pub duplicates: u64,
}

impl Acknowledgement {
    /// For events of which none was refused.
    pub fn of(frames: &Frames, receipt: &Receipt) -> Self {
        let mut ids = Vec::new();
        if receipt.mode != Mode::Discard {
            ids = receipt.ids(frames, frames.len());
        }
        Self {
            ids,
            duplicates: receipt.duplicates.len() as u64,
        }
    }
}
