//! Finding damage in a queue, and moving it out of the way.

use super::Queue;
use crate::error::Result;
use crate::event::{AlertKind, Lane};
use crate::store::Finding;

impl Queue {
    /// Reads everything and changes nothing. Returns how many events are sound, and how many are
    /// lost.
    pub fn verify(
        &self,
        report: &mut dyn FnMut(Finding),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(u64, u64)> {
        self.store.verify(report, progress)
    }

    /// Quarantines a lane's damaged bytes so that its other events can be sent, and reports them.
    pub fn step_over_damage(&self, lane: Lane) -> Result<()> {
        let mut has_damaged_bytes = false;
        let mut report = |finding: Finding| {
            has_damaged_bytes |= finding.offset.is_some();
            self.store.report_damage(&finding.to_string());
        };
        let lost = self.store.mend_lane(lane, &mut report)?;
        if lost == 0 {
            return Ok(());
        }
        let name = self.name().as_str();
        let mut message = format!("{name}: {lost} of its {lane} events could not be read");
        // A segment that is missing or cut short leaves no bytes to keep.
        let quarantine = self.spool.queues_path().join(name).join("quarantine");
        if has_damaged_bytes && quarantine.is_dir() {
            message += &format!("; what is left of them is in {}", quarantine.display());
        } else {
            message += ", and nothing is left of them";
        }
        self.store.report_damage(&message);
        Ok(())
    }

    /// Repairs everything that `verify` would report, and closes the incident. Returns how many
    /// events were lost.
    pub fn repair(&self, report: &mut dyn FnMut(Finding)) -> Result<u64> {
        self.store.mend_files(report)?;
        let mut lost = 0;
        for lane in Lane::STORED {
            lost += self.store.mend_lane(lane, report)?;
        }
        self.store.transact(|txn| {
            txn.state.resolve(AlertKind::Damage);
            txn.discard_uncommitted()
        })?;
        drop(self.take_turn()?);
        self.recount_blockers()?;
        Ok(lost)
    }
}
