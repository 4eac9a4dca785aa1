//! A thread for work that would keep the server's own thread from answering.
//!
//! It does one task at a time, which also bounds the memory that parsing takes before the budget counts it.

use std::io;
use std::thread;

use tokio::sync::oneshot;

use super::answer::Refusal;
use crate::sys::threads::Pool;

type Task = Box<dyn FnOnce() + Send>;

/// The thread ends when this is dropped.
pub struct Worker {
    tasks: Pool<Task>,
}

impl Worker {
    pub fn spawn() -> io::Result<Self> {
        let mut tasks = Pool::<Task>::new();
        tasks.add_thread(|jobs| {
            thread::Builder::new().spawn(move || jobs.for_each(|task| task()))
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
        self.tasks.submit(task);
        result.await.map_err(|_| Refusal::failed())?
    }
}
