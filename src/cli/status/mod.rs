//! `spool status`

mod advice;
mod args;
mod check;
mod view;

pub use self::args::Args;
use super::Context;
use super::console::{Exit, unless_pipe_closed};
use crate::error::Result;
use crate::queue::{Reporter, Spool, Status};

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let mut statuses = Vec::new();
    for name in &names {
        match spool.status(name) {
            Ok(mut status) => {
                status.tail_behind_bytes = super::tail::bytes_behind(&spool, name, console);
                statuses.push(status);
            }
            // One queue that cannot be read does not hide the others.
            Err(error) => console.error(&error, Exit::of(&error)),
        }
    }
    // The statuses are printed first, because a check may have to wait for a lock.
    let printed = print(&statuses, &spool, args, context);
    if args.check {
        for status in &statuses {
            check::check(status, &spool, args, context);
        }
    }
    unless_pipe_closed(printed)
}

fn print(statuses: &[Status], spool: &Spool, args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    if args.prometheus {
        return console.write(Status::prometheus(statuses).as_bytes());
    }
    if console.shows_tables() {
        return console.write(view::render(statuses, spool, args, context).as_bytes());
    }
    for status in statuses {
        console.write_json(status)?;
        if let Some(fault) = &status.settings_fault {
            console.warn(&format!("{}: {fault}", status.queue));
        }
    }
    Ok(())
}
