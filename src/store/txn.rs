//! One change to a queue, made under the write lock: append and sync, commit, then apply removals.

use std::ops::Range;

use super::append::Appender;
use super::aux_file::{self, AuxFile};
use super::disk::{Access, File, Folder};
use super::frame::{Frames, Header};
use super::lock::{WriteLock, clear_mark};
use super::remove::{Planner, Stretch};
use super::segment::{self, DATA_START, Segment};
use super::state::{MAX_REMOVALS, Pos, Span, State};
use super::state_file::Commit;
use super::{Store, Stored, recover};
use crate::error::{Error, Kind, Result};
use crate::event::Lane;

/// Room left in the list of removals for the segments that a commit finds empty and unlinks unasked.
const SPARE_REMOVALS: usize = 16;

/// Dropping it without [`Txn::commit`] leaves the queue as it was.
pub struct Txn<'a> {
    store: &'a Store,
    lock: WriteLock,
    state_file: File,
    before: Commit,
    /// What the commit will record.
    pub state: State,
    appenders: [Option<Appender>; Lane::STORED.len()],
    runs: Vec<Stretch>,
    /// Lanes whose start is looked at again even if nothing is removed from them.
    recounted: [bool; Lane::STORED.len()],
    has_reserve: bool,
    wipes_slot: bool,
}

impl<'a> Txn<'a> {
    pub(super) fn begin(store: &'a Store) -> Result<Self> {
        let lock = store.write_lock()?;
        let (state_file, mut before) = recover::open_state(store, &lock.file)?;
        before.state.removals.clear();
        let state = before.state.clone();
        Ok(Self {
            store,
            lock,
            state_file,
            before,
            state,
            appenders: Default::default(),
            runs: Vec::new(),
            recounted: Default::default(),
            has_reserve: false,
            wipes_slot: false,
        })
    }

    /// Must succeed before new events are appended.
    pub fn restore_reserve(&mut self) -> Result<()> {
        if !self.has_reserve {
            self.store.root.restore_reserve()?;
            self.has_reserve = true;
        }
        Ok(())
    }

    /// Gives up the reserve, so that new events can be appended on a full disk. It is for those that help to empty it.
    pub fn spend_reserve(&mut self) {
        self.store.root.release_reserve();
        self.has_reserve = true;
    }

    pub fn append(&mut self, lane: Lane, frames: &mut Frames, range: Range<usize>) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        self.store.prepare(frames);
        let State {
            lanes,
            last_arrival,
            ..
        } = &mut self.state;
        let appender = match &mut self.appenders[lane as usize] {
            Some(appender) => appender,
            unopened => {
                let folder = lane_folder(self.store, &self.lock.file, lane)?;
                unopened.insert(Appender::new(
                    folder,
                    &mut lanes[lane as usize],
                    self.store.segment_bytes(lane),
                )?)
            }
        };
        appender.append(frames, range, &mut lanes[lane as usize], last_arrival)
    }

    pub fn append_all(&mut self, lane: Lane, frames: &mut Frames) -> Result<()> {
        self.append(lane, frames, 0..frames.len())
    }

    /// Whether one more event can be removed, wherever it lies.
    pub fn has_room(&self) -> bool {
        self.runs.len() + SPARE_REMOVALS < MAX_REMOVALS
    }

    /// Takes out an event that is known to be live. With `erase`, its bytes go even from the start of the lane.
    #[inline]
    pub fn remove(&mut self, stored: &Stored, erase: bool) {
        let meta = &stored.event.meta;
        self.state
            .lane_mut(stored.span.lane)
            .tally
            .remove(stored.span.bytes(), meta.died_of);
        self.remove_bytes(stored.span, erase);
    }

    pub(super) fn remove_bytes(&mut self, span: Span, erase: bool) {
        match self.runs.last_mut() {
            Some(last) if last.span.in_segment_of(span) && last.span.to == span.from => {
                last.span.to = span.to;
                last.erase |= erase;
            }
            _ => self.runs.push(Stretch { span, erase }),
        }
    }

    /// Makes a lane's folder again if somebody has removed it, so that it can be locked.
    pub fn ensure_lane(&self, lane: Lane) -> Result<()> {
        lane_folder(self.store, &self.lock.file, lane).map(drop)
    }

    /// Has the commit written even if nothing changed, and over the whole of its slot.
    pub(super) fn wipe_slot(&mut self) {
        self.wipes_slot = true;
    }

    pub(super) fn recount(&mut self, lane: Lane) {
        self.recounted[lane as usize] = true;
    }

    /// Keeps those of `events` that nobody has removed since they were read.
    pub fn retain_live<T>(&self, events: &mut Vec<T>, span_of: impl Fn(&T) -> Span) -> Result<()> {
        self.store.retain_live(&self.before.state, events, span_of)
    }

    /// Gives back the space of the delivered events before the lane's start, without waiting for the segment to empty.
    /// Returns whether there is any, in which case the commit advances the lane's epoch.
    pub fn release_delivered(&mut self, lane: Lane) -> Result<bool> {
        let Pos {
            segment: number,
            offset: to,
        } = self.state.lane(lane).start;
        if to <= DATA_START {
            return Ok(false);
        }
        let Some(segment) = self
            .store
            .segment(lane, number, Access::Read)?
            .filter(Segment::is_readable)
        else {
            return Ok(false);
        };
        let from = match segment.header_at(DATA_START)? {
            Some(Header::Gap { bytes }) => DATA_START + bytes,
            _ => DATA_START,
        };
        if from < to {
            self.remove_bytes(
                Span {
                    lane,
                    segment: number,
                    from,
                    to,
                },
                true,
            );
        }
        Ok(from < to)
    }

    /// Replaces an auxiliary file, at once and whether or not the transaction commits.
    pub fn write_aux_file(&self, aux: AuxFile, value: &impl bincode::Encode) -> Result<()> {
        // If we die between the rename and its sync, nobody may act on the new content until a recovery has synced it.
        clear_mark(&self.lock.file)?;
        aux_file::write(&self.store.folder, aux, value)
    }

    /// Removes what unfinished transactions left past the committed ends. Call it before appending.
    pub fn discard_uncommitted(&self) -> Result<()> {
        for lane in Lane::STORED {
            recover::discard_past_end(self.store, lane, &self.before.state)?;
        }
        Ok(())
    }

    /// Makes the change durable, and returns the state that it leaves. If nothing changed, nothing is written.
    pub fn commit(mut self) -> Result<State> {
        for appender in self.appenders.iter().flatten() {
            appender.make_durable()?;
        }
        self.plan_removals()?;
        (self.store.options.before_commit)(&mut self.state);
        if self.state == self.before.state && !self.wipes_slot {
            return Ok(std::mem::take(&mut self.state));
        }
        let mut commit = Commit::new(self.before.generation + 1, std::mem::take(&mut self.state))?;
        if self.wipes_slot {
            commit.fill_slot();
        }
        // From here on the commit may be on the disk, so what was appended must stay whatever happens.
        self.appenders = Default::default();
        let unknown = |error: Error| {
            error
                .with_kind(Kind::UnknownOutcome)
                .context("the change may or may not have been stored")
                .hint("check the disk, then see `spool status`")
        };
        self.store
            .using_reserve(|| commit.write(&self.state_file))
            .map_err(unknown)?;
        // This is the commit. A sync that failed is never tried again: the kernel may have dropped the pages.
        self.state_file.sync().map_err(unknown)?;
        recover::finish(self.store, &self.lock.file, &commit).map_err(|error| {
            error
                .with_kind(Kind::Failed)
                .context("the change is stored, but the space it freed is not yet wiped")
        })?;
        Ok(commit.state)
    }

    /// A quicker [`Txn::discard_uncommitted`], for a process that has called that already. It
    /// removes what a process that was killed since then has left.
    pub fn discard_newly_uncommitted(&self) -> Result<()> {
        for lane in Lane::STORED {
            recover::discard_next_to_end(self.store, lane, &self.before.state)?;
        }
        Ok(())
    }

    /// Lets go as a killed process would, leaving whatever was appended.
    #[cfg(test)]
    pub fn die(mut self) {
        self.appenders = Default::default();
    }

    fn plan_removals(&mut self) -> Result<()> {
        self.runs.sort_unstable();
        for lane in Lane::STORED {
            let runs: Vec<Stretch> = self
                .runs
                .iter()
                .filter(|run| run.span.lane == lane)
                .copied()
                .collect();
            if !runs.is_empty() || self.recounted[lane as usize] {
                let folder = lane_folder(self.store, &self.lock.file, lane)?;
                let State {
                    lanes, removals, ..
                } = &mut self.state;
                Planner {
                    folder: &folder,
                    lane,
                    state: &mut lanes[lane as usize],
                    removals,
                    open: None,
                }
                .plan(&runs)?;
            }
        }
        Ok(())
    }
}

/// The lane's folder, made again if somebody has removed it.
fn lane_folder(store: &Store, lock: &File, lane: Lane) -> Result<Folder> {
    if let Some(folder) = store.lane_folder(lane)? {
        return Ok(folder);
    }
    // If we die before the sync, the next transaction's recovery does it.
    clear_mark(lock)?;
    let folder = store.folder.ensure_folder(segment::folder_name(lane))?;
    store.folder.sync()?;
    Ok(folder)
}

impl Drop for Txn<'_> {
    fn drop(&mut self) {
        for lane in Lane::STORED {
            if self.appenders[lane as usize].take().is_some() {
                // Only to give the space back at once. Nothing reads past a committed end.
                let _ = recover::discard_past_end(self.store, lane, &self.before.state);
            }
        }
    }
}
