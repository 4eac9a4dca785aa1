//! Noticing that a segment of the keys lane has been deleted. No lookup would: it reads only what the index names.

use crate::error::Result;
use crate::event::{Fault, Lane, Reason};
use crate::store::{Note, Owner, State, Store, segment};

const RECORD_VERSION: u8 = 1;

/// Keys leave only from the front, so a hole among the segments' numbers is suspect. The lane is counted once for each
/// new hole, and a shortfall is damage.
pub fn look_for_segments(store: &Store, state: &mut State) -> Result<()> {
    let holes = count_holes(store, state)?;
    let known = state.decode_record(Owner::KeyHoles, RECORD_VERSION);
    let record = Some(&holes).filter(|holes| **holes > 0);
    state.encode_record(Owner::KeyHoles, RECORD_VERSION, record);
    if holes <= known.unwrap_or(0) {
        return Ok(());
    }
    let mut scanner = store.scan(Lane::Keys, state)?;
    let mut found = 0;
    while let Some(item) = scanner.next()? {
        found += u64::from(item.is_ok());
    }
    if let Some(finding) = store.miscount(Lane::Keys, state, found)? {
        let folder = finding.file.display();
        let message =
            format!("{folder} is damaged: a segment is missing, and its dedup keys are forgotten");
        store.report_damage(&message);
        state.damage = Some(Note::new(None, &Fault::new(Reason::Invalid, &message), &[]));
    }
    Ok(())
}

fn count_holes(store: &Store, state: &State) -> Result<u64> {
    let lane = state.lane(Lane::Keys);
    let numbers = lane.start.segment..lane.end.segment + u64::from(lane.end.offset > 0);
    let mut present = match store.lane_folder(Lane::Keys)? {
        Some(folder) => segment::list(&folder)?,
        None => Vec::new(),
    };
    present.retain(|number| numbers.contains(number));
    Ok(numbers.end.saturating_sub(numbers.start) - present.len() as u64)
}
