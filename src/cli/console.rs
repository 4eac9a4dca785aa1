//! The three streams, the log file, and the exit code that builds up as a command runs.

use std::fs::{File, OpenOptions};
use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::error::{Error, Kind, Result};
use crate::event::{Time, escape};
use crate::output::Stdout;
use crate::queue::Reporter;

/// More warnings than this in a minute are counted rather than shown. A log file gets them all.
const MAX_WARNINGS: u32 = 20;
const WARNING_PERIOD: Duration = Duration::from_secs(60);

/// Where several apply, the greatest wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    #[default]
    Done,
    WithLosses,
    TryLater,
    NeedsPerson,
    Usage,
    Failed,
}

impl Exit {
    pub fn code(self) -> u8 {
        [0, 65, 75, 69, 2, 1][self as usize]
    }

    pub fn of(error: &Error) -> Self {
        match error.kind {
            Kind::Usage => Self::Usage,
            Kind::Closed => Self::NeedsPerson,
            Kind::Busy | Kind::DiskFull | Kind::QueueFull => Self::TryLater,
            Kind::TooLarge | Kind::PipeClosed | Kind::UnknownOutcome | Kind::Failed => Self::Failed,
        }
    }
}

#[derive(Default)]
struct Tab {
    exit: Exit,
    bar: Option<ProgressBar>,
    /// When this minute's first warning came, and how many there have been since.
    warnings: Option<(Instant, u32)>,
    unshown: u64,
    last_damage: String,
    is_log_muted: bool,
}

pub struct Console {
    pub stdin: File,
    pub stdout: Stdout,
    stderr: File,
    log_file: Option<PathBuf>,
    /// `--json` is `Some(true)` and `--table` is `Some(false)`.
    forced_json: Option<bool>,
    tab: Mutex<Tab>,
}

impl Console {
    pub fn new(
        [stdin, stdout, stderr]: [File; 3],
        log_file: Option<PathBuf>,
        forced_json: Option<bool>,
    ) -> Self {
        Self {
            stdin,
            stdout: Arc::new(Mutex::new(stdout)),
            stderr,
            log_file,
            forced_json,
            tab: Mutex::default(),
        }
    }

    fn tab(&self) -> MutexGuard<'_, Tab> {
        self.tab.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn out(&self) -> MutexGuard<'_, File> {
        self.stdout.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_json_forced(&self) -> bool {
        self.forced_json == Some(true)
    }

    pub fn is_stdout_terminal(&self) -> bool {
        self.out().is_terminal()
    }

    pub fn is_stdout_file(&self) -> bool {
        self.out().metadata().is_ok_and(|about| about.is_file())
    }

    pub fn shows_tables(&self) -> bool {
        self.forced_json
            .map_or_else(|| self.is_stdout_terminal(), |json| !json)
    }

    pub fn has_colour(&self) -> bool {
        let is_set = |name: &str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        self.is_stdout_terminal()
            && !is_set("NO_COLOR")
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    pub fn width(&self) -> usize {
        let measured: Option<usize> = rustix::termios::tcgetwinsize(&*self.out())
            .ok()
            .map(|size| size.ws_col.into());
        let given = || std::env::var("COLUMNS").ok()?.parse().ok();
        measured
            .filter(|columns| *columns > 0)
            .or_else(given)
            .unwrap_or(120)
    }

    pub fn raise(&self, exit: Exit) {
        let mut tab = self.tab();
        tab.exit = tab.exit.max(exit);
    }

    /// Keeps warnings out of the log file, as the closed modes require.
    pub fn mute_log(&self, is_muted: bool) {
        self.tab().is_log_muted = is_muted;
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.out()
            .write_all(bytes)
            .map_err(|cause| Error::io("write to", Path::new("stdout"), cause))
    }

    pub fn write_json(&self, value: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(value).map_err(|why| Error::failed(why.to_string()))?;
        self.write(
            (if self.is_stdout_terminal() {
                escape(&line)
            } else {
                line
            } + "\n")
                .as_bytes(),
        )
    }

    /// Writes to stderr as it is. There is nowhere to report a failure to.
    pub fn write_stderr(&self, text: &str) {
        let write = || drop((&self.stderr).write_all(text.as_bytes()));
        let bar = self.tab().bar.clone();
        bar.map_or_else(write, |bar| bar.suspend(write));
    }

    /// One line for a person.
    pub fn say(&self, message: &str) {
        self.write_stderr(&format!("{}\n", escape(message)));
    }

    /// What a changing command did: JSON if that was asked for, words on a terminal, and otherwise nothing.
    pub fn summary(&self, json: &impl Serialize, words: &str) {
        self.end_progress();
        if self.is_json_forced() {
            let _ = self.write_json(json);
        } else if self.stderr.is_terminal() && !words.is_empty() {
            self.say(words);
        }
    }

    /// Whether the log file took it. The file is opened each time, so that it can be rotated.
    fn log(&self, level: &str, message: &str) -> bool {
        let Some(path) = self.log_file.as_ref().filter(|_| !self.tab().is_log_muted) else {
            return false;
        };
        let line = format!("{} {level}: {}\n", Time::now(), escape(message));
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o640)
            .open(path);
        let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
        written
            .map_err(|cause| self.show_warning(&Error::io("write", path, cause).message))
            .is_ok()
    }

    fn show_warning(&self, message: &str) {
        if self
            .tab()
            .warnings
            .take_if(|(since, _)| since.elapsed() > WARNING_PERIOD)
            .is_some()
        {
            self.count_unshown();
        }
        let mut tab = self.tab();
        let count = &mut tab.warnings.get_or_insert_with(|| (Instant::now(), 0)).1;
        *count = count.saturating_add(1);
        if *count > MAX_WARNINGS {
            tab.unshown += 1;
            return;
        }
        drop(tab);
        self.say(&format!("spool: warning: {message}"));
    }

    fn count_unshown(&self) {
        let unshown = std::mem::take(&mut self.tab().unshown);
        if unshown > 0 {
            self.say(&format!(
                "spool: warning: {unshown} more warnings were not shown; --log-file keeps them all"
            ));
        }
    }

    /// Reports what ends a command, or one queue's part in it.
    pub fn error(&self, error: &Error, exit: Exit) {
        self.raise(exit);
        if error.kind != Kind::Closed {
            self.log("error", &error.message);
        }
        let hint = error
            .hint
            .as_ref()
            .map(|hint| format!("hint: {}\n", escape(hint)))
            .unwrap_or_default();
        self.write_stderr(&format!("spool: {}\n{hint}", escape(&error.message)));
    }

    /// Asks a yes-or-no question of the person at stdin.
    pub fn confirm(&self, question: &str) -> bool {
        self.end_progress();
        self.write_stderr(&format!("{} [y/N] ", escape(question)));
        let mut answer = String::new();
        let _ = std::io::BufRead::read_line(&mut std::io::BufReader::new(&self.stdin), &mut answer);
        matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
    }

    /// A bar for work of this size, in bytes or in events. It is drawn only on a terminal, and only if the work lasts.
    pub fn progress(&self, verb: &'static str, total: Option<u64>, is_in_bytes: bool) -> Progress {
        let streams = self.stderr.is_terminal().then(|| {
            self.stdin
                .try_clone()
                .ok()
                .zip(self.stderr.try_clone().ok())
        });
        let Some((input, output)) = streams.flatten() else {
            return Progress::default();
        };
        let template = match (total, is_in_bytes) {
            (Some(_), true) => "{msg} [{wide_bar}] {bytes}/{total_bytes}, {eta} left",
            (Some(_), false) => "{msg} [{wide_bar}] {human_pos}/{human_len} events, {eta} left",
            (None, true) => "{msg} {bytes}",
            (None, false) => "{msg} {human_pos} events",
        };
        let style = ProgressStyle::with_template(template)
            .expect("it is valid")
            .progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        let bar = bar
            .with_style(style)
            .with_message(verb)
            .with_finish(ProgressFinish::AndClear);
        self.end_progress();
        self.tab().bar = Some(bar.clone());
        Progress {
            bar: Some(bar),
            unused_terminal: Some(console::Term::read_write_pair(input, output)),
            unshown: 0,
        }
    }

    pub fn end_progress(&self) {
        self.tab().bar.take().inspect(ProgressBar::finish_and_clear);
    }

    pub fn finish(&self) -> u8 {
        self.end_progress();
        self.count_unshown();
        self.tab().exit.code()
    }
}

#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    unused_terminal: Option<console::Term>,
    unshown: u64,
}

impl Progress {
    /// For a caller that reports every event it reads: the bar hears of a megabyte at a time.
    #[inline]
    pub fn add_bytes(&mut self, bytes: u64) {
        self.unshown += bytes;
        if self.unshown >= 1 << 20 {
            let unshown = std::mem::take(&mut self.unshown);
            self.add(unshown);
        }
    }

    pub fn add(&mut self, amount: u64) {
        let Some(bar) = &self.bar else { return };
        if let Some(terminal) = self
            .unused_terminal
            .take_if(|_| bar.elapsed() > Duration::from_millis(400))
        {
            bar.set_draw_target(ProgressDrawTarget::term(terminal, 10));
        }
        bar.inc(amount);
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
        // One command may look at the same damaged file many times running.
        if std::mem::replace(&mut self.tab().last_damage, message.to_owned()) != message {
            self.warn(message);
        }
    }
}
