//! One queue's settings, with the layers merged and the defaults filled in.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layer::{Layer, Lines};
use super::secrets::Secrets;
use super::values::{Ordering, QueueName, Size};
use crate::error::{Error, Result};

/// The most requests that the state has room to record as in flight.
const MAX_CONCURRENCY: u32 = 256;
const MAX_SEGMENT_SIZE: u64 = 2 << 30;
const MAX_EVENT_SIZE: u64 = 1 << 30;

/// The settings that can do nothing outside the spool, and so are obeyed whoever wrote the file.
const HARMLESS: [&str; 20] = [
    "body",
    "batch",
    "batch_bytes",
    "timeout",
    "concurrency",
    "rate",
    "ordering",
    "max_tries",
    "retry_delay",
    "pause_after_rejects",
    "on_reject",
    "in_doubt",
    "on_outage",
    "expire_after",
    "rules",
    "transaction_log",
    "segment_size",
    "dlq_segment_size",
    "max_size",
    "max_event_size",
];

#[derive(Clone, Default)]
pub struct Settings {
    pub queue: QueueName,
    pub(super) layer: Layer,
    pub(super) file: PathBuf,
    /// The line of each setting that comes from the file.
    pub(super) lines: Lines,
    /// Why the file's outputs and commands are not to be obeyed, if they are not.
    pub(super) distrust: Option<String>,
    /// The file's headers, where flags gave some as well.
    pub(super) file_headers: Vec<String>,
}

impl Deref for Settings {
    type Target = Layer;

    fn deref(&self) -> &Layer {
        &self.layer
    }
}

impl Settings {
    /// These settings with `flags` on top.
    pub fn with_flags(&self, flags: &Layer) -> Result<Self> {
        let mut merged = Self {
            layer: flags.over(&self.layer),
            ..self.clone()
        };
        // Headers add up: giving one as a flag does not drop the file's others.
        merged.layer.header.clone_from(&flags.header);
        merged.file_headers = self.header.clone().unwrap_or_default();
        for key in flags.keys().filter(|key| *key != "header") {
            merged.lines.remove(key);
        }
        merged.check()?;
        Ok(merged)
    }

    /// An error about a setting that says where it was given. It never quotes the value, which may be a secret.
    pub fn bad(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        Error::usage(match self.lines.get(key) {
            Some(line) => format!("{} line {line}: {key}: {problem}", self.file.display()),
            None => format!("--{}: {problem}", key.replace('_', "-")),
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let over = |size: Option<Size>, limit: u64| size.is_some_and(|size| size.0 > limit);
        let mails = self
            .alert_email
            .as_ref()
            .is_some_and(|addresses| !addresses.is_empty());
        let problems = [
            (
                "concurrency",
                self.concurrency() > MAX_CONCURRENCY as usize,
                "it can be at most 256",
            ),
            (
                "concurrency",
                self.concurrency() > 1 && self.is_sequential(),
                "a sequential queue sends one at a time",
            ),
            (
                "rate",
                self.rate.is_some_and(|rate| !(1e-6..1e12).contains(&rate)),
                "it must be a number above zero",
            ),
            ("timeout", self.timeout().is_zero(), "it must be above zero"),
            (
                "expire_after",
                self.expire_after.is_some_and(|after| after.0.is_zero()),
                "it must be above zero",
            ),
            (
                "segment_size",
                over(self.segment_size, MAX_SEGMENT_SIZE),
                "it can be at most 2GiB",
            ),
            (
                "dlq_segment_size",
                over(self.dlq_segment_size, MAX_SEGMENT_SIZE),
                "it can be at most 2GiB",
            ),
            (
                "max_event_size",
                over(self.max_event_size, MAX_EVENT_SIZE),
                "it can be at most 1GiB",
            ),
            (
                "alert_email",
                mails && self.smtp_url.is_none(),
                "it needs smtp_url as well",
            ),
        ];
        problems
            .iter()
            .find(|(_, holds, _)| *holds)
            .map_or(Ok(()), |(key, _, problem)| Err(self.bad(key, problem)))
    }

    /// Refuses if any setting that `will_use` picks would act outside the spool on the word of an untrusted file.
    pub fn require_trust(&self, will_use: impl Fn(&str) -> bool) -> Result<()> {
        let Some(why) = &self.distrust else {
            return Ok(());
        };
        match self.lines.keys().find(|key| !HARMLESS.contains(&key.as_str()) && will_use(key)) {
            Some(key) => Err(self.bad(key, format!("not obeyed, because {why}")).hint(
                "make the file yours or root's and writable by nobody else, or read it and name it with --config",
            )),
            None => Ok(()),
        }
    }

    /// Forwarding may use every setting but `fallback_dir`, which only new events reach.
    pub fn require_trust_to_forward(&self) -> Result<()> {
        self.require_trust(|key| key != "fallback_dir")
    }

    /// A path from the file is relative to the file, so that it means the same from cron.
    pub fn path(&self, key: &str, path: &Path) -> PathBuf {
        self.file
            .parent()
            .filter(|_| self.lines.contains_key(key))
            .map_or_else(|| path.to_owned(), |at| at.join(path))
    }

    /// Reads the file that a setting names.
    pub fn read(&self, key: &str, path: &Path) -> Result<Vec<u8>> {
        let path = self.path(key, path);
        std::fs::read(&path)
            .map_err(|cause| self.bad(key, format!("cannot read {}: {cause}", path.display())))
    }

    /// `text` with each `${VAR}` filled in if it came from the file. In a flag, the shell has done that already.
    pub fn expand(&self, key: &str, text: &str, secrets: &mut Secrets) -> Result<String> {
        if !self.lines.contains_key(key) {
            return Ok(text.to_owned());
        }
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after
                .split_once('}')
                .ok_or_else(|| self.bad(key, "a ${ has no closing }"))?;
            let value = self.variable(key, name)?;
            secrets.add(&value);
            expanded = expanded + before + &value;
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn variable(&self, key: &str, name: &str) -> Result<String> {
        std::env::var(name)
            .map_err(|_| self.bad(key, format!("the environment variable {name} is not set")))
    }

    /// Every header line, the file's first.
    pub fn header_lines(&self, secrets: &mut Secrets) -> Result<[Vec<String>; 2]> {
        let from_file = self
            .file_headers
            .iter()
            .map(|line| self.expand("header", line, secrets));
        Ok([
            from_file.collect::<Result<_>>()?,
            self.header.clone().unwrap_or_default(),
        ])
    }

    /// The token or password, from `token_file` or else `token_env`.
    pub fn token(&self, secrets: &mut Secrets) -> Result<Option<String>> {
        let (key, token) = match (&self.token_file, &self.token_env) {
            (Some(path), _) => (
                "token_file",
                String::from_utf8_lossy(&self.read("token_file", path)?).into_owned(),
            ),
            (None, Some(name)) => ("token_env", self.variable("token_env", name)?),
            (None, None) => return Ok(None),
        };
        let token = token.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || token.contains(char::is_control) {
            return Err(self.bad(key, "it must hold the token alone, on one line"));
        }
        secrets.add(token);
        Ok(Some(token.to_owned()))
    }

    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes.map_or(1_000_000, |size| size.0 as usize)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
            .map_or(Duration::from_secs(30), |period| period.0)
    }

    pub fn concurrency(&self) -> usize {
        self.concurrency
            .map_or(1, |requests| requests.get() as usize)
    }

    pub fn is_sequential(&self) -> bool {
        self.ordering == Some(Ordering::Sequential)
    }

    pub fn max_tries(&self) -> u32 {
        self.max_tries.unwrap_or(1)
    }

    pub fn retry_delay(&self) -> Duration {
        self.retry_delay
            .map_or(Duration::from_secs(60), |period| period.0)
    }

    pub fn segment_size(&self) -> u64 {
        self.segment_size.map_or(64 << 20, |size| size.0)
    }

    pub fn dlq_segment_size(&self) -> u64 {
        self.dlq_segment_size.map_or(1 << 30, |size| size.0)
    }

    pub fn max_event_size(&self) -> usize {
        self.max_event_size.map_or(16 << 20, |size| size.0 as usize)
    }
}
