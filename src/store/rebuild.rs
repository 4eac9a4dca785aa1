//! Working a state out from the segments, when the state file is lost.

use super::disk::{Access, BLOCK_BYTES, File};
use super::lock::clear_mark;
use super::segment::{self, Segment};
use super::state::{Note, Pos, REST, State};
use super::{Store, quarantine, state_file};
use crate::error::Result;
use crate::event::{Fault, Lane, Reason, Time};

/// A dedup key or a bookmark may have been appended by a commit that never happened. Keeping it would lose its events.
fn is_given_up(lane: Lane) -> bool {
    matches!(lane, Lane::Keys | Lane::Bookmarks)
}

/// The state that the segments imply. Delivered and half-moved events may be among them, so the queue is paused.
pub fn from_segments(store: &Store) -> Result<State> {
    let mut state = State::default();
    for lane in Lane::STORED {
        let Some(folder) = store.lane_folder(lane)? else {
            continue;
        };
        let numbers = segment::list(&folder)?;
        let (Some(&first), Some(&last)) = (numbers.first(), numbers.last()) else {
            continue;
        };
        state.lane_mut(lane).start = Pos::start_of(first);
        state.lane_mut(lane).end = Pos::start_of(last + 1);
        // Whoever read this lane under the lost state must not take its positions for live.
        state.lane_mut(lane).epoch = Time::now().0;
        if is_given_up(lane) {
            state.lane_mut(lane).start = Pos::start_of(last + 1);
            continue;
        }
        let mut scanner = store.scan(lane, &state)?;
        let found = state.lane_mut(lane);
        while let Some(item) = scanner.next()? {
            match item.and_then(|frame| Ok((frame, frame.meta()?))) {
                Ok((frame, meta)) => {
                    found.tally.add(frame.span.bytes(), meta.died_of);
                    found.in_order &= frame.arrival > found.last_arrival;
                    found.last_arrival = found.last_arrival.max(frame.arrival);
                    found.newest = frame.span.start();
                }
                // The last segment has no seal. If nothing follows its last frame, that is where the lane ends.
                Err(damage) if (damage.span.segment, damage.span.to) == (last, REST) => {
                    if let Some(open) =
                        Segment::open(&folder, last, Access::Read)?.filter(Segment::is_readable)
                        && !quarantine::has_content(&open.file, damage.span.from, REST)?
                    {
                        found.end = damage.span.start();
                    }
                }
                Err(_) => {}
            }
        }
        state.last_arrival = state.last_arrival.max(state.lane(lane).last_arrival);
    }
    state.totals.accepted = Lane::ALL.into_iter().map(|lane| state.count(lane)).sum();
    let message = format!(
        "{} was lost or damaged, so it was rebuilt from the segments and the queue is paused; \
         events already delivered may be duplicated, and the queue's mode, totals and dedup keys were reset",
        store.folder.path().join(state_file::NAME).display()
    );
    let note = Note::new(None, &Fault::new(Reason::Unavailable, &message), &[]);
    state.damage = Some(note.clone());
    state.paused = true;
    state.last_error = Some(note);
    Ok(state)
}

/// Makes the next sync write the file's content. After a sync that failed, Linux shows pages that
/// are not on the disk, and no longer tries to write them. Holes are left as they are.
fn write_again(file: &File) -> Result<()> {
    quarantine::each_part(file, 0, REST, |part_offset, part| {
        let offsets = (part_offset..).step_by(BLOCK_BYTES as usize);
        for (offset, block) in offsets.zip(part.chunks(BLOCK_BYTES as usize)) {
            if block.iter().any(|byte| *byte != 0) {
                file.write_at(block, offset)?;
            }
        }
        Ok(())
    })
}

/// Puts a rebuilt state in place of the lost one, which is kept in quarantine.
pub fn replace_state(store: &Store, lock: &File) -> Result<()> {
    let state = from_segments(store)?;
    if let Some(lost) = store.folder.open(state_file::NAME, Access::Read)? {
        quarantine::keep(store, &lost, state_file::NAME, 0, REST)?;
    }
    for lane in Lane::STORED {
        let Some(folder) = store.lane_folder(lane)? else {
            continue;
        };
        // The new state commits whatever was found, even frames whose writer died before syncing them.
        let numbers = segment::list(&folder)?;
        for &number in &numbers {
            if is_given_up(lane) {
                folder.remove(&segment::file_name(number))?;
            } else if let Some(file) = folder.open(&segment::file_name(number), Access::Write)? {
                // A writer syncs each segment before it begins the next, so only the last can hold those.
                if numbers.last() == Some(&number) {
                    write_again(&file)?;
                }
                file.sync()?;
            }
        }
        folder.sync()?;
    }
    clear_mark(lock)?;
    store
        .folder
        .replace(state_file::NAME, &state_file::image(&state)?)?;
    store.report_rebuild(&state);
    Ok(())
}
