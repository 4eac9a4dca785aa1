//! Purges of several commits, on the simulated disk.

use super::{CHUNK_BYTES, Change, Changed, Watcher};
use crate::error::{Error, Result};
use crate::event::{Format, Lane, Meta};
use crate::proofs::model::{files_with, open};
use crate::queue::{NewEvents, Queue, Selection};
use crate::store::sim::Sim;
use crate::store::{Frames, Stored};

/// Each is large enough to be purged in a commit of its own.
fn queue_with_three_letters(sim: &Sim) -> Queue {
    let queue = open(sim).unwrap();
    let mut frames = Frames::default();
    for n in 1..=3 {
        let payload = format!("<{n}>{}", "x".repeat(CHUNK_BYTES as usize));
        let meta = Meta::new(Format::Lines, Default::default());
        frames.push(0, &meta, payload.as_bytes());
    }
    let events = NewEvents {
        frames: &mut frames,
        source: None,
        is_indivisible: true,
        obeys_mode: true,
    };
    queue.accept(&mut [events]).unwrap();
    change_all(&queue, &Change::Hold, &mut ()).unwrap();
    queue
}

fn change_all(queue: &Queue, change: &Change<'_>, watcher: &mut dyn Watcher) -> Result<()> {
    let mut changed = Changed::default();
    queue.change(
        change,
        &mut Selection::default(),
        false,
        watcher,
        &mut changed,
    )
}

/// Before the second commit a replay is killed, and the purge is stopped before the third.
struct KillAndStop {
    sim: Sim,
    chunks: usize,
}

impl Watcher for KillAndStop {
    fn before(&mut self, queue: &Queue, events: &[Stored]) -> Result<()> {
        self.chunks += 1;
        if self.chunks == 2 {
            let mut txn = queue.store.begin()?;
            let mut frames = Frames::default();
            frames.push_event(&events[0].event);
            frames.push_event(&events[0].event);
            txn.append_all(Lane::Retry, &mut frames)?;
            txn.die();
            assert_eq!(files_with(&self.sim, 2).len(), 3);
        }
        if self.chunks == 3 {
            return Err(Error::failed("stopped"));
        }
        Ok(())
    }
}

#[test]
fn a_purge_that_stops_early_leaves_no_copy_of_what_it_purged() {
    let sim = Sim::new();
    let queue = queue_with_three_letters(&sim);
    let mut watcher = KillAndStop {
        sim: sim.clone(),
        chunks: 0,
    };
    let outcome = change_all(&queue, &Change::Purge(Lane::Dead), &mut watcher);
    assert_eq!(outcome.unwrap_err().message, "stopped");
    assert_eq!([1, 2, 3].map(|n| files_with(&sim, n).len()), [0, 0, 1]);
}
