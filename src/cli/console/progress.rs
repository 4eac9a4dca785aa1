//! The progress bar. It is drawn only on a terminal, and only if the work lasts.

use std::io::IsTerminal;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::{Console, lock};

const DRAW_AFTER: Duration = Duration::from_millis(400);
const DRAWS_PER_SECOND: u8 = 10;
const STEP_BYTES: u64 = 1 << 20;

/// The default shows nothing.
#[derive(Default)]
pub struct Progress {
    bar: Option<ProgressBar>,
    /// Where the bar will be drawn, until it first is.
    terminal: Option<console::Term>,
    uncounted_bytes: u64,
}

impl Progress {
    pub fn add(&mut self, amount: u64) {
        let Some(bar) = &self.bar else { return };
        if bar.elapsed() > DRAW_AFTER
            && let Some(terminal) = self.terminal.take()
        {
            bar.set_draw_target(ProgressDrawTarget::term(terminal, DRAWS_PER_SECOND));
        }
        bar.inc(amount);
    }

    /// Like `add`, but cheap enough to call for every event: the bar moves a megabyte at a time.
    #[inline]
    pub fn add_bytes(&mut self, bytes: u64) {
        self.uncounted_bytes += bytes;
        if self.uncounted_bytes >= STEP_BYTES {
            self.add(self.uncounted_bytes);
            self.uncounted_bytes = 0;
        }
    }
}

impl Console {
    /// A bar for work of this size, in bytes or in events. It replaces any earlier bar.
    pub fn progress(&self, verb: &'static str, total: Option<u64>, is_in_bytes: bool) -> Progress {
        if !self.stderr.is_terminal() {
            return Progress::default();
        }
        let (Ok(input), Ok(output)) = (self.stdin.try_clone(), self.stderr.try_clone()) else {
            return Progress::default();
        };
        let template = match (total, is_in_bytes) {
            (Some(_), true) => "{msg} [{wide_bar}] {bytes}/{total_bytes}, {eta} left",
            (Some(_), false) => "{msg} [{wide_bar}] {human_pos}/{human_len} events, {eta} left",
            (None, true) => "{msg} {bytes}",
            (None, false) => "{msg} {human_pos} events",
        };
        let style = ProgressStyle::with_template(template)
            .expect("the templates above are valid")
            .progress_chars("=> ");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden())
            .with_style(style)
            .with_message(verb)
            .with_finish(ProgressFinish::AndClear);
        self.end_progress();
        *lock(&self.bar) = Some(bar.clone());
        Progress {
            bar: Some(bar),
            terminal: Some(console::Term::read_write_pair(input, output)),
            uncounted_bytes: 0,
        }
    }

    /// A bar for reading this many bytes.
    pub fn byte_progress(&self, verb: &'static str, total_bytes: u64) -> Progress {
        self.progress(verb, Some(total_bytes), true)
    }

    pub fn end_progress(&self) {
        if let Some(bar) = lock(&self.bar).take() {
            bar.finish_and_clear();
        }
    }
}
