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

/// An output that both its thread and the pass can send with. The thread drops it last, because closing it may block.
type SharedOutput = Arc<Mutex<Box<dyn Output>>>;

/// One queue's threads, each with its own output. They end when this is dropped.
pub struct Senders {
    /// Where events go one by one, the pass has nothing to do during a request. It then makes the request
    /// itself, which saves waking two threads for each event. It is declared before `threads` so that it is
    /// dropped first, and the thread is left to close the output.
    direct: Option<SharedOutput>,
    /// The batch that the next call of `wait` sends with `direct`.
    unsent: Option<Batch>,
    threads: Pool<Batch>,
    answer_sender: Sender<(Batch, Outcomes)>,
    answers: Receiver<(Batch, Outcomes)>,
}

impl Senders {
    pub fn new() -> Self {
        let (answer_sender, answers) = mpsc::channel();
        Self {
            direct: None,
            unsent: None,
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
        let output = Arc::new(Mutex::new((route.new_output)()));
        let direct = route.is_one_by_one.then(|| output.clone());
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
        self.direct = direct;
        Ok(())
    }

    pub fn send(&mut self, batch: Batch) {
        if self.direct.is_some() && self.unsent.is_none() {
            self.unsent = Some(batch);
        } else {
            self.threads.submit(batch);
        }
    }

    /// The next answer. A direct request is made here, and is not limited by `longest`.
    pub fn wait(&mut self, longest: Duration) -> Option<(Batch, Outcomes)> {
        match (&self.direct, self.unsent.take()) {
            (Some(output), Some(batch)) => Some(request(output, batch)),
            _ => self.answers.recv_timeout(longest).ok(),
        }
    }
}

fn send_until_dropped(
    output: SharedOutput,
    jobs: Jobs<Batch>,
    answers: &Sender<(Batch, Outcomes)>,
) {
    for batch in jobs {
        if answers.send(request(&output, batch)).is_err() {
            return;
        }
    }
}

fn request(output: &SharedOutput, mut batch: Batch) -> (Batch, Outcomes) {
    let mut output = output.lock().unwrap_or_else(PoisonError::into_inner);
    let events: Vec<&Event> = batch.events.iter().map(|event| &*event.event).collect();
    let outcomes = output.send(&events);
    batch.answer = output.answer().map(str::to_owned);
    let payload_bytes: usize = events.iter().map(|event| event.payload.len()).sum();
    if payload_bytes > KEPT_BYTES {
        output.free_buffers();
    }
    (batch, outcomes)
}
