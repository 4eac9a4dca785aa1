//! Sharing jobs among a few threads.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

/// Threads that take jobs from one queue. They end when this is dropped and the queue is empty.
pub struct Pool<J> {
    sender: Sender<J>,
    receiver: Arc<Mutex<Receiver<J>>>,
    size: usize,
}

/// The jobs that fall to one thread of a pool. Taking the next waits until there is one.
pub struct Jobs<J>(Arc<Mutex<Receiver<J>>>);

impl<J> Iterator for Jobs<J> {
    type Item = J;

    fn next(&mut self) -> Option<J> {
        let receiver = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        receiver.recv().ok()
    }
}

impl<J> Pool<J> {
    /// It has no threads at first.
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            sender,
            receiver: Arc::new(Mutex::new(receiver)),
            size: 0,
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// `spawn` starts a thread, scoped or not, that does the jobs that it is given.
    pub fn add_thread<T>(&mut self, spawn: impl FnOnce(Jobs<J>) -> io::Result<T>) -> io::Result<T> {
        let thread = spawn(Jobs(self.receiver.clone()))?;
        self.size += 1;
        Ok(thread)
    }

    pub fn submit(&self, job: J) {
        self.sender.send(job).expect("this holds the receiver too");
    }
}

/// Does each job with one of the `workers`, which each have a thread. The first has the caller's.
///
/// Unlike a [`Pool`], it returns when the jobs are done, so they may borrow from the caller.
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
