//! Finishing what a process that died, or a power cut, left undone.
//!
//! After each commit is durable and its removals are applied, `write.lock` is given a mark that says so. The mark is
//! never synced: if it is stale or lost, the only cost is doing this again.
//!
//! | Found under the lock               | Done                                                                   |
//! |------------------------------------|------------------------------------------------------------------------|
//! | the mark names the newest commit   | nothing                                                                |
//! | any other mark, or none            | make that commit durable, discard past its ends, apply its removals    |
//! | no state that can be relied on     | rebuild one from the segments                                          |

use super::disk::{Access, File, Folder};
use super::lock::MARK_BYTES;
use super::segment;
use super::state::{Pos, Removal, State};
use super::state_file::{self, Commit};
use super::{Store, rebuild, remove};
use crate::error::{Error, Result};
use crate::event::Lane;

fn mark_of(commit: &Commit) -> Vec<u8> {
    [
        &commit.generation.to_le_bytes()[..],
        &commit.checksum.to_le_bytes(),
    ]
    .concat()
}

fn read_state(store: &Store) -> Result<Option<(File, Commit)>> {
    let Some(file) = store.folder.open(state_file::NAME, Access::Write)? else {
        return Ok(None);
    };
    Ok(state_file::read(&file)?.map(|commit| (file, commit)))
}

/// The state file and its newest commit, which is durable and has nothing left to do. The caller holds `lock`.
pub fn open_state(store: &Store, lock: &File) -> Result<(File, Commit)> {
    let mut mark = [0; MARK_BYTES];
    lock.read_at(&mut mark, 0)?;
    let (file, commit) = match read_state(store)? {
        Some((file, commit)) if mark[..] == mark_of(&commit) => return Ok((file, commit)),
        Some(found) => found,
        None => {
            store.using_reserve(|| rebuild::replace_state(store, lock))?;
            read_state(store)?
                .ok_or_else(|| Error::failed("the rebuilt state cannot be read back"))?
        }
    };
    // Its writer may have died before the sync, or seen the sync fail and leave the pages clean but unwritten.
    // The next commit overwrites the other slot and the removals destroy frames, so it must be on the disk first.
    store.using_reserve(|| commit.write(&file))?;
    file.sync()?;
    // Whoever created the queue or the spool, or replaced the state file, may have died before syncing its name.
    store.folder.sync()?;
    store.folder.sync_parents()?;
    for lane in Lane::STORED {
        discard_past_end(store, lane, &commit.state)?;
    }
    finish(store, lock, &commit)?;
    Ok((file, commit))
}

/// Applies a durable commit's removals, and marks it finished.
pub fn finish(store: &Store, lock: &File, commit: &Commit) -> Result<()> {
    for removals in commit
        .state
        .removals
        .chunk_by(|a: &Removal, b: &Removal| a.span.lane == b.span.lane)
    {
        if let Some(folder) = store.lane_folder(removals[0].span.lane)? {
            store.using_reserve(|| remove::apply(&folder, removals))?;
        }
    }
    // Without the mark, the next transaction only recovers needlessly.
    let _ = store.using_reserve(|| lock.write_at(&mark_of(commit), 0));
    Ok(())
}

/// Removes whatever lies past the lane's committed end. It may be a copy of an event that is about to be purged.
pub fn discard_past_end(store: &Store, lane: Lane, state: &State) -> Result<()> {
    let Some(folder) = store.lane_folder(lane)? else {
        return Ok(());
    };
    let end = state.lane(lane).end;
    for number in segment::list(&folder)?
        .into_iter()
        .filter(|number| Pos::start_of(*number) >= end)
    {
        folder.remove(&segment::file_name(number))?;
    }
    cut_at_end(&folder, end)
}

/// Like [`discard_past_end`], but lists the folder only if the segment after the end exists. That
/// finds what one killed process leaves, though not all that a power cut can.
pub fn discard_next_to_end(store: &Store, lane: Lane, state: &State) -> Result<()> {
    let Some(folder) = store.lane_folder(lane)? else {
        return Ok(());
    };
    let end = state.lane(lane).end;
    let next = if end.offset == 0 {
        end.segment
    } else {
        end.segment + 1
    };
    if folder
        .open(&segment::file_name(next), Access::Read)?
        .is_some()
    {
        return discard_past_end(store, lane, state);
    }
    cut_at_end(&folder, end)
}

/// Cuts the last segment at `end`, and makes that and the removal of later segments durable.
fn cut_at_end(folder: &Folder, end: Pos) -> Result<()> {
    // Synced even if there is nothing to see: a process that died may have removed it and not synced.
    folder.sync()?;
    if let Some(file) = folder.open(&segment::file_name(end.segment), Access::Write)? {
        if file.len()? > end.offset {
            file.set_len(end.offset)?;
        }
        file.sync()?;
    }
    Ok(())
}
