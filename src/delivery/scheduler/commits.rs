//! What waits for the next commit, and what has gone wrong since the last one.

use std::time::Duration;

use super::batch::Batch;
use crate::event::{Fault, Lane, Reason};
use crate::queue::{Disposition, Note, Notice, PendingCommit, Settlement};

/// After an error, the answers get this many more tries to be recorded, with growing waits between.
const MAX_RETRIES: u32 = 6;
const FIRST_RETRY_WAIT: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Commits {
    pub pending: PendingCommit,
    pub trouble: Trouble,
    /// Whether an answer has come since the flights were last recorded.
    pub has_new_answers: bool,
    /// Whether the commit in progress ends the pass.
    pub is_last: bool,
    /// Events in doubt that there was no room to make dead. They stay recorded as in flight, or the next run would
    /// send them.
    pub unmoved_doubts: Batch,
    has_settled: bool,
    /// Whether a retry has been postponed again, and no pending event has been settled since.
    is_cycling_retries: bool,
    /// How many events have been rejected since the last delivery.
    rejects_running: u32,
}

/// What has gone wrong since the last commit that succeeded.
#[derive(Default)]
pub struct Trouble {
    pub has_warned_of_lock: bool,
    pub has_freed_space: bool,
    pub failures: u32,
    /// By the steady clock.
    pub retry_at: Duration,
}

impl Trouble {
    pub fn wait_for_lock(&mut self, now: Duration) {
        self.retry_at = now + FIRST_RETRY_WAIT;
    }

    /// Counts a failure. Returns whether the commit is to be tried again.
    pub fn back_off(&mut self, now: Duration) -> bool {
        self.retry_at = now + FIRST_RETRY_WAIT * 2_u32.pow(self.failures);
        self.failures += 1;
        self.failures <= MAX_RETRIES
    }
}

impl Commits {
    pub fn after(rejects_running: u32) -> Self {
        Self {
            rejects_running,
            ..Self::default()
        }
    }

    pub fn notice(&mut self, notice: Notice) {
        self.pending.notices.push(notice);
    }

    pub fn note_delivery(&mut self) {
        self.rejects_running = 0;
        self.notice(Notice::Delivery);
    }

    /// Pauses the queue as well, if this makes `pause_after` rejections in a row.
    pub fn note_rejection(&mut self, note: Note, pause_after: Option<u32>) {
        self.rejects_running = self.rejects_running.saturating_add(1);
        let pauses = pause_after.is_some_and(|most| self.rejects_running >= most);
        let pause = pauses.then(|| paused_by_rejections(&note, self.rejects_running));
        self.notice(Notice::Rejection(note));
        self.pending.notices.extend(pause.map(Notice::Pause));
    }

    #[inline]
    pub fn settle(&mut self, settlement: Settlement) {
        if settlement.event.span.lane == Lane::Pending {
            self.is_cycling_retries = false;
        } else if matches!(settlement.disposition, Disposition::Postponed(_)) {
            self.is_cycling_retries = true;
        }
        self.pending.settlements.push_back(settlement);
    }

    /// Takes in a commit of every notice and this many settlements, and returns those.
    pub fn take_committed(&mut self, count: usize) -> Vec<Settlement> {
        self.trouble = Trouble::default();
        self.pending.notices.clear();
        self.has_settled |= count > 0;
        self.pending.settlements.drain(..count).collect()
    }

    /// Whether the next pass would begin further on than this one did. Each begins with the retries.
    pub fn has_made_headway(&self) -> bool {
        self.has_settled && !self.is_cycling_retries
    }

    pub fn memory_bytes(&self) -> usize {
        let settlements = self.pending.settlements.iter();
        settlements.map(|it| it.event.memory_bytes()).sum()
    }

    pub fn has_moves(&self) -> bool {
        let mut dispositions = self.pending.settlements.iter().map(|it| &it.disposition);
        dispositions.any(|it| matches!(it, Disposition::Postponed(_) | Disposition::Dead(_)))
    }

    /// A move needs space. Without the moves, deliveries can still be recorded, and they free some.
    pub fn leave_moves_undone(&mut self) {
        for settlement in std::mem::take(&mut self.pending.settlements) {
            match &settlement.disposition {
                Disposition::Dead(letter) if letter.meta.died_of == Some(Reason::InDoubt) => {
                    self.unmoved_doubts.events.push(settlement.event);
                }
                Disposition::Dead(_) | Disposition::Postponed(_) => {}
                Disposition::Delivered | Disposition::Discarded(_) => {
                    self.pending.settlements.push_back(settlement);
                }
            }
        }
    }
}

fn paused_by_rejections(last: &Note, count: u32) -> Note {
    let why = format!("paused after {count} rejections in a row");
    let fault = Fault {
        message: format!("{why}: {}", last.fault.message),
        ..last.fault.clone()
    };
    let mut causes = vec![why];
    causes.extend_from_slice(&last.causes);
    Note::new(last.id, &fault, &causes)
}
