//! `spool.toml`: reading it, deciding whether to trust it, and merging its layers.

mod layer;
mod secrets;
mod settings;
mod values;

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

pub use layer::Layer;
pub use secrets::Secrets;
pub use settings::Settings;
pub use values::{
    BodyShape, Code, InDoubt, OnOutage, OnReject, Period, QueueName, Rule, Size, Then,
};

use crate::error::{Error, Result};
use layer::Lines;

pub const FILE_NAME: &str = "spool.toml";
/// What `spool init` writes.
pub const TEMPLATE: &str = include_str!("template.toml");
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tables {
    defaults: Layer,
    queues: BTreeMap<QueueName, Layer>,
}

#[derive(Clone, Default)]
pub struct Config {
    path: PathBuf,
    tables: Tables,
    default_lines: Lines,
    queue_lines: BTreeMap<String, Lines>,
    distrust: Option<String>,
}

impl Config {
    /// Reads `named`, which is trusted for having been named, or else the spool's own file if it has one.
    pub fn load(spool_dir: &Path, named: Option<&Path>) -> Result<Self> {
        let path = named.map_or_else(|| spool_dir.join(FILE_NAME), Path::to_owned);
        let care = if named.is_some() {
            OFlags::empty()
        } else {
            OFlags::NOFOLLOW | OFlags::NONBLOCK
        };
        let read = || -> io::Result<(String, Metadata)> {
            let file: File = rustix::fs::open(
                &path,
                OFlags::RDONLY | OFlags::CLOEXEC | care,
                Mode::empty(),
            )?
            .into();
            let mut text = String::new();
            encoding_rs_io::DecodeReaderBytes::new(&file)
                .take(MAX_FILE_BYTES + 1)
                .read_to_string(&mut text)?;
            Ok((text, file.metadata()?))
        };
        let (text, about) = match read() {
            Ok((text, _)) if text.len() as u64 > MAX_FILE_BYTES => {
                return Err(Error::usage(format!(
                    "{} is larger than 1 MiB",
                    path.display()
                )));
            }
            Ok(found) => found,
            Err(cause)
                if named.is_none()
                    && matches!(
                        cause.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                    ) =>
            {
                return Ok(Self::default());
            }
            Err(_) if named.is_none() && path.is_symlink() => {
                let message = format!(
                    "{} is a symbolic link, which is not followed",
                    path.display()
                );
                return Err(Error::usage(message).hint("name it with --config to use it"));
            }
            Err(cause) if named.is_none() && cause.kind() == io::ErrorKind::PermissionDenied => {
                return Err(Error::io("read", &path, cause));
            }
            Err(cause) => return Err(Error::usage(Error::io("read", &path, cause).message)),
        };
        Self::parse(&text, path, distrust(&about).filter(|_| named.is_none()))
    }

    pub fn parse(text: &str, path: PathBuf, distrust: Option<String>) -> Result<Self> {
        let line_at = |offset: usize| {
            1 + text
                .bytes()
                .take(offset)
                .filter(|byte| *byte == b'\n')
                .count()
        };
        // Not the parser's own rendering: that quotes the line, which may hold a password.
        let refuse = |why: toml::de::Error| {
            let (message, hint) = explain(why.message());
            let line = line_at(why.span().map_or(0, |span| span.start));
            Error {
                hint,
                ..Error::usage(format!("{} line {line}: {message}", path.display()))
            }
        };
        let document = DeTable::parse(text).map_err(refuse)?;
        let entries = |table: &DeValue<'_>| -> Lines {
            let keys = table.as_table().into_iter().flat_map(|table| table.keys());
            keys.map(|key| (key.get_ref().to_string(), line_at(key.span().start)))
                .collect()
        };
        let default_lines = document
            .get_ref()
            .get("defaults")
            .map(|t| entries(t.get_ref()))
            .unwrap_or_default();
        let queue_lines: BTreeMap<String, Lines> = (document.get_ref().get("queues").into_iter())
            .flat_map(|queues| queues.get_ref().as_table().into_iter().flatten())
            .map(|(name, table)| (name.get_ref().to_string(), entries(table.get_ref())))
            .collect();
        let tables = Tables::deserialize(toml::de::Deserializer::from(document)).map_err(refuse)?;
        let config = Self {
            path,
            tables,
            default_lines,
            queue_lines,
            distrust,
        };
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        let unnamed = self.tables.queues.is_empty().then(QueueName::default);
        for name in self.named_queues().chain(&unnamed) {
            let settings = self.settings(name);
            settings.check()?;
            let logs = std::iter::successors(settings.transaction_log.clone(), |log| {
                self.settings(log).transaction_log.clone()
            });
            if logs
                .take(self.tables.queues.len() + 1)
                .any(|log| log == *name)
            {
                return Err(settings.bad(
                    "transaction_log",
                    "a queue may not log to itself, or to one that logs to it",
                ));
            }
        }
        Ok(())
    }

    fn log_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.tables
            .queues
            .values()
            .chain([&self.tables.defaults])
            .filter_map(|layer| layer.transaction_log.as_ref())
    }

    /// The queues that the file names, with repeats.
    pub fn named_queues(&self) -> impl Iterator<Item = &QueueName> {
        self.tables.queues.keys().chain(self.log_queues())
    }

    /// Once the file has tables for queues, no other queue is created, so that a typo strands nothing.
    pub fn allows(&self, name: &QueueName) -> bool {
        self.tables.queues.is_empty() || self.named_queues().any(|named| named == name)
    }

    pub fn settings(&self, name: &QueueName) -> Settings {
        let mut layer = self.tables.defaults.clone();
        let mut lines = self.default_lines.clone();
        if self.log_queues().any(|log| log == name) {
            layer.to = None;
            layer.transaction_log = None;
            lines.retain(|key, _| key != "to" && key != "transaction_log");
        }
        if let Some(own) = self.tables.queues.get(name) {
            layer = own.over(&layer);
            lines.extend(
                self.queue_lines
                    .get(name.as_str())
                    .cloned()
                    .unwrap_or_default(),
            );
        }
        let file = self.path.clone();
        let distrust = self.distrust.clone();
        Settings {
            queue: name.clone(),
            layer,
            file,
            lines,
            distrust,
            file_headers: Vec::new(),
        }
    }
}

fn distrust(file: &Metadata) -> Option<String> {
    if file.uid() != 0 && file.uid() != rustix::process::geteuid().as_raw() {
        return Some(format!("the file belongs to another user ({})", file.uid()));
    }
    (file.mode() & 0o022 != 0).then(|| "other users can write the file".to_owned())
}

/// The known name that is most like `given`.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |name: &&str| strsim::jaro_winkler(given, name);
    known
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// Rewords serde's message. An unknown key gets the nearest known one in place of the whole list, and a string of
/// the wrong type is not quoted back.
fn explain(message: &str) -> (String, Option<String>) {
    if let (Some(_), Some((_, expected))) = (
        message.strip_prefix("invalid type: string"),
        message.rsplit_once(", expected"),
    ) {
        return (format!("found text in quotes, expected{expected}"), None);
    }
    let Some(rest) = message.strip_prefix("unknown field ") else {
        return (message.trim().to_owned(), None);
    };
    let mut names = rest.split('`').skip(1).step_by(2);
    let given = names.next().unwrap_or_default();
    let hint = match nearest(given, names) {
        Some("defaults" | "queues") => {
            Some("settings go under [defaults] or [queues.NAME]".to_owned())
        }
        near => near.map(|near| format!("the nearest known key is {near}")),
    };
    (format!("unknown key {given}"), hint)
}
