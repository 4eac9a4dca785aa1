//! Sharing a list of jobs among a few threads.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// Does each job with one of the `workers`, which each have a thread. The first has the caller's.
pub fn share_out<W: Send, J>(
    workers: &mut [W],
    jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(&mut W, J) + Sync,
) {
    let jobs = Mutex::new(jobs);
    let next = || jobs.lock().unwrap_or_else(PoisonError::into_inner).next();
    let run = |worker: &mut W| {
        while let Some(job) = next() {
            work(worker, job);
        }
    };
    let Some((first, others)) = workers.split_first_mut() else {
        return;
    };
    thread::scope(|scope| {
        for worker in others {
            // If no thread can be had, the caller's does all the work.
            let _ = thread::Builder::new().spawn_scoped(scope, || run(worker));
        }
        run(first);
    });
}
