//! `spool dlq edit`

mod draft;

use std::collections::HashMap;
use std::io::IsTerminal;

use self::draft::Draft;
use super::Context;
use super::changing::Wording;
use super::console::{Console, Exit};
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Id, clip};
use crate::queue::{Change, Changed, Edits, IdSet, Reporter, Spool};
use crate::source::edit::{EditedRecords, NOT_AN_ID, check_payload, not_edited};
use crate::source::stream::Values;
use crate::sys::host;

#[derive(clap::Args)]
pub struct Args {
    /// The letter to open in $VISUAL or $EDITOR, or - to read changed records from stdin
    #[arg(value_name = "ID")]
    id: String,
    /// Check the records and count those that differ, and change nothing
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Ask nothing, not even whether to edit a payload again that is not valid
    #[arg(long, short = 'y')]
    yes: bool,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let console = &context.console;
    let (spool, names) = context.queues_to_read()?;
    let mut edit = Edit {
        args,
        console,
        spool,
        names,
        changed: Changed::default(),
    };
    let mut outcome = if args.id == "-" {
        edit.apply_stdin()
    } else {
        edit.open_in_editor()
    };
    // Exit code 2 promises that nothing has changed.
    if let Err(error) = &mut outcome
        && error.kind == Kind::Usage
        && edit.changed.events > 0
    {
        error.kind = Kind::Failed;
    }
    Wording::EDIT.report(console, &edit.changed, args.dry_run, outcome)
}

struct Edit<'a> {
    args: &'a Args,
    console: &'a Console,
    spool: Spool,
    names: Vec<QueueName>,
    changed: Changed,
}

impl Edit<'_> {
    fn apply_stdin(&mut self) -> Result<()> {
        let console = self.console;
        let warn = |message: &str| warn_of_loss(console, message);
        let mut input = Values::new(&console.stdin);
        loop {
            let records = EditedRecords::read(&mut input, &warn)?;
            if !records.is_empty() {
                self.store(records.ids(), &records)?;
            }
            if records.is_last() {
                return Ok(());
            }
        }
    }

    fn open_in_editor(&mut self) -> Result<()> {
        let Ok(id) = self.args.id.parse::<Id>() else {
            warn_of_loss(self.console, &not_edited(&self.args.id, NOT_AN_ID));
            return Ok(());
        };
        let Some((queue, letter)) = self.spool.find_letter(&self.names, id)? else {
            self.warn_not_found(id);
            return Ok(());
        };
        let draft = Draft::of(&letter)?;
        loop {
            let Some(text) = draft.edit()? else {
                return Ok(());
            };
            let outcome = match check_payload(draft.format, &text, &queue) {
                Ok(payload) => {
                    let id = letter.meta.id;
                    self.store(IdSet::new(vec![id]), &HashMap::from([(id, payload)]))
                }
                Err(why) if self.asks_to_edit_again(&why) => continue,
                Err(why) => Err(Error::failed(format!(
                    "the letter is unchanged, because {why}"
                ))),
            };
            return outcome.map_err(|error| draft.keep_after(error));
        }
    }

    fn asks_to_edit_again(&self, why: &str) -> bool {
        let may_ask = !self.args.yes && self.console.stdin.is_terminal();
        may_ask && self.console.confirm(&format!("{why}. Edit it again?"))
    }

    fn store(&mut self, ids: IdSet, payloads: &dyn Edits) -> Result<()> {
        let by = &user_description();
        let change = Change::Edit { payloads, by };
        let is_dry_run = self.args.dry_run;
        let missing =
            self.spool
                .change_by_id(&self.names, &change, ids, is_dry_run, &mut self.changed)?;
        for id in missing {
            self.warn_not_found(id);
        }
        Ok(())
    }

    fn warn_not_found(&self, id: Id) {
        let warning = not_edited(&id.to_string(), "there is no such dead letter");
        warn_of_loss(self.console, &warning);
    }
}

/// Warns of something that was asked for and not done.
fn warn_of_loss(console: &Console, message: &str) {
    console.raise(Exit::WithLosses);
    console.warn(message);
}

/// Who is editing, for the letter's history.
fn user_description() -> String {
    let user = host::user_name().unwrap_or_else(|| {
        let claimed = std::env::var("USER").unwrap_or_default();
        format!("{} (uid {})", clip(&claimed, 64), host::user_id())
    });
    match std::env::var("SUDO_USER") {
        Ok(caller) => format!("{} as {user}", clip(&caller, 64)),
        Err(_) => user,
    }
}
