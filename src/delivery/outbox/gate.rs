//! During one pass, keeping back the events whose keys are blocked, and noting how far the lanes have been dealt with.

use std::collections::BTreeSet;

use crate::error::Result;
use crate::event::{Event, Lane};
use crate::queue::waiting::{Blockers, NextDue, OrderKey, Outgoing, Resume, Waiting};
use crate::queue::{Pos, Queue, Span, State};

pub enum Admission {
    Admitted,
    Blocked,
    /// The expression failed, for this reason.
    NoKey(String),
}

pub struct Gate<'a> {
    blockers: &'a mut Blockers,
    resume: Resume,
    /// The pending events that have been let through, and are neither settled nor left behind.
    unsettled: BTreeSet<Pos>,
    /// Whether some event that is due lies in the retry lane behind a blocked key.
    has_blocked_retries: bool,
}

impl<'a> Gate<'a> {
    pub fn open(blockers: &'a mut Blockers, waiting: &Waiting<'_>) -> Result<Self> {
        blockers.read_changes(waiting.queue, &waiting.state, waiting.due_by)?;
        Ok(Self {
            resume: blockers.resume(&waiting.state, waiting.due_by),
            blockers,
            unsettled: BTreeSet::new(),
            has_blocked_retries: false,
        })
    }

    pub fn resume(&self) -> Resume {
        self.resume
    }

    pub fn next_due(&self) -> NextDue {
        self.blockers.next_due()
    }

    /// An event's key, and whether that is blocked for it. `None` if it has no key.
    pub fn judge(
        &self,
        queue: &Queue,
        lane: Lane,
        event: &Event,
    ) -> Result<Option<(OrderKey, bool)>> {
        let Ok(key) = self.blockers.key_of(queue, event) else {
            return Ok(None);
        };
        Ok(Some((key, self.blockers.blocks(key, lane, event.arrival)?)))
    }

    /// Gives an event its key and counts it as unsettled, unless the queue has only one key and so passes over nothing.
    pub fn label(&mut self, queue: &Queue, event: &mut Outgoing) -> Result<Admission> {
        self.expect(event.span);
        let key = match self.blockers.key_of(queue, &event.event) {
            Ok(key) => key,
            Err(why) => return Ok(Admission::NoKey(why)),
        };
        if !self.blockers.has_one_key() {
            self.blockers.unsaved_reads += 1;
            event.key = Some(key);
        }
        if self
            .blockers
            .blocks(key, event.span.lane, event.event.arrival)?
        {
            return Ok(Admission::Blocked);
        }
        Ok(Admission::Admitted)
    }

    /// This event is being dealt with.
    pub fn expect(&mut self, span: Span) {
        if span.lane == Lane::Pending && !self.blockers.has_one_key() {
            self.unsettled.insert(span.start());
        }
    }

    pub fn block(&mut self, key: OrderKey) -> Result<()> {
        self.blockers.block(key)
    }

    /// Notes that this event stays where it is, behind its key's blocker.
    pub fn leave_behind(&mut self, key: OrderKey, span: Span) -> Result<()> {
        if span.lane == Lane::Pending {
            self.blockers.pass_over(key, span.start())?;
        } else {
            self.has_blocked_retries = true;
        }
        self.forget(span);
        Ok(())
    }

    /// This event needs no more attention.
    pub fn forget(&mut self, span: Span) {
        if span.lane == Lane::Pending {
            self.unsettled.remove(&span.start());
        }
    }

    /// Ends the pass, which read the pending lane up to `read_to`.
    pub fn close(self, read_to: Pos, spent: Option<(&State, NextDue)>) {
        if self.blockers.has_one_key() {
            return;
        }
        let cursor = self
            .unsettled
            .first()
            .map_or(read_to, |at| read_to.min(*at));
        let spent = spent.filter(|_| self.has_blocked_retries);
        self.blockers.end_pass(cursor, spent);
    }
}
