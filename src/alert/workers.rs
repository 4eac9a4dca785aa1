//! The few threads on which all queues send their alerts. A thread ends when no job is waiting.
//!
//! A `Pool` would keep its threads, and a follower that once sent an alert would hold them for as long as it runs.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use crate::sys::signals::is_stopping;

/// Each sends one alert at a time, so this also bounds the commands and mail connections.
const MAX_THREADS: usize = 4;
/// After SIGTERM, a job that has waited longer than this is dropped. Its alerts stay owed.
const STOP_GRACE: Duration = Duration::from_secs(1);

static WORKERS: Mutex<Workers> = Mutex::new(Workers {
    waiting: VecDeque::new(),
    threads: 0,
});

struct Workers {
    waiting: VecDeque<Job>,
    threads: usize,
}

fn workers() -> MutexGuard<'static, Workers> {
    WORKERS.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Job {
    work: Box<dyn FnOnce() + Send>,
    submitted_at: Instant,
    _done: SetOnDrop,
}

struct SetOnDrop(Arc<OnceLock<()>>);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        let _ = self.0.set(());
    }
}

pub struct JobHandle(Arc<OnceLock<()>>);

impl JobHandle {
    pub fn is_finished(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn wait(&self) {
        self.0.wait();
    }
}

/// Runs `work` on a worker. If there is none and none can be started, it runs before this returns.
pub fn submit(work: impl FnOnce() + Send + 'static) -> JobHandle {
    let done = Arc::new(OnceLock::new());
    let mut workers = workers();
    workers.waiting.push_back(Job {
        work: Box::new(work),
        submitted_at: Instant::now(),
        _done: SetOnDrop(done.clone()),
    });
    if workers.threads < MAX_THREADS {
        let builder = std::thread::Builder::new().name("alert".to_owned());
        if builder.spawn(run_jobs).is_ok() {
            workers.threads += 1;
        } else if workers.threads == 0 {
            workers.threads += 1;
            drop(workers);
            run_jobs();
        }
    }
    JobHandle(done)
}

fn run_jobs() {
    while let Some(job) = next_job() {
        if !is_stopping() || job.submitted_at.elapsed() < STOP_GRACE {
            (job.work)();
        }
    }
}

/// When there is none, the calling thread stops counting as a worker.
fn next_job() -> Option<Job> {
    let mut workers = workers();
    let job = workers.waiting.pop_front();
    if job.is_none() {
        workers.threads -= 1;
    }
    job
}
