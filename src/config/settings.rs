//! One queue's settings, with the layers merged and the defaults filled in.

use std::fs::File;
use std::io::Read;
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::faults::place;
use super::layer::Layer;
use super::parse::Lines;
use super::secrets::Secrets;
use super::values::{Ordering, QueueName, Rule, Size, Then, WhenFull};
use crate::error::{Error, Result};

/// The most requests that the state has room to record as in flight.
const MAX_CONCURRENCY: usize = 256;
const MAX_SEGMENT_SIZE: u64 = 2 << 30;
const MAX_EVENT_SIZE: u64 = 1 << 30;
/// Events a second. At the slowest, the wait after the largest batch still fits in a `Duration`.
const RATES: Range<f64> = 1e-6..1e12;
/// Of a token, a key or a bundle of certificates.
const MAX_NAMED_FILE_BYTES: u64 = 16 << 20;

/// The settings that can do nothing outside the spool, and so are obeyed whoever wrote the file.
const HARMLESS: &[&str] = &[
    "body",
    "batch",
    "batch_bytes",
    "timeout",
    "concurrency",
    "rate",
    "ordering",
    "order_key",
    "max_tries",
    "retry_delay",
    "pause_after_rejects",
    "on_reject",
    "in_doubt",
    "on_outage",
    "expire_after",
    "rules",
    "dedup_key",
    "dedup_window",
    "transaction_log",
    "segment_size",
    "dlq_segment_size",
    "max_size",
    "max_event_size",
    "compress",
    "when_full",
    "keep_delivered",
    "copy_to",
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
    /// Whether `to` is one of the outputs of `failover`.
    pub(super) is_failover: bool,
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
        for key in flags.keys() {
            if key != "header" {
                merged.lines.remove(key);
            }
        }
        if flags.to.is_some() {
            merged.layer.copy_to = None;
        }
        if merged.copy_to.is_some() {
            merged.layer.ordering = None;
            merged.layer.order_key = None;
        }
        if flags.to.is_some() && self.to.is_some() && flags.failover.is_none() {
            // It stands in for the output that has been replaced.
            merged.layer.failover = None;
            merged.lines.remove("failover");
        }
        merged.check()?;
        Ok(merged)
    }

    /// These settings with one of the outputs of `failover` as their only output.
    pub fn for_failover(&self, to: &str) -> Self {
        let mut settings = self.clone();
        settings.layer.to = Some(to.to_owned());
        settings.layer.failover = None;
        settings.is_failover = true;
        match self.lines.get("failover") {
            Some(line) => settings.lines.insert("to".to_owned(), *line),
            None => settings.lines.remove("to"),
        };
        settings
    }

    /// An error about a setting that says where it was given. It never quotes the value, which may
    /// be a secret.
    pub fn bad(&self, key: &str, problem: impl std::fmt::Display) -> Error {
        let key = match key {
            "to" if self.is_failover => "failover",
            key => key,
        };
        match self.lines.get(key) {
            Some(line) => {
                let message = format!("{}{problem}", place(&self.file, *line, key));
                Error::usage(message).in_file(&self.file)
            }
            None => Error::usage(format!("--{}: {problem}", key.replace('_', "-"))),
        }
    }

    /// Refuses values that are out of range, or that do not go together.
    pub fn check(&self) -> Result<()> {
        if self.concurrency() > MAX_CONCURRENCY {
            return Err(self.bad("concurrency", "it can be at most 256"));
        }
        if self.concurrency() > 1 && self.is_sequential() {
            return Err(self.bad("concurrency", "a sequential queue sends one at a time"));
        }
        if self.order_key.is_some() && self.is_sequential() {
            return Err(self
                .bad(
                    "order_key",
                    "a sequential queue keeps all its events in one order",
                )
                .hint("set ordering = \"continuous\" to keep order only within each key"));
        }
        if self.when_full == Some(WhenFull::DropOldest) && self.max_size.is_none() {
            return Err(self.bad("when_full", "it needs max_size as well"));
        }
        if self.keep_delivered.is_some_and(|period| period.0.is_zero()) {
            return Err(self.bad("keep_delivered", "it must be above zero"));
        }
        if self.rate.is_some_and(|rate| !RATES.contains(&rate)) {
            return Err(self.bad("rate", "it must be a number from 0.000001 to below 1e12"));
        }
        if self.timeout().is_zero() {
            return Err(self.bad("timeout", "it must be above zero"));
        }
        if self.expire_after.is_some_and(|after| after.0.is_zero()) {
            return Err(self.bad("expire_after", "it must be above zero"));
        }
        if self.dedup_window().is_zero() {
            return Err(self.bad("dedup_window", "it must be above zero"));
        }
        self.check_size("segment_size", self.segment_size, MAX_SEGMENT_SIZE)?;
        self.check_size("dlq_segment_size", self.dlq_segment_size, MAX_SEGMENT_SIZE)?;
        self.check_size("max_event_size", self.max_event_size, MAX_EVENT_SIZE)?;
        if !self.alert_addresses().is_empty() && self.smtp_url.is_none() {
            return Err(self.bad("alert_email", "it needs smtp_url as well"));
        }
        let has_alerts = self.alert_command.is_some() || self.alert_email.is_some();
        if self.alert_resolved == Some(true) && !has_alerts {
            return Err(self.bad("alert_resolved", "it needs alert_command or alert_email"));
        }
        for rule in self.rules.iter().flatten() {
            let has_own_tries = rule.max_tries.is_some() || rule.retry_delay.is_some();
            if has_own_tries && rule.then != Then::Retry {
                let problem = "only a rule with then = \"retry\" has max_tries and retry_delay";
                return Err(self.bad("rules", problem));
            }
            if rule.then == Then::Retry && rule.max_tries.unwrap_or(self.max_tries()) == 1 {
                let problem = "a rule with then = \"retry\" needs a max_tries other than 1";
                return Err(self.bad("rules", problem));
            }
            // Such a rule would count every rejected event as delivered.
            if rule.then == Then::Delivered && rule.codes.is_empty() && rule.message.is_none() {
                let problem = "a rule with then = \"delivered\" needs codes or a message";
                return Err(self
                    .bad("rules", problem)
                    .hint("to drop every rejected event, set on_reject = \"discard\""));
            }
        }
        Ok(())
    }

    fn check_size(&self, key: &str, size: Option<Size>, limit: u64) -> Result<()> {
        if size.is_some_and(|size| size.0 > limit) {
            return Err(self.bad(key, format!("it can be at most {}GiB", limit >> 30)));
        }
        Ok(())
    }

    /// Refuses if a setting that `will_use` picks acts outside the spool and is from an untrusted
    /// file.
    pub fn require_trust(&self, will_use: impl Fn(&str) -> bool) -> Result<()> {
        let Some(why) = &self.distrust else {
            return Ok(());
        };
        for key in self.lines.keys() {
            if !HARMLESS.contains(&key.as_str()) && will_use(key) {
                let hint = "make the file yours or root's and writable by nobody else, \
                            or read it and name it with --config";
                return Err(self
                    .bad(key, format!("not obeyed, because {why}"))
                    .hint(hint));
            }
        }
        Ok(())
    }

    /// Forwarding may use every setting but `fallback_dir`, which only new events reach.
    pub fn require_trust_to_forward(&self) -> Result<()> {
        self.require_trust(|key| key != "fallback_dir")
    }

    /// The file of settings, whether or not it exists.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// A path from the file is relative to the file, so that it means the same from cron.
    pub fn path(&self, key: &str, path: &Path) -> PathBuf {
        match self.file.parent() {
            Some(folder) if self.lines.contains_key(key) => folder.join(path),
            _ => path.to_owned(),
        }
    }

    /// Reads the file that a setting names.
    pub fn read(&self, key: &str, path: &Path) -> Result<Vec<u8>> {
        let path = self.path(key, path);
        let mut bytes = Vec::new();
        let read = File::open(&path)
            .and_then(|file| file.take(MAX_NAMED_FILE_BYTES + 1).read_to_end(&mut bytes));
        if let Err(cause) = read {
            let error = self.bad(key, format!("cannot read {}: {cause}", path.display()));
            return Err(error.in_file(&path).caused_by(cause));
        }
        if bytes.len() as u64 > MAX_NAMED_FILE_BYTES {
            let error = self.bad(key, format!("{} is larger than 16 MiB", path.display()));
            return Err(error.in_file(&path));
        }
        Ok(bytes)
    }

    /// The tokens, certificates and keys that these settings name, whether or not they exist. When
    /// one changes, the output has to be opened again.
    pub fn files_read(&self) -> Vec<PathBuf> {
        let named = [
            ("token_file", &self.token_file),
            ("sign_key_file", &self.sign_key_file),
            ("pin_cert", &self.pin_cert),
            ("ca_file", &self.ca_file),
            ("client_cert", &self.client_cert),
            ("client_key", &self.client_key),
            ("smtp_ca_file", &self.smtp_ca_file),
        ];
        let mut files = Vec::new();
        for (key, path) in named {
            if let Some(path) = path {
                files.push(self.path(key, path));
            }
        }
        // librdkafka opens these itself, so they are relative to the working directory.
        for (name, value) in self.kafka_properties.iter().flatten() {
            if name.ends_with(".location")
                && let Ok(path) = self.expand("kafka_properties", &value.0, &mut Secrets::default())
            {
                files.push(path.into());
            }
        }
        files
    }

    /// `text` with each `${VAR}` filled in if it came from the file. In a flag, the shell has done
    /// that already.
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
            expanded.push_str(before);
            expanded.push_str(&value);
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn variable(&self, key: &str, name: &str) -> Result<String> {
        std::env::var(name)
            .map_err(|_| self.bad(key, format!("the environment variable {name} is not set")))
    }

    /// The header lines from the file, and those from flags, as they were written.
    pub fn header_lines(&self) -> [&[String]; 2] {
        [
            &self.file_headers,
            self.header.as_deref().unwrap_or_default(),
        ]
    }

    /// Whether this setting is the file's, and so was meant for an output that `--to` has replaced.
    pub fn is_for_replaced_output(&self, key: &str) -> bool {
        self.lines.contains_key(key) && !self.lines.contains_key("to")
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

    pub fn alert_addresses(&self) -> &[String] {
        self.alert_email.as_deref().unwrap_or_default()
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

    /// Whether some events must not overtake others.
    pub fn keeps_order(&self) -> bool {
        self.is_sequential() || self.order_key.is_some()
    }

    pub fn max_tries(&self) -> u32 {
        self.max_tries.unwrap_or(1)
    }

    pub fn may_retry_for_ever(&self) -> bool {
        let mut rules = self.rules.iter().flatten();
        self.max_tries() == 0 || rules.any(|rule| rule.max_tries == Some(0))
    }

    pub fn dedup_window(&self) -> Duration {
        self.dedup_window
            .map_or(Duration::from_hours(7 * 24), |period| period.0)
    }

    /// The wait after a try that had this many before it. `rule` may have delays of its own.
    pub fn retry_delay(&self, rule: Option<&Rule>, earlier_tries: u32) -> Duration {
        let own = rule.and_then(|rule| rule.retry_delay.as_ref());
        let delays = own.or(self.retry_delay.as_ref());
        delays.map_or(Duration::from_secs(60), |it| it.after(earlier_tries))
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
