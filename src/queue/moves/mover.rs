//! Carrying out a change on one lane: events are gathered without the lock, and committed a chunk
//! at a time.

use std::ops::ControlFlow;

use super::change::{Change, Spread};
use super::chunks::{CHUNK_BYTES, Changed, Watcher, append_changed};
use crate::error::Result;
use crate::event::{Lane, Meta};
use crate::queue::notes::forget_answers_about;
use crate::queue::waiting::is_due;
use crate::queue::{Queue, is_invalid_input};
use crate::store::{Role, Span, Stored, Txn};

/// A chunk has at most this many runs of adjacent events, so that one commit has room for it.
const CHUNK_RUNS: usize = 300;

pub struct Mover<'a> {
    queue: &'a Queue,
    change: &'a Change<'a>,
    lane: Lane,
    is_dry_run: bool,
    changed: &'a mut Changed,
    /// The events for the next commit. For an edit, they are corrected already.
    chunk: Vec<Stored>,
    chunk_bytes: u64,
    chunk_runs: usize,
    commits: u64,
    /// The lane's epoch, for as long as no other process has removed anything since the scan began.
    own_epoch: Option<u64>,
}

impl<'a> Mover<'a> {
    /// `epoch` is that of the lane in the state that is being scanned.
    pub fn new(
        queue: &'a Queue,
        change: &'a Change<'a>,
        lane: Lane,
        epoch: u64,
        is_dry_run: bool,
        changed: &'a mut Changed,
    ) -> Self {
        Self {
            queue,
            change,
            lane,
            is_dry_run,
            changed,
            chunk: Vec::new(),
            chunk_bytes: 0,
            chunk_runs: 0,
            commits: 0,
            own_epoch: Some(epoch),
        }
    }

    /// Adds an event to the chunk if the change applies to it. Says whether the scan should go on.
    pub fn add(
        &mut self,
        mut stored: Stored,
        watcher: &mut dyn Watcher,
    ) -> Result<ControlFlow<()>> {
        let meta = &stored.event.meta;
        let mut bytes = stored.bytes() + self.change.history_bytes();
        match self.change {
            Change::Replay {
                takes_invalid: false,
                ..
            } if is_invalid_input(meta) => {
                self.changed.invalid += 1;
                let letter = || (self.queue.name().clone(), meta.id);
                self.changed.first_invalid.get_or_insert_with(letter);
                watcher.skipped(meta.id, "it is not valid JSON");
                return Ok(ControlFlow::Continue(()));
            }
            Change::Replay { spread, .. } => {
                let spread = spread.filter(|_| !self.is_dry_run);
                // An event that was held before its time keeps that time.
                let own_time = meta.scheduled_for.filter(|time| *time > self.queue.now());
                let due = own_time.max(spread.map(Spread::next));
                // A letter that waits for its share of the period keeps its key waiting, which a scheduled event does not.
                let keeps_turn = own_time.is_none() && self.queue.settings.policy.keeps_order();
                stored.event.meta.scheduled_for = due.filter(|_| !keeps_turn);
                stored.event.meta.due_at = due;
            }
            Change::MakeDue if is_due(meta, self.queue.now()) => {
                return Ok(ControlFlow::Continue(()));
            }
            Change::Edit(edits) => {
                let mut has_warned = false;
                let warn = &mut |warning: &str| {
                    has_warned = true;
                    watcher.not_edited(warning);
                };
                let correction = edits.correction_for(self.queue, &stored.event, warn)?;
                if correction.is_empty() {
                    self.changed.unchanged += u64::from(!has_warned);
                    return Ok(ControlFlow::Continue(()));
                }
                watcher.will_edit(self.queue, &stored.event, &correction)?;
                bytes += correction.apply_to(&mut stored.event);
            }
            _ => {}
        }
        self.chunk_bytes += bytes;
        if self.chunk.last().map(|last| last.span.end()) != Some(stored.span.start()) {
            self.chunk_runs += 1;
        }
        self.chunk.push(stored);
        if self.chunk_bytes >= CHUNK_BYTES || self.chunk_runs >= CHUNK_RUNS {
            self.flush(watcher)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Commits what is left, once the scan has ended.
    pub fn finish(mut self, watcher: &mut dyn Watcher) -> Result<()> {
        self.flush(watcher)?;
        if matches!(self.change, Change::Purge(_)) && self.commits > 1 {
            // The quick search can miss a copy if several processes were killed in turn.
            self.queue.store.transact(|txn| txn.discard_uncommitted())?;
        }
        Ok(())
    }

    /// Commits the chunk, or in a dry run counts it.
    fn flush(&mut self, watcher: &mut dyn Watcher) -> Result<()> {
        self.chunk_bytes = 0;
        self.chunk_runs = 0;
        if self.is_dry_run {
            self.changed.events += self.chunk.len() as u64;
            self.chunk.clear();
        }
        if self.chunk.is_empty() {
            return Ok(());
        }
        watcher.before(self.queue, &self.chunk)?;
        while !self.chunk.is_empty() {
            self.commit_some(watcher)?;
            self.queue.give_way();
        }
        Ok(())
    }

    /// Commits as many events from the front of the chunk as one transaction has room for.
    fn commit_some(&mut self, watcher: &mut dyn Watcher) -> Result<()> {
        let queue = self.queue;
        let mut in_flight = Vec::new();
        let turn = queue.take_turn()?;
        let (moved, state) = queue.store.transact(|txn| {
            self.discard_copies(txn)?;
            self.drop_removed(txn)?;
            in_flight.extend(self.take_in_flight(txn)?);
            let moved = self.move_events(txn)?;
            if self.change.destination().is_none() {
                forget_answers_about(&moved, &mut txn.state);
            }
            Ok(moved)
        })?;
        drop(turn);
        self.commits += 1;
        if self.own_epoch.is_some() {
            self.own_epoch = Some(state.lane(self.lane).epoch);
        }
        self.chunk.drain(..moved.len());
        self.changed.events += moved.len() as u64;
        self.changed.in_flight += in_flight.len() as u64;
        for stored in &in_flight {
            watcher.skipped(stored.event.meta.id, "it is being sent just now");
        }
        queue.log(moved.iter().map(|meta| self.change.log_entry(meta)));
        Ok(())
    }

    /// Before a purge, removes any copy of its events that a killed move left past a lane's end.
    fn discard_copies(&self, txn: &Txn<'_>) -> Result<()> {
        match self.change {
            Change::Purge(_) if self.commits == 0 => txn.discard_uncommitted(),
            // Listing every segment for every commit would take quadratic time.
            Change::Purge(_) => txn.discard_newly_uncommitted(),
            _ => Ok(()),
        }
    }

    /// Drops from the chunk the events that another process has removed since they were read.
    fn drop_removed(&mut self, txn: &Txn<'_>) -> Result<()> {
        if self.own_epoch == Some(txn.state.lane(self.lane).epoch) {
            return Ok(());
        }
        self.own_epoch = None;
        txn.retain_live(&mut self.chunk, |stored| stored.span)
    }

    /// Takes out of the chunk the events that a running forwarder is sending.
    fn take_in_flight(&mut self, txn: &Txn<'_>) -> Result<Vec<Stored>> {
        let flights = txn.state.flights.iter().filter(|flight| flight.sending);
        let spans = flights.flat_map(|flight| flight.spans.iter().copied());
        let sending: Vec<Span> = spans.filter(|span| span.lane == self.lane).collect();
        if sending.is_empty() {
            return Ok(Vec::new());
        }
        // A forwarder takes its role under the write lock, which is held here. So taking the role
        // for an instant cannot make a forwarder that is starting give up.
        let is_forwarder_running = self.queue.store.try_role(Role::Forwarder)?.is_none();
        if !is_forwarder_running {
            return Ok(Vec::new());
        }
        let is_sending = |stored: &mut Stored| sending.iter().any(|s| s.contains(stored.span));
        Ok(self.chunk.extract_if(.., is_sending).collect())
    }

    /// Moves events from the front of the chunk while `txn` has room. Returns their new metadata.
    fn move_events(&self, txn: &mut Txn<'_>) -> Result<Vec<Meta>> {
        let destination = self.change.destination();
        let mut moved = Vec::new();
        for stored in &self.chunk {
            if !txn.has_room() {
                break;
            }
            let meta = self.change.apply(&stored.event.meta, self.queue.now());
            txn.remove(stored, true);
            if destination.is_none() {
                txn.state.totals.purged += 1;
            }
            let is_blocker = txn.state.blocked_by.is_some_and(|(id, _)| id == meta.id);
            if is_blocker && destination != Some(Lane::Dead) {
                txn.state.blocked_by = None;
            }
            moved.push(meta);
        }
        if let Some(destination) = destination {
            append_changed(txn, destination, &self.chunk, &moved)?;
        }
        Ok(moved)
    }
}
