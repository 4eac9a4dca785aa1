//! Moving and deleting selected events, as a series of bounded transactions between which other writers get their turn.

use std::collections::HashMap;
use std::ops::ControlFlow;

use super::{Entry, Queue, Selection};
use crate::error::Result;
use crate::event::{Event, Fault, Format, Id, Lane, Meta, Mode, Reason, Step, Time};
use crate::store::{Frames, Note, Role, Span, Stored, Txn};

/// One transaction moves about this much. It is under the reserve, so a move works on a full disk.
const CHUNK_BYTES: u64 = 2 << 20;

pub enum Change<'a> {
    Hold,
    /// Makes dead the events that have waited since before this.
    Expire(Time),
    Purge(Lane),
    Replay {
        takes_invalid: bool,
    },
    /// From the deferred lane to the end of pending.
    Release,
    Edit {
        payloads: &'a HashMap<Id, (Format, Vec<u8>)>,
        by: &'a str,
    },
}

impl Change<'_> {
    pub fn sources(&self) -> &'static [Lane] {
        match self {
            Self::Hold | Self::Expire(_) => &[Lane::Retry, Lane::Pending],
            Self::Purge(Lane::Deferred) | Self::Release => &[Lane::Deferred],
            Self::Purge(_) | Self::Replay { .. } | Self::Edit { .. } => &[Lane::Dead],
        }
    }

    fn destination(&self) -> Option<Lane> {
        match self {
            Self::Hold | Self::Expire(_) | Self::Edit { .. } => Some(Lane::Dead),
            Self::Purge(_) => None,
            Self::Replay { .. } => Some(Lane::Retry),
            Self::Release => Some(Lane::Pending),
        }
    }

    /// The event's metadata as it will be stored.
    fn apply(&self, before: &Meta) -> Meta {
        let mut meta = before.clone();
        let now = Time::now();
        match self {
            Self::Hold => meta.die(Fault::new(Reason::Held, "held with `spool hold`")),
            Self::Expire(_) => meta.expire(),
            Self::Replay { .. } => {
                meta.tries = 0;
                meta.due_at = None;
                meta.replayed_at = Some(now);
                meta.remember(Step::Replayed { at: now });
            }
            Self::Edit { payloads, by } => {
                meta.format = payloads[&meta.id].0;
                meta.edits = meta.edits + 1;
                meta.remember(Step::Edited {
                    at: now,
                    by: (*by).to_owned(),
                });
            }
            Self::Purge(_) | Self::Release => {}
        }
        meta
    }

    fn entry(&self, after: &Meta) -> Entry {
        match self {
            Self::Hold | Self::Expire(_) => Entry::with_error("dead", after),
            Self::Purge(_) => Entry::new("purged", after),
            Self::Replay { .. } | Self::Release => Entry::new("replayed", after),
            Self::Edit { .. } => Entry::new("edited", after),
        }
    }
}

/// What a change has done so far. It is kept up to date, so it is still true after an error.
#[derive(Clone, Debug, Default)]
pub struct Changed {
    pub events: u64,
    pub in_flight: u64,
    pub invalid: u64,
}

/// Follows a change as it goes. It is never called under the lock.
pub trait Watcher {
    fn has_read(&mut self, _bytes: u64) {}
    fn skipped(&mut self, _id: Id, _why: &str) {}
    /// These are about to be changed. An error stops that.
    fn before(&mut self, _queue: &Queue, _events: &[Stored]) -> Result<()> {
        Ok(())
    }
}

impl Watcher for () {}

/// One change in progress.
struct Mover<'a> {
    queue: &'a Queue,
    change: &'a Change<'a>,
    changed: &'a mut Changed,
    is_dry_run: bool,
    chunk: Vec<Stored>,
    chunk_bytes: u64,
    /// The source lane's epoch if nobody but us has removed anything from it since the scan began.
    own_epoch: Option<u64>,
}

impl Queue {
    /// Makes a change to the selected events that are there now. A dry run only counts them.
    pub fn change(
        &self,
        change: &Change<'_>,
        selection: &mut Selection,
        is_dry_run: bool,
        watcher: &mut dyn Watcher,
        changed: &mut Changed,
    ) -> Result<()> {
        let state = if is_dry_run {
            self.store.snapshot()?
        } else {
            self.store.update(|_| ())?
        };
        let watcher = std::cell::RefCell::new(watcher);
        let mut mover = Mover {
            queue: self,
            change,
            changed,
            is_dry_run,
            chunk: Vec::new(),
            chunk_bytes: 0,
            own_epoch: None,
        };
        for lane in change.sources() {
            mover.own_epoch = Some(state.lane(*lane).epoch);
            let progress = |bytes: u64| watcher.borrow_mut().has_read(bytes);
            self.select(
                *lane,
                &state,
                selection,
                progress,
                |mut picked| match picked.meta() {
                    Ok(meta) => {
                        let event = Event {
                            arrival: picked.frame.arrival,
                            meta,
                            payload: picked.frame.payload.to_vec(),
                        };
                        mover
                            .take(
                                Stored {
                                    span: picked.frame.span,
                                    event: Box::new(event),
                                },
                                *watcher.borrow_mut(),
                            )
                            .map(Ok)
                    }
                    Err(damage) => Ok(Err(damage)),
                },
            )?;
            mover.flush(*watcher.borrow_mut())?;
        }
        if !is_dry_run && change.sources() == [Lane::Dead] {
            self.find_blocker()?;
        }
        Ok(())
    }

    /// Empties the deferred lane into pending, and opens the queue in the commit that takes the last event.
    pub fn release_and_open(&self, watcher: &mut dyn Watcher, changed: &mut Changed) -> Result<()> {
        self.change(
            &Change::Release,
            &mut Selection::default(),
            false,
            watcher,
            changed,
        )?;
        // What arrived meanwhile is read under the lock, so that nothing can slip in behind the last of it.
        loop {
            let (moved, state) = self.store.change(|txn| {
                let mut scanner = self.store.scan(Lane::Deferred, &txn.state)?;
                let mut frames = Frames::default();
                let mut moved = Vec::new();
                while (frames.byte_len() as u64) < CHUNK_BYTES && txn.has_room() {
                    let Some(Ok(stored)) = scanner.next_stored()? else {
                        break;
                    };
                    frames.push_event(&stored.event);
                    txn.remove(&stored, true);
                    moved.push(stored.event.meta);
                }
                txn.append_all(Lane::Pending, &mut frames)?;
                if txn.state.count(Lane::Deferred) == 0 {
                    txn.state.mode = Mode::Open;
                }
                Ok(moved)
            })?;
            changed.events += moved.len() as u64;
            self.log(moved.iter().map(|meta| Change::Release.entry(meta)));
            if state.count(Lane::Deferred) == 0 {
                return Ok(());
            }
            if moved.is_empty() {
                self.step_over_damage(Lane::Deferred)?;
            }
            super::give_way();
        }
    }
}

impl Mover<'_> {
    fn take(&mut self, stored: Stored, watcher: &mut dyn Watcher) -> Result<ControlFlow<()>> {
        let meta = &stored.event.meta;
        match self.change {
            // Pending is in order of age, near enough: the forwarder looks at each event again as it reads it.
            Change::Expire(cutoff) if meta.waiting_since() >= *cutoff => {
                let is_pending = stored.span.lane == Lane::Pending;
                return Ok(if is_pending {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                });
            }
            Change::Replay {
                takes_invalid: false,
            } if meta.died_of == Some(Reason::Invalid) && meta.edits == 0 => {
                self.changed.invalid += 1;
                watcher.skipped(meta.id, "it is not valid JSON");
                return Ok(ControlFlow::Continue(()));
            }
            _ => {}
        }
        self.chunk_bytes += stored.span.bytes();
        self.chunk.push(stored);
        if self.chunk_bytes >= CHUNK_BYTES {
            self.flush(watcher)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn flush(&mut self, watcher: &mut dyn Watcher) -> Result<()> {
        self.chunk_bytes = 0;
        if self.is_dry_run {
            self.changed.events += self.chunk.drain(..).count() as u64;
        } else if !self.chunk.is_empty() {
            watcher.before(self.queue, &self.chunk)?;
        }
        while let Some(lane) = self.chunk.first().map(|stored| stored.span.lane) {
            let mut in_flight = Vec::new();
            let queue = self.queue;
            let (moved, state) = queue
                .store
                .change(|txn| self.move_some(txn, lane, &mut in_flight))?;
            self.own_epoch = self.own_epoch.map(|_| state.lane(lane).epoch);
            self.chunk.drain(..moved.len());
            self.changed.events += moved.len() as u64;
            self.changed.in_flight += in_flight.len() as u64;
            in_flight.iter().for_each(|stored| {
                watcher.skipped(stored.event.meta.id, "it is being sent just now")
            });
            queue.log(moved.iter().map(|meta| self.change.entry(meta)));
            super::give_way();
        }
        Ok(())
    }

    /// Moves as many from the front of the chunk as one commit has room for. Returns their new metadata.
    fn move_some(
        &mut self,
        txn: &mut Txn<'_>,
        lane: Lane,
        in_flight: &mut Vec<Stored>,
    ) -> Result<Vec<Meta>> {
        if matches!(self.change, Change::Purge(_)) {
            // A move that was cut short may have left a copy of these events past the end of another lane.
            txn.discard_uncommitted()?;
        }
        self.own_epoch
            .take_if(|epoch| *epoch != txn.state.lane(lane).epoch);
        if self.own_epoch.is_none() {
            txn.retain_live(&mut self.chunk, |stored| stored.span)?;
        }
        let sending = txn.state.flights.iter().filter(|flight| flight.sending);
        let sending: Vec<Span> = sending
            .flat_map(|flight| &flight.spans)
            .filter(|span| span.lane == lane)
            .copied()
            .collect();
        // A forwarder takes its role under the write lock, so this look cannot turn one away.
        if !sending.is_empty() && self.queue.store.try_role(Role::Forwarder)?.is_none() {
            in_flight.extend(self.chunk.extract_if(.., |stored| {
                sending.iter().any(|span| span.contains(stored.span))
            }));
        }
        let mut frames = Frames::default();
        let mut moved = Vec::default();
        for stored in &self.chunk {
            if !txn.has_room() {
                break;
            }
            let meta = self.change.apply(&stored.event.meta);
            txn.remove(stored, true);
            match self.change {
                Change::Purge(_) => txn.state.totals.purged += 1,
                Change::Edit { payloads, .. } => {
                    frames.push(stored.event.arrival, &meta, &payloads[&meta.id].1)
                }
                _ => frames.push(stored.event.arrival, &meta, &stored.event.payload),
            }
            if let (Change::Expire(_), Some(fault), Some(kind)) =
                (self.change, &meta.error, Reason::Expired.alert())
            {
                txn.state
                    .raise(kind, || Note::new(Some(meta.id), fault, &[]));
            }
            if self.change.destination() != Some(Lane::Dead) {
                txn.state.blocked_by.take_if(|(id, _)| *id == meta.id);
            }
            moved.push(meta);
        }
        if let Some(destination) = self.change.destination() {
            txn.append_all(destination, &mut frames)?;
        }
        Ok(moved)
    }
}
