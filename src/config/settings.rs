//! One queue's settings, with the layers merged.

use std::fmt::Display;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::declaration::{Content, Group, Key, Setting};
use super::file::Origin;
use super::layer::{Given, InputTable, Layer};
use super::merging::merge;
use super::resolved::{Policy, Storage};
use super::secrets::{Secrets, shown_file, shown_variable};
use super::setting::{
    COPY_TO, FAILOVER, HEADER, KAFKA_PROPERTIES, TIMEOUT, TO, TOKEN_ENV, TOKEN_FILE,
};
use super::values::QueueName;
use crate::error::{Blame, Error, Result};
use crate::sys::user_files;

/// Of a token, a key or a bundle of certificates.
const MAX_NAMED_FILE_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Settings {
    pub queue: QueueName,
    pub policy: Policy,
    pub storage: Storage,
    /// The logins that are left out, because they were given for another host.
    pub withheld: Vec<Key>,
    /// What could not be read of this queue's tables. While there is any, the queue is only looked at.
    pub(super) unread: Arc<[Error]>,
    pub(super) input_tables: Arc<[InputTable]>,
    merged: Layer,
    file_headers: Option<Given>,
    /// What `merged` was made from, the lowest first.
    layers: Vec<Arc<Layer>>,
    /// What `without` has taken out of `merged`.
    left_out: Vec<Key>,
    pub(super) origin: Arc<Origin>,
    /// Whether `to` is one of the outputs of `failover`.
    is_failover: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self::new(QueueName::default(), Vec::new(), Arc::default())
    }
}

impl Deref for Settings {
    type Target = Layer;

    fn deref(&self) -> &Layer {
        &self.merged
    }
}

impl Settings {
    pub(super) fn new(queue: QueueName, layers: Vec<Arc<Layer>>, origin: Arc<Origin>) -> Self {
        Self::for_output(queue, layers, Vec::new(), origin, None)
    }

    fn for_output(
        queue: QueueName,
        layers: Vec<Arc<Layer>>,
        left_out: Vec<Key>,
        origin: Arc<Origin>,
        failover: Option<&str>,
    ) -> Self {
        let mut merged = merge(&layers, failover);
        for key in &left_out {
            merged.layer.remove(key);
            merged.lower_headers.take_if(|given| given.key == *key);
        }
        if let Some(to) = failover
            && let Some(given) = merged.layer.remove(&FAILOVER)
        {
            merged.layer.insert(Given {
                key: &TO,
                value: Arc::new(to.to_owned()),
                ..given
            });
        }
        Self {
            queue,
            policy: Policy::of(&merged.layer),
            storage: Storage::of(&merged.layer),
            withheld: merged.withheld,
            unread: Arc::default(),
            input_tables: Arc::default(),
            merged: merged.layer,
            file_headers: merged.lower_headers,
            layers,
            left_out,
            origin,
            is_failover: failover.is_some(),
        }
    }

    fn with_layers(&self, layers: Vec<Arc<Layer>>, failover: Option<&str>) -> Self {
        Self {
            unread: self.unread.clone(),
            input_tables: self.input_tables.clone(),
            ..Self::for_output(
                self.queue.clone(),
                layers,
                self.left_out.clone(),
                self.origin.clone(),
                failover,
            )
        }
    }

    /// These settings with `flags` on top.
    pub fn with_flags(&self, flags: &Layer) -> Self {
        let mut layers = self.layers.clone();
        layers.push(Arc::new(flags.clone()));
        self.with_layers(layers, None)
    }

    /// These settings with one of the outputs of `failover` as their only output.
    pub fn for_failover(&self, to: &str) -> Self {
        self.with_layers(self.layers.clone(), Some(to))
    }

    /// These settings less `key`. What it overrode in a lower layer does not come back.
    pub fn without(&self, key: Key) -> Self {
        let mut less = self.clone();
        less.left_out.push(key);
        less.with_layers(self.layers.clone(), None)
    }

    /// Whether `forward` has anywhere to take the events, or may have once the settings are mended.
    pub fn has_destination(&self) -> bool {
        self.has(&TO) || self.has(&COPY_TO) || !self.unread.is_empty()
    }

    /// The line of the file that gives a setting.
    fn line_of(&self, key: Key) -> Option<usize> {
        let file_headers = self.file_headers.as_ref().filter(|it| it.key == key);
        file_headers.or(self.given(key))?.line
    }

    /// An error about a setting's value that says where it was given. It never quotes the value, which may be a secret.
    pub fn bad(&self, key: Key, problem: impl Display) -> Error {
        let line = self.line_of(key);
        let key = if self.is_failover && *key == *TO {
            &FAILOVER
        } else {
            key
        };
        let error = match line {
            Some(line) => self.origin.fault(line, format!("{}: {problem}", key.name)),
            None => Error::usage(format!("--{}: {problem}", key.flag_name())),
        };
        error.blaming(Blame::Value(key.name))
    }

    /// The same, where the trouble is that another setting is missing or has another value.
    pub fn lacks(&self, key: Key, problem: impl Display) -> Error {
        self.bad(key, problem).blaming(Blame::Lack(key.name))
    }

    /// Makes any error say which setting it is about.
    pub fn locate(&self, key: Key, error: Error) -> Error {
        Error {
            hint: error.hint,
            ..self.bad(key, error.message)
        }
    }

    /// Refuses if a setting of the groups that `will_use` picks acts outside the spool, and is from an untrusted file.
    pub fn require_trust(&self, will_use: impl Fn(Group) -> bool) -> Result<()> {
        let Some(why) = &self.origin.distrust else {
            return Ok(());
        };
        let mut keys = self.keys().filter(|key| self.line_of(key).is_some());
        match keys.find(|key| !key.is_harmless && will_use(key.group)) {
            Some(key) => {
                let hint = "make the file yours or root's and writable by nobody else, \
                            or read it and name it with --config";
                let error = self.bad(key, format!("not obeyed, because {why}"));
                Err(error.hint(hint))
            }
            None => Ok(()),
        }
    }

    pub fn require_trust_to_forward(&self) -> Result<()> {
        self.require_trust(|group| group != Group::Intake)
    }

    /// The file of settings, whether or not it exists.
    pub fn file(&self) -> &Path {
        &self.origin.path
    }

    /// A path from the file is relative to the file, so that it means the same from cron.
    pub fn relative_to_file(&self, key: Key, path: &Path) -> PathBuf {
        match self.origin.path.parent() {
            Some(folder) if self.line_of(key).is_some() => folder.join(path),
            _ => path.to_owned(),
        }
    }

    pub fn path(&self, key: &'static Setting<PathBuf>) -> Option<PathBuf> {
        Some(self.relative_to_file(key, self.get(key)?))
    }

    /// Reads the file that a setting names.
    pub fn read(&self, key: Key, path: &Path) -> Result<Vec<u8>> {
        let path = self.relative_to_file(key, path);
        let bytes = user_files::read_named(&path, MAX_NAMED_FILE_BYTES + 1)
            .map_err(|cause| self.unreadable(key, &path, cause))?;
        if bytes.len() as u64 > MAX_NAMED_FILE_BYTES {
            let error = self.bad(key, format!("{} is larger than 16 MiB", path.display()));
            return Err(error.in_file(&path));
        }
        Ok(bytes)
    }

    pub(super) fn unreadable(&self, key: Key, path: &Path, cause: std::io::Error) -> Error {
        let shown = shown_file(path);
        let error = self.bad(key, format!("cannot read {shown}: {cause}"));
        error.in_file(shown.as_ref()).caused_by(cause)
    }

    /// The file that a setting names, if it is one that is read.
    pub(super) fn file_of(&self, key: Key) -> Option<PathBuf> {
        let given = self.given(key).filter(|_| key.content == Content::File)?;
        Some(self.relative_to_file(key, given.value.downcast_ref::<PathBuf>()?))
    }

    /// The tokens, certificates and keys that these settings name, whether or not they exist. When
    /// one changes, the output has to be opened again.
    pub fn files_read(&self) -> Vec<PathBuf> {
        let mut files: Vec<PathBuf> = self.keys().filter_map(|key| self.file_of(key)).collect();
        files.extend(self.inputs().iter().flat_map(Self::files_read));
        // librdkafka opens these itself, so they are relative to the working directory.
        for (name, value) in self.get(&KAFKA_PROPERTIES).into_iter().flatten() {
            if name.ends_with(".location")
                && let Ok(path) = self.expand(&KAFKA_PROPERTIES, &value.0, &mut Secrets::default())
            {
                files.push(path.into());
            }
        }
        files
    }

    /// `text` with each `${VAR}` filled in if it came from the file. In a flag, the shell has done
    /// that already.
    pub fn expand(&self, key: Key, text: &str, secrets: &mut Secrets) -> Result<String> {
        if self.line_of(key).is_none() {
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

    pub(super) fn variable(&self, key: Key, name: &str) -> Result<String> {
        let shown = shown_variable(name);
        std::env::var(name)
            .map_err(|_| self.bad(key, format!("the environment variable {shown} is not set")))
    }

    /// The header lines from the file, and those from flags, as they were written.
    pub fn header_lines(&self) -> [&[String]; 2] {
        let top = self.list(&HEADER);
        match &self.file_headers {
            Some(given) => {
                let from_file = given.value.downcast_ref::<Vec<String>>();
                [from_file.map_or(&[], Vec::as_slice), top]
            }
            None if self.line_of(&HEADER).is_some() => [top, &[]],
            None => [&[], top],
        }
    }

    /// Whether a setting is from a lower level than `to`, and so may have been meant for another kind of output.
    pub fn is_below_output(&self, key: Key) -> bool {
        self.level_of(key) < self.level_of(&TO)
    }

    /// The token or password, from `token_file` or else `token_env`.
    pub fn token(&self, secrets: &mut Secrets) -> Result<Option<String>> {
        let (key, token): (Key, _) = match (self.get(&TOKEN_FILE), self.get(&TOKEN_ENV)) {
            (Some(path), _) => {
                let bytes = self.read(&TOKEN_FILE, path)?;
                (&TOKEN_FILE, String::from_utf8_lossy(&bytes).into_owned())
            }
            (None, Some(name)) => (&TOKEN_ENV, self.variable(&TOKEN_ENV, name)?),
            (None, None) => return Ok(None),
        };
        let token = token.trim_start_matches('\u{feff}').trim();
        if token.is_empty() || token.contains(char::is_control) {
            return Err(self.bad(key, "it must hold the token alone, on one line"));
        }
        secrets.add(token);
        Ok(Some(token.to_owned()))
    }

    pub fn timeout(&self) -> Duration {
        self.value(&TIMEOUT).0
    }
}
