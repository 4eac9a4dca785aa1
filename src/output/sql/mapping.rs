//! The table that the settings name, and the rows that events become.

use super::column::{ColumnMapping, Scratch};
use crate::config::{Key, Settings, setting};
use crate::database::blame::ValueSource;
use crate::database::fit::value::Value;
use crate::database::table::{Column, Table, Upsert};
use crate::error::Result;
use crate::event::{Event, Record};
use crate::output::outcome::Failure;

const DEFAULT_COLUMNS: [&str; 3] = ["id", "enqueued_at", "payload"];

/// An event's value for each column, or why it has none.
pub type Row<'a> = std::result::Result<Vec<Value<'a>>, Failure>;

pub struct Mapping {
    pub table: Table,
    /// One for each of the table's columns.
    columns: Vec<ColumnMapping>,
    queue: String,
}

impl Mapping {
    pub fn new(settings: &Settings) -> Result<Self> {
        let name = &settings.value(&setting::DB_TABLE);
        if !name.split('.').all(is_name) {
            return Err(settings.bad(&setting::DB_TABLE, "write it as TABLE or SCHEMA.TABLE"));
        }
        let mappings = columns_of(settings)?;
        let columns: Vec<Column> = mappings.iter().map(|it| it.column.clone()).collect();
        Ok(Self {
            table: Table {
                name_parts: name.split('.').map(str::to_owned).collect(),
                may_create: settings.is_on(&setting::CREATE_TABLE),
                upsert: upsert_of(settings, &columns)?,
                columns,
            },
            columns: mappings,
            queue: settings.queue.to_string(),
        })
    }

    pub fn rows<'a>(&'a self, batch: &[&'a Event]) -> Vec<Row<'a>> {
        let mut scratch = Scratch::default();
        batch
            .iter()
            .map(|event| self.row(event, &mut scratch))
            .collect()
    }

    fn row<'a>(&'a self, event: &'a Event, scratch: &mut Scratch) -> Row<'a> {
        scratch.record.clear();
        let record = Record::of(&self.queue, event);
        let mut values = Vec::with_capacity(self.columns.len());
        for column in &self.columns {
            values.push(column.value_of(record, scratch)?);
        }
        for index in self.table.upsert.iter().flat_map(|upsert| &upsert.key) {
            let value = &values[*index];
            if *value == Value::Null || value.as_scalar() == Some(Value::Null) {
                return Err(lacks_key(&self.table.columns[*index]));
            }
        }
        Ok(values)
    }
}

/// NULL equals nothing, so a row with it in its key would be added again at every resend. Nor
/// is it higher or lower than any version.
pub fn lacks_key(column: &Column) -> Failure {
    Failure::of_event(
        "upsert",
        &format!("the event has no value for {}", column.name),
    )
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains('\0')
}

fn columns_of(settings: &Settings) -> Result<Vec<ColumnMapping>> {
    let Some(mappings) = settings.get(&setting::COLUMNS) else {
        let column = |name: &str| ColumnMapping::at(name, vec![name.to_owned()]);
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
        .map(|(name, mapping)| ColumnMapping::new(name, mapping, settings));
    columns.collect()
}

fn upsert_of(settings: &Settings, columns: &[Column]) -> Result<Option<Upsert>> {
    let Some(names) = settings.get(&setting::UPSERT) else {
        if settings.has(&setting::UPSERT_VERSION) {
            return Err(settings.bad(
                &setting::UPSERT_VERSION,
                "it has no effect without `upsert`",
            ));
        }
        return Ok(None);
    };
    let place_of = |name: &str, setting: Key| {
        let place = columns.iter().position(|column| column.name == name);
        place.ok_or_else(|| settings.bad(setting, format!("{name} is not one of `columns`")))
    };
    let mut key = Vec::new();
    for name in names {
        key.push(place_of(name, &setting::UPSERT)?);
    }
    if key.is_empty() {
        return Err(settings.bad(&setting::UPSERT, "it names no column"));
    }
    let mut replaced: Vec<usize> = (0..columns.len()).collect();
    replaced.retain(|index| !key.contains(index));
    let is_arrival_time = |index: &usize| columns[*index].source == ValueSource::ArrivalTime;
    let version = match settings.get(&setting::UPSERT_VERSION) {
        Some(name) => {
            let version = place_of(name, &setting::UPSERT_VERSION)?;
            if key.contains(&version)
                || columns[version].source == ValueSource::Uniform && !columns[version].is_id
            {
                let problem = format!("{name} is the same for every event of a row");
                return Err(settings.bad(&setting::UPSERT_VERSION, problem));
            }
            Some(version)
        }
        None => replaced.iter().copied().find(is_arrival_time),
    };
    if replaced.is_empty() {
        replaced.push(key[0]);
    }
    Ok(Some(Upsert {
        key,
        replaced,
        version,
    }))
}
