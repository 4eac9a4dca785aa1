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
        let mut report = |finding: Finding| self.store.report_damage(&finding.to_string());
        let lost = self.store.mend_lane(lane, &mut report)?;
        if lost > 0 {
            self.store.report_damage(&format!(
                "{}: {lost} of its {lane} events could not be read; \
                 what is left of them is in the queue's quarantine folder",
                self.name()
            ));
        }
        Ok(())
    }

    /// Repairs everything that `verify` would report, and closes the incident. Returns how many
    /// events were lost.
    pub fn repair(&self, report: &mut dyn FnMut(Finding)) -> Result<u64> {
        self.store.mend_files(report)?;
        let mut lost = 0;
        for lane in Lane::ALL {
            lost += self.store.mend_lane(lane, report)?;
        }
        self.store.change(|txn| {
            txn.state.resolve(AlertKind::Damage);
            txn.discard_uncommitted()
        })?;
        self.find_blocker()?;
        Ok(lost)
    }
}
