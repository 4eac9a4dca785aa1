//! Whose fault an error of the server's is.
//!
//! It goes by the error's number, since the SQLSTATE misleads: a value that was cut is 01000. A
//! number that is not known here is an outage.

use super::catalog::Catalog;
use super::errors::is_denied;
use super::wire::ServerError;
use crate::database::blame::{Source, verdict_of_constraint, verdict_of_value};
use crate::database::error::{DatabaseError, Key, Kind, Verdict};
use crate::database::fit::cell::Cell;
use crate::database::table::quoted;

const DUPLICATE: [u16; 2] = [1062, 1586];
const FOREIGN_KEY: u16 = 1452;
/// MySQL's and MariaDB's.
const CHECK: [u16; 2] = [3819, 4025];
const SIGNAL: u16 = 1644;
/// MariaDB's note that an error arose inside a trigger or a function.
const STACK_TRACE: u16 = 4094;
/// A value that its column does not take: null, out of range, cut, not a time, of another type or
/// character set, too long, or not JSON.
const BAD_VALUE: [u16; 8] = [1048, 1264, 1265, 1292, 1366, 1367, 1406, 3140];
/// One row may draw these, or every row.
#[rustfmt::skip]
const AMBIGUOUS: &[u16] = &[
    // Too large a row; no partition; a view's CHECK OPTION.
    1118, 1526, 1591, 1369,
    // A key or a foreign key that is not named, or is another table's.
    1216, 1217, 1451, 1761, 1762, 1859,
    // An expression's division by zero, overflow, or conversion.
    1365, 1411, 1441, 1690, 1916, 1917, 1918,
    // Text that a character set or a collation cannot take.
    1267, 1300, 1977, 3854,
    // Geometry.
    1416, 3037, 3643,
    // JSON that a function cannot read, or that is nested too deeply.
    3141, 3146, 3156, 3157, 4037, 4038,
    // A value that does not fit an index on an expression.
    3751, 3752, 3903, 3904, 3905, 3906, 3907,
];

pub fn is_about_a_value(said: &ServerError) -> bool {
    BAD_VALUE.contains(&said.number)
}

/// For an error of a statement that has rows in it. `warnings` are those that came with it, and
/// `id` is that of its first row.
pub fn refusal(
    said: &ServerError,
    warnings: &[ServerError],
    catalog: &Catalog,
    id: Option<&Cell<'_>>,
) -> DatabaseError {
    let is_in_trigger = warnings.iter().any(|note| note.number == STACK_TRACE);
    let message = said.message.to_lowercase();
    let is_duplicate = DUPLICATE.contains(&said.number);
    let is_constraint = said.number == FOREIGN_KEY || CHECK.contains(&said.number);
    let verdict = match said.number {
        // A trigger that raises a data error on purpose has judged the row.
        SIGNAL if said.state.starts_with("22") || said.state.starts_with("23") => Verdict::Rejected,
        number if number == SIGNAL || AMBIGUOUS.contains(&number) => Verdict::Unexplained,
        _ if !is_duplicate && !is_constraint && !is_about_a_value(said) => Verdict::Unavailable,
        // It may be about some other table that the trigger wrote to.
        _ if is_in_trigger => Verdict::Unexplained,
        _ if is_duplicate => verdict_of_constraint(&key_sources(&message, catalog)),
        _ if is_constraint => verdict_of_constraint(&constraint_sources(&message, catalog)),
        _ => verdict_of_value(column_source(&message, catalog)),
    };
    let quotes_id = matches!(id, Some(Cell::Text(id)) if message.contains(&**id));
    let kind = if is_duplicate && quotes_id && !is_in_trigger {
        Kind::Duplicate(Key::LikelyId)
    } else if is_duplicate {
        Kind::Duplicate(Key::Unknown)
    } else if is_denied(said) {
        Kind::Denied
    } else {
        Kind::Other
    };
    DatabaseError::new(verdict, format!("sql:{}", said.number), &said.message).of_kind(kind)
}

/// The name that `text` begins with, without its quotes and its table.
fn leading_name(text: &str) -> &str {
    let qualified = match text.strip_prefix('\'') {
        Some(rest) => rest.split('\'').next(),
        None => text
            .split("` ")
            .next()
            .and_then(|name| name.split("\" ").next()),
    };
    let name = qualified.unwrap_or_default().rsplit('.').next();
    name.unwrap_or_default().trim_matches(['`', '"'])
}

/// For a message such as `Data too long for column 'who' at row 1`. A value that it quotes comes
/// before the name.
fn column_source(message: &str, catalog: &Catalog) -> Source {
    let name = match message.rsplit_once("for column ") {
        Some((_, rest)) => rest,
        None => message.strip_prefix("column ").unwrap_or_default(),
    };
    catalog.source_of(leading_name(name))
}

/// For `Duplicate entry '7' for key 'number'`.
fn key_sources(message: &str, catalog: &Catalog) -> Vec<Source> {
    let (_, name) = message.rsplit_once(" for key ").unwrap_or_default();
    let key = catalog.unique_keys.get(leading_name(name));
    let columns = key.into_iter().flat_map(|key| &key.columns);
    columns.map(|column| catalog.source_of(column)).collect()
}

/// For a message that names a CHECK or a foreign key.
fn constraint_sources(message: &str, catalog: &Catalog) -> Vec<Source> {
    let (_, rest) = message.rsplit_once("constraint ").unwrap_or_default();
    let name = quoted(leading_name(rest));
    // MariaDB names a CHECK that is part of a column's line after that column.
    let starts = [format!("constraint {name} "), format!("{name} ")];
    let lines = catalog.definition.lines().map(str::trim_start);
    let found = starts.iter().find_map(|start| {
        let mut lines = lines.clone();
        lines.find_map(|line| line.strip_prefix(start))
    });
    let own_part = found.and_then(|line| line.split(" references ").next());
    let mut sources = Vec::new();
    for (column, source) in &catalog.sources {
        // Inside a CHECK, MySQL keeps backquotes whatever the `sql_mode`.
        let spellings = [quoted(column), format!("`{}`", column.replace('`', "``"))];
        if own_part.is_some_and(|text| spellings.iter().any(|name| text.contains(name))) {
            sources.push(*source);
        }
    }
    sources
}
