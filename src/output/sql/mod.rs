//! The outputs that insert rows.
//!
//! `shared` maps events to rows and makes an output of any database. `portable` runs the
//! transactions of those that are reached with standard SQL. Each of the rest is one database.

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "odbc")]
mod odbc;
#[cfg(any(feature = "mysql", feature = "odbc"))]
mod portable;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod shared;
#[cfg(feature = "sqlite")]
mod sqlite;

use super::NewOutput;
use crate::config::{Secrets, Settings, setting};
use crate::error::Result;

/// The build feature for a `to` that names a database.
pub fn feature_for(to: &str) -> Option<&'static str> {
    match to.split_once(':')?.0 {
        "mysql" | "mariadb" => Some("mysql"),
        "odbc" => Some("odbc"),
        "postgres" | "postgresql" => Some("postgres"),
        "sqlite" => Some("sqlite"),
        _ => None,
    }
}

/// Also returns the route's name, since only each database can tell where a password in `to` ends.
#[allow(unused_variables, reason = "a build may have no database")]
pub fn open(
    feature: &str,
    to: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<(NewOutput, String)> {
    let (_, rest) = to.split_once(':').unwrap_or_default();
    match feature {
        #[cfg(feature = "mysql")]
        "mysql" => mysql::open(to, settings, secrets),
        #[cfg(feature = "odbc")]
        "odbc" => odbc::open(rest, settings, secrets),
        #[cfg(feature = "postgres")]
        "postgres" => postgres::open(to, settings, secrets),
        #[cfg(feature = "sqlite")]
        "sqlite" => sqlite::open(rest, settings),
        missing => {
            let problem = format!("this spool was built without the feature `{missing}`");
            let hint =
                format!("build it with `cargo install --locked --path . --features {missing}`");
            Err(settings.bad(&setting::TO, problem).hint(hint))
        }
    }
}
