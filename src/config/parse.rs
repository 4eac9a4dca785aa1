//! The text of `spool.toml` as tables of settings, with the line that each is on.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{FileFaults, Layer, QueueName, nearest};
use crate::error::{Error, Result};

/// The line of each setting of one table.
pub type Lines = BTreeMap<String, usize>;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tables {
    pub defaults: Layer,
    pub queues: BTreeMap<QueueName, Layer>,
    #[serde(skip)]
    pub default_lines: Lines,
    #[serde(skip)]
    pub queue_lines: BTreeMap<String, Lines>,
}

impl Tables {
    pub fn parse(text: &str, path: &Path) -> Result<Self> {
        let newlines = Newlines::of(text);
        let refuse = |why| refusal(&why, &newlines, path);
        let document = DeTable::parse(text).map_err(refuse)?;
        Self::of(document, &newlines).map_err(refuse)
    }

    /// Leaves out each entry that `parse` would refuse. `None` if the text is not TOML.
    pub fn parse_leniently(text: &str, path: &Path, faults: &mut FileFaults) -> Option<Self> {
        let newlines = Newlines::of(text);
        let (mut document, mut errors) = DeTable::parse_recoverable(text);
        let mut tables = None;
        let line_of = |why: &toml::de::Error| newlines.line_of(why);
        if errors.is_empty() {
            prune_document(document.get_mut(), &mut errors, &mut faults.left_out);
            tables = Self::of(document, &newlines)
                .map_err(|why| errors.push(why))
                .ok();
            errors.sort_by_key(line_of);
        } else {
            // One slip often upsets the parser several times.
            errors.sort_by_key(line_of);
            errors.dedup_by_key(|why| line_of(why));
        }
        let refusals = errors.iter().map(|why| refusal(why, &newlines, path));
        faults.errors.extend(refusals);
        tables
    }

    fn of(document: Spanned<DeTable<'_>>, newlines: &Newlines) -> Result<Self, toml::de::Error> {
        let mut default_lines = Lines::new();
        if let Some(defaults) = document.get_ref().get("defaults") {
            default_lines = newlines.lines_of(defaults.get_ref());
        }
        let mut queue_lines = BTreeMap::new();
        if let Some(queues) = document.get_ref().get("queues")
            && let Some(queues) = queues.get_ref().as_table()
        {
            for (name, table) in queues {
                queue_lines.insert(
                    name.get_ref().to_string(),
                    newlines.lines_of(table.get_ref()),
                );
            }
        }
        let tables = Self::deserialize(toml::de::Deserializer::from(document))?;
        Ok(Self {
            default_lines,
            queue_lines,
            ..tables
        })
    }
}

/// The parser's own rendering is not used: it quotes the line, which may hold a password.
fn refusal(why: &toml::de::Error, newlines: &Newlines, path: &Path) -> Error {
    let (message, hint) = explain(why.message());
    let line = newlines.line_of(why);
    let error = Error::usage(format!("{} line {line}: {message}", path.display()));
    Error {
        hint,
        ..error.in_file(path)
    }
}

/// Works from the inside out, so that one bad setting does not take its whole table with it.
fn prune_document(
    document: &mut DeTable<'_>,
    errors: &mut Vec<toml::de::Error>,
    left_out: &mut Vec<String>,
) {
    for (name, value) in document.iter_mut() {
        match (name.get_ref().as_ref(), value.get_mut()) {
            ("defaults", DeValue::Table(table)) => left_out.extend(prune::<Layer>(table, errors)),
            ("queues", DeValue::Table(queues)) => {
                for (_, queue) in queues.iter_mut() {
                    if let DeValue::Table(table) = queue.get_mut() {
                        left_out.extend(prune::<Layer>(table, errors));
                    }
                }
                prune::<BTreeMap<QueueName, Layer>>(queues, errors);
            }
            _ => {}
        }
    }
    prune::<Tables>(document, errors);
}

/// Removes the entries that a `T` cannot have, and returns their names.
fn prune<T: DeserializeOwned>(
    table: &mut DeTable<'_>,
    errors: &mut Vec<toml::de::Error>,
) -> Vec<String> {
    let mut removed = Vec::new();
    for (key, value) in std::mem::take(table) {
        let mut alone = DeTable::new();
        alone.insert(key.clone(), value.clone());
        let alone = toml::de::Deserializer::from(Spanned::new(key.span(), alone));
        if let Err(why) = T::deserialize(alone) {
            errors.push(why);
            removed.push(key.get_ref().to_string());
        } else {
            table.insert(key, value);
        }
    }
    removed
}

/// The offset of each newline in a text.
struct Newlines(Vec<usize>);

impl Newlines {
    fn of(text: &str) -> Self {
        Self(memchr::memchr_iter(b'\n', text.as_bytes()).collect())
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|newline| *newline < offset)
    }

    fn line_of(&self, why: &toml::de::Error) -> usize {
        self.line_at(why.span().map_or(0, |span| span.start))
    }

    fn lines_of(&self, table: &DeValue<'_>) -> Lines {
        let mut lines = Lines::new();
        if let Some(table) = table.as_table() {
            for key in table.keys() {
                lines.insert(key.get_ref().to_string(), self.line_at(key.span().start));
            }
        }
        lines
    }
}

/// Rewords serde's message, and may add a hint. An unknown key gets the nearest known one in place
/// of the whole list. A string of the wrong type is not quoted, since it may be a secret.
fn explain(message: &str) -> (String, Option<String>) {
    if message.starts_with("invalid type: string")
        && let Some((_, expected)) = message.rsplit_once(", expected")
    {
        return (format!("found text in quotes, expected{expected}"), None);
    }
    if message.starts_with("duplicate key") {
        let hint = "write each [table] once, with all of its settings under it";
        let message = "this table or setting is given earlier too";
        return (message.to_owned(), Some(hint.to_owned()));
    }
    let Some(rest) = message.strip_prefix("unknown field ") else {
        return (message.trim().to_owned(), None);
    };
    // The message has the unknown name and then each known one, all in backticks.
    let mut names = rest.split('`').skip(1).step_by(2);
    let given = names.next().unwrap_or_default();
    let hint = match nearest(given, names) {
        Some("defaults" | "queues") => {
            Some("settings go under [defaults] or [queues.NAME]".to_owned())
        }
        Some(near) => Some(format!("the nearest known key is {near}")),
        None => None,
    };
    (format!("unknown key {given}"), hint)
}
