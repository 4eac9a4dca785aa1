//! One pass over a source, a chunk at a time: first the retry lane in order of arrival, and then pending.

use std::borrow::Cow;
use std::ops::Range;

use super::backlog::{Backlogs, NONE_OWED};
use super::recipient::{Patience, Recipient, ShutTarget, Taken};
use super::routes::{Copier, Standing, Stray};
use crate::config::Meeting;
use crate::error::Result;
use crate::event::{Delivery, Fault, Lane, Meta, Reason, Time};
use crate::queue::handover::{Cargo, HandOver, Settler};
use crate::queue::waiting::{Outgoing, Resume, Sections, Waiting, WaitingReader};
use crate::queue::{Disposition, Queue, Revision, Settlement};
use crate::store::{Frames, Pos, State, Stored};
use crate::sys::threads::share_out;

/// Chunks double in size, so that finding a target still shut costs little.
const FIRST_CHUNK_BYTES: usize = 256 << 10;
const MAX_CHUNK_BYTES: usize = 16 << 20;
/// Targets take a chunk of this size at the same time, so that one writes while another waits for its sync.
const PARALLEL_BYTES: Range<usize> = (1 << 20)..(6 << 20);
const MAX_THREADS: usize = 3;
/// How many times over a chunk's events are in memory as frames.
const FRAME_COPIES: usize = 1 + MAX_THREADS;

/// The events that one offer is made for.
#[derive(Default)]
struct Chunk {
    events: Vec<Outgoing>,
    /// For each event, how it stands with each target.
    standings: Vec<Standing>,
    /// For each event, why it has nowhere to go, if it has not.
    strays: Vec<Option<Box<Stray>>>,
}

pub struct CopyPass<'a> {
    source: &'a Queue,
    copier: &'a Copier,
    meetings: Vec<Meeting>,
    waiting: Waiting<'a>,
    reader: WaitingReader,
    settler: Settler<'a>,
    recipients: Vec<Recipient<'a>>,
    backlogs: Backlogs,
    /// Every retry with a lower arrival number has been dealt with or passed over.
    next_retry: u64,
    chunk_bytes: usize,
    /// The events of the chunk, as targets are given them.
    copies: Frames,
    /// One for each thread that gives events to targets.
    buffers: [Frames; MAX_THREADS],
}

impl<'a> CopyPass<'a> {
    /// A pass over what waits in `state`, up to `pending_end`. The caller must be the queue's forwarder.
    pub fn begin(
        source: &'a Queue,
        copier: &'a Copier,
        sections: &'a mut Sections,
        state: State,
        pending_end: Pos,
        patience: Patience,
    ) -> Result<Self> {
        let backlogs = Backlogs::load(source, copier, &state)?;
        // A scheduled event is copied at once, and waits in the targets.
        let waiting = Waiting::new(source, sections, state.clone(), Time::NEVER);
        let targets = copier.targets.iter();
        Ok(Self {
            source,
            copier,
            meetings: source.spool.config.meetings(source.name()),
            reader: WaitingReader::new(&waiting, Resume::default(), pending_end)?
                .checking_count(&state),
            waiting,
            settler: Settler::new(source, state),
            recipients: Vec::from_iter(
                targets.map(|it| Recipient::new(source, &it.name, patience)),
            ),
            backlogs,
            next_retry: 0,
            chunk_bytes: FIRST_CHUNK_BYTES,
            copies: Frames::default(),
            buffers: Default::default(),
        })
    }

    /// The least memory that the next chunk needs, and the most that it can use. `None` if every target is shut.
    pub fn memory_wanted(&mut self) -> Result<Option<(usize, usize)>> {
        let open = (0..self.recipients.len()).filter(|n| self.recipients[*n].shut.is_none());
        let Some(first_owed) = open.map(|n| self.backlogs.first_owed(n)).min() else {
            return Ok(None);
        };
        self.skip_retries_before(first_owed);
        let least = self.reader.peek_bytes(&mut self.waiting)? * (1 + FRAME_COPIES);
        Ok(Some((least, least.max(self.chunk_bytes))))
    }

    fn skip_retries_before(&mut self, arrival: u64) {
        if arrival > self.next_retry {
            self.backlogs.note_unread(self.next_retry..arrival);
            self.reader.skip_retries_before(arrival);
            self.next_retry = arrival;
        }
    }

    /// Frees the memory that is kept from one chunk to the next.
    pub fn free_buffers(&mut self) {
        self.copies = Frames::default();
        self.buffers = Default::default();
    }

    /// Copies a chunk of at most `most_events`, within about `memory` bytes. `settled` is told of each event that leaves.
    ///
    /// Returns how many events went to some target or left, or `None` if there were none to read.
    pub fn copy_chunk(
        &mut self,
        memory: usize,
        most_events: u64,
        settled: &mut dyn FnMut(&Disposition),
    ) -> Result<Option<u64>> {
        let mut chunk = self.read_chunk(memory, most_events)?;
        if chunk.events.is_empty() {
            return Ok(None);
        }
        self.chunk_bytes = MAX_CHUNK_BYTES.min(self.chunk_bytes * 2);
        let takers = self.find_takers(&chunk);
        let mut hand_over = None;
        if !takers.is_empty() {
            let names = takers.iter().map(|n| &self.copier.targets[*n].name);
            let begun = hand_over.insert(HandOver::begin(self.source, Cargo::Copies, names)?);
            self.offer(begun, &mut chunk)?;
            self.give(begun, &mut chunk)?;
        }
        let (settlements, advanced) = self.settlements(chunk);
        if hand_over.is_some() || !settlements.is_empty() {
            let reader = &mut self.reader;
            let mut finish = |it: Settlement| {
                settled(&it.disposition);
                reader.recycle(it.event.stored);
            };
            (self.settler).settle(settlements, hand_over.is_some(), &mut finish)?;
        }
        Ok(Some(advanced))
    }

    /// Returns the targets that did not take all that they were owed.
    pub fn end(mut self) -> Result<Vec<ShutTarget>> {
        self.backlogs.note_unread(self.next_retry..NONE_OWED);
        let retry_end = self.settler.state.lane(Lane::Retry).end;
        let mut stored = self.settler.state.clone();
        self.backlogs.store(self.copier, &mut stored);
        if !self.settler.has_new_retries && stored != self.settler.state {
            self.source.store.update(|state| {
                if state.lane(Lane::Retry).end == retry_end {
                    self.backlogs.store(self.copier, state);
                }
            })?;
        }
        Ok(self
            .recipients
            .into_iter()
            .filter_map(|it| it.shut)
            .collect())
    }

    fn read_chunk(&mut self, memory: usize, most_events: u64) -> Result<Chunk> {
        let width = self.recipients.len();
        let mut chunk = Chunk::default();
        let mut bytes = 0;
        while (chunk.events.len() as u64) < most_events {
            let next_bytes = self.reader.peek_bytes(&mut self.waiting)? * (1 + FRAME_COPIES);
            if !chunk.events.is_empty() && bytes + next_bytes > memory {
                break;
            }
            let Some(next) = self.reader.next(&mut self.waiting)? else {
                self.next_retry = NONE_OWED;
                break;
            };
            self.next_retry = match next.span.lane {
                Lane::Retry => next.event.arrival + 1,
                _ => NONE_OWED,
            };
            bytes += next.memory_bytes() + next.bytes() as usize * FRAME_COPIES + width;
            let row = chunk.standings.len();
            chunk.standings.resize(row + width, Standing::Unwanted);
            let standings = &mut chunk.standings[row..];
            let routed = (self.copier).route(self.source, &self.meetings, &next.event, standings);
            chunk.strays.push(routed.err().map(Box::new));
            chunk.events.push(next);
        }
        Ok(chunk)
    }

    /// The targets that are owed some of the chunk, and would take the first of that.
    fn find_takers(&mut self, chunk: &Chunk) -> Vec<usize> {
        let width = self.recipients.len();
        let mut takers = Vec::new();
        for (target, recipient) in self.recipients.iter_mut().enumerate() {
            if recipient.shut.is_none()
                && let Some(first) = chunk.owed_to(target, width).next()
            {
                let mut copy = Frames::default();
                let event = &chunk.events[first].event;
                copy.push(0, &meta_of_copy(&event.meta), &[]);
                recipient.probe(copy.bytes_of(0) + event.payload.len() as u64);
                takers.extend(recipient.shut.is_none().then_some(target));
            }
        }
        takers
    }

    /// Commits the offer, without the events that somebody has taken out since they were read.
    fn offer(&mut self, hand_over: &HandOver<'_>, chunk: &mut Chunk) -> Result<()> {
        let last = chunk.events.last().map(|event| event.span);
        let last = last.filter(|span| span.lane == Lane::Pending);
        let pending_end = last.map_or(Pos::default(), |span| span.end());
        let mut live = Vec::from_iter(0..chunk.events.len());
        self.settler.commit(|txn, has_lost_events| {
            hand_over.open(txn, pending_end);
            if has_lost_events {
                txn.retain_live(&mut live, |n| chunk.events[*n].span)?;
            }
            Ok(())
        })?;
        if live.len() < chunk.events.len() {
            let rows = chunk.standings.chunks_mut(self.recipients.len());
            let gone = rows
                .enumerate()
                .filter(|(n, _)| live.binary_search(n).is_err());
            gone.for_each(|(_, row)| row.fill(Standing::Unwanted));
        }
        Ok(())
    }

    fn give(&mut self, hand_over: &HandOver<'_>, chunk: &mut Chunk) -> Result<()> {
        let width = self.recipients.len();
        self.copies.clear();
        for event in &chunk.events {
            let Stored { event, .. } = &event.stored;
            self.copies
                .push(0, &meta_of_copy(&event.meta), &event.payload);
        }
        let copies = &self.copies;
        let is_parallel = PARALLEL_BYTES.contains(&copies.byte_len());
        let threads = if is_parallel {
            width.min(MAX_THREADS)
        } else {
            1
        };
        let mut outcomes: Vec<Result<Taken>> = (0..width).map(|_| Ok(Taken::default())).collect();
        let jobs = self.recipients.iter_mut().zip(&mut outcomes).enumerate();
        let open_jobs = jobs.filter(|(_, (recipient, _))| recipient.shut.is_none());
        let buffers = &mut self.buffers[..threads];
        share_out(
            buffers,
            open_jobs,
            |frames, (target, (recipient, outcome))| {
                let owed = Vec::from_iter(chunk.owed_to(target, width));
                if !owed.is_empty() {
                    frames.clear();
                    owed.iter().for_each(|n| frames.push_from(copies, *n));
                    let arrival_of = |n: usize| chunk.events[n].event.arrival;
                    *outcome = recipient.give(hand_over, frames, owed, arrival_of);
                }
            },
        );
        for (target, outcome) in outcomes.into_iter().enumerate() {
            let Taken { given, too_large } = outcome?;
            for (events, standing) in [(given, Standing::Given), (too_large, Standing::TooLarge)] {
                for n in events {
                    chunk.standings[n * width + target] = standing;
                }
            }
        }
        Ok(())
    }

    /// What becomes of the chunk's events, and how many of them have got any further.
    fn settlements(&mut self, chunk: Chunk) -> (Vec<Settlement>, u64) {
        let rows = chunk.standings.chunks(self.recipients.len());
        // A pending event must wait in the retry lane only if a later one may be copied before it.
        let mut passed = chunk.events.len();
        if self.recipients.iter().all(|it| it.shut.is_some()) {
            let last_given = rows.clone().rposition(|row| row.contains(&Standing::Given));
            passed = last_given.map_or(0, |last| last + 1);
        }
        let keeps = self.source.settings.storage.keep_delivered.is_some();
        let now = self.source.now();
        let mut settlements = Vec::with_capacity(chunk.events.len());
        let mut advanced = 0;
        let events = chunk.events.into_iter().zip(chunk.strays).zip(rows);
        for (n, ((mut event, stray), row)) in events.enumerate() {
            let meta = &event.event.meta;
            let is_given = row.contains(&Standing::Given);
            let updated = || meta.with_copies_in(self.copier.names_where(row, Standing::Given));
            let disposition = if row.contains(&Standing::Owed) {
                for target in (0..row.len()).filter(|target| row[*target] == Standing::Owed) {
                    self.backlogs.note_owed(target, event.event.arrival);
                }
                advanced += u64::from(is_given);
                if !(is_given || (event.span.lane == Lane::Pending && n < passed)) {
                    continue;
                }
                Disposition::waiting_as(updated())
            } else {
                advanced += 1;
                let too_small = self.copier.names_where(row, Standing::TooLarge).next();
                let too_large = too_small.map(|name| Stray {
                    code: "route:too_large",
                    why: format!("it is larger than the max_size of the queue {name}"),
                });
                match stray.map(|stray| *stray).or(too_large) {
                    Some(stray) => death(updated(), &stray, now),
                    None => Disposition::Delivered,
                }
            };
            if keeps && matches!(disposition, Disposition::Delivered) {
                let (at, answer) = (now, None);
                event.stored.event.meta.delivery = Some(Delivery { at, answer });
            }
            settlements.push(Settlement { event, disposition });
        }
        (settlements, advanced)
    }
}

impl Chunk {
    /// The numbers of the events that are owed to one of `width` targets.
    fn owed_to(&self, target: usize, width: usize) -> impl Iterator<Item = usize> {
        (0..self.events.len()).filter(move |n| self.standings[n * width + target] == Standing::Owed)
    }
}

/// To its new queue, a copy is a new event. What happened to it in the source stays behind.
fn meta_of_copy(meta: &Meta) -> Cow<'_, Meta> {
    if meta.error.is_none() && meta.died_of.is_none() && meta.copied_to.is_empty() {
        return Cow::Borrowed(meta);
    }
    Cow::Owned(Meta {
        tries: 0,
        due_at: meta.due_at.filter(|_| meta.is_scheduled()),
        died_of: None,
        error: None,
        copied_to: Vec::new(),
        ..meta.clone()
    })
}

fn death(mut meta: Meta, stray: &Stray, now: Time) -> Disposition {
    meta.die(Fault {
        code: Some(stray.code.to_owned()),
        at: now,
        ..Fault::new(Reason::Rejected, &stray.why)
    });
    let causes = Vec::new();
    Disposition::Dead(Box::new(Revision { meta, causes }))
}
