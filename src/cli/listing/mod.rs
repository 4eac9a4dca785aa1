//! Listing events: as JSON Lines, as a table, as CSV, or one part of each.

mod args;
mod gone;
mod held_values;
mod letter;
mod lister;
mod rows;
mod sheet_rows;
mod steps;
mod values;

pub use self::args::ListArgs;
pub use self::lister::Lister;
pub use self::rows::{Layout, Subject};
use super::Context;
use super::selection::noun_for;
use crate::error::Result;
use crate::event::Lane;
use crate::expr::Purpose;

/// Lists the selected events of these lanes, in the queue that `-q` names or in all of them.
pub fn list(args: &ListArgs, context: &Context, lanes: &[Lane]) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let subject = match lanes {
        [Lane::Dead] => Subject::DeadLetters,
        _ if lanes.contains(&Lane::Dead) => Subject::Everything,
        _ => Subject::WaitingEvents,
    };
    let layout = Layout {
        subject,
        shows_queue: names.len() > 1,
    };
    let mut lister = Lister::new(args, console, layout)?;
    let mut progress = lister.progress(spool.bytes_in(&names, lanes)?);
    let noun = noun_for(lanes);
    let outcome = args
        .selection
        .each_pass(console, noun, Purpose::Search, |selection| {
            if let (Subject::Everything, Some(ids)) = (subject, &mut selection.ids) {
                ids.look_for_every_copy();
            }
            let has_read = |bytes| progress.add_bytes(bytes);
            spool.select(&names, lanes, selection, has_read, |queue, picked| {
                lister.flush_if_full()?;
                Ok(lister.stored(queue, picked))
            })?;
            // `find` accounts for the missing ids itself.
            if subject == Subject::Everything
                && !selection.is_at_limit()
                && let Some(ids) = selection.ids.take()
            {
                selection.check_filter_limits()?;
                gone::report(&ids, &spool, &names, &mut lister, console)?;
            }
            Ok(())
        });
    let suggests_log = subject == Subject::Everything
        && args.selection.searches_content()
        && lister.is_empty()
        && !(args.count || context.quiet);
    lister.finish(noun, outcome)?;
    if suggests_log {
        gone::suggest_log(&spool, &names, console);
    }
    Ok(())
}
