//! A thread for work that would keep the server's own thread from answering.
//!
//! It does one task at a time, which also bounds the memory that parsing takes before the budget counts it.

use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread;

use tokio::sync::oneshot;

use super::answer::Refusal;

type Task = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped.
pub struct Worker {
    tasks: Sender<Task>,
}

impl Worker {
    pub fn spawn() -> io::Result<Self> {
        let (tasks, receiver) = mpsc::channel::<Task>();
        thread::Builder::new().spawn(move || {
            for task in receiver {
                task();
            }
        })?;
        Ok(Self { tasks })
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, result) = oneshot::channel();
        let task = Box::new(move || {
            // The client may have gone while the task waited.
            if !reply.is_closed() {
                let _ = reply.send(work());
            }
        });
        self.tasks.send(task).map_err(|_| Refusal::failed())?;
        result.await.map_err(|_| Refusal::failed())?
    }
}
