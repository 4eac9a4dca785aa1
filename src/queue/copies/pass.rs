//! One pass over a source, a chunk at a time: offer it, give it to each target, and let go of it.

use super::cursor::{Cursor, Offer};
use super::{LANES, OnSettled, Stray, Target, fits_none};
use crate::config::QueueName;
use crate::error::{Error, Result};
use crate::event::{Delivery, Fault, Meta, Reason, Record};
use crate::queue::Queue;
use crate::queue::settling::{Disposition, PendingCommit, Revision, Settlement};
use crate::queue::waiting::Outgoing;
use crate::store::{Flight, Frames, Pos, Scanner, Span, Spares, State, Stored, Txn};
use crate::sys::threads::share_out;

/// Chunks double in size, so that finding a target still shut costs little.
const FIRST_CHUNK_BYTES: u64 = 64 << 10;
const MAX_CHUNK_BYTES: u64 = 8 << 20;
/// About what an event takes in memory beyond its stored size.
const OVERHEAD_BYTES: u64 = 320;
/// Targets take a chunk of this size at the same time, so that one writes while another waits for its sync.
const PARALLEL_BYTES: usize = 1 << 20;
const MAX_THREADS: usize = 4;

struct Recipient<'a> {
    target: &'a Target,
    /// `None` if its bookmark cannot be read.
    cursor: Option<Cursor>,
    /// Why it is given no more in this pass.
    failure: Option<Error>,
}

impl Recipient<'_> {
    fn read_to(&self, lane: usize) -> Pos {
        let cursor = self.cursor.as_ref();
        cursor.map_or(Pos::default(), |cursor| cursor.progress.read_to[lane])
    }

    /// Whether an event that fits it now has been, or will be, given to it.
    fn answers_for(&self, lane: usize, event: &Stored) -> bool {
        let cursor = self.cursor.as_ref();
        cursor.is_none_or(|cursor| event.span.start() >= cursor.progress.filtered_from[lane])
    }
}

/// Events that lie together in one segment.
struct Chunk {
    span: Span,
    /// Each with the number of its copy.
    events: Vec<(Stored, usize)>,
    /// For each copy, whether it fits each recipient.
    fits: Vec<bool>,
    /// The events that have nowhere to go.
    strays: Vec<Settlement>,
}

pub struct Pass<'a, 'b> {
    source: &'a Queue,
    /// The state that the pass began with. What arrives later is for the next.
    first_state: State,
    /// The state that our last commit left.
    state: State,
    offer: Offer,
    recipients: Vec<Recipient<'a>>,
    /// Whether somebody else has removed events, which may have been read already.
    has_lost_events: bool,
    /// How many more events may be read.
    allowance: u64,
    on_settled: OnSettled<'b>,
    spares: Spares,
    /// The events of the last chunk that was read, as targets are given them.
    copies: Frames,
    /// One for each thread that gives events to targets.
    buffers: [Frames; MAX_THREADS],
}

impl<'a, 'b> Pass<'a, 'b> {
    pub fn begin(
        source: &'a Queue,
        targets: &'a [Target],
        state: State,
        limit: u64,
        on_settled: OnSettled<'b>,
    ) -> Result<Self> {
        let offer = Offer::of(&state);
        let recipient = |target: &'a Target| {
            let opened = Cursor::open(source, target, &offer);
            Recipient {
                target,
                failure: opened.as_ref().err().cloned(),
                cursor: opened.ok(),
            }
        };
        Ok(Self {
            source,
            first_state: state.clone(),
            state,
            offer,
            recipients: targets.iter().map(recipient).collect(),
            has_lost_events: false,
            allowance: limit,
            on_settled,
            spares: Spares::new((MAX_CHUNK_BYTES / OVERHEAD_BYTES / 2) as usize),
            copies: Frames::default(),
            buffers: Default::default(),
        })
    }

    /// `lane` is an index into `LANES`.
    pub fn copy_lane(&mut self, lane: usize) -> Result<()> {
        let end = self.first_state.lane(LANES[lane]).end;
        let mut scanner = self.source.store.scan(LANES[lane], &self.first_state)?;
        let mut unread = self.first_state.count(LANES[lane]);
        let mut chunk_bytes = FIRST_CHUNK_BYTES;
        while let Some(chunk) = self.read_chunk(&mut scanner, lane, chunk_bytes)? {
            unread = unread.saturating_sub((chunk.events.len() + chunk.strays.len()) as u64);
            self.hand_over(chunk, lane)?;
            chunk_bytes = MAX_CHUNK_BYTES.min(chunk_bytes * 2);
            let working = self.recipients.iter().filter(|it| it.failure.is_none());
            if working.clone().count() < self.recipients.len() {
                // Nothing more can be let go of, so only what a working target lacks need be read.
                let Some(wanted) = working.map(|it| it.read_to(lane)).min() else {
                    return Ok(());
                };
                scanner.seek(wanted.max(scanner.position()), end);
                unread = 0;
            }
        }
        // A whole segment may have been lost. If events were only held, this finds nothing.
        if unread > 0 && self.allowance > 0 {
            self.source.step_over_damage(LANES[lane])?;
        }
        Ok(())
    }

    /// Returns the targets that failed.
    pub fn end(self) -> Result<Vec<(QueueName, Error)>> {
        if !self.state.flights.is_empty() {
            self.source.store.update(|state| state.flights.clear())?;
        }
        let failed = |it: Recipient<'_>| Some((it.target.name.clone(), it.failure?));
        Ok(self.recipients.into_iter().filter_map(failed).collect())
    }

    fn read_chunk(
        &mut self,
        scanner: &mut Scanner,
        lane: usize,
        most_bytes: u64,
    ) -> Result<Option<Chunk>> {
        let mut chunk: Option<Chunk> = None;
        let mut bytes = 0;
        self.copies.clear();
        while bytes < most_bytes && self.allowance > 0 {
            let item = scanner.next()?;
            let stored = match item.map(|item| item.and_then(|frame| self.spares.copy(frame))) {
                Some(Ok(stored)) => stored,
                Some(Err(_)) => {
                    self.source.step_over_damage(LANES[lane])?;
                    continue;
                }
                None => break,
            };
            let chunk = chunk.get_or_insert_with(|| Chunk {
                span: stored.span,
                events: Vec::new(),
                fits: Vec::new(),
                strays: Vec::new(),
            });
            if !chunk.span.in_segment_of(stored.span) {
                scanner.seek(stored.span.start(), Pos::start_of(u64::MAX));
                break;
            }
            self.allowance -= 1;
            bytes += stored.bytes() + OVERHEAD_BYTES;
            chunk.span.to = stored.span.to;
            let copy = self.copies.len();
            match self.route(&stored, lane, &mut chunk.fits) {
                Ok(()) => {
                    push_copy(&stored, &mut self.copies);
                    chunk.events.push((stored, copy));
                }
                Err((code, why)) => {
                    chunk.fits.truncate(copy * self.recipients.len());
                    chunk.strays.push(reject(stored, code, &why));
                }
            }
        }
        Ok(chunk)
    }

    /// Appends whether the event fits each recipient.
    fn route(&self, stored: &Stored, lane: usize, fits: &mut Vec<bool>) -> Result<(), Stray> {
        let record = Record::of(self.source.name().as_str(), &stored.event);
        let row = fits.len();
        let mut is_placed = false;
        for recipient in &self.recipients {
            let fit = recipient.target.fits(record)?;
            is_placed |= fit && recipient.answers_for(lane, stored);
            fits.push(fit);
        }
        if is_placed {
            return Ok(());
        }
        let (code, mut why) = fits_none();
        if fits[row..].contains(&true) {
            why =
                "the queues that it fits had passed it before their conditions were changed".into();
        }
        Err((code, why))
    }

    fn hand_over(&mut self, mut chunk: Chunk, lane: usize) -> Result<()> {
        self.notice_shut_targets(&chunk, lane);
        let end = chunk.span.end();
        let wants_some = |it: &Recipient<'_>| it.failure.is_none() && it.read_to(lane) < end;
        let is_wanted = self.recipients.iter().any(wants_some);
        let read_by_all = |pass: &Self| pass.recipients.iter().map(|it| it.read_to(lane)).min();
        let first_end = chunk.events.first().map(|(first, _)| first.span.end());
        if !is_wanted && chunk.strays.is_empty() && first_end > read_by_all(self) {
            // Otherwise each run would spend its limit on what waits for a shut target.
            self.allowance += chunk.events.len() as u64;
            return Ok(());
        }

        // While the chunk is in flight, nobody else takes its events away.
        self.offer.ends[lane] = self.offer.ends[lane].max(end);
        let flight = Flight {
            spans: vec![chunk.span],
            sending: true,
            doubts: 0,
        };
        let offer = self.offer;
        self.commit(|txn, has_lost_events| {
            if has_lost_events {
                txn.retain_live(&mut chunk.events, |(event, _)| event.span)?;
                txn.retain_live(&mut chunk.strays, |stray| stray.event.span)?;
            }
            offer.store(&mut txn.state);
            txn.state.flights = vec![flight.clone()];
            Ok(())
        })?;
        // They die before any target passes them, so that a change of settings cannot make them seem delivered.
        self.settle(std::mem::take(&mut chunk.strays))?;

        self.give(&chunk, lane);
        let read_to = read_by_all(self);
        let now = self.source.now();
        let keeps = self.source.settings.storage.keep_delivered.is_some();
        let mut settlements = Vec::with_capacity(chunk.events.len());
        for (mut stored, _) in chunk.events {
            if Some(stored.span.end()) > read_to {
                break;
            }
            stored.event.meta.delivery = keeps.then_some(Delivery {
                at: now,
                answer: None,
            });
            settlements.push(Settlement {
                event: Outgoing::alone(stored),
                disposition: Disposition::Delivered,
            });
        }
        self.settle(settlements)
    }

    /// Finds the targets that would refuse their very next event, so that no commit is made for them.
    fn notice_shut_targets(&mut self, chunk: &Chunk, lane: usize) {
        let width = self.recipients.len();
        for (n, recipient) in self.recipients.iter_mut().enumerate() {
            let read_to = recipient.read_to(lane);
            let mut events = chunk.events.iter();
            let next = events.find(|(event, _)| event.span.start() >= read_to);
            if let (Some(cursor), Some((event, copy))) = (&recipient.cursor, next)
                && recipient.failure.is_none()
                && chunk.fits[copy * width + n]
                && event.event.meta.error.is_none()
            {
                recipient.failure = cursor.check_room(event.span.bytes()).err();
            }
        }
    }

    fn give(&mut self, chunk: &Chunk, lane: usize) {
        let width = self.recipients.len();
        let copies = &self.copies;
        let threads = match copies.byte_len() {
            ..PARALLEL_BYTES => 1,
            _ => width.min(MAX_THREADS),
        };
        let jobs = self.recipients.iter_mut().enumerate();
        share_out(
            &mut self.buffers[..threads],
            jobs,
            |frames, (n, recipient)| {
                let read_to = recipient.read_to(lane);
                let (Some(cursor), None) = (&mut recipient.cursor, &recipient.failure) else {
                    return;
                };
                if read_to >= chunk.span.end() {
                    return;
                }
                frames.clear();
                let mut starts = Vec::new();
                for (stored, copy) in &chunk.events {
                    if chunk.fits[copy * width + n] && stored.span.start() >= read_to {
                        frames.push_from(copies, *copy);
                        starts.push(stored.span.start());
                    }
                }
                let read_to = |taken: usize| starts.get(taken).copied().unwrap_or(chunk.span.end());
                recipient.failure = cursor.take(frames, lane, read_to).err();
            },
        );
    }

    /// Takes events of the chunk in flight out of the source.
    fn settle(&mut self, settlements: Vec<Settlement>) -> Result<()> {
        let source = self.source;
        let mut pending = PendingCommit {
            notices: Vec::new(),
            settlements: settlements.into(),
        };
        while !pending.is_empty() {
            let written = self.commit(|txn, _| {
                let written = pending.write(txn, self.source.now())?;
                source.keep_delivered(txn, pending.settlements.range(..written))?;
                Ok(written)
            })?;
            let settled: Vec<Settlement> = pending.settlements.drain(..written).collect();
            source.log_settled(&settled);
            if (self.on_settled)(&settled).is_break() {
                self.allowance = 0;
            }
            for settlement in settled {
                self.spares.recycle(settlement.event.stored);
            }
            if !pending.is_empty() {
                self.source.give_way();
            }
        }
        Ok(())
    }

    fn commit<T>(&mut self, mut fill: impl FnMut(&mut Txn<'_>, bool) -> Result<T>) -> Result<T> {
        let (value, state) = self.source.store.transact(|txn| {
            let has_changed = |lane| txn.state.lane(lane).epoch != self.state.lane(lane).epoch;
            self.has_lost_events |= LANES.into_iter().any(has_changed);
            fill(txn, self.has_lost_events)
        })?;
        self.state = state;
        Ok(value)
    }
}

/// To its new queue, a copy is a new event. What went wrong in the source stays behind.
fn push_copy(stored: &Stored, frames: &mut Frames) {
    let event = &stored.event;
    if event.meta.error.is_none() && event.meta.died_of.is_none() {
        return frames.push(0, &event.meta, &event.payload);
    }
    let meta = Meta {
        tries: 0,
        due_at: event.meta.due_at.filter(|_| event.meta.is_scheduled()),
        died_of: None,
        error: None,
        ..event.meta.clone()
    };
    frames.push(0, &meta, &event.payload);
}

fn reject(stored: Stored, code: &str, why: &str) -> Settlement {
    let mut meta = stored.event.meta.clone();
    meta.die(Fault {
        code: Some(code.to_owned()),
        ..Fault::new(Reason::Rejected, why)
    });
    let causes = Vec::new();
    Settlement {
        event: Outgoing::alone(stored),
        disposition: Disposition::Dead(Box::new(Revision { meta, causes })),
    }
}
