//! A thread for each queue, which stores in one commit all the requests that came during the last.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::queue::Frames;
use crate::queue::{NewEvents, Opener};
use crate::source::{Ingest, IngestResult};

/// Where the configuration names no queues, each new name in a URL creates one.
const MAX_QUEUES: usize = 128;
const GROUP_BYTES: usize = 8 << 20;

struct Job {
    frames: Frames,
    source: Option<String>,
    reply: oneshot::Sender<IngestResult>,
}

#[derive(Clone)]
pub struct Committer {
    jobs: Sender<Job>,
    pub max_event_bytes: usize,
}

impl Committer {
    /// Stores all of the events or none. `None` if the thread has gone.
    pub async fn store(&self, frames: Frames, source: Option<String>) -> Option<IngestResult> {
        let (reply, result) = oneshot::channel::<IngestResult>();
        self.jobs
            .send(Job {
                frames,
                source,
                reply,
            })
            .ok()?;
        result.await.ok()
    }
}

#[derive(Default)]
pub struct Committers(Mutex<BTreeMap<QueueName, (Committer, JoinHandle<()>)>>);

impl Committers {
    pub fn get(&self, opener: &Opener, name: &QueueName) -> Result<Committer> {
        let mut running = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((committer, _)) = running.get(name) {
            return Ok(committer.clone());
        }
        if running.len() >= MAX_QUEUES {
            return Err(Error::new(
                Kind::Busy,
                format!("one server takes events for at most {MAX_QUEUES} queues"),
            ));
        }
        let (ingest, (jobs, waiting)) = (Ingest::open(opener, name)?, mpsc::channel::<Job>());
        let committer = Committer {
            jobs,
            max_event_bytes: ingest.settings.max_event_size(),
        };
        let opener = opener.clone();
        running.insert(
            name.clone(),
            (
                committer.clone(),
                std::thread::spawn(move || work(ingest, &waiting, &opener)),
            ),
        );
        Ok(committer)
    }

    /// Waits for the last commits and alerts.
    pub fn finish(&self) {
        for (committer, thread) in
            std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner))
                .into_values()
        {
            drop(committer);
            let _ = thread.join();
        }
    }
}

fn work(mut ingest: Ingest, waiting: &Receiver<Job>, opener: &Opener) {
    let mut last_trouble: Option<String> = None;
    while let Ok(first) = waiting.recv() {
        let mut bytes = first.frames.byte_len();
        let mut group = vec![first];
        while bytes < GROUP_BYTES
            && let Ok(next) = waiting.try_recv()
        {
            bytes += next.frames.byte_len();
            group.push(next);
        }
        let mut offers: Vec<NewEvents<'_>> = (group.iter_mut())
            .map(|job| NewEvents {
                frames: &mut job.frames,
                source: job.source.as_deref(),
                is_indivisible: true,
                obeys_mode: true,
            })
            .collect();
        let results = ingest.accept(&mut offers);
        for (job, result) in group.into_iter().zip(results) {
            let refusal = result
                .receipt
                .refusal
                .as_ref()
                .filter(|refusal| refusal.kind != Kind::Closed);
            let trouble = refusal
                .or(result.diverted.as_ref())
                .map(|error| error.message.clone());
            // Once for as long as it lasts, not once for each request.
            if let Some(news) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                let outcome = if refusal.is_some() {
                    "requests are refused"
                } else {
                    "events go to fallback_dir"
                };
                opener.reporter.warn(&format!("{news}; {outcome}"));
            }
            last_trouble = trouble;
            let _ = job.reply.send(result);
        }
    }
    ingest.finish();
}
