//! One queue's files: frames, segments, lanes, the state and the locks. `spool-format.md` describes the bytes.

mod ahead;
mod append;
mod aux_file;
mod backup;
mod check;
mod codec;
mod compress;
mod disk;
mod format;
mod frame;
mod keys;
mod lock;
mod origins;
mod quarantine;
mod rebuild;
mod records;
mod recover;
mod remove;
mod root;
mod scan;
mod search;
mod segment;
#[cfg(test)]
pub mod sim;
mod spares;
mod state;
mod state_file;
mod surroundings;
mod txn;
mod visit;
mod window;

use std::sync::Arc;
use std::time::Duration;

use bincode::Decode;

pub use aux_file::AuxFile;
pub use backup::Backup;
pub use check::Finding;
pub use codec::{decode, encode};
pub use disk::FolderId;
pub use frame::Frames;
pub use keys::{Digest, NewKeys};
pub use lock::{Lock, Role};
pub use origins::Origins;
pub use records::Owner;
pub use root::Root;
pub use scan::{Damage, Frame, Scanned, Scanner, Stored};
pub use spares::Spares;
pub use state::{Flight, MAX_FLIGHT_SPANS, Note, Pos, Span, State, Totals};
pub use state_file::NAME as STATE_FILE;
pub use txn::Txn;
pub use visit::LastVisit;
#[cfg(test)]
pub use {format::encode_state, state::MAX_REMOVALS};

use crate::error::{Kind, Result};
use crate::event::{Lane, Time};
use disk::{Access, Folder};
use segment::Segment;
use surroundings::Surroundings;

/// Is told of damage that was met and stepped over.
pub type DamageSink = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone)]
pub struct Options {
    pub segment_bytes: u64,
    pub dlq_segment_bytes: u64,
    pub lock_timeout: Duration,
    /// Whether payloads are stored compressed.
    pub compress: bool,
    pub on_damage: DamageSink,
    /// Has the last word on the state that each commit records.
    pub before_commit: fn(&mut State),
}

/// A handle on one queue's files. It caches nothing, so any number of threads and processes may have one.
#[derive(Clone)]
pub struct Store {
    root: Root,
    folder: Folder,
    options: Options,
}

impl Store {
    pub fn with_lock_timeout(mut self, lock_timeout: Duration) -> Self {
        self.options.lock_timeout = lock_timeout;
        self
    }

    pub fn surroundings(&self) -> &Surroundings {
        &self.root.surroundings
    }

    pub fn now(&self) -> Time {
        (self.surroundings().clock)()
    }

    pub fn folder_id(&self) -> Result<FolderId> {
        self.folder.id()
    }

    fn segment_bytes(&self, lane: Lane) -> u64 {
        if lane == Lane::Dead {
            self.options.dlq_segment_bytes
        } else {
            self.options.segment_bytes
        }
    }

    fn lane_folder(&self, lane: Lane) -> Result<Option<Folder>> {
        self.folder.folder(segment::folder_name(lane))
    }

    fn segment(&self, lane: Lane, number: u64, access: Access) -> Result<Option<Segment>> {
        match self.lane_folder(lane)? {
            Some(folder) => Segment::open(&folder, number, access),
            None => Ok(None),
        }
    }

    /// The newest commit, read without the lock. `None` if the state is lost.
    pub fn read_state(&self) -> Result<Option<State>> {
        // Two commits during one read can tear both slots. That does not happen four times running.
        for _ in 0..4 {
            let Some(file) = self.folder.open(state_file::NAME, Access::Read)? else {
                break;
            };
            if let Some(commit) = state_file::read(&file)? {
                return Ok(Some(commit.state));
            }
        }
        Ok(None)
    }

    /// False if the next transaction would have to rebuild the state.
    pub fn has_state(&self) -> Result<bool> {
        Ok(self.read_state()?.is_some())
    }

    /// The newest commit and true, or what the segments imply and false.
    fn state_or_estimate(&self) -> Result<(State, bool)> {
        match self.read_state()? {
            Some(state) => Ok((state, true)),
            None => Ok((rebuild::from_segments(self)?, false)),
        }
    }

    /// The queue as it is now. Takes no lock and writes nothing.
    pub fn snapshot(&self) -> Result<State> {
        let (state, is_stored) = self.state_or_estimate()?;
        if !is_stored {
            let path = self.folder.path().join(state_file::NAME);
            self.report_damage(&format!(
                "{} is lost or damaged; this is what the segments hold",
                path.display()
            ));
        }
        Ok(state)
    }

    pub fn report_damage(&self, message: &str) {
        (self.options.on_damage)(message);
    }

    fn report_rebuild(&self, state: &State) {
        if let Some(note) = &state.last_error {
            self.report_damage(&note.fault.message);
        }
    }

    pub fn scan(&self, lane: Lane, state: &State) -> Result<Scanner> {
        Scanner::new(self, lane, state)
    }

    /// Does for frames whatever appending them would, and need not be done under the lock.
    pub fn prepare(&self, frames: &mut Frames) {
        if self.options.compress {
            frames.compress();
        }
    }

    /// Takes the write lock, and recovers if there is need.
    pub fn begin(&self) -> Result<Txn<'_>> {
        Txn::begin(self)
    }

    /// Makes one commit, which `fill` fills in. If the disk is full, it gives up the reserve and calls
    /// `fill` again, so this is for work that helps to empty the queue.
    pub fn transact<T>(
        &self,
        mut fill: impl FnMut(&mut Txn<'_>) -> Result<T>,
    ) -> Result<(T, State)> {
        self.using_reserve(|| {
            let mut txn = self.begin()?;
            let value = fill(&mut txn)?;
            let state = txn.commit()?;
            Ok((value, state))
        })
    }

    /// Overwrites what earlier commits left in the state's file, which may quote an event that has since been purged.
    pub fn wipe_earlier_commits(&self) -> Result<()> {
        for _slot in 0..2 {
            self.transact(|txn| {
                txn.wipe_slot();
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Changes the state alone.
    pub fn update(&self, mut update: impl FnMut(&mut State)) -> Result<State> {
        let fill = |txn: &mut Txn<'_>| {
            update(&mut txn.state);
            Ok(())
        };
        Ok(self.transact(fill)?.1)
    }

    /// If the disk is full, gives up the reserve and does the work again.
    pub fn using_reserve<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        match work() {
            Err(error) if error.kind == Kind::DiskFull && self.root.release_reserve() => work(),
            other => other,
        }
    }

    pub fn has_aux_file(&self, aux: AuxFile) -> Result<bool> {
        Ok(self.folder.open(aux.name(), Access::Read)?.is_some())
    }

    /// `None` if the file is there but its content is lost.
    pub fn read_aux_file<T: Decode<()> + Default>(&self, aux: AuxFile) -> Result<Option<T>> {
        let value = aux_file::read(&self.folder, aux)?;
        if value.is_none() {
            self.report_damage(&format!(
                "{} is damaged",
                self.folder.path().join(aux.name()).display()
            ));
        }
        Ok(value)
    }
}
