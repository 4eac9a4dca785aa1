//! The table that rows go into, and the SQL that names it.

use super::blame::ValueSource;

pub struct Table {
    /// The table's name, after its schema's if that is given.
    pub name_parts: Vec<String>,
    pub may_create: bool,
    pub columns: Vec<Column>,
    pub upsert: Option<Upsert>,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub source: ValueSource,
    /// Whether it holds the event's id, by which a resend is known.
    pub is_id: bool,
}

/// How an event replaces a row. The numbers are places in `Table::columns`.
pub struct Upsert {
    pub key: Vec<usize>,
    /// The columns that get the new event's values. There is at least one.
    pub replaced: Vec<usize>,
    /// A row with a higher value in this column is left alone.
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

impl Table {
    /// Without its schema's.
    pub fn name(&self) -> &str {
        self.name_parts.last().map_or("", String::as_str)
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
        self.columns.iter().position(|column| column.is_id)
    }

    pub fn is_in_upsert_key(&self, column: usize) -> bool {
        self.upsert
            .as_ref()
            .is_some_and(|upsert| upsert.key.contains(&column))
    }

    pub fn is_version(&self, column: usize) -> bool {
        self.upsert
            .as_ref()
            .is_some_and(|upsert| upsert.version == Some(column))
    }

    /// The start of an INSERT, up to where the rows come from.
    pub fn insert_into(&self) -> String {
        let (name, columns) = (self.quoted_name(), self.quoted_columns());
        format!("INSERT INTO {name} ({columns})")
    }

    /// The end of an INSERT in PostgreSQL and SQLite. It makes the upsert, or else passes over a
    /// row whose `id_key` is in the table already.
    /// `collation` is for comparing versions, and may be empty.
    pub fn on_conflict(&self, id_key: Option<&[String]>, collation: &str) -> String {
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
            clause += &format!(" WHERE {old} IS NULL OR {old} <= excluded.{name}{collation}");
        }
        clause
    }
}
