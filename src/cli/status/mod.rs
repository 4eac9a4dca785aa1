//! `spool status`

mod advice;
mod args;
mod check;
mod view;

pub use self::args::Args;
use super::Context;
use super::console::{Exit, unless_pipe_closed};
use crate::config::{Settings, setting};
use crate::error::{Error, Result};
use crate::output::Destination;
use crate::queue::{Health, Reporter, Spool, Status};

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let mut statuses = Vec::new();
    let mut unreadable = Vec::new();
    for name in &names {
        match spool.status(name) {
            Ok(mut status) => {
                if let Some(fault) = fault_of_output(&spool.config.settings(name)) {
                    status.state = Health::Misconfigured;
                    status.settings_fault.get_or_insert(fault);
                }
                if let Some(backlog) = super::tail::backlog(&spool, name, console) {
                    status.tail_behind_bytes = Some(backlog.bytes);
                    status.tail_troubles = backlog.troubles;
                }
                statuses.push(status);
            }
            // One queue that cannot be read does not hide the others.
            Err(error) => {
                console.error(&error, Exit::of(&error));
                unreadable.push(name);
            }
        }
    }
    // The statuses are printed first, because a check may have to wait for a lock.
    let printed = if args.prometheus {
        console.write(spool.metrics(&mut statuses, &unreadable).as_bytes())
    } else {
        print(&statuses, &spool, args, context)
    };
    if args.check {
        for status in &statuses {
            check::check(status, &spool, args, context);
        }
    }
    unless_pipe_closed(printed)
}

/// A `to` with a variable in it is left to the forwarder, whose environment may be another.
fn fault_of_output(settings: &Settings) -> Option<Error> {
    settings
        .text(&setting::TO)
        .filter(|to| !to.contains("${"))?;
    Destination::of(settings).err()
}

fn print(statuses: &[Status], spool: &Spool, args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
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
