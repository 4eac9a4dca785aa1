//! Warnings and errors, on stderr and in the log file.

use std::io::Write;
use std::time::{Duration, Instant};

use super::{Console, Exit, lock};
use crate::error::{Error, Kind};
use crate::event::{Time, escape};
use crate::queue::Reporter;
use crate::sys::terminal;

/// Warnings past this many in one period are counted rather than shown. A log file gets them all.
const MAX_WARNINGS: u32 = 20;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Reports {
    period_start: Option<Instant>,
    shown_in_period: u32,
    hidden: u64,
    last_damage: String,
    is_log_muted: bool,
}

impl Reports {
    /// Starts a new period unless one is running. Returns whether it did.
    fn start_period_if_due(&mut self) -> bool {
        let start = self.period_start;
        if start.is_some_and(|start| start.elapsed() <= WARNING_PERIOD) {
            return false;
        }
        self.period_start = Some(Instant::now());
        self.shown_in_period = 0;
        true
    }

    /// Counts a warning. Returns whether it may be shown.
    fn admit_warning(&mut self) -> bool {
        if self.shown_in_period == MAX_WARNINGS {
            self.hidden += 1;
            return false;
        }
        self.shown_in_period += 1;
        true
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
            text += &format!("hint: {}\n", escape(hint));
        }
        self.write_stderr(&text);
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

    pub(super) fn report_hidden_warnings(&self) {
        let hidden = std::mem::take(&mut lock(&self.reports).hidden);
        if hidden > 0 {
            let hidden = crate::cli::table::number(hidden);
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
