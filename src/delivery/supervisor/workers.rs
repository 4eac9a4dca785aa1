//! The threads that visit queues.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::Scope;

use super::agenda::QueueNumber;
use super::host::SystemHost;
use crate::delivery::forwarder::{Forwarder, Run, Visit};
use crate::error::{Error, Result};
use crate::sys::watch::Waker;

/// All that a queue keeps from one visit to the next. A worker has it during a visit.
pub struct Job {
    pub number: QueueNumber,
    pub forwarder: Forwarder,
    pub host: SystemHost,
}

pub struct Workers<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    run: &'env Run<'env>,
    waker: Waker,
    jobs: Sender<Box<Job>>,
    job_queue: Arc<Mutex<Receiver<Box<Job>>>>,
    visit_sender: Sender<(Box<Job>, Visit)>,
    visits: Receiver<(Box<Job>, Visit)>,
    count: usize,
}

impl<'scope, 'env> Workers<'scope, 'env> {
    /// `waker` is woken when a visit ends. The threads end when this is dropped.
    pub fn new(scope: &'scope Scope<'scope, 'env>, run: &'env Run<'env>, waker: Waker) -> Self {
        let (jobs, job_queue) = mpsc::channel();
        let (visit_sender, visits) = mpsc::channel();
        Self {
            scope,
            run,
            waker,
            jobs,
            job_queue: Arc::new(Mutex::new(job_queue)),
            visit_sender,
            visits,
            count: 0,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn add_one(&mut self) -> Result<()> {
        let jobs = self.job_queue.clone();
        let visits = self.visit_sender.clone();
        let waker = self.waker.clone();
        let run = self.run;
        let started = std::thread::Builder::new().spawn_scoped(self.scope, move || {
            loop {
                let Ok(mut job) = jobs.lock().unwrap_or_else(PoisonError::into_inner).recv() else {
                    return;
                };
                let visit = job.forwarder.visit(run, &mut job.host);
                // The supervisor is gone only if it has failed, and then nobody needs the result.
                let _ = visits.send((job, visit));
                waker.wake();
            }
        });
        if let Err(cause) = started {
            let message = format!("cannot start a thread to forward with: {cause}");
            return Err(Error::failed(message).caused_by(cause));
        }
        self.count += 1;
        Ok(())
    }

    pub fn begin(&self, job: Box<Job>) {
        self.jobs.send(job).expect("this holds the receiver too");
    }

    pub fn take_finished(&self) -> Option<(Box<Job>, Visit)> {
        self.visits.try_recv().ok()
    }
}
