//! The text of `spool.toml` as tables of settings, with the line that each is on.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue};

use super::{Layer, QueueName, nearest};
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
        // The parser's own rendering is not used: it quotes the line, which may hold a password.
        let refuse = |why: toml::de::Error| {
            let (message, hint) = explain(why.message());
            let line = newlines.line_at(why.span().map_or(0, |span| span.start));
            let error = Error::usage(format!("{} line {line}: {message}", path.display()));
            Error {
                hint,
                ..error.in_file(path)
            }
        };
        let document = DeTable::parse(text).map_err(refuse)?;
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
        let tables = Self::deserialize(toml::de::Deserializer::from(document)).map_err(refuse)?;
        Ok(Self {
            default_lines,
            queue_lines,
            ..tables
        })
    }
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
