//! Whose fault an error of the server's is.
//!
//! It goes by the error's number, since the SQLSTATE misleads: a value that was cut is 01000. A
//! number that is not known here is an outage.

use std::io::ErrorKind;

use super::catalog::Catalog;
use super::wire::{Error, ServerError};
use crate::net::tls;
use crate::output::sql::portable::convert::{NOT_NULL, WRONG_TYPE};
use crate::output::sql::portable::{Cause, Refusal, timed_out};
use crate::output::sql::shared::blame::{Source, class_of_constraint, class_of_value};
use crate::output::sql::shared::fit::{OUT_OF_RANGE, TOO_LONG};
use crate::output::sql::shared::table::quoted;
use crate::output::{Class, Failure};

/// The server's own number for a feature that a table's engine lacks.
pub const NO_TRANSACTIONS: &str = "sql:1178";

const DEADLOCK: u16 = 1213;
const DUPLICATE: [u16; 2] = [1062, 1586];
const FOREIGN_KEY: u16 = 1452;
/// MySQL's and MariaDB's.
const CHECK: [u16; 2] = [3819, 4025];
/// On a table, and on a column.
const DENIED: [u16; 2] = [1142, 1143];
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

/// The number that the server would give for what `convert` refuses.
pub fn number_for(sqlstate: &str) -> &'static str {
    match sqlstate {
        NOT_NULL => "1048",
        OUT_OF_RANGE => "1264",
        WRONG_TYPE => "1366",
        TOO_LONG => "1406",
        _ => "1292",
    }
}

pub fn failure(class: Class, why: Error) -> Failure {
    match why {
        Error::Server(said) => Failure::new(class, format!("sql:{}", said.number), said.message),
        Error::Io(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            timed_out(class)
        }
        Error::Io(cause) => {
            Failure::new(class, "net:closed", "the connection ended").because([cause.to_string()])
        }
    }
}

pub fn outage(why: Error) -> Failure {
    failure(Class::Unavailable, why)
}

/// For an error that came before the login was done.
pub fn unreachable(why: Error) -> Failure {
    let (code, reason) = match why {
        Error::Io(cause) if let Some(reason) = tls::explain(&cause, "ca_file") => {
            ("net:tls", reason)
        }
        Error::Io(cause)
            if !matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) =>
        {
            ("net:connect", cause.to_string())
        }
        why => return outage(why),
    };
    Failure::new(Class::Unavailable, code, "cannot connect").because([reason])
}

pub fn is_missing_table(failure: &Failure) -> bool {
    failure.code == "sql:1146"
}

pub fn missing_column(name: &str) -> Failure {
    let what = format!("the table has no column {name}");
    Failure::new(Class::Unavailable, "sql:1054", what)
}

pub fn too_large(limit: usize) -> Refusal {
    let what = format!("the row is larger than the server's max_allowed_packet of {limit} bytes");
    other(Failure::new(Class::Rejected, "sql:1153", what))
}

pub fn other(failure: Failure) -> Refusal {
    Refusal {
        failure,
        cause: Cause::Other,
    }
}

pub fn is_denied(said: &ServerError) -> bool {
    DENIED.contains(&said.number)
}

pub fn is_about_a_value(said: &ServerError) -> bool {
    BAD_VALUE.contains(&said.number)
}

/// Whether an answer to COMMIT says for certain that nothing was stored. A cluster gives this one
/// when another node has changed the same rows.
pub fn is_rolled_back(why: &Error) -> bool {
    matches!(why, Error::Server(said) if said.number == DEADLOCK)
}

/// For an error of a statement that has rows in it. `warnings` are those that came with it.
pub fn refusal(said: &ServerError, warnings: &[ServerError], catalog: &Catalog) -> Refusal {
    let is_in_trigger = warnings.iter().any(|note| note.number == STACK_TRACE);
    let message = said.message.to_lowercase();
    let is_duplicate = DUPLICATE.contains(&said.number);
    let is_constraint = said.number == FOREIGN_KEY || CHECK.contains(&said.number);
    let class = match said.number {
        // A trigger that raises a data error on purpose has judged the row.
        SIGNAL if said.state.starts_with("22") || said.state.starts_with("23") => Class::Rejected,
        number if number == SIGNAL || AMBIGUOUS.contains(&number) => Class::Unexplained,
        _ if !is_duplicate && !is_constraint && !is_about_a_value(said) => Class::Unavailable,
        // It may be about some other table that the trigger wrote to.
        _ if is_in_trigger => Class::Unexplained,
        _ if is_duplicate => class_of_constraint(&key_sources(&message, catalog)),
        _ if is_constraint => class_of_constraint(&constraint_sources(&message, catalog)),
        _ => class_of_value(column_source(&message, catalog)),
    };
    let cause = if is_duplicate {
        Cause::Duplicate
    } else if is_denied(said) {
        Cause::Denied
    } else {
        Cause::Other
    };
    let failure = Failure::new(class, format!("sql:{}", said.number), &said.message);
    Refusal { failure, cause }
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
