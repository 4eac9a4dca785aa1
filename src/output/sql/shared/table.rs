//! The table that the settings name, and the rows that events become.

use super::blame::Source;
use super::column::{Column, Scratch};
use super::value::Value;
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::event::{Event, Record};
use crate::output::Failure;

const DEFAULT_COLUMNS: [&str; 3] = ["id", "enqueued_at", "payload"];

pub struct Table {
    /// The table's name, after its schema's if that is given.
    pub name_parts: Vec<String>,
    pub may_create: bool,
    pub columns: Vec<Column>,
    pub upsert: Option<Upsert>,
    queue: String,
}

/// How an event replaces a row. The numbers are places in `Table::columns`.
pub struct Upsert {
    pub key: Vec<usize>,
    /// The columns that get the new event's values. There is at least one.
    pub replaced: Vec<usize>,
    /// A column that holds `enqueued_at`. A row with a later time there is left alone.
    pub version: Option<usize>,
}

/// A name as an SQL identifier.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn quoted_list<'a>(names: impl Iterator<Item = &'a String>, separator: &str) -> String {
    let names: Vec<String> = names.map(|name| quoted(name)).collect();
    names.join(separator)
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

fn columns_of(settings: &Settings) -> Result<Vec<Column>> {
    let Some(mappings) = settings.get(&setting::COLUMNS) else {
        let column = |name: &str| Column::at(name, vec![name.to_owned()]);
        return Ok(DEFAULT_COLUMNS.map(column).into());
    };
    if mappings.is_empty() || !mappings.keys().all(|name| is_name(name)) {
        return Err(settings.bad(&setting::COLUMNS, "it names no column"));
    }
    if settings.is_on(&setting::CREATE_TABLE) {
        let problem = "the types of `columns` are not known, so create that table yourself";
        return Err(settings.bad(&setting::CREATE_TABLE, problem));
    }
    let columns = mappings
        .iter()
        .map(|(name, mapping)| Column::new(name, mapping, settings));
    columns.collect()
}

fn upsert_of(settings: &Settings, columns: &[Column]) -> Result<Option<Upsert>> {
    let Some(names) = settings.get(&setting::UPSERT) else {
        return Ok(None);
    };
    let mut key = Vec::new();
    for name in names {
        let Some(index) = columns.iter().position(|column| column.name == *name) else {
            return Err(settings.bad(&setting::UPSERT, format!("{name} is not one of `columns`")));
        };
        key.push(index);
    }
    if key.is_empty() {
        return Err(settings.bad(&setting::UPSERT, "it names no column"));
    }
    if let Some(setting) = setting_that_reorders(settings) {
        let problem = format!("with {setting}, an older event could arrive after a newer one");
        let hint = "set order_key to the same key, or ordering = \"sequential\"";
        return Err(settings.bad(&setting::UPSERT, problem).hint(hint));
    }
    let mut replaced: Vec<usize> = (0..columns.len()).collect();
    replaced.retain(|index| !key.contains(index));
    let is_version = |index: &usize| columns[*index].source == Source::ArrivalTime;
    let version = replaced.iter().copied().find(is_version);
    if replaced.is_empty() {
        replaced.push(key[0]);
    }
    Ok(Some(Upsert {
        key,
        replaced,
        version,
    }))
}

fn setting_that_reorders(settings: &Settings) -> Option<&'static str> {
    if settings.policy.keeps_order() {
        None
    } else if settings.policy.concurrency > 1 {
        Some("concurrency")
    } else if settings.policy.max_tries != 1 {
        Some("max_tries")
    } else {
        None
    }
}

impl Table {
    pub fn new(settings: &Settings) -> Result<Self> {
        let name = &settings.value(&setting::DB_TABLE);
        if !name.split('.').all(is_name) {
            return Err(settings.bad(&setting::DB_TABLE, "write it as TABLE or SCHEMA.TABLE"));
        }
        let columns = columns_of(settings)?;
        Ok(Self {
            name_parts: name.split('.').map(str::to_owned).collect(),
            may_create: settings.is_on(&setting::CREATE_TABLE),
            upsert: upsert_of(settings, &columns)?,
            columns,
            queue: settings.queue.to_string(),
        })
    }

    pub fn quoted_name(&self) -> String {
        quoted_list(self.name_parts.iter(), ".")
    }

    pub fn quoted_column(&self, index: usize) -> String {
        quoted(&self.columns[index].name)
    }

    pub fn quoted_columns(&self) -> String {
        quoted_list(self.columns.iter().map(|column| &column.name), ",")
    }

    /// The place of the column that holds the event's id.
    pub fn id_index(&self) -> Option<usize> {
        self.columns.iter().position(Column::is_id)
    }

    /// The start of an INSERT, up to where the rows come from.
    pub fn insert_into(&self) -> String {
        let (name, columns) = (self.quoted_name(), self.quoted_columns());
        format!("INSERT INTO {name} ({columns})")
    }

    /// The end of an INSERT in PostgreSQL and SQLite. It makes the upsert, or else passes over a
    /// row whose `id_key` is in the table already.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    pub fn on_conflict(&self, id_key: Option<&[String]>) -> String {
        let upsert = match (&self.upsert, id_key) {
            (Some(upsert), _) => upsert,
            (None, Some(key)) => {
                return format!(" ON CONFLICT ({}) DO NOTHING", quoted_list(key.iter(), ","));
            }
            (None, None) => return String::new(),
        };
        let key = upsert.key.iter().map(|index| &self.columns[*index].name);
        let mut assignments = Vec::new();
        for index in &upsert.replaced {
            let name = self.quoted_column(*index);
            assignments.push(format!("{name} = excluded.{name}"));
        }
        let mut clause = format!(
            " ON CONFLICT ({}) DO UPDATE SET {}",
            quoted_list(key, ","),
            assignments.join(", ")
        );
        if let Some(version) = upsert.version {
            let name = self.quoted_column(version);
            let old = format!("{}.{name}", self.quoted_name());
            clause += &format!(" WHERE {old} IS NULL OR {old} <= excluded.{name}");
        }
        clause
    }

    /// The values of every row, one row after another.
    pub fn values<'a>(
        &'a self,
        batch: &[&'a Event],
    ) -> std::result::Result<Vec<Value<'a>>, Failure> {
        let mut values = Vec::with_capacity(batch.len() * self.columns.len());
        let mut scratch = Scratch::default();
        for event in batch {
            scratch.record.clear();
            let record = Record::of(&self.queue, event);
            let row_start = values.len();
            for column in &self.columns {
                values.push(column.value_of(record, &mut scratch)?);
            }
            self.check_key(&values[row_start..])?;
        }
        Ok(values)
    }

    /// NULL equals nothing, so a row with it in its key would be added again at every resend.
    fn check_key(&self, row: &[Value<'_>]) -> std::result::Result<(), Failure> {
        for index in self.upsert.iter().flat_map(|upsert| &upsert.key) {
            let value = &row[*index];
            if *value == Value::Null || value.as_scalar() == Some(Value::Null) {
                let why = format!("the event has no value for {}", self.columns[*index].name);
                return Err(Failure::of_event("upsert", &why));
            }
        }
        Ok(())
    }
}
