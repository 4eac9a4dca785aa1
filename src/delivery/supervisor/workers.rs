//! The threads that visit queues.

use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;

use super::agenda::QueueNumber;
use super::host::SystemHost;
use crate::delivery::collector::Collector;
use crate::delivery::forwarder::{Forwarder, Shared, Visit};
use crate::error::{Error, Result};
use crate::sys::threads::Pool;
use crate::sys::watch::Waker;

/// All that a queue or an input keeps from one visit to the next. A worker has it during a visit.
pub struct Job {
    pub number: QueueNumber,
    pub work: Work,
    pub host: SystemHost,
}

pub enum Work {
    Forward(Box<Forwarder>),
    Collect(Box<Collector>),
}

impl Job {
    fn visit(&mut self, shared: &Shared<'_>) -> Visit {
        match &mut self.work {
            Work::Forward(forwarder) => forwarder.visit(shared, &mut self.host),
            Work::Collect(collector) => {
                let clock = self.host.clock;
                // A single run sends only after it has collected, so that gets half of its time.
                let is_over = || {
                    clock.reason_to_stop().is_some()
                        || (!shared.options.follow && clock.is_half_over())
                };
                let should_stop = || is_over() || self.host.must_yield.load(Ordering::Relaxed);
                collector.visit(shared, &should_stop, &|| !is_over())
            }
        }
    }
}

impl Work {
    /// Whether it holds descriptors between visits.
    pub fn is_open(&self) -> bool {
        match self {
            Self::Forward(forwarder) => forwarder.has_role(),
            Self::Collect(collector) => collector.is_open(),
        }
    }

    pub fn close(&mut self) {
        match self {
            Self::Forward(forwarder) => forwarder.give_up_role(),
            Self::Collect(collector) => collector.close(),
        }
    }

    /// Ends the run for it.
    pub fn finish(&mut self, shared: &Shared<'_>) {
        match self {
            Self::Forward(forwarder) => {
                forwarder.finish(shared, None);
            }
            Self::Collect(collector) => collector.finish(),
        }
    }
}

pub struct Workers<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    shared: &'env Shared<'env>,
    waker: Waker,
    threads: Pool<Box<Job>>,
    visit_sender: Sender<(Box<Job>, Visit)>,
    visits: Receiver<(Box<Job>, Visit)>,
}

impl<'scope, 'env> Workers<'scope, 'env> {
    /// `waker` is woken when a visit ends. The threads end when this is dropped.
    pub fn new(
        scope: &'scope Scope<'scope, 'env>,
        shared: &'env Shared<'env>,
        waker: Waker,
    ) -> Self {
        let (visit_sender, visits) = mpsc::channel();
        Self {
            scope,
            shared,
            waker,
            threads: Pool::new(),
            visit_sender,
            visits,
        }
    }

    pub fn count(&self) -> usize {
        self.threads.size()
    }

    pub fn add_one(&mut self) -> Result<()> {
        let visits = self.visit_sender.clone();
        let waker = self.waker.clone();
        let shared = self.shared;
        let started = self.threads.add_thread(|jobs| {
            std::thread::Builder::new().spawn_scoped(self.scope, move || {
                for mut job in jobs {
                    let visit = job.visit(shared);
                    // The supervisor is gone only if it has failed, and then nobody needs the result.
                    let _ = visits.send((job, visit));
                    waker.wake();
                }
            })
        });
        if let Err(cause) = started {
            let message = format!("cannot start a thread to forward with: {cause}");
            return Err(Error::failed(message).caused_by(cause));
        }
        Ok(())
    }

    pub fn begin(&self, job: Box<Job>) {
        self.threads.submit(job);
    }

    pub fn take_finished(&self) -> Option<(Box<Job>, Visit)> {
        self.visits.try_recv().ok()
    }
}
