//! What every subcommand is given: the console, and the spool and queue that the options name.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::common::CommonArgs;
use super::console::Console;
use crate::config::{Config, Period, QueueName};
use crate::error::{Error, Result};
use crate::output::refuse_own_file;
use crate::queue::{Opener, Spool};

pub struct Context {
    pub console: Arc<Console>,
    pub dir: Option<PathBuf>,
    pub queue: Option<QueueName>,
    pub config: Option<PathBuf>,
    pub quiet: bool,
    pub lock_timeout: Period,
    /// The whole command line, from the program's name on.
    pub arguments: Vec<OsString>,
}

impl Context {
    pub fn new(console: Console, args: CommonArgs, arguments: Vec<OsString>) -> Self {
        Self {
            console: Arc::new(console),
            dir: args.dir,
            queue: args.queue,
            config: args.config,
            quiet: args.quiet,
            lock_timeout: args.lock_timeout,
            arguments,
        }
    }

    pub fn dir(&self) -> Result<PathBuf> {
        spool_dir(self.dir.as_deref())
    }

    /// Refuses a path to write to if spool itself depends on it.
    pub fn refuse_own_file(&self, option: &str, path: &Path) -> Result<()> {
        refuse_own_file(option, path, &self.opener()?.config)
    }

    /// Reads the settings afresh.
    pub fn opener(&self) -> Result<Opener> {
        let dir = self.dir()?;
        let config = Config::load(&dir, self.config.as_deref())?;
        Ok(Opener {
            dir,
            config: Arc::new(config),
            reporter: self.console.clone(),
            lock_timeout: self.lock_timeout.0,
        })
    }

    /// The queue that `-q` names, or all of them.
    pub fn queues_to_read(&self) -> Result<(Spool, Vec<QueueName>)> {
        let spool = self.opener()?.open()?;
        let names = spool.chosen_or_all(self.queue.as_ref())?;
        Ok((spool, names))
    }

    /// The queue that `-q` names, or the only one there is, or with `--all-queues` all of them.
    pub fn queues_to_change(&self, all_queues: bool) -> Result<(Spool, Vec<QueueName>)> {
        let spool = self.opener()?.open()?;
        if all_queues {
            let names = spool.chosen_or_all(None)?;
            return Ok((spool, names));
        }
        let names = spool.chosen_or_all(self.queue.as_ref())?;
        if names.len() > 1 {
            let names: Vec<&str> = names.iter().map(QueueName::as_str).collect();
            let message = format!("this spool has several queues: {}", names.join(", "));
            let hint = "choose one with -q NAME, or all with --all-queues";
            return Err(Error::usage(message).hint(hint));
        }
        Ok((spool, names))
    }

    /// The queues in which to change events by their ids. That is all of them, unless `copy_to` can
    /// put one id in several.
    pub fn queues_for_ids(&self, all_queues: bool) -> Result<(Spool, Vec<QueueName>)> {
        let (spool, names) = self.queues_to_read()?;
        if spool.config.has_copies() && names.len() > 1 && !all_queues {
            let message = "copy_to gives an event the same id in several queues";
            let hint = "choose one with -q NAME, or all with --all-queues";
            return Err(Error::usage(message).hint(hint));
        }
        Ok((spool, names))
    }

    /// A command that acts on this spool and queue when it is pasted into the same shell.
    pub fn command_for(&self, queue: &str, rest: &str) -> String {
        self.command(&format!("-q {queue} {rest}"))
    }

    /// The same, with no queue named.
    pub fn command(&self, rest: &str) -> String {
        format!("{} {rest}", self.console.program)
    }
}

/// `spool`, with the options that make another command in the same shell use the same spool and settings.
pub fn program(args: &CommonArgs) -> String {
    let mut command = "spool".to_owned();
    let dir_in_environment = std::env::var_os("SPOOL_DIR").map(PathBuf::from);
    if let Some(dir) = &args.dir
        && args.dir != dir_in_environment
    {
        command += &format!(" --dir {}", quoted(dir));
    }
    if let Some(config) = &args.config {
        command += &format!(" --config {}", quoted(config));
    }
    command
}

/// This comes before there is a console, which would write its messages there.
pub fn check_log_file(args: &CommonArgs) -> Result<()> {
    let Some(path) = &args.log_file else {
        return Ok(());
    };
    let dir = spool_dir(args.dir.as_deref());
    // A command that needs the settings reports why they cannot be read.
    let config = dir.and_then(|dir| Config::load(&dir, args.config.as_deref()));
    refuse_own_file("--log-file", path, &config.unwrap_or_default())
}

fn spool_dir(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(dir) = named {
        return Ok(dir.to_owned());
    }
    if let Some(state) = absolute_path_in("XDG_STATE_HOME") {
        return Ok(state.join("spool"));
    }
    if let Some(home) = absolute_path_in("HOME") {
        return Ok(home.join(".local/state/spool"));
    }
    Err(Error::usage("no spool was named, and HOME is not set").hint("use --dir or SPOOL_DIR"))
}

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable)?);
    if path.is_absolute() { Some(path) } else { None }
}

fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or_else(|_| String::new(), Cow::into_owned)
}
