//! Whose fault an error of the driver's is.
//!
//! ODBC has no field for the column that an error is about, so a refused row may as well be the
//! fault of a default or of the mapping. Such an error is unexplained, and sending other rows
//! settles it. An error that is not known here is an outage.

use super::dialect::Dialect;
use crate::database::error::{DatabaseError, Key, Kind, Verdict};
use crate::sys::odbc::Diagnostic;

/// MySQL's native error for a value that was cut. Its SQLSTATE is that of a mere warning.
const MYSQL_TRUNCATED: i32 = 1265;

fn failure(verdict: Verdict, said: Diagnostic) -> DatabaseError {
    DatabaseError::new(verdict, format!("sql:{}", said.state), said.message)
}

pub fn outage(said: Diagnostic) -> DatabaseError {
    failure(Verdict::Unavailable, said)
}

/// Whether a warning says that a value was changed, or was refused after all.
pub fn is_about_a_value(said: &Diagnostic, dialect: Dialect) -> bool {
    matches!(said.state.as_str(), "01004" | "01S07")
        || (dialect == Dialect::Mysql && said.native == MYSQL_TRUNCATED)
}

/// Drivers give many errors only the SQLSTATE HY000 or 42000, and then the database's own number tells.
fn is_number_about_a_row(native: i32, dialect: Dialect) -> bool {
    match dialect {
        // A trigger that rolled back; text that is too long; a conversion; JSON; THROW or RAISERROR.
        Dialect::SqlServer => matches!(native, 3609 | 2628 | 8152 | 8114 | 8115 | 13609 | 50000..),
        // NULL; too large; not a number; a CHECK; a foreign key; no partition; RAISE_APPLICATION_ERROR.
        Dialect::Oracle => matches!(
            native,
            1400 | 1407 | 1438 | 12899 | 1722 | 2290 | 2291 | 14400 | 20000..=20999
        ),
        // A trigger's SIGNAL, which may have any SQLSTATE.
        Dialect::Db2 => native == -438,
        // A bad value; no partition; SIGNAL; a CHECK.
        Dialect::Mysql => matches!(native, 1366 | 1526 | 1644 | 3819),
        Dialect::Postgres | Dialect::Unknown => false,
    }
}

fn is_about_a_row(said: &Diagnostic, dialect: Dialect) -> bool {
    // Bad data, a constraint, a view's CHECK OPTION, and what triggers raise.
    let classes = ["22", "23", "44", "45", "P0"];
    classes.iter().any(|class| said.state.starts_with(class))
        || is_number_about_a_row(said.native, dialect)
        || is_about_a_value(said, dialect)
}

fn is_duplicate(said: &Diagnostic, dialect: Dialect) -> bool {
    match dialect {
        Dialect::SqlServer => matches!(said.native, 2601 | 2627),
        Dialect::Oracle => said.native == 1,
        Dialect::Mysql => said.native == 1062,
        Dialect::Db2 | Dialect::Postgres | Dialect::Unknown => said.state == "23505",
    }
}

pub fn refusal(said: Diagnostic, dialect: Dialect) -> DatabaseError {
    if is_duplicate(&said, dialect) {
        failure(Verdict::Unexplained, said).of_kind(Kind::Duplicate(Key::Unknown))
    } else if is_about_a_row(&said, dialect) {
        failure(Verdict::Unexplained, said)
    } else {
        outage(said)
    }
}

pub fn lacks_unicode(said: Option<Diagnostic>) -> DatabaseError {
    let what = "a test of Unicode text failed; add CHARSET=utf8mb4 to the connection string";
    DatabaseError::new(Verdict::Unavailable, "sql:22021", what)
        .because(said.map(|said| said.message))
}

pub fn commit_failure(said: Diagnostic) -> DatabaseError {
    let verdict = match said.state.as_str() {
        // A constraint that is checked only now.
        state if state.starts_with("23") || state == "40002" => Verdict::Unexplained,
        // A conflict with another transaction.
        "40001" => Verdict::Unavailable,
        _ => Verdict::InDoubt,
    };
    failure(verdict, said)
}
