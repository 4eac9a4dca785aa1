//! Telling an endpoint that fails everything from an event that fails everywhere.
//!
//! An event is blamed only if another was sent and delivered between two failures of its own.

use std::collections::HashMap;

use super::batch::{Batch, Tick};
use super::feed::is_due;
use super::policy::Evidence;
use crate::error::Result;
use crate::event::{Id, Lane, Time};
use crate::output::Failure;
use crate::queue::Queue;
use crate::store::{Pos, Stored};

/// Which of the other waiting events are tried. They spread out, and the newest is tried too, so that no run of bad
/// events at the head can pass for an outage.
const PLACES: [usize; 8] = [0, 1, 2, 3, 7, 31, 255, 4095];

/// A search for an event that the endpoint will take.
pub struct Trial {
    pub failure: Failure,
    pub accused: Id,
    pub since: Tick,
    /// The events still to try, last first. `None` until they have been chosen.
    pub probes: Option<Vec<Stored>>,
    /// Whether those were all the events there are.
    pub covers_everything: bool,
}

#[derive(Default)]
pub struct Witnesses {
    /// When the newest request that was delivered set out.
    pub last_delivered: Option<Tick>,
    /// When each event first failed alone.
    pub suspects: HashMap<Id, Tick>,
}

impl Witnesses {
    fn passed_since(&self, failed: Option<Tick>) -> bool {
        failed
            .zip(self.last_delivered)
            .is_some_and(|(failed, delivered)| delivered > failed)
    }

    /// For a request that has just failed.
    pub fn evidence(&self, batch: &Batch) -> Evidence {
        let failed_alone = batch
            .first_id()
            .and_then(|first| self.suspects.get(&first))
            .copied();
        if self.passed_since(failed_alone) {
            Evidence::OthersPass
        } else {
            Evidence::None
        }
    }

    /// For the accused, when no probe was delivered. If there was nothing else left to try, then the events that
    /// passed since its batch failed are all the witnesses that there can be.
    pub fn verdict(&self, trial: &Trial, accused: &Batch) -> Evidence {
        if trial.covers_everything && self.passed_since(accused.first_failed) {
            Evidence::OthersPass
        } else {
            Evidence::OthersFail
        }
    }

    pub fn choose_probes(&self, queue: &Queue, trial: &mut Trial, due_by: Time) -> Result<()> {
        let state = queue.store.snapshot()?;
        let is_fit = |stored: &Stored| {
            is_due(&stored.event.meta, due_by) && !self.suspects.contains_key(&stored.event.meta.id)
        };
        let mut probes = Vec::new();
        let mut seen = 0;
        let mut last: Option<Stored> = None;
        for lane in [Lane::Retry, Lane::Pending] {
            let mut scanner = queue.store.scan(lane, &state)?;
            while seen <= PLACES[PLACES.len() - 1] {
                let Some(item) = scanner.next_stored()? else {
                    break;
                };
                let Some(stored) = item.ok().filter(is_fit) else {
                    continue;
                };
                if PLACES.contains(&seen) {
                    probes.push(stored)
                } else {
                    last = Some(stored)
                }
                seen += 1;
            }
        }
        let newest = state.lane(Lane::Pending).newest;
        let mut scanner = queue.store.scan(Lane::Pending, &state)?;
        scanner.seek(
            newest,
            Pos {
                offset: newest.offset + 1,
                ..newest
            },
        );
        let newest = scanner
            .next_stored()?
            .and_then(|item| item.ok())
            .filter(is_fit);
        let is_new = |stored: &Stored| probes.iter().all(|probe| probe.span != stored.span);
        probes.extend(newest.filter(is_new).or(last));
        trial.covers_everything = probes.len() >= seen;
        probes.reverse();
        trial.probes = Some(probes);
        Ok(())
    }
}
