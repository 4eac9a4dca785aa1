//! Whose fault an error of the driver's is.
//!
//! ODBC has no field for the column that an error is about, so a refused row may as well be the
//! fault of a default or of the mapping. Such an error is unexplained, and sending other rows
//! settles it. An error that is not known here is an outage.

use crate::output::sql::portable::{Cause, Refusal};
use crate::output::{Class, Failure};
use crate::sys::odbc::Diagnostic;

/// The native errors for a duplicate, where the SQLSTATE is only 23000: Oracle's, MySQL's, and SQL Server's two.
const DUPLICATE: [i32; 4] = [1, 1062, 2601, 2627];
/// MySQL's native error for a value that was cut. Its SQLSTATE is that of a mere warning.
const MYSQL_TRUNCATED: i32 = 1265;

/// Native errors about a row, whose SQLSTATE says nothing: MySQL's for a bad value and for a CHECK,
/// SQL Server's for text that is too long and for THROW or RAISERROR, and Oracle's for a value
/// that is too large and for a CHECK.
const ABOUT_A_ROW: [i32; 8] = [1366, 3819, 2628, 8152, 50000, 1438, 12899, 2290];

fn failure(class: Class, said: Diagnostic) -> Failure {
    Failure::new(class, format!("sql:{}", said.state), said.message)
}

pub fn outage(said: Diagnostic) -> Failure {
    failure(Class::Unavailable, said)
}

/// Whether a warning says that a value was changed, or was refused after all.
pub fn is_about_a_value(said: &Diagnostic) -> bool {
    matches!(said.state.as_str(), "01004" | "01S07") || said.native == MYSQL_TRUNCATED
}

fn is_about_a_row(said: &Diagnostic) -> bool {
    // Bad data, a constraint, a view's CHECK OPTION, and what triggers raise.
    let classes = ["22", "23", "44", "45", "P0"];
    let is_vague = matches!(said.state.as_str(), "HY000" | "42000");
    classes.iter().any(|class| said.state.starts_with(class))
        || (is_vague && ABOUT_A_ROW.contains(&said.native))
        || is_about_a_value(said)
}

pub fn refusal(said: Diagnostic) -> Refusal {
    let cause = match said.state.as_str() {
        "23505" => Cause::Duplicate,
        "23000" if DUPLICATE.contains(&said.native) => Cause::Duplicate,
        _ => Cause::Other,
    };
    let class = if is_about_a_row(&said) {
        Class::Unexplained
    } else {
        Class::Unavailable
    };
    Refusal {
        failure: failure(class, said),
        cause,
    }
}

/// Some drivers would end the text there.
pub fn has_nul() -> Refusal {
    Refusal {
        failure: Failure::new(
            Class::Rejected,
            "sql:22021",
            "a text has a NUL character in it",
        ),
        cause: Cause::Other,
    }
}

pub fn lacks_unicode(said: Option<Diagnostic>) -> Failure {
    let what = "a test of Unicode text failed; add CHARSET=utf8mb4 to the connection string";
    Failure::new(Class::Unavailable, "sql:22021", what).because(said.map(|said| said.message))
}

pub fn commit_failure(said: Diagnostic) -> Failure {
    let class = match said.state.as_str() {
        // A constraint that is checked only now.
        state if state.starts_with("23") || state == "40002" => Class::Unexplained,
        // A conflict with another transaction.
        "40001" => Class::Unavailable,
        _ => Class::InDoubt,
    };
    failure(class, said)
}
