//! Spools and queues: what commands do to events, in terms of the store's transactions.

mod block;
mod import;
mod incidents;
mod ingest;
mod metrics;
mod modes;
mod moves;
pub mod outbox;
mod select;
mod status;
mod transaction_log;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use ingest::{NewEvents, Receipt};
pub use moves::{Change, Changed, Watcher};
pub use select::{IdSet, Selected, Selection};
pub use status::{Health, Status};
pub use transaction_log::Entry;

use crate::config::{self, Config, QueueName, Settings};
use crate::error::{Error, Result};
use crate::event::{AlertKind, Lane};
pub use crate::store::{
    Bookmark, Condition, Finding, Frames, Incident, Note, Scanned, State, Stored,
};
use crate::store::{Options, Root, Store};

/// Hears of what does not stop a command.
pub trait Reporter: Send + Sync {
    fn warn(&self, message: &str);
    /// Damage was met and stepped over.
    fn damage(&self, message: &str);
}

#[derive(Clone)]
pub struct Spool {
    root: Root,
    pub dir: PathBuf,
    pub config: Arc<Config>,
    pub reporter: Arc<dyn Reporter>,
    lock_timeout: Duration,
}

/// All that opening a spool takes.
#[derive(Clone)]
pub struct Opener {
    pub dir: PathBuf,
    pub config: Arc<Config>,
    pub reporter: Arc<dyn Reporter>,
    pub lock_timeout: Duration,
}

impl Opener {
    pub fn on(&self, root: Root) -> Spool {
        let Self {
            dir,
            config,
            reporter,
            lock_timeout,
        } = self.clone();
        Spool {
            root,
            dir,
            config,
            reporter,
            lock_timeout,
        }
    }

    pub fn open(&self) -> Result<Spool> {
        let root = Root::open(&self.dir)?.ok_or_else(|| {
            Error::usage(format!("there is no spool at {}", self.dir.display())).hint(
                "name it with --dir or SPOOL_DIR; `spool enqueue` and `spool init` create one",
            )
        })?;
        Ok(self.on(root))
    }

    pub fn create(&self) -> Result<Spool> {
        Ok(self.on(Root::create(&self.dir)?))
    }

    /// Opens a queue for new events, creating the spool and the queue if the configuration allows.
    pub fn create_queue(&self, name: &QueueName) -> Result<Queue> {
        match Root::open(&self.dir)? {
            Some(root) => self.on(root).ensure_queue(name),
            None if self.config.allows(name) => self.create()?.ensure_queue(name),
            None => Err(no_such_queue(name, self.config.named_queues())),
        }
    }

    /// The same, for another spool and its own configuration.
    pub fn elsewhere(&self, dir: &Path) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            config: Arc::new(Config::load(dir, None)?),
            ..self.clone()
        })
    }
}

fn no_such_queue<'a>(name: &QueueName, known: impl Iterator<Item = &'a QueueName>) -> Error {
    let hint = config::nearest(name.as_str(), known.map(QueueName::as_str)).map(|near| {
        format!(
            "the nearest is -q {near}; a new queue needs a table in spool.toml if others have one"
        )
    });
    Error {
        hint,
        ..Error::usage(format!("there is no queue named {name}"))
    }
}

impl Spool {
    fn options(&self, settings: &Settings) -> Options {
        let reporter = self.reporter.clone();
        Options {
            segment_bytes: settings.segment_size(),
            dlq_segment_bytes: settings.dlq_segment_size(),
            lock_timeout: self.lock_timeout,
            on_damage: Arc::new(move |message| reporter.damage(message)),
        }
    }

    /// The queues on disk and those that the configuration names.
    pub fn queue_names(&self) -> Result<BTreeSet<QueueName>> {
        let on_disk = self
            .root
            .entries()?
            .into_iter()
            .filter_map(|name| name.parse().ok());
        Ok(on_disk.chain(self.config.named_queues().cloned()).collect())
    }

    /// `chosen` alone, which must exist, or else every queue.
    pub fn chosen_or_all(&self, chosen: Option<&QueueName>) -> Result<Vec<QueueName>> {
        let names = self.queue_names()?;
        match chosen {
            Some(name) if names.contains(name) => Ok(vec![name.clone()]),
            Some(name) => Err(no_such_queue(name, names.iter())),
            None => Ok(names.into_iter().collect()),
        }
    }

    /// `None` if nothing has created it yet.
    pub fn queue(&self, name: &QueueName) -> Result<Option<Queue>> {
        let settings = self.config.settings(name);
        let store = self
            .root
            .open_queue(name.as_str(), &self.options(&settings))?;
        Ok(store.map(|store| Queue {
            store,
            settings: Arc::new(settings),
            spool: self.clone(),
        }))
    }

    /// Those of `names` that have been created.
    pub fn queues<'a>(
        &'a self,
        names: &'a [QueueName],
    ) -> impl Iterator<Item = Result<Queue>> + 'a {
        names.iter().filter_map(|name| self.queue(name).transpose())
    }

    pub fn ensure_queue(&self, name: &QueueName) -> Result<Queue> {
        match self.queue(name)? {
            Some(queue) => Ok(queue),
            None if self.config.allows(name) => self.force_queue(name),
            None => Err(no_such_queue(name, self.queue_names()?.iter())),
        }
    }

    /// Opens or creates a queue, whether or not the configuration names it.
    pub fn force_queue(&self, name: &QueueName) -> Result<Queue> {
        let settings = self.config.settings(name);
        let store = self
            .root
            .ensure_queue(name.as_str(), &self.options(&settings))?;
        Ok(Queue {
            store,
            settings: Arc::new(settings),
            spool: self.clone(),
        })
    }
}

#[derive(Clone)]
pub struct Queue {
    pub store: Store,
    pub settings: Arc<Settings>,
    pub spool: Spool,
}

impl Queue {
    pub fn name(&self) -> &QueueName {
        &self.settings.queue
    }

    /// The queue as it is now. Takes no lock and writes nothing.
    pub fn snapshot(&self) -> Result<State> {
        self.store.snapshot()
    }

    /// Reads everything and changes nothing. Returns how many events are sound, and how many are lost.
    pub fn verify(
        &self,
        report: &mut dyn FnMut(Finding),
        progress: &mut dyn FnMut(u64),
    ) -> Result<(u64, u64)> {
        self.store.verify(report, progress)
    }

    /// The same queue under other settings. Those of storage stay as they were.
    pub fn with_settings(&self, settings: Settings) -> Self {
        Self {
            settings: Arc::new(settings),
            ..self.clone()
        }
    }

    pub fn warn(&self, message: &str) {
        self.spool
            .reporter
            .warn(&format!("{}: {message}", self.name()));
    }

    pub fn set_paused(&self, paused: bool) -> Result<State> {
        self.store.update(|state| {
            if state.paused && !paused {
                state.rejects_running = 0;
            }
            state.paused = paused;
        })
    }

    /// Frees the space of delivered events that are still in a segment with others.
    pub fn give_space_back(&self) -> Result<()> {
        let lanes = [Lane::Pending, Lane::Retry];
        self.store
            .change(|txn| {
                lanes
                    .into_iter()
                    .try_for_each(|lane| txn.release_delivered(lane))
            })
            .map(drop)
    }

    /// Sets a lane's damage aside so that the rest can flow, and says what was found.
    pub fn step_over_damage(&self, lane: Lane) -> Result<()> {
        let lost = self.store.mend_lane(lane, &mut |finding| {
            self.store.report_damage(&finding.to_string())
        })?;
        if lost > 0 {
            self.store.report_damage(&format!(
                "{}: {lost} of its {lane} events could not be read; what is left of them is in the queue's quarantine folder",
                self.name()
            ));
        }
        Ok(())
    }

    /// Mends everything that `verify` would report, and closes the incident. Returns how many events were lost.
    pub fn repair(&self, report: &mut dyn FnMut(Finding)) -> Result<u64> {
        self.store.mend_files(report)?;
        let lost = Lane::ALL
            .into_iter()
            .map(|lane| self.store.mend_lane(lane, report))
            .sum::<Result<u64>>()?;
        self.store.change(|txn| {
            txn.state.resolve(AlertKind::Damage);
            txn.discard_uncommitted()
        })?;
        self.find_blocker()?;
        Ok(lost)
    }
}

/// Lets a process that is waiting for the write lock have it, between one large transaction and the next.
fn give_way() {
    #[cfg(not(test))]
    std::thread::sleep(Duration::from_micros(200));
}
