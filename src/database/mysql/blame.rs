//! Whose fault an error of the server's is.
//!
//! Only what is surely a row's fault and what is surely the server's is listed. The rest is unexplained.
//! A row's faults go by the error's number, since the SQLSTATE misleads: a value that was cut is 01000.

use super::catalog::Catalog;
use super::errors::is_denied;
use super::wire::ServerError;
use crate::database::blame::{ValueSource, verdict_of_constraint, verdict_of_value};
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
/// The SQLSTATE class that is left to the authors of triggers, who may give it any number.
const USER_DEFINED: &str = "45";
/// The connection; a read-only transaction; the login; a deadlock; an interruption; memory.
const SERVER_STATES: [&str; 6] = ["08", "25", "28", "40", "70", "HY001"];
/// Those with no SQLSTATE of their own: a full disk, an engine or a table; a lock; a quota; a
/// read-only server; a table that is being altered; a time limit.
const SERVER_NUMBERS: [u16; 9] = [1021, 1030, 1114, 1205, 1226, 1290, 1836, 1412, 3024];
/// A missing table or column; a column with no default; spent automatic numbers.
const TABLE_NUMBERS: [u16; 5] = [1146, 1054, 1364, 167, 1467];

/// Whether a warning says that a value was changed on its way into a column that only the server can
/// judge. What the server rounds in a column that it computes is the table's own business.
pub fn tells_of_a_change(warning: &ServerError, catalog: &Catalog) -> bool {
    let message = warning.message.to_lowercase();
    BAD_VALUE.contains(&warning.number) && catalog.unchecked.contains(column_name(&message))
}

fn is_about_the_server(said: &ServerError) -> bool {
    SERVER_NUMBERS.contains(&said.number)
        || SERVER_STATES
            .iter()
            .any(|state| said.state.starts_with(state))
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
        _ if said.state.starts_with(USER_DEFINED) => Verdict::Unexplained,
        // A trigger that raises a data error on purpose has judged the row.
        SIGNAL if said.state.starts_with("22") || said.state.starts_with("23") => Verdict::Rejected,
        _ if is_about_the_server(said) => Verdict::Unavailable,
        // It may be about some other table, which the trigger writes to for this row alone.
        _ if is_in_trigger => Verdict::Unexplained,
        number if TABLE_NUMBERS.contains(&number) || is_denied(said) => Verdict::Unavailable,
        _ if is_duplicate => verdict_of_constraint(&key_sources(&message, catalog)),
        _ if is_constraint => verdict_of_constraint(&constraint_sources(&message, catalog)),
        number if BAD_VALUE.contains(&number) => {
            verdict_of_value(catalog.source_of(column_name(&message)))
        }
        _ => Verdict::Unexplained,
    };
    let quotes_id = matches!(id, Some(Cell::Text(id)) if message.contains(&**id));
    let is_elsewhere = is_in_trigger || names_another_table(&message, catalog);
    let kind = if is_duplicate && quotes_id && !is_elsewhere {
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
fn column_name(message: &str) -> &str {
    let name = match message.rsplit_once("for column ") {
        Some((_, rest)) => rest,
        None => message.strip_prefix("column ").unwrap_or_default(),
    };
    leading_name(name)
}

/// MySQL names a key with its table, as in `for key 'log.PRIMARY'`. MariaDB does not.
fn names_another_table(message: &str, catalog: &Catalog) -> bool {
    let (_, key) = message.rsplit_once(" for key '").unwrap_or_default();
    key.rsplit_once('.')
        .is_some_and(|(table, _)| table != catalog.name)
}

/// For `Duplicate entry '7' for key 'number'`.
fn key_sources(message: &str, catalog: &Catalog) -> Vec<ValueSource> {
    let (_, name) = message.rsplit_once(" for key ").unwrap_or_default();
    let key = catalog.unique_keys.get(leading_name(name));
    let key = key.filter(|_| !names_another_table(message, catalog));
    let columns = key.into_iter().flat_map(|key| &key.columns);
    columns.map(|column| catalog.source_of(column)).collect()
}

/// For a message that names a CHECK or a foreign key.
fn constraint_sources(message: &str, catalog: &Catalog) -> Vec<ValueSource> {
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
