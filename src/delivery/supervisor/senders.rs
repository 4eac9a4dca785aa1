//! The threads that send, so that a pass can read ahead and commit while it waits for answers.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::delivery::scheduler::Batch;
use crate::error::{Error, Result};
use crate::event::Event;
use crate::output::{Outcomes, Output, Route};
use crate::sys::threads::{Jobs, Pool};

/// After a batch larger than this, an output frees its buffers. The budget counts only what is in flight.
const KEPT_BYTES: usize = 2 << 20;

/// The descriptors that the senders of all queues may have, beyond the first of each queue.
pub struct SenderPool {
    size: usize,
    used: AtomicUsize,
    /// How many queues are being visited, and so may want some.
    pub visits: AtomicUsize,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// Some of the pool, which is given back when this is dropped.
struct Permit {
    pool: Arc<SenderPool>,
    descriptors: usize,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.pool
            .used
            .fetch_sub(self.descriptors, Ordering::Relaxed);
    }
}

impl SenderPool {
    pub fn new(size: usize) -> Arc<Self> {
        Arc::new(Self {
            size,
            used: AtomicUsize::new(0),
            visits: AtomicUsize::new(0),
            threads: Mutex::default(),
        })
    }

    /// `None` if the pool is used up, or the queue already has its even share, `held`.
    fn take(self: &Arc<Self>, descriptors: usize, held: usize) -> Option<Permit> {
        let share = self.size / self.visits.load(Ordering::Relaxed).max(1);
        if held + descriptors > share {
            return None;
        }
        let before = self.used.fetch_add(descriptors, Ordering::Relaxed);
        let permit = Permit {
            pool: self.clone(),
            descriptors,
        };
        (before + descriptors <= self.size).then_some(permit)
    }

    fn add_thread(&self, thread: JoinHandle<()>) {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        threads.retain(|thread| !thread.is_finished());
        threads.push(thread);
    }

    /// Waits until every output is closed. All the `Senders` must have been dropped.
    ///
    /// A client library that is still closing its connections when the process exits can crash it.
    pub fn join(&self) {
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        for thread in threads.drain(..) {
            // A thread that panicked has said so already.
            let _ = thread.join();
        }
    }

    pub fn is_half_used(&self) -> bool {
        self.used.load(Ordering::Relaxed) * 2 > self.size
    }
}

/// One queue's threads, each with its own output. They end when this is dropped.
pub struct Senders {
    threads: Pool<Batch>,
    answer_sender: Sender<(Batch, Outcomes)>,
    answers: Receiver<(Batch, Outcomes)>,
}

impl Senders {
    pub fn new() -> Self {
        let (answer_sender, answers) = mpsc::channel();
        Self {
            threads: Pool::new(),
            answer_sender,
            answers,
        }
    }

    pub fn count(&self) -> usize {
        self.threads.size()
    }

    /// Starts threads until there are `wanted`, or no more can be had. The first needs no permit.
    pub fn grow(&mut self, route: &Route, wanted: usize, pool: &Arc<SenderPool>) -> Result<()> {
        if self.count() == 0 {
            self.start(route, pool, None)?;
        }
        while self.count() < wanted {
            let held = (self.count() - 1) * route.descriptors;
            let Some(permit) = pool.take(route.descriptors, held) else {
                break;
            };
            if self.start(route, pool, Some(permit)).is_err() {
                break;
            }
        }
        Ok(())
    }

    fn start(&mut self, route: &Route, pool: &SenderPool, permit: Option<Permit>) -> Result<()> {
        let output = (route.new_output)();
        let answers = self.answer_sender.clone();
        let started = self.threads.add_thread(|jobs| {
            std::thread::Builder::new().spawn(move || {
                send_until_dropped(output, jobs, &answers);
                drop(permit);
            })
        });
        let thread = started.map_err(|cause| {
            Error::failed(format!("cannot start a thread to send with: {cause}")).caused_by(cause)
        })?;
        pool.add_thread(thread);
        Ok(())
    }

    pub fn send(&self, batch: Batch) {
        self.threads.submit(batch);
    }

    pub fn wait(&self, longest: Duration) -> Option<(Batch, Outcomes)> {
        self.answers.recv_timeout(longest).ok()
    }
}

fn send_until_dropped(
    mut output: Box<dyn Output>,
    jobs: Jobs<Batch>,
    answers: &Sender<(Batch, Outcomes)>,
) {
    for mut batch in jobs {
        let events: Vec<&Event> = batch.events.iter().map(|event| &*event.event).collect();
        let outcomes = output.send(&events);
        batch.answer = output.answer().map(str::to_owned);
        if events
            .iter()
            .map(|event| event.payload.len())
            .sum::<usize>()
            > KEPT_BYTES
        {
            output.free_buffers();
        }
        if answers.send((batch, outcomes)).is_err() {
            return;
        }
    }
}
