//! Whose fault an error of the driver's is.
//!
//! ODBC has no field for the column that an error is about, so a refused row may as well be the
//! fault of a default or of the mapping. Such an error is unexplained, and sending other rows
//! settles it. So is any error that is not surely an outage.

use super::dialect::Dialect;
use crate::database::error::{DatabaseError, Key, Kind, Verdict};
use crate::sys::odbc::Diagnostic;

/// The connection; a read-only transaction; the login; a conflict; a missing table, column or right;
/// the server's resources; a lock; an interruption; memory; a timeout; the driver manager.
const OUTAGE_STATES: [&str; 16] = [
    "08", "25", "28", "40", "42S", "42501", "53", "55P03", "57", "58", "70", "HY001", "HY008",
    "HY013", "HYT", "IM",
];

/// MySQL's error for a value that does not fit. Its SQLSTATE is that of a mere warning, so the driver reports a success.
const MYSQL_TRUNCATED: i32 = 1265;

fn failure(verdict: Verdict, said: Diagnostic) -> DatabaseError {
    DatabaseError::new(verdict, format!("sql:{}", said.state), said.message)
}

pub fn outage(said: Diagnostic) -> DatabaseError {
    failure(Verdict::Unavailable, said)
}

/// Whether a warning says that a value was cut, or was refused after all.
pub fn is_about_a_value(said: &Diagnostic, dialect: Dialect) -> bool {
    matches!(said.state.as_str(), "01004" | "01S07")
        || (dialect == Dialect::Mysql && said.native == MYSQL_TRUNCATED)
}

/// Drivers give many errors only the SQLSTATE HY000 or 42000, and then the database's own number tells.
/// Each list has waits for a lock, a lack of space, and a server that takes no writes.
fn is_outage(said: &Diagnostic, dialect: Dialect) -> bool {
    let numbers: &[i32] = match dialect {
        Dialect::SqlServer => &[1222, 1105, 9002, 3906],
        Dialect::Oracle => &[54, 60, 30006, 1653, 1654, 16000],
        Dialect::Mysql => &[1205, 1021, 1114, 1290, 1836],
        Dialect::Db2 | Dialect::Postgres | Dialect::Unknown => &[],
    };
    numbers.contains(&said.native)
        || OUTAGE_STATES
            .iter()
            .any(|state| said.state.starts_with(state))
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
    } else if is_outage(&said, dialect) {
        outage(said)
    } else {
        failure(Verdict::Unexplained, said)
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
