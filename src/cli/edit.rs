//! `spool dlq edit`

use std::collections::HashMap;
use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Context;
use super::changing::Job;
use super::console::{Console, Exit};
use crate::config::QueueName;
use crate::error::{Error, Kind, Result};
use crate::event::{Body, Event, Format, Id, Lane, Reason, clip};
use crate::queue::{Change, Changed, IdSet, Queue, Reporter, Selection, Spool};
use crate::source::stream::{Values, json, text_of};

/// Records from stdin are applied about this much at a time.
const LOT_BYTES: usize = 8 << 20;
/// Room for the largest payload, escaped.
const MAX_RECORD_BYTES: u64 = 8 << 30;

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

/// All that is used of a record.
#[derive(Deserialize)]
struct Given {
    id: String,
    format: Option<String>,
    payload: Box<RawValue>,
}

type Payload = (Format, Vec<u8>);
/// A payload that is fit to store, or why it is not.
type Checked = std::result::Result<Payload, String>;

/// Input that was not valid JSON is kept as text, but what it has to become is JSON.
fn format_after_edit(letter: &Event) -> Format {
    if letter.meta.died_of == Some(Reason::Invalid) && letter.meta.edits == 0 {
        Format::Json
    } else {
        letter.meta.format
    }
}

fn checked(format: Format, bytes: &[u8], queue: &Queue) -> Checked {
    let payload = match format {
        Format::Json => {
            json::exactly_one(bytes).map_err(|why| format!("it is not valid JSON: {why}"))?
        }
        Format::Lines if bytes.contains(&b'\n') || bytes.trim_ascii().is_empty() => {
            return Err("it must be one line of text".to_owned());
        }
        Format::Lines | Format::Raw => bytes.to_vec(),
    };
    if payload.len() > queue.settings.max_event_size() {
        Err("it is larger than max_event_size".to_owned())
    } else {
        Ok((format, payload))
    }
}

impl Given {
    /// `None` if the record still has the payload that the letter has.
    fn payload_for(&self, letter: &Event, queue: &Queue) -> Option<Checked> {
        let json = self.payload.get();
        let stored = letter.body();
        // It is what jq makes of a misspelt field, and an edit cannot be undone.
        if json == "null" && (letter.meta.format, &letter.payload[..]) != (Format::Json, b"null") {
            return Some(Err(
                "its new payload is null; if that is meant, edit it by its id".to_owned(),
            ));
        }
        let bytes = match (
            self.format.as_deref().unwrap_or(stored.format_name()),
            serde_json::from_str::<String>(json),
        ) {
            ("text", Ok(text)) => text.into_bytes(),
            ("base64", Ok(text)) => match STANDARD.decode(text) {
                Ok(bytes) => bytes,
                Err(why) => {
                    return Some(Err(format!(
                        "its format is base64, and its payload is not: {why}"
                    )));
                }
            },
            _ => {
                let is_same = |(_, payload): &Payload| matches!(stored, Body::Json(old) if json::indented(old) == json::indented(payload));
                return Some(checked(Format::Json, json.as_bytes(), queue))
                    .filter(|new| !new.as_ref().is_ok_and(is_same));
            }
        };
        let format = if letter.meta.format == Format::Json {
            Format::Raw
        } else {
            format_after_edit(letter)
        };
        (bytes != letter.payload).then(|| checked(format, &bytes, queue))
    }
}

struct Editor<'a> {
    console: &'a Console,
    spool: Spool,
    names: Vec<QueueName>,
    by: String,
    is_dry_run: bool,
    changed: Changed,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let (spool, names) = context.queues_to_read()?;
    let uid = uzers::get_current_uid();
    let listed = uzers::get_current_username().map(|name| name.to_string_lossy().into_owned());
    let user = listed.unwrap_or_else(|| {
        format!(
            "{} (uid {uid})",
            clip(&std::env::var("USER").unwrap_or_default(), 64)
        )
    });
    let by = std::env::var("SUDO_USER").map_or(user.clone(), |caller| {
        format!("{} as {user}", clip(&caller, 64))
    });
    let mut editor = Editor {
        console: &context.console,
        spool,
        names,
        by,
        is_dry_run: args.dry_run,
        changed: Changed::default(),
    };
    let outcome = if args.id == "-" {
        editor.apply_stdin()
    } else {
        editor.open_in_editor(&args.id, !args.yes && context.console.stdin.is_terminal())
    };
    // Exit code 2 says that nothing has changed.
    let outcome = outcome.map_err(|error| {
        if error.kind == Kind::Usage && editor.changed.events > 0 {
            error.with_kind(Kind::Failed)
        } else {
            error
        }
    });
    let change = Change::Edit {
        payloads: &HashMap::new(),
        by: "",
    };
    Job {
        change,
        verb: "edit",
        done: "edited",
        archive: None,
        is_all_by_default: false,
    }
    .report(&context.console, &editor.changed, args.dry_run, outcome)
}

impl Editor<'_> {
    fn skip(&self, id: &str, why: &str) {
        self.console.raise(Exit::WithLosses);
        self.console
            .warn(&format!("{} is not edited: {why}", clip(id, 80)));
    }

    /// Visits the letters with these ids, and names those that there are none of.
    fn each_letter(&self, ids: Vec<Id>, mut visit: impl FnMut(&Queue, Event)) -> Result<()> {
        let mut selection = Selection {
            ids: Some(IdSet::new(ids)),
            ..Selection::default()
        };
        for queue in self.spool.queues(&self.names) {
            let queue = queue?;
            queue.select(
                Lane::Dead,
                &queue.snapshot()?,
                &mut selection,
                drop,
                |picked| {
                    Ok(picked
                        .frame
                        .to_stored()
                        .map(|stored| visit(&queue, *stored.event))
                        .map(ControlFlow::Continue))
                },
            )?;
        }
        self.name_missing(&selection);
        Ok(())
    }

    fn name_missing(&self, selection: &Selection) {
        selection
            .ids
            .iter()
            .flat_map(IdSet::missing)
            .for_each(|id| self.skip(&id.to_string(), "there is no such dead letter"));
    }

    fn store(&mut self, payloads: &HashMap<Id, Payload>) -> Result<()> {
        let mut selection: Selection = Selection {
            ids: Some(IdSet::new(payloads.keys().copied().collect())),
            ..Selection::default()
        };
        for queue in self.spool.queues(&self.names) {
            queue?.change(
                &Change::Edit {
                    payloads,
                    by: &self.by,
                },
                &mut selection,
                self.is_dry_run,
                &mut (),
                &mut self.changed,
            )?;
        }
        self.name_missing(&selection);
        Ok(())
    }

    fn apply_stdin(&mut self) -> Result<()> {
        let mut records = Values::new(&self.console.stdin);
        loop {
            let mut lot = HashMap::new();
            let mut bytes = 0;
            while bytes < LOT_BYTES
                && let Some(given) = records.next_record::<Given>(MAX_RECORD_BYTES)?
            {
                bytes += given.payload.get().len() + 256;
                match given.id.parse::<Id>() {
                    Ok(id) => drop(lot.insert(id, given)),
                    Err(_) => self.skip(&given.id, "that is not an id"),
                }
            }
            if bytes == 0 {
                return Ok(());
            }
            let mut payloads = HashMap::new();
            self.each_letter(lot.keys().copied().collect(), |queue, letter| {
                let id = letter.meta.id;
                match lot
                    .remove(&id)
                    .or_else(|| lot.remove(&id.short()))
                    .and_then(|given| given.payload_for(&letter, queue))
                {
                    Some(Ok(payload)) => drop(payloads.insert(id, payload)),
                    Some(Err(why)) => self.skip(&id.to_string(), &why),
                    None => {}
                }
            })?;
            self.store(&payloads)?;
        }
    }

    fn open_in_editor(&mut self, id: &str, may_ask: bool) -> Result<()> {
        let mut found: Option<(Queue, Event)> = None;
        match id.parse::<Id>() {
            Ok(id) => self.each_letter(vec![id], |queue, letter| {
                found = Some((queue.clone(), letter))
            })?,
            Err(_) => self.skip(id, "that is not an id"),
        }
        let Some((queue, letter)) = found else {
            return Ok(());
        };
        let format = format_after_edit(&letter);
        let mut shown = if letter.meta.format == Format::Json {
            json::indented(&letter.payload)
        } else {
            letter.payload
        };
        shown.extend((format != Format::Raw).then_some(b'\n'));
        let unusable = |cause: std::io::Error| {
            Error::io("use a temporary file in", &std::env::temp_dir(), cause)
        };
        let file = tempfile::Builder::new()
            .prefix("spool-")
            .suffix(if format == Format::Json {
                ".json"
            } else {
                ".txt"
            })
            .tempfile();
        let path = file.map_err(unusable)?.into_temp_path();
        std::fs::write(&path, &shown).map_err(unusable)?;
        let outcome = loop {
            self.run_editor(&path)?;
            let mut edited = std::fs::read(&path).map_err(unusable)?;
            if edited == shown {
                return Ok(());
            }
            if format != Format::Raw {
                let saved = std::mem::take(&mut edited);
                std::io::copy(&mut text_of(&saved[..]), &mut edited).map_err(unusable)?;
                edited.truncate(
                    edited
                        .iter()
                        .rposition(|byte| !matches!(byte, b'\r' | b'\n'))
                        .map_or(0, |last| last + 1),
                );
            }
            match checked(format, &edited, &queue) {
                Ok(payload) => break self.store(&HashMap::from([(letter.meta.id, payload)])),
                Err(why) if may_ask && self.console.confirm(&format!("{why}. Edit it again?")) => {}
                Err(why) => {
                    break Err(Error::failed(format!(
                        "the letter is unchanged, because {why}"
                    )));
                }
            }
        };
        outcome.map_err(|error| match path.keep() {
            Ok(kept) => error.hint(format!("what you wrote is in {}", kept.display())),
            Err(_) => error,
        })
    }

    fn run_editor(&self, path: &Path) -> Result<()> {
        let named = ["VISUAL", "EDITOR"]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
        let editor = named.unwrap_or_else(|| "vi".to_owned());
        // The variable may have arguments in it. The path is passed apart, so the shell never reads it.
        let mut command = crate::sys::process::command(&format!("{editor} \"$1\""));
        match command.arg("sh").arg(path).status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(Error::failed(format!(
                "the letter is unchanged, because {editor} ended with {status}"
            ))
            .hint("set EDITOR to the editor that you want")),
            Err(cause) => Err(Error::failed(format!("cannot run {editor}: {cause}"))),
        }
    }
}
