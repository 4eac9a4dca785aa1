//! The three standard streams, and the exit code that builds up as a command runs.

mod exit;
mod progress;
mod reports;

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indicatif::ProgressBar;
use serde::Serialize;

pub use self::exit::Exit;
pub use self::progress::Progress;
use self::reports::Reports;
use crate::error::{Error, Kind, Result};
use crate::event::{Time, escape};
use crate::output::Stdout;
use crate::queue::Reporter;
use crate::sys::terminal;

const DEFAULT_WIDTH: usize = 120;

/// How results are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Tables on a terminal, and JSON anywhere else.
    Auto,
    Json,
    Table,
}

pub struct Console {
    pub stdin: File,
    pub stdout: Stdout,
    stderr: File,
    log_file: Option<PathBuf>,
    style: Style,
    /// How a suggested command begins: `spool`, and the options that name this spool and its settings.
    pub program: String,
    exit: Mutex<Exit>,
    bar: Mutex<Option<ProgressBar>>,
    reports: Mutex<Reports>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn is_colour_refused() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
}

/// A listing whose reader has gone away has not failed.
pub fn unless_pipe_closed(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.kind == Kind::PipeClosed => Ok(()),
        other => other,
    }
}

impl Console {
    pub fn new(
        stdin: File,
        stdout: File,
        stderr: File,
        log_file: Option<PathBuf>,
        style: Style,
        program: String,
    ) -> Self {
        Self {
            stdin,
            stdout: Arc::new(Mutex::new(stdout)),
            stderr,
            log_file,
            style,
            program,
            exit: Mutex::default(),
            bar: Mutex::default(),
            reports: Mutex::default(),
        }
    }

    pub fn is_json_forced(&self) -> bool {
        self.style == Style::Json
    }

    pub fn is_style_forced(&self) -> bool {
        self.style != Style::Auto
    }

    pub fn is_stdout_terminal(&self) -> bool {
        lock(&self.stdout).is_terminal()
    }

    pub fn is_stdout_file(&self) -> bool {
        let metadata = lock(&self.stdout).metadata();
        metadata.is_ok_and(|metadata| metadata.is_file())
    }

    pub fn shows_tables(&self) -> bool {
        match self.style {
            Style::Auto => self.is_stdout_terminal(),
            Style::Json => false,
            Style::Table => true,
        }
    }

    pub fn has_colour(&self) -> bool {
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        self.is_stdout_terminal() && !is_colour_refused() && !is_dumb
    }

    pub fn width(&self) -> usize {
        if let Some(columns) = terminal::columns(&lock(&self.stdout)) {
            return columns;
        }
        let given = std::env::var("COLUMNS").unwrap_or_default();
        given.parse().unwrap_or(DEFAULT_WIDTH)
    }

    /// `None` if the output is not bound for a screen of a known height.
    pub fn height(&self) -> Option<usize> {
        terminal::rows(&lock(&self.stdout)).or_else(|| std::env::var("LINES").ok()?.parse().ok())
    }

    /// Makes the exit code at least this grave.
    pub fn raise(&self, exit: Exit) {
        let mut current = lock(&self.exit);
        *current = exit.max(*current);
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let written = lock(&self.stdout).write_all(bytes);
        written.map_err(|cause| Error::io("write to", Path::new("stdout"), cause))
    }

    /// Like `write`, with the progress bar taken off the screen meanwhile.
    pub fn write_beside_progress(&self, bytes: &[u8]) -> Result<()> {
        let bar = lock(&self.bar).clone();
        match bar {
            Some(bar) => bar.suspend(|| self.write(bytes)),
            None => self.write(bytes),
        }
    }

    pub fn write_json(&self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_string(value)
            .map_err(|cause| Error::failed(cause.to_string()).caused_by(cause))?;
        if self.is_stdout_terminal() {
            line = escape(&line);
        }
        line.push('\n');
        self.write(line.as_bytes())
    }

    /// Writes to stderr without escaping anything.
    pub fn write_stderr(&self, text: &str) {
        let write = || {
            // There is nowhere to report a failure to.
            let _ = (&self.stderr).write_all(text.as_bytes());
        };
        let bar = lock(&self.bar).clone();
        match bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }

    /// Writes one line for a person, to stderr.
    pub fn say(&self, message: &str) {
        self.write_stderr(&format!("{}\n", escape(message)));
    }

    /// Says what a changing command did: `json` with `--json`, `words` on a terminal or with
    /// `--table`, and otherwise nothing.
    pub fn summary(&self, json: &impl Serialize, words: &str) {
        self.end_progress();
        if self.is_json_forced() {
            // The change is made, and the exit code reports on that alone.
            let _ = self.write_json(json);
        } else if (self.stderr.is_terminal() || self.style == Style::Table) && !words.is_empty() {
            self.say(words);
        }
    }

    /// Asks a yes-or-no question, and reads the answer from stdin.
    pub fn confirm(&self, question: &str) -> bool {
        self.end_progress();
        self.write_stderr(&format!("{} [y/N] ", escape(question)));
        let mut answer = String::new();
        if BufReader::new(&self.stdin).read_line(&mut answer).is_err() {
            return false;
        }
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }

    /// Returns the exit code.
    pub fn finish(&self) -> u8 {
        self.end_progress();
        self.report_hidden_warnings();
        lock(&self.exit).code()
    }
}

impl Console {
    /// Keeps warnings out of the log file, as every mode but `open` requires.
    pub fn mute_log(&self, is_muted: bool) {
        lock(&self.reports).is_log_muted = is_muted;
    }

    /// Reports an error that ends a command, or one queue's part in it.
    pub fn error(&self, error: &Error, exit: Exit) {
        self.raise(exit);
        let message = error.to_string();
        if error.kind != Kind::Closed {
            self.log("error", &message);
        }
        let mut text = format!("spool: {}\n", escape(&message));
        if let Some(hint) = &error.hint {
            text += &self.hint_line(hint);
        }
        self.write_stderr(&text);
    }

    pub fn hint(&self, hint: &str) {
        self.write_stderr(&self.hint_line(hint));
    }

    /// Each command in backquotes is made to act on this spool.
    fn hint_line(&self, hint: &str) -> String {
        let hint = hint.replace("`spool ", &format!("`{} ", self.program));
        format!("hint: {}\n", escape(&hint))
    }

    /// Returns whether the log file took the message.
    fn log(&self, level: &str, message: &str) -> bool {
        let Some(path) = &self.log_file else {
            return false;
        };
        if lock(&self.reports).is_log_muted {
            return false;
        }
        let line = format!("{} {level}: {}\n", Time::now(), escape(message));
        // The file is opened for each line, so that it can be rotated.
        match terminal::open_log(path).and_then(|mut file| file.write_all(line.as_bytes())) {
            Ok(()) => true,
            Err(cause) => {
                self.show_warning(&Error::io("write", path, cause).to_string());
                false
            }
        }
    }

    fn show_warning(&self, message: &str) {
        let is_new_period = lock(&self.reports).start_period_if_due();
        if is_new_period {
            self.report_hidden_warnings();
        }
        let is_admitted = lock(&self.reports).admit_warning();
        if is_admitted {
            self.say(&format!("spool: warning: {message}"));
        }
    }

    fn report_hidden_warnings(&self) {
        let hidden = std::mem::take(&mut lock(&self.reports).hidden);
        if hidden > 0 {
            let hidden = indicatif::HumanCount(hidden);
            self.say(&format!(
                "spool: warning: {hidden} more warnings were not shown; --log-file keeps them all"
            ));
        }
    }
}

impl Reporter for Console {
    fn warn(&self, message: &str) {
        if !self.log("warning", message) {
            self.show_warning(message);
        }
    }

    fn damage(&self, message: &str) {
        self.raise(Exit::WithLosses);
        // One command may read the same damaged file many times in a row.
        let previous = std::mem::replace(&mut lock(&self.reports).last_damage, message.to_owned());
        if previous != message {
            self.warn(message);
        }
    }
}
