//! The table that the settings name, and which part of a record goes in which column.

use super::blame::Source;
use super::value::{Value, value_at};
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

pub struct Column {
    pub name: String,
    /// The steps of its JSON Pointer. There is at least one.
    path: Vec<String>,
}

pub struct Table {
    /// The table's name, after its schema's if that is given.
    pub name_parts: Vec<String>,
    pub may_create: bool,
    pub columns: Vec<Column>,
    queue: String,
}

/// A name as an SQL identifier.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn quoted_list<'a>(names: impl Iterator<Item = &'a String>, separator: &str) -> String {
    let names: Vec<String> = names.map(|name| quoted(name)).collect();
    names.join(separator)
}

/// The clause that passes over a row whose `key` is in the table already.
pub fn on_conflict(key: Option<&[String]>) -> String {
    match key {
        Some(key) => format!(" ON CONFLICT ({}) DO NOTHING", quoted_list(key.iter(), ",")),
        None => String::new(),
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

impl Column {
    fn new(name: &str, pointer: &str) -> Option<Self> {
        let steps = pointer.strip_prefix('/')?.split('/');
        let path: Vec<String> = steps
            .map(|step| step.replace("~1", "/").replace("~0", "~"))
            .collect();
        if !is_name(name) || !RECORD_FIELDS.contains(&path[0].as_str()) {
            return None;
        }
        Some(Self {
            name: name.to_owned(),
            path,
        })
    }

    pub fn is_id(&self) -> bool {
        self.path == ["id"]
    }

    pub fn source(&self) -> Source {
        match self.path[0].as_str() {
            "id" | "queue" => Source::Uniform,
            "enqueued_at" => Source::ArrivalTime,
            _ => Source::Event,
        }
    }
}

fn columns_of(settings: &Settings) -> Result<Vec<Column>> {
    let Some(pointers) = &settings.columns else {
        let column = |name: &str| Column {
            name: name.to_owned(),
            path: vec![name.to_owned()],
        };
        return Ok(DEFAULT_COLUMNS.map(column).into());
    };
    if pointers.is_empty() {
        return Err(settings.bad("columns", "it names no column"));
    }
    if settings.create_table == Some(true) {
        let problem = "the types of `columns` are not known, so create that table yourself";
        return Err(settings.bad("create_table", problem));
    }
    let mut columns = Vec::new();
    for (name, pointer) in pointers {
        let Some(column) = Column::new(name, pointer) else {
            let problem = format!("{name} does not point to a part of the record");
            let hint = "write it like /id, /labels/source or /payload/order/total";
            return Err(settings.bad("columns", problem).hint(hint));
        };
        columns.push(column);
    }
    Ok(columns)
}

impl Table {
    pub fn new(settings: &Settings) -> Result<Self> {
        let name = settings.db_table.as_deref().unwrap_or("events");
        if !name.split('.').all(is_name) {
            return Err(settings.bad("db_table", "write it as TABLE or SCHEMA.TABLE"));
        }
        Ok(Self {
            name_parts: name.split('.').map(str::to_owned).collect(),
            may_create: settings.create_table == Some(true),
            columns: columns_of(settings)?,
            queue: settings.queue.to_string(),
        })
    }

    pub fn quoted_name(&self) -> String {
        quoted_list(self.name_parts.iter(), ".")
    }

    #[cfg(feature = "postgres")]
    pub fn id_column(&self) -> Option<&Column> {
        self.columns.iter().find(|column| column.is_id())
    }

    /// The start of an INSERT, up to where the rows come from.
    pub fn insert_into(&self) -> String {
        let names = quoted_list(self.columns.iter().map(|column| &column.name), ",");
        format!("INSERT INTO {} ({names})", self.quoted_name())
    }

    /// The values of every row, one row after another.
    pub fn values<'a>(&self, batch: &[&'a Event]) -> std::result::Result<Vec<Value<'a>>, Failure> {
        let mut values = Vec::with_capacity(batch.len() * self.columns.len());
        let mut record = Vec::new();
        for event in batch {
            record.clear();
            for column in &self.columns {
                let value = self.value_of(event, column, &mut record).map_err(|why| {
                    let what = format!("the value for the column {} cannot be read", column.name);
                    Failure::new(Class::Rejected, "payload:unreadable", what)
                        .because([why.to_string()])
                })?;
                values.push(value);
            }
        }
        Ok(values)
    }

    /// `record` is empty, or holds this event's record. It is written only if a column needs it.
    fn value_of<'a>(
        &self,
        event: &'a Event,
        column: &Column,
        record: &mut Vec<u8>,
    ) -> serde_json::Result<Value<'a>> {
        let meta = &event.meta;
        match (column.path[0].as_str(), &column.path[1..]) {
            ("id", []) => Ok(Value::Text(meta.id.to_string().into())),
            ("enqueued_at", []) => Ok(Value::Text(meta.enqueued_at.to_string().into())),
            ("payload", steps) => match (event.body(), steps) {
                (Body::Json(json), []) => Ok(Value::Json(json_text(json)?.into())),
                (Body::Json(json), _) => value_at(json_text(json)?, steps),
                (Body::Text(text), []) => Ok(Value::Text(text.into())),
                (Body::Binary(bytes), []) => Ok(Value::Bytes(bytes.into())),
                _ => Ok(Value::Null),
            },
            _ => {
                if record.is_empty() {
                    let whole = Record {
                        queue: &self.queue,
                        lane: Lane::Pending,
                        meta,
                        payload: &event.payload,
                    };
                    whole.write_json(record);
                }
                value_at(json_text(record)?, &column.path).map(Value::into_owned)
            }
        }
    }
}

fn json_text(json: &[u8]) -> serde_json::Result<&str> {
    str::from_utf8(json).map_err(serde::de::Error::custom)
}
