//! `spool.toml`: reading it, deciding whether to trust it, and merging its layers.

mod faults;
mod layer;
mod parse;
mod routing;
mod secrets;
mod settings;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use faults::FileFaults;
pub use layer::Layer;
pub use secrets::{HIDDEN, Secrets, hide_opaque_parts};
pub use settings::Settings;
pub use values::{
    BodyShape, Code, Delays, InDoubt, Method, OnOutage, OnReject, Ordering, Pattern, Period,
    QueueName, Rule, Signing, Size, Then, WhenFull,
};

use crate::error::{Error, Kind, Result};
use crate::sys::user_files;
use parse::Tables;

pub const FILE_NAME: &str = "spool.toml";
/// What `spool init` writes.
pub const TEMPLATE: &str = include_str!("template.toml");
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Config {
    path: PathBuf,
    tables: Tables,
    /// The queues that some table names as its `transaction_log`.
    log_queues: BTreeSet<QueueName>,
    /// Why the file's outputs and commands are not to be obeyed, if they are not.
    distrust: Option<String>,
}

/// A file that has been read, and not yet parsed.
struct Source {
    text: String,
    path: PathBuf,
    distrust: Option<String>,
}

impl Config {
    /// Reads `named`, or else the spool's own file if it has one.
    pub fn load(spool_dir: &Path, named: Option<&Path>) -> Result<Self> {
        let source = Self::read(spool_dir, named)?;
        Self::parse(&source.text, source.path, source.distrust)
    }

    fn read(spool_dir: &Path, named: Option<&Path>) -> Result<Source> {
        match named {
            Some(path) => Self::read_named(path),
            None => Self::read_own(spool_dir.join(FILE_NAME)),
        }
    }

    /// A file that the user named is trusted, whoever owns it.
    fn read_named(path: &Path) -> Result<Source> {
        let file = File::open(path).map_err(|cause| unreadable(path, cause))?;
        Ok(Source {
            text: read_text(&file, path)?,
            path: path.to_owned(),
            distrust: None,
        })
    }

    /// Whoever can write to the spool could have put this file there.
    fn read_own(path: PathBuf) -> Result<Source> {
        use io::ErrorKind::{NotADirectory, NotFound, PermissionDenied};
        let file = match user_files::open_untrusted(&path) {
            Ok(file) => file,
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => {
                return Ok(Source {
                    text: String::new(),
                    path,
                    distrust: None,
                });
            }
            Err(_) if path.is_symlink() => {
                let message = format!(
                    "{} is a symbolic link, which is not followed",
                    path.display()
                );
                let error = Error::usage(message).in_file(&path);
                return Err(error.hint("name it with --config to use it"));
            }
            Err(cause) if cause.kind() == PermissionDenied => {
                return Err(Error::io("read", &path, cause));
            }
            Err(cause) => return Err(unreadable(&path, cause)),
        };
        let text = read_text(&file, &path)?;
        let metadata = file.metadata().map_err(|cause| unreadable(&path, cause))?;
        Ok(Source {
            text,
            path,
            distrust: user_files::reason_to_distrust(&metadata),
        })
    }

    pub fn parse(text: &str, path: PathBuf, distrust: Option<String>) -> Result<Self> {
        let config = Self::of(Tables::parse(text, &path)?, path, distrust);
        config.check_links()?;
        for name in config.queues_to_check() {
            config.settings(&name).check()?;
        }
        Ok(config)
    }

    fn of(tables: Tables, path: PathBuf, distrust: Option<String>) -> Self {
        let layers = tables.queues.values().chain([&tables.defaults]);
        let log_queues = layers
            .filter_map(|layer| layer.transaction_log.clone())
            .collect();
        Self {
            path,
            tables,
            log_queues,
            distrust,
        }
    }

    /// The file that was read, or that would have been if it existed.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The queues that the file names, and the default one if it has no tables.
    pub fn queues_to_check(&self) -> Vec<QueueName> {
        let mut names: Vec<QueueName> = self.named_queues().cloned().collect();
        if self.tables.queues.is_empty() {
            names.push(QueueName::default());
        }
        names
    }

    /// Checks the settings by which one queue names another.
    fn check_links(&self) -> Result<()> {
        self.check_routing()?;
        if self.log_queues.is_empty() {
            return Ok(());
        }
        let mut logs = BTreeMap::new();
        for name in self.queues_to_check() {
            if let Some(log) = self.settings(&name).layer.transaction_log {
                logs.insert(name, log);
            }
        }
        match find_cycle(logs) {
            Some(name) => Err(self.settings(&name).bad(
                "transaction_log",
                "a queue may not log to itself, or to one that logs to it",
            )),
            None => Ok(()),
        }
    }

    /// The queues that the file names. One may come twice.
    pub fn named_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.tables.queues.keys().chain(&self.log_queues)
    }

    /// Whether a queue of this name may be created. Once the file has tables for queues no other
    /// may be, so that a mistyped name does not collect events that are never sent.
    pub fn allows(&self, name: &QueueName) -> bool {
        self.tables.queues.is_empty()
            || self.tables.queues.contains_key(name)
            || self.log_queues.contains(name)
    }

    pub fn settings(&self, name: &QueueName) -> Settings {
        let mut layer = self.tables.defaults.clone();
        let mut lines = self.tables.default_lines.clone();
        if self.log_queues.contains(name) {
            layer.to = None;
            layer.failover = None;
            layer.transaction_log = None;
            layer.dedup_key = None;
            lines.remove("to");
            lines.remove("failover");
            lines.remove("transaction_log");
            lines.remove("dedup_key");
        }
        if let Some(own) = self.tables.queues.get(name) {
            if own.copy_to.is_some() {
                // These defaults are for the queues that it copies to.
                layer.to = None;
                layer.ordering = None;
                layer.order_key = None;
                lines.remove("to");
            }
            if own.copy_to.is_some() || (own.to.is_some() && layer.to.is_some()) {
                // It stands in for an output that this queue does not use.
                layer.failover = None;
                lines.remove("failover");
            }
            layer = own.over(&layer);
        }
        if let Some(own) = self.tables.queue_lines.get(name.as_str()) {
            lines.extend(own.clone());
        }
        Settings {
            queue: name.clone(),
            layer,
            file: self.path.clone(),
            lines,
            distrust: self.distrust.clone(),
            file_headers: Vec::new(),
            is_failover: false,
        }
    }
}

/// A queue that logs to itself, directly or through others. `logs` gives each queue's log.
fn find_cycle(mut logs: BTreeMap<QueueName, QueueName>) -> Option<QueueName> {
    // Each link is removed as it is followed, so the search is linear.
    while let Some((first, mut next)) = logs.pop_first() {
        let mut chain = BTreeSet::from([first]);
        loop {
            if !chain.insert(next.clone()) {
                return Some(next);
            }
            match logs.remove(&next) {
                Some(log) => next = log,
                None => break,
            }
        }
    }
    None
}

fn read_text(file: &File, path: &Path) -> Result<String> {
    let mut text = String::new();
    encoding_rs_io::DecodeReaderBytes::new(file)
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)
        .map_err(|cause| unreadable(path, cause))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        let message = format!("{} is larger than 1 MiB", path.display());
        return Err(Error::usage(message).in_file(path));
    }
    Ok(text)
}

fn unreadable(path: &Path, cause: io::Error) -> Error {
    Error::io("read", path, cause).with_kind(Kind::Usage)
}

/// The known name that is most like `given`.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &&str| strsim::jaro_winkler(given, name);
    known
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Config> {
        Config::parse(text, "/etc/spool/spool.toml".into(), None)
    }

    fn refusal(text: &str) -> String {
        parse(text).err().expect("it is refused").message
    }

    #[test]
    fn a_file_that_does_not_exist_still_has_its_path() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::load(folder.path(), None).unwrap();
        assert_eq!(config.path(), folder.path().join(FILE_NAME));
    }

    #[test]
    fn the_files_to_watch_are_where_they_are_read_from() {
        let text = "[defaults]\ntoken_file = 'token'\nca_file = 'ca'\nsmtp_ca_file = '/mail'\n\
                    kafka_properties = { 'ssl.key.location' = '/key', 'linger.ms' = 2 }";
        let flags = Layer {
            ca_file: Some("mine".into()),
            ..Layer::default()
        };
        let settings = parse(text).unwrap().settings(&QueueName::default());
        assert_eq!(
            settings.with_flags(&flags).unwrap().files_read(),
            ["/etc/spool/token", "mine", "/mail", "/key"].map(PathBuf::from)
        );
    }

    #[test]
    fn a_long_chain_of_transaction_logs_is_refused_only_if_it_loops() {
        let chain: String = (0..10_000)
            .map(|n| format!("[queues.q{n}]\ntransaction_log = 'q{}'\n", n + 1))
            .collect();
        assert!(parse(&chain).unwrap().allows(&"q10000".parse().unwrap()));
        let looped = chain + "[queues.q10000]\ntransaction_log = 'q5000'";
        assert!(refusal(&looped).contains("line 10002: transaction_log"));
        assert!(refusal("[queues.a]\ntransaction_log = 'a'").contains("may not log to itself"));
    }

    #[test]
    fn a_rule_that_delivers_must_name_the_answer() {
        let rule = "[[defaults.rules]]\nthen = 'delivered'\n";
        for rest in ["", "codes = []", "labels = { a = 'b' }"] {
            assert!(refusal(&format!("{rule}{rest}")).contains("line 1: rules: "));
        }
        for rest in ["codes = ['http:409']", "message = 'exists'"] {
            assert!(parse(&format!("{rule}{rest}")).is_ok());
        }
    }
}
