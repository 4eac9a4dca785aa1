//! `spool status --check`: the exit code, and the reasons that the status line does not show.

use super::advice;
use super::args::Args;
use crate::cli::Context;
use crate::cli::console::Exit;
use crate::error::{Error, Result};
use crate::queue::{Health, Spool, Status};

pub fn check(status: &Status, spool: &Spool, args: &Args, context: &Context) {
    let console = &context.console;
    console.raise(match status.state {
        Health::Paused | Health::Blocked | Health::Misconfigured => Exit::NeedsPerson,
        _ if status.blocked_keys > 0 => Exit::NeedsPerson,
        Health::Storing => Exit::TryLater,
        Health::Ready if status.dead > 0 => Exit::WithLosses,
        Health::Ready => Exit::Done,
    });
    // A table is followed by advice, which gives these reasons already.
    let has_advice = console.shows_tables() && !args.prometheus;
    let fail = |words: &str, exit: Exit| {
        if has_advice {
            console.raise(exit);
        } else {
            console.error(&Error::failed(format!("{} {words}", status.queue)), exit);
        }
    };
    if status.stranded {
        fail(&advice::stranded_words(status), Exit::NeedsPerson);
    }
    if let Some(why) = &status.reload_fault {
        fail(&advice::reload_words(why), Exit::NeedsPerson);
    }
    for (name, why) in status.failing_inputs() {
        fail(&advice::input_words(name, why), Exit::TryLater);
    }
    if let Some(age) = args.overdue_age(status) {
        fail(&advice::overdue_words(age), Exit::NeedsPerson);
    }
    if let Some(time) = args.overdue_collecting(status) {
        fail(&advice::uncollected_words(time), Exit::NeedsPerson);
    }
    for trouble in &status.tail_troubles {
        fail(&advice::unread_file_words(trouble), Exit::NeedsPerson);
    }
    if status.has_unreadable_events {
        fail("has waiting events that cannot be read", Exit::WithLosses);
    }
    if status.is_damaged() {
        // The lock is not tried, because taking it would rebuild a lost state.
        console.raise(Exit::WithLosses);
    } else if let Err(error) = check_lock(status, spool) {
        let exit = Exit::of(&error);
        let error = error.context(format!("{} cannot be forwarded", status.queue));
        console.error(&error, exit);
    }
}

/// A forwarder that cannot take the write lock cannot record that either, so the queue stays `ready`.
fn check_lock(status: &Status, spool: &Spool) -> Result<()> {
    if !status.has_work() {
        return Ok(());
    }
    let name = status.queue.parse().map_err(Error::usage)?;
    match spool.queue(&name)? {
        Some(queue) => queue.check_write_lock(),
        None => Ok(()),
    }
}
