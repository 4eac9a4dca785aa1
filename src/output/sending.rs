//! What every output does for delivery.

use std::fs::File;
use std::sync::{Arc, Mutex};

use super::outcome::{Failure, Outcomes};
use super::payloads::write_lines;
use super::preview::{Preview, Request};
use super::template::Grouping;
use crate::event::Event;

pub trait Output: Send {
    /// A failure is the whole batch's: if it is a rejection, the caller splits the batch to find the cause.
    fn send(&mut self, batch: &[&Event]) -> Outcomes;

    /// Sends `batch`, which `transform` made from `stored`, event for event. An output that has
    /// templates or expressions overrides this, because those read the stored events.
    fn send_transformed(&mut self, batch: &[&Event], _stored: &[&Event]) -> Outcomes {
        self.send(batch)
    }

    /// What `send_transformed` would do, without connecting to anything or changing anything.
    fn preview(&mut self, batch: &[&Event], _stored: &[&Event]) -> Vec<Preview> {
        let mut body = Vec::new();
        write_lines(batch, &mut body);
        let head = Vec::new();
        vec![Preview::of(batch, Ok(Request { head, body }))]
    }

    /// Which events may share a request. The output is given only batches that obey it.
    fn grouping(&self) -> Grouping {
        Grouping::default()
    }

    /// The start of the endpoint's answer to the last batch, if that succeeded. It may quote a secret.
    fn answer(&self) -> Option<&str> {
        None
    }

    /// Frees the memory that it keeps from one batch to the next, after a very large one.
    fn free_buffers(&mut self) {}

    /// Connects and logs in, for `spool check --connect`. It sends no event, and creates nothing.
    /// The default is for outputs that have nothing to connect to.
    fn reach(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// Where `-` writes. Queues that share it take turns, a batch at a time.
pub type Stdout = Arc<Mutex<File>>;

/// Makes an output, which serves one request at a time. It connects when it first sends.
pub type NewOutput = Box<dyn Fn() -> Box<dyn Output> + Send + Sync>;
