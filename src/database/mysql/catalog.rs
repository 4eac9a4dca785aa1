//! What the server says about the table.

use std::collections::{BTreeMap, BTreeSet};

use super::engine::require_transactions;
use super::errors::{self, outage};
use super::wire::{Error, Row, Wire, malformed};
use crate::database::blame::ValueSource;
use crate::database::error::DatabaseResult;
use crate::database::fit::number::{Float, Precision};
use crate::database::fit::text::Length;
use crate::database::fit::{ColumnType, Type};
use crate::database::table::{Table, Upsert, quoted};

/// Columns go by their names in lower case, since the server ignores their case.
pub struct Catalog {
    /// The table's own name, in lower case.
    pub name: String,
    /// The statement that would create the table, in lower case. It is empty for a view, and for a
    /// user whose rights are only on some columns.
    pub definition: String,
    /// For each column of the mapping.
    pub types: Vec<ColumnType>,
    /// The columns of the mapping whose limits the fitting does not know.
    pub unchecked: BTreeSet<String>,
    /// For each column of the table.
    pub sources: BTreeMap<String, ValueSource>,
    /// By their names in lower case.
    pub unique_keys: BTreeMap<String, UniqueKey>,
    pub upsert_clause: Option<String>,
}

#[derive(Default)]
pub struct UniqueKey {
    /// An expression has an empty name.
    pub columns: BTreeSet<String>,
    /// Whether it covers only the start of some column.
    has_prefix: bool,
}

struct ColumnInfo {
    /// Such as `decimal(10,2) unsigned`.
    declaration: String,
    is_nullable: bool,
    /// Such as `auto_increment` or `stored generated`.
    extra: String,
}

impl Catalog {
    pub fn read(wire: &mut Wire, table: &Table, definition: String) -> DatabaseResult<Self> {
        let columns = read_columns(wire, table).map_err(outage)?;
        require_transactions(wire, table)?;
        let mut sources = BTreeMap::new();
        for (name, info) in &columns {
            let is_generated = info.extra.contains(" generated");
            let source = if is_generated {
                ValueSource::Derived
            } else {
                ValueSource::Default
            };
            sources.insert(name.clone(), source);
        }
        let mut types = Vec::new();
        let mut unchecked = BTreeSet::new();
        for column in &table.columns {
            let name = column.name.to_lowercase();
            let Some(info) = columns.get(&name) else {
                return Err(errors::missing_column(&column.name));
            };
            // MariaDB's JSON is text with this constraint.
            let is_json = definition.contains(&format!("check (json_valid({}))", quoted(&name)));
            let fitted = column_type(info, is_json);
            if matches!(fitted.of, Type::Text(None) | Type::Choice(_) | Type::Other) {
                unchecked.insert(name.clone());
            }
            types.push(fitted);
            sources.insert(name, column.source);
        }
        let unique_keys = read_unique_keys(wire, table).map_err(outage)?;
        let is_only_key = |upsert: &&Upsert| is_only_key(upsert, table, &unique_keys, &columns);
        let upsert = table.upsert.as_ref().filter(is_only_key);
        Ok(Self {
            name: table.name().to_lowercase(),
            definition,
            types,
            unchecked,
            sources,
            upsert_clause: upsert.map(|upsert| on_duplicate_key(upsert, table)),
            unique_keys,
        })
    }

    pub fn source_of(&self, column: &str) -> ValueSource {
        let source = self.sources.get(column);
        source.copied().unwrap_or(ValueSource::Derived)
    }
}

/// The rows of a statement that needs a right on the whole table. None, if the user lacks that.
fn rows_if_allowed(wire: &mut Wire, sql: &str) -> Result<Vec<Row>, Error> {
    match wire.rows(sql) {
        Err(Error::Server(said)) if errors::is_denied(&said) => Ok(Vec::new()),
        answer => answer,
    }
}

pub fn read_definition(wire: &mut Wire, table: &Table) -> Result<String, Error> {
    let rows = rows_if_allowed(wire, &format!("SHOW CREATE TABLE {}", table.quoted_name()))?;
    // A view's row has more columns.
    let Some([_name, definition]) = rows.first().map(Vec::as_slice) else {
        return Ok(String::new());
    };
    let definition = definition.to_lowercase();
    // The next number changes with every row.
    let words = definition.split(' ');
    let lasting: Vec<&str> = words
        .filter(|word| !word.starts_with("auto_increment="))
        .collect();
    Ok(lasting.join(" "))
}

fn read_columns(wire: &mut Wire, table: &Table) -> Result<BTreeMap<String, ColumnInfo>, Error> {
    let mut columns = BTreeMap::new();
    for row in wire.rows(&format!("SHOW COLUMNS FROM {}", table.quoted_name()))? {
        let [name, declaration, nullable, _key, _default, extra] = row.as_slice() else {
            return Err(malformed());
        };
        let info = ColumnInfo {
            declaration: declaration.clone(),
            is_nullable: nullable == "YES",
            extra: extra.to_lowercase(),
        };
        columns.insert(name.to_lowercase(), info);
    }
    Ok(columns)
}

fn read_unique_keys(wire: &mut Wire, table: &Table) -> Result<BTreeMap<String, UniqueKey>, Error> {
    let mut keys: BTreeMap<String, UniqueKey> = BTreeMap::new();
    for row in rows_if_allowed(wire, &format!("SHOW INDEX FROM {}", table.quoted_name()))? {
        let [_, non_unique, name, _, column, _, _, prefix, ..] = row.as_slice() else {
            return Err(malformed());
        };
        if non_unique == "0" {
            let key = keys.entry(name.to_lowercase()).or_default();
            key.columns.insert(column.to_lowercase());
            key.has_prefix |= !prefix.is_empty();
        }
    }
    Ok(keys)
}

/// ON DUPLICATE KEY replaces a row that shares any unique key with the new one. That is right only
/// if the upsert's key is the only one that can be shared.
fn is_only_key(
    upsert: &Upsert,
    table: &Table,
    unique_keys: &BTreeMap<String, UniqueKey>,
    columns: &BTreeMap<String, ColumnInfo>,
) -> bool {
    let name_of = |index: usize| table.columns[index].name.to_lowercase();
    let wanted: BTreeSet<String> = upsert.key.iter().copied().map(name_of).collect();
    let mapped: BTreeSet<String> = (0..table.columns.len()).map(name_of).collect();
    let is_numbered = |name: &String| {
        let info = columns.get(name).filter(|_| !mapped.contains(name));
        info.is_some_and(|info| info.extra.contains("auto_increment"))
    };
    let mut keys = unique_keys.values();
    let mut shareable = || keys.find(|key| !key.columns.iter().any(is_numbered));
    matches!((shareable(), shareable()), (Some(key), None) if key.columns == wanted && !key.has_prefix)
}

fn on_duplicate_key(upsert: &Upsert, table: &Table) -> String {
    let version = upsert.version.map(|index| table.quoted_column(index));
    let mut assignments = Vec::new();
    for index in &upsert.replaced {
        let name = table.quoted_column(*index);
        // The condition is the same before and after the version's own assignment.
        assignments.push(match &version {
            Some(version) => {
                format!("{name} = IF({version} > VALUES({version}), {name}, VALUES({name}))")
            }
            None => format!("{name} = VALUES({name})"),
        });
    }
    format!(" ON DUPLICATE KEY UPDATE {}", assignments.join(", "))
}

fn column_type(info: &ColumnInfo, is_json: bool) -> ColumnType {
    let mut words = info.declaration.split(['(', ',', ')', ' ']);
    let name = words.next().unwrap_or_default();
    let sizes: Vec<u32> = words.map_while(|word| word.parse().ok()).collect();
    let size = sizes.first().copied();
    let length = size.map(|size| size as usize);
    let precision = match sizes[..] {
        [digits, scale] => Some(Precision {
            digits: digits.into(),
            scale: scale.into(),
        }),
        _ => None,
    };
    let integer = |bits: u32| match info.declaration.contains(" unsigned") {
        true => Type::unsigned(bits),
        false => Type::signed(bits),
    };
    let of = match name {
        _ if is_json => Type::Json,
        "json" => Type::BinaryJson,
        "char" => Type::Text(length.map(Length::PaddedChars)),
        "varchar" => Type::Text(length.map(Length::Chars)),
        "tinytext" | "text" | "mediumtext" | "longtext" => Type::Text(None),
        "binary" => Type::Bytes(length),
        "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => Type::Bytes(None),
        // This is what `boolean` stands for.
        "tinyint" if size == Some(1) => Type::BooleanOr(integer(8).into()),
        "bit" if size == Some(1) => Type::Boolean,
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "bit" => Type::ANY_INTEGER,
        "year" => Type::Year,
        "decimal" => Type::Numeric(precision),
        "float" => Type::Float(Float::Single, precision),
        "double" => Type::Float(Float::Double, precision),
        "datetime" | "timestamp" => Type::Timestamp(size.unwrap_or(0)),
        "date" => Type::Date,
        "time" => Type::Time(size.unwrap_or(0)),
        "enum" | "set" => Type::Choice(info.declaration.clone()),
        _ => Type::Other,
    };
    // For NULL, these would get the time of the insert and the next number.
    let is_required =
        (name == "timestamp" && !info.is_nullable) || info.extra.contains("auto_increment");
    ColumnType { of, is_required }
}
