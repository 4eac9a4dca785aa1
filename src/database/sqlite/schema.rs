//! What SQLite says about the table.

use std::collections::BTreeMap;

use rusqlite::{Connection, OptionalExtension};

use super::affinity::ColumnType;
use crate::database::blame::ValueSource;
use crate::database::table::{Table, quoted};

pub struct Schema {
    pub name: String,
    /// The statement that created it, in lower case.
    pub definition: String,
    pub is_view: bool,
    pub has_triggers: bool,
    /// For each column of the mapping.
    pub types: Vec<ColumnType>,
    /// For each column of the table, by its name in lower case.
    pub sources: BTreeMap<String, ValueSource>,
    /// The columns of the smallest unique key that includes the event's id.
    pub id_key: Option<Vec<String>>,
    /// The columns of all its foreign keys together.
    pub foreign_columns: Vec<String>,
}

struct ColumnInfo {
    name: String,
    declared_type: String,
    is_in_primary_key: bool,
    is_generated: bool,
}

impl Schema {
    /// A table or column that does not exist is left for the INSERT to report.
    pub fn read(connection: &Connection, table: &Table) -> rusqlite::Result<Self> {
        let name = table.name();
        let kind = "SELECT type = 'view', strict FROM pragma_table_list(?)";
        let kind = connection.query_row(kind, [name], |row| Ok((row.get(0)?, row.get(1)?)));
        let (is_view, is_strict) = kind.optional()?.unwrap_or((false, false));
        let definition =
            "SELECT lower(sql) FROM sqlite_schema WHERE name = ? COLLATE NOCASE AND type = 'table'";
        let triggers =
            "SELECT name FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND type = 'trigger'";
        let foreign_columns = format!("SELECT {} FROM pragma_foreign_key_list(?)", quoted("from"));
        let columns = read_columns(connection, name)?;
        // A primary key that needs no index is the rowid.
        let key_index = "SELECT name FROM pragma_index_list(?) WHERE origin = 'pk'";
        let is_key_rowid = texts(connection, key_index, name)?.is_empty();

        let mut types = Vec::new();
        for mapped in &table.columns {
            let info = columns
                .iter()
                .find(|info| info.name.eq_ignore_ascii_case(&mapped.name));
            types.push(match info {
                Some(info) if info.is_in_primary_key && is_key_rowid => ColumnType::ROWID,
                Some(info) if is_strict => ColumnType::strict(&info.declared_type),
                Some(info) => ColumnType::ordinary(&info.declared_type),
                None => ColumnType::ordinary(""),
            });
        }
        Ok(Self {
            name: name.to_ascii_lowercase(),
            definition: texts(connection, definition, name)?.concat(),
            is_view,
            has_triggers: !texts(connection, triggers, name)?.is_empty(),
            types,
            sources: sources_of(&columns, table),
            id_key: read_id_key(connection, name, table)?,
            foreign_columns: texts(connection, &foreign_columns, name)?,
        })
    }

    pub fn source_of(&self, column: &str) -> ValueSource {
        let source = self.sources.get(&column.to_ascii_lowercase());
        source.copied().unwrap_or(ValueSource::Derived)
    }
}

fn texts(connection: &Connection, sql: &str, parameter: &str) -> rusqlite::Result<Vec<String>> {
    let mut statement = connection.prepare(sql)?;
    statement
        .query_map([parameter], |row| row.get(0))?
        .collect()
}

fn read_columns(connection: &Connection, table: &str) -> rusqlite::Result<Vec<ColumnInfo>> {
    let sql = "SELECT name, type, pk > 0, hidden > 0 FROM pragma_table_xinfo(?)";
    let mut statement = connection.prepare(sql)?;
    let rows = statement.query_map([table], |row| {
        Ok(ColumnInfo {
            name: row.get(0)?,
            declared_type: row.get(1)?,
            is_in_primary_key: row.get(2)?,
            is_generated: row.get(3)?,
        })
    })?;
    rows.collect()
}

fn sources_of(columns: &[ColumnInfo], table: &Table) -> BTreeMap<String, ValueSource> {
    let mut sources = BTreeMap::new();
    for info in columns {
        let source = if info.is_generated {
            ValueSource::Derived
        } else {
            ValueSource::Default
        };
        sources.insert(info.name.to_ascii_lowercase(), source);
    }
    for mapped in &table.columns {
        sources.insert(mapped.name.to_ascii_lowercase(), mapped.source);
    }
    sources
}

fn read_id_key(
    connection: &Connection,
    name: &str,
    table: &Table,
) -> rusqlite::Result<Option<Vec<String>>> {
    let is_id = |name: &String| {
        let mut ids = table.columns.iter().filter(|column| column.is_id);
        ids.any(|id| id.name.eq_ignore_ascii_case(name))
    };
    // An expression in an index has no name.
    let plain_unique_indexes = r#"
        SELECT name FROM pragma_index_list(?) AS list
        WHERE "unique" AND NOT partial
          AND NOT EXISTS (SELECT 1 FROM pragma_index_info(list.name) AS info WHERE info.name IS NULL)"#;
    let mut keys = Vec::new();
    for index in texts(connection, plain_unique_indexes, name)? {
        let key = texts(connection, "SELECT name FROM pragma_index_info(?)", &index)?;
        if key.iter().any(is_id) {
            keys.push(key);
        }
    }
    Ok(keys.into_iter().min_by_key(Vec::len))
}
