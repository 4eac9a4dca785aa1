//! A thread for each queue, which stores in one commit all the requests that came during the last.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

use super::answer::Refusal;
use super::budget::Reserved;
use super::reload::LiveSettings;
use crate::config::QueueName;
use crate::error::{Error, Kind};
use crate::queue::{Acknowledgement, Frames, NewEvents, RequestKey};
use crate::source::{Ingest, IngestResult};

/// Where the settings name no queues, each new name in a URL creates one. This bounds how many.
const MAX_QUEUES: usize = 128;
/// A commit takes no more requests once it has this much.
const GROUP_BYTES: usize = 8 << 20;

type Reply = Result<Acknowledgement, Error>;

/// The events of a request that have one source. Only another spool's request has more than one part.
pub struct Part {
    pub frames: Frames,
    pub source: Option<String>,
    pub key: Option<RequestKey>,
}

impl Part {
    pub fn bytes_of(parts: &[Self]) -> usize {
        parts.iter().map(|part| part.frames.byte_len()).sum()
    }
}

/// One request's events.
struct Job {
    parts: Reserved<Vec<Part>>,
    /// Shared with the committer.
    has_accepted: Arc<AtomicBool>,
    reply: oneshot::Sender<Reply>,
}

struct Committer {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
    /// Whether the queue has accepted any request. Each job in progress holds a reference.
    has_accepted: Arc<AtomicBool>,
}

impl Committer {
    fn spawn(name: QueueName, settings: Arc<LiveSettings>) -> io::Result<Self> {
        let (jobs, receiver) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || run(&name, &settings, &receiver))?;
        Ok(Self {
            jobs,
            thread,
            has_accepted: Arc::default(),
        })
    }

    /// A queue that has only ever refused requests does not count towards [`MAX_QUEUES`].
    fn is_in_use(&self) -> bool {
        let has_jobs = Arc::strong_count(&self.has_accepted) > 1;
        has_jobs || self.has_accepted.load(Ordering::SeqCst)
    }
}

pub struct Committers {
    settings: Arc<LiveSettings>,
    running: Mutex<BTreeMap<QueueName, Committer>>,
    /// Whether the last try at starting a thread failed, which was reported then.
    is_out_of_threads: AtomicBool,
}

impl Committers {
    pub fn new(settings: Arc<LiveSettings>) -> Self {
        Self {
            settings,
            running: Mutex::default(),
            is_out_of_threads: AtomicBool::new(false),
        }
    }

    /// Stores all of the events or none, except that of relayed ones it stores the first that fit.
    pub async fn store(
        &self,
        name: &QueueName,
        parts: Reserved<Vec<Part>>,
    ) -> Result<Acknowledgement, Refusal> {
        let reply = self.submit(name, parts)?;
        Ok(reply.await.map_err(|_| Refusal::failed())??)
    }

    /// Waits for the last commits and alerts.
    pub fn finish(&self) {
        let running = std::mem::take(&mut *self.lock());
        for committer in running.into_values() {
            drop(committer.jobs);
            let _ = committer.thread.join();
        }
    }

    fn submit(
        &self,
        name: &QueueName,
        parts: Reserved<Vec<Part>>,
    ) -> Result<oneshot::Receiver<Reply>, Refusal> {
        let mut running = self.lock();
        if !running.contains_key(name) {
            running.retain(|_, committer| committer.is_in_use());
            if running.len() >= MAX_QUEUES {
                return Err(Refusal::busy());
            }
            running.insert(name.clone(), self.spawn(name)?);
        }
        let committer = &running[name];
        let (reply, receiver) = oneshot::channel();
        let job = Job {
            parts,
            has_accepted: committer.has_accepted.clone(),
            reply,
        };
        committer.jobs.send(job).map_err(|_| Refusal::failed())?;
        Ok(receiver)
    }

    fn spawn(&self, name: &QueueName) -> Result<Committer, Refusal> {
        let spawned = Committer::spawn(name.clone(), self.settings.clone());
        let was_reported = self
            .is_out_of_threads
            .swap(spawned.is_err(), Ordering::Relaxed);
        if let Err(cause) = &spawned
            && !was_reported
        {
            self.settings.warn(&format!(
                "cannot start a thread for the queue {name}: {cause}; requests are refused"
            ));
        }
        spawned.map_err(|_| Refusal::busy())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<QueueName, Committer>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn run(name: &QueueName, settings: &LiveSettings, jobs: &Receiver<Job>) {
    let mut opener = settings.opener();
    let mut ingest = Ingest::new(opener.clone(), name);
    let mut last_warning = None;
    while let Some(mut group) = next_group(jobs) {
        if !Arc::ptr_eq(&opener.config, &settings.config()) {
            ingest.finish();
            opener = settings.opener();
            ingest = Ingest::new(opener.clone(), name);
        }
        let mut results = commit(&mut ingest, &mut group).into_iter();
        for job in group {
            let own: Vec<_> = results.by_ref().take(job.parts.value.len()).collect();
            // A problem is reported once for as long as it lasts, not once for each request.
            let warning = own.iter().find_map(warning_for);
            if warning != last_warning
                && let Some(warning) = &warning
            {
                settings.warn(warning);
            }
            last_warning = warning;
            job.finish(own);
        }
    }
    ingest.finish();
}

impl Job {
    /// Everything else is released before the reply, so that the client's next request finds it free.
    fn finish(self, results: Vec<IngestResult>) {
        let reply = reply_to(&self.parts.value, results);
        if reply.is_ok() {
            self.has_accepted.store(true, Ordering::SeqCst);
        }
        drop(self.has_accepted);
        drop(self.parts);
        let _ = self.reply.send(reply);
    }
}

fn reply_to(parts: &[Part], results: Vec<IngestResult>) -> Reply {
    let mut whole = Acknowledgement {
        ids: Vec::new(),
        duplicates: 0,
    };
    for (part, IngestResult { mut receipt, .. }) in parts.iter().zip(results) {
        let own = match (receipt.refusal.take(), receipt.repeats.take()) {
            (Some(error), _) => return Err(error),
            (None, Some(first)) => first,
            (None, None) => Acknowledgement::of(&part.frames, &receipt),
        };
        whole.ids.extend(own.ids);
        whole.duplicates += own.duplicates;
    }
    Ok(whole)
}

/// Waits for a job, and takes with it those that are waiting too. `None` once no more can come.
fn next_group(jobs: &Receiver<Job>) -> Option<Vec<Job>> {
    let first = jobs.recv().ok()?;
    let mut bytes = Part::bytes_of(&first.parts.value);
    let mut group = vec![first];
    while bytes < GROUP_BYTES
        && let Ok(next) = jobs.try_recv()
    {
        bytes += Part::bytes_of(&next.parts.value);
        group.push(next);
    }
    Some(group)
}

fn commit(ingest: &mut Ingest, group: &mut [Job]) -> Vec<IngestResult> {
    let mut keys = Vec::with_capacity(group.len());
    let mut batches = Vec::with_capacity(group.len());
    for part in group.iter_mut().flat_map(|job| &mut job.parts.value) {
        batches.push(NewEvents {
            frames: &mut part.frames,
            source: part.source.as_deref(),
            // A batch that is larger than the queue's room would otherwise never get in.
            is_indivisible: !part.key.as_ref().is_some_and(RequestKey::is_relayed),
            obeys_mode: true,
        });
        keys.push(part.key.take());
    }
    ingest.accept_requests(&mut batches, &keys)
}

/// A refusal by the mode needs no warning, since the operator chose it.
fn warning_for(result: &IngestResult) -> Option<String> {
    match (&result.receipt.refusal, &result.diverted) {
        (Some(error), _) if error.kind != Kind::Closed => {
            Some(format!("{error}; requests are refused"))
        }
        (_, Some(error)) => Some(format!("{error}; events go to fallback_dir")),
        _ => None,
    }
}
