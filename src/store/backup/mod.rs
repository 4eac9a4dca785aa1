//! Copying a queue as it is at one commit, while others go on changing it.
//!
//! A frame's bytes change only when it is removed. So a frame that is found live after its bytes were copied was copied
//! whole, and what is left to do is to learn which frames are live at one commit. Each pass copies what has been
//! appended since the last, and strikes out what has been removed. A pass during which nothing was removed is exact.
//! If there is no such pass, the last and shortest is made under the write lock.
//!
//! Every frame keeps its segment and offset, so the places that the state names hold in the copy too.

mod lane;

use super::aux_file::{self, AuxFile};
use super::{Finding, Owner, State, Store, state_file};
use crate::error::{Error, Result};
use crate::event::Lane;
use lane::{LaneCopy, Writes};

/// A pass that copies less than this has caught up with the writers.
const CAUGHT_UP_BYTES: u64 = 4 << 20;
/// How many passes are made without the lock: at least the first number, and until one has caught up, the second.
const UNLOCKED_PASSES: (u32, u32) = (2, 16);

/// The content of each of [`AuxFile::ALL`] that exists.
type AuxFiles = Vec<(AuxFile, Vec<u8>)>;

/// A copy in the making. It keeps no file open, so there can be one for each of many queues.
pub struct Backup {
    lanes: [LaneCopy; Lane::STORED.len()],
    /// The commit that the last pass went by.
    state: State,
    aux_files: AuxFiles,
}

impl Default for Backup {
    fn default() -> Self {
        Self {
            lanes: Lane::STORED.map(LaneCopy::new),
            state: State::default(),
            aux_files: Vec::new(),
        }
    }
}

impl Backup {
    /// Brings the copy up to a commit that is not older than this call. `target` is a new queue that nobody else uses.
    pub fn catch_up(
        &mut self,
        source: &Store,
        target: &Store,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let (least, most) = UNLOCKED_PASSES;
        for pass in 1..=most {
            let mut writes = Writes::new(target, progress);
            let is_exact = self.pass(source, &mut writes)?;
            let bytes = writes.finish()?;
            if is_exact {
                return Ok(());
            }
            if pass >= least && bytes < CAUGHT_UP_BYTES {
                break;
            }
        }
        let mut writes = Writes::new(target, progress);
        let lock = source.write_lock()?;
        self.pass(source, &mut writes)?;
        drop(lock);
        writes.finish().map(drop)
    }

    /// Returns whether the copy is now exactly `self.state`.
    fn pass(&mut self, source: &Store, writes: &mut Writes<'_>) -> Result<bool> {
        self.aux_files = read_aux_files(source)?;
        self.state = read_state(source)?;
        // They are replaced apart from commits. Unchanged around the reading of the state, they are the state's.
        let has_its_aux_files = read_aux_files(source)? == self.aux_files;
        for lane in &mut self.lanes {
            lane.catch_up(source, &self.state, writes)?;
        }
        let now = read_state(source)?;
        let is_unchanged = |lane: &Lane| now.lane(*lane).epoch == self.state.lane(*lane).epoch;
        Ok(has_its_aux_files && Lane::STORED.iter().all(is_unchanged))
    }

    /// Makes `target` a sound and durable queue. Returns how many events damage in the source has kept out of it.
    pub fn finish(mut self, target: &Store, report: &mut dyn FnMut(Finding)) -> Result<u64> {
        for lane in &self.lanes {
            lane.finish(target, &mut self.state)?;
        }
        for (aux, content) in &self.aux_files {
            target.folder.replace(aux.name(), content)?;
        }
        self.state.removals.clear();
        // The copy's indexes are worked out again, and no other index may be taken for this queue's.
        self.state.set_record(Owner::Dedup, None);
        self.state.set_record(Owner::Order, None);
        let image = state_file::image(&self.state)?;
        target.folder.replace(state_file::NAME, &image)?;
        // The first transaction syncs each lane's last segment and the queue's name. Mending reads every byte back.
        target.mend_files(report)?;
        let mut lost = 0;
        for lane in Lane::STORED {
            lost += target.mend_lane(lane, report)?;
        }
        Ok(lost)
    }
}

fn read_state(source: &Store) -> Result<State> {
    source.read_state()?.ok_or_else(|| {
        let path = source.folder.path().join(state_file::NAME);
        Error::failed(format!("{} is lost or damaged", path.display()))
            .hint("run `spool repair --all-queues` first")
    })
}

fn read_aux_files(source: &Store) -> Result<AuxFiles> {
    let mut files = Vec::new();
    for aux in AuxFile::ALL {
        if let Some(bytes) = aux_file::read_bytes(&source.folder, aux)? {
            files.push((aux, bytes));
        }
    }
    Ok(files)
}
