//! A job for each of a queue's inputs, on the same agenda and workers as the queues.

use std::sync::atomic::Ordering;

use super::Supervisor;
use super::agenda::QueueNumber;
use super::workers::Work;
use crate::delivery::collector::{Collector, InputSetup};

impl Supervisor<'_> {
    /// Gives the queue's collectors its settings afresh, and adds those that it lacks. A spare one has nothing to do.
    pub(super) fn take_up_inputs(&mut self, queue: QueueNumber) {
        // A fault in the settings is the forwarder's to report.
        let settings = self.slots[queue].settings.as_ref();
        let mut setups = Vec::new();
        if let Some(settings) = settings.filter(|it| it.check().is_ok()) {
            setups.extend(settings.inputs().into_iter().map(|input| InputSetup {
                spool: self.spool.clone(),
                input,
                queue: settings.clone(),
            }));
        }
        let mut setups = setups.into_iter();
        for number in self.slots[queue].collectors.clone() {
            self.slots[number].new_input = Some(setups.next());
            self.slots[number].must_yield.store(true, Ordering::Relaxed);
            self.agenda.wake(number);
        }
        for setup in setups {
            let number = self.agenda.add();
            self.add_slot(number, Work::Collect(Box::new(Collector::new(setup))), None);
            self.slots[queue].collectors.push(number);
            if !self.options.follow {
                self.agenda.put_after(queue, number);
            }
        }
    }
}
