//! Opening and creating a spool, and the queues in it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::{Queue, Reporter};
use crate::config::{self, Config, QueueName, Settings};
use crate::error::{Error, Result};
use crate::event::Lane;
use crate::store::{Options, Root, Store};

/// Everything that is needed to open a spool.
#[derive(Clone)]
pub struct Opener {
    pub dir: PathBuf,
    pub config: Arc<Config>,
    pub reporter: Arc<dyn Reporter>,
    pub lock_timeout: Duration,
}

#[derive(Clone)]
pub struct Spool {
    pub(super) root: Root,
    pub dir: PathBuf,
    pub config: Arc<Config>,
    pub reporter: Arc<dyn Reporter>,
    pub(super) lock_timeout: Duration,
    pub(super) logs: Arc<Logs>,
}

/// What this process knows of a spool's transaction logs.
#[derive(Default)]
pub(super) struct Logs {
    pub names: OnceLock<BTreeSet<QueueName>>,
    /// The logs that were stuck at the last attempt. Their locks are tried, but not waited for.
    pub stuck: Mutex<BTreeSet<QueueName>>,
}

impl Opener {
    /// The spool in a directory that is already open.
    pub fn on(&self, root: Root) -> Spool {
        Spool {
            root,
            dir: self.dir.clone(),
            config: self.config.clone(),
            reporter: self.reporter.clone(),
            lock_timeout: self.lock_timeout,
            logs: Arc::default(),
        }
    }

    pub fn open(&self) -> Result<Spool> {
        let Some(root) = Root::open(&self.dir)? else {
            let message = format!("there is no spool at {}", self.dir.display());
            let hint =
                "name it with --dir or SPOOL_DIR; `spool enqueue` and `spool init` create one";
            return Err(Error::usage(message).hint(hint));
        };
        Ok(self.on(root))
    }

    /// `chosen` alone, or else every queue whose settings matter. A named file needs no spool.
    pub fn names_to_check(
        &self,
        chosen: Option<&QueueName>,
        is_file_named: bool,
    ) -> Result<Vec<QueueName>> {
        let mut names = BTreeSet::from_iter(self.config.named_queues().cloned());
        if !is_file_named || Root::open(&self.dir)?.is_some() {
            names = self.open()?.queue_names()?;
        }
        match chosen {
            Some(name) if names.contains(name) || self.config.allows(name) => {
                return Ok(vec![name.clone()]);
            }
            Some(name) => return Err(no_such_queue(name, names.iter())),
            None => {}
        }
        names.extend(self.config.queues_to_check());
        Ok(names.into_iter().collect())
    }

    /// Opens the spool, creating it if there is none.
    pub fn create(&self) -> Result<Spool> {
        Ok(self.on(Root::create(&self.dir)?))
    }

    /// Opens a queue for new events, creating the spool and the queue if the settings allow.
    pub fn create_queue(&self, name: &QueueName) -> Result<Queue> {
        self.config.settings(name).check()?;
        match Root::open(&self.dir)? {
            Some(root) => self.on(root).ensure_queue(name),
            None if self.config.allows(name) => self.create()?.ensure_queue(name),
            None => Err(no_such_queue(name, self.config.named_queues())),
        }
    }

    /// Creates the spool, shares it with `group` if one is given, and writes the template of
    /// `spool.toml` unless the file exists. Returns whether it wrote the file.
    pub fn init(&self, group: Option<u32>) -> Result<bool> {
        let mut root = Root::create(&self.dir)?;
        if let Some(gid) = group {
            root = root.share_with(gid, config::FILE_NAME)?;
        }
        root.add_settings(config::FILE_NAME, config::TEMPLATE)
    }

    /// An opener for another spool, with that spool's own settings.
    pub fn elsewhere(&self, dir: &Path) -> Result<Self> {
        Ok(Self {
            dir: dir.to_owned(),
            config: Arc::new(Config::load(dir, None)?),
            ..self.clone()
        })
    }
}

fn no_such_queue<'a>(name: &QueueName, known: impl Iterator<Item = &'a QueueName>) -> Error {
    let error = Error::usage(format!("there is no queue named {name}"));
    match config::nearest(name.as_str(), known.map(QueueName::as_str)) {
        Some(near) => error.hint(format!(
            "the nearest is {near}; a new queue needs a table in spool.toml if others have one"
        )),
        None => error,
    }
}

impl Spool {
    /// The spool that is at this path now, under the same settings.
    pub fn reopen(&self) -> Result<Self> {
        self.opener().open()
    }

    pub fn opener(&self) -> Opener {
        Opener {
            dir: self.dir.clone(),
            config: self.config.clone(),
            reporter: self.reporter.clone(),
            lock_timeout: self.lock_timeout,
        }
    }

    /// Another spool, under the same settings.
    pub(super) fn at(&self, root: Root, dir: &Path) -> Self {
        Self {
            root,
            dir: dir.to_owned(),
            ..self.clone()
        }
    }

    /// The folder that has a folder for each queue.
    pub fn queues_path(&self) -> PathBuf {
        self.root.queues_path()
    }

    /// The queues on disk and those that the settings name.
    pub fn queue_names(&self) -> Result<BTreeSet<QueueName>> {
        let entries = self.root.entries()?;
        let on_disk = entries.iter().filter_map(|name| name.parse().ok());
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
        let options = self.store_options(&settings);
        let store = self.root.open_queue(name.as_str(), &options)?;
        Ok(store.map(|store| self.queue_on(store, settings)))
    }

    /// Those of `names` that have been created, opened one at a time.
    pub fn queues<'a>(
        &'a self,
        names: &'a [QueueName],
    ) -> impl Iterator<Item = Result<Queue>> + 'a {
        names.iter().filter_map(|name| self.queue(name).transpose())
    }

    /// Opens a queue to store events in, or creates it if the settings allow. Its settings must have no fault.
    pub fn ensure_queue(&self, name: &QueueName) -> Result<Queue> {
        self.config.settings(name).check()?;
        match self.queue(name)? {
            Some(queue) => Ok(queue),
            None => self.check_name(name).and_then(|()| self.force_queue(name)),
        }
    }

    /// Fails if there is no such queue, and the settings do not allow it to be created.
    pub fn check_name(&self, name: &QueueName) -> Result<()> {
        if self.config.allows(name) || self.queue(name)?.is_some() {
            return Ok(());
        }
        Err(no_such_queue(name, self.queue_names()?.iter()))
    }

    /// Opens or creates a queue, whether or not the settings name it.
    pub fn force_queue(&self, name: &QueueName) -> Result<Queue> {
        let settings = self.config.settings(name);
        let options = self.store_options(&settings);
        let store = self.root.ensure_queue(name.as_str(), &options)?;
        Ok(self.queue_on(store, settings))
    }

    /// The stored size of these lanes in all these queues.
    pub fn bytes_in(&self, names: &[QueueName], lanes: &[Lane]) -> Result<u64> {
        let mut bytes = 0;
        for queue in self.queues(names) {
            let state = queue?.snapshot()?;
            for lane in lanes {
                bytes += state.lane(*lane).tally.bytes;
            }
        }
        Ok(bytes)
    }

    fn queue_on(&self, store: Store, settings: Settings) -> Queue {
        Queue {
            store,
            settings: Arc::new(settings),
            spool: self.clone(),
            dedup_key: OnceLock::new(),
            bookmark_cache: Default::default(),
        }
    }

    fn store_options(&self, settings: &Settings) -> Options {
        let reporter = self.reporter.clone();
        Options {
            segment_bytes: settings.storage.segment_bytes,
            dlq_segment_bytes: settings.storage.dlq_segment_bytes,
            lock_timeout: self.lock_timeout,
            compress: settings.storage.compress,
            on_damage: Arc::new(move |message| reporter.damage(message)),
            before_commit: |state| {
                super::incidents::close_finished(state);
                super::waiting::timetable::drop_if_unused(state);
            },
        }
    }
}
