//! What the databases share: the table, which part of a record goes in which column, and the INSERT.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::config::Settings;
use crate::error::Result;
use crate::event::{Body, Event, Lane, Record};
use crate::output::{Class, Failure};

const DEFAULT_COLUMNS: [&str; 3] = ["id", "enqueued_at", "payload"];
const RECORD_FIELDS: [&str; 11] = [
    "id",
    "queue",
    "enqueued_at",
    "labels",
    "tries",
    "periodic",
    "error",
    "history",
    "format",
    "origin",
    "payload",
];

#[derive(Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    /// As it was written, so that no digit is lost on the way.
    Number(String),
    Text(Cow<'a, str>),
    /// An object, an array, or a whole JSON payload.
    Json(Cow<'a, str>),
    Bytes(&'a [u8]),
}

struct Column {
    name: String,
    /// The steps of its JSON Pointer.
    path: Vec<String>,
}

pub struct Table {
    /// Quoted.
    pub name: String,
    pub may_create: bool,
    columns: Vec<Column>,
    queue: String,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

impl Table {
    pub fn new(settings: &Settings) -> Result<Self> {
        let name = settings.db_table.as_deref().unwrap_or("events");
        if !name.split('.').all(is_name) {
            return Err(settings.bad("db_table", "write it as TABLE or SCHEMA.TABLE"));
        }
        let may_create = settings.create_table == Some(true);
        let column = |(name, pointer): (&String, &String)| {
            let steps = pointer
                .split('/')
                .skip(1)
                .map(|step| step.replace("~1", "/").replace("~0", "~"));
            let path: Vec<String> = steps.collect();
            if !is_name(name)
                || !pointer.starts_with('/')
                || !RECORD_FIELDS.contains(&path[0].as_str())
            {
                let error = settings.bad(
                    "columns",
                    format!("{name} does not point to a part of the record"),
                );
                return Err(error.hint("write it like /id, /labels/source or /payload/order/total"));
            }
            Ok(Column {
                name: name.clone(),
                path,
            })
        };
        let columns: Vec<Column> = match &settings.columns {
            None => DEFAULT_COLUMNS
                .map(|name| Column {
                    name: name.to_owned(),
                    path: vec![name.to_owned()],
                })
                .into(),
            Some(columns) if columns.is_empty() => {
                return Err(settings.bad("columns", "it names no column"));
            }
            Some(_) if may_create => {
                return Err(settings.bad(
                    "create_table",
                    "the types of `columns` are not known, so create that table yourself",
                ));
            }
            Some(columns) => columns.iter().map(column).collect::<Result<_>>()?,
        };
        let name = name
            .split('.')
            .map(quoted)
            .collect::<Vec<String>>()
            .join(".");
        Ok(Self {
            name,
            may_create,
            columns,
            queue: settings.queue.to_string(),
        })
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    /// Whether events have a say in this column. If one that they have none in is refused, so is every event.
    pub fn fills(&self, column: &str) -> bool {
        self.columns
            .iter()
            .any(|known| known.name.eq_ignore_ascii_case(column))
    }

    /// Whether this parameter of an INSERT, counting from 1, is an id or a time, which all events have in the same form.
    #[cfg(feature = "postgres")]
    pub fn is_our_own(&self, parameter: usize) -> bool {
        matches!(
            self.columns[parameter.saturating_sub(1) % self.width()].path[0].as_str(),
            "id" | "enqueued_at"
        )
    }

    /// Whether a column that events fill is named in this piece of SQL.
    #[cfg(feature = "postgres")]
    pub fn fills_any_in(&self, sql: &str) -> bool {
        self.columns
            .iter()
            .any(|column| sql.contains(&quoted(&column.name)))
            || sql
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|word| self.fills(word))
    }

    /// An INSERT of this many rows, whose parameters are `sigil` and a number. A row that is there already is passed over.
    pub fn insert(&self, rows: usize, sigil: char) -> String {
        let names: Vec<String> = self
            .columns
            .iter()
            .map(|column| quoted(&column.name))
            .collect();
        let row = |row: usize| {
            let parameters: Vec<String> = (1..=names.len())
                .map(|n| format!("{sigil}{}", row * names.len() + n))
                .collect();
            format!("({})", parameters.join(","))
        };
        let values = (0..rows).map(row).collect::<Vec<String>>().join(",");
        let key = self.columns.iter().find(|column| column.path == ["id"]);
        let conflict = key
            .map(|key| format!(" ON CONFLICT ({}) DO NOTHING", quoted(&key.name)))
            .unwrap_or_default();
        format!(
            "INSERT INTO {} ({}) VALUES {values}{conflict}",
            self.name,
            names.join(",")
        )
    }

    /// The values of every row, one row after another.
    pub fn values<'a>(&self, batch: &[&'a Event]) -> std::result::Result<Vec<Value<'a>>, Failure> {
        let mut values = Vec::with_capacity(batch.len() * self.width());
        let mut record = Vec::new();
        for event in batch {
            record.clear();
            for column in &self.columns {
                values.push(
                    match (column.path[0].as_str(), column.path.len(), event.body()) {
                        ("id", 1, _) => Value::Text(event.meta.id.to_string().into()),
                        ("enqueued_at", 1, _) => {
                            Value::Text(event.meta.enqueued_at.to_string().into())
                        }
                        ("payload", 1, Body::Json(json)) => {
                            Value::Json(String::from_utf8_lossy(json))
                        }
                        ("payload", 1, Body::Text(text)) => Value::Text(text.into()),
                        ("payload", 1, Body::Binary(bytes)) => Value::Bytes(bytes),
                        _ => {
                            if record.is_empty() {
                                let meta = &event.meta;
                                let payload = &event.payload;
                                Record {
                                    queue: &self.queue,
                                    lane: Lane::Pending,
                                    meta,
                                    payload,
                                }
                                .write_json(&mut record);
                            }
                            value_at(&String::from_utf8_lossy(&record), &column.path).map_err(
                                |why| {
                                    let what = format!(
                                        "the value for the column {} cannot be read",
                                        column.name
                                    );
                                    Failure::new(Class::Rejected, "payload:unreadable", what)
                                        .because([why.to_string()])
                                },
                            )?
                        }
                    },
                );
            }
        }
        Ok(values)
    }
}

/// What is missing is null.
fn value_at(mut json: &str, path: &[String]) -> serde_json::Result<Value<'static>> {
    for step in path {
        let inner: Option<&RawValue> = match json.as_bytes()[0] {
            b'{' => serde_json::from_str::<HashMap<String, &RawValue>>(json)?.remove(step),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json)?;
                step.parse().ok().and_then(|n: usize| items.get(n).copied())
            }
            _ => None,
        };
        json = inner.map_or("null", RawValue::get);
    }
    Ok(match json.as_bytes()[0] {
        b'n' => Value::Null,
        b't' | b'f' => Value::Bool(json == "true"),
        b'"' => Value::Text(serde_json::from_str::<String>(json)?.into()),
        b'{' | b'[' => Value::Json(json.to_owned().into()),
        _ => Value::Number(json.to_owned()),
    })
}
