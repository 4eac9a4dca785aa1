//! An input together with the way into its queue, which is what `forward` supervises.

use super::input::Input;
use crate::delivery::{Haul, Inlet};
use crate::source::Ingest;

pub struct Feeder {
    pub input: Box<dyn Input>,
    pub ingest: Ingest,
}

impl Inlet for Feeder {
    fn collect(&mut self, should_stop: &dyn Fn() -> bool) -> Haul {
        let outcome = self.input.collect(&mut self.ingest, should_stop);
        let (taken, dead) = self.ingest.take_counts();
        Haul {
            taken,
            dead,
            troubles: outcome.map(|collected| collected.troubles),
        }
    }
}

impl Drop for Feeder {
    fn drop(&mut self) {
        self.ingest.finish();
    }
}
