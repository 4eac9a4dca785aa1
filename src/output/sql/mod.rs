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

use super::kind::{Feature, Kind};
use crate::config::Group;

// Each database names its output, since only it can tell where a password in `to` ends.

pub static POSTGRES: Kind = Kind {
    name: "postgres",
    schemes: &["postgres", "postgresql"],
    forms: &["postgres://…"],
    reads: &[Group::Token, Group::Tls, Group::Database],
    feature: Feature::named("postgres"),
    #[cfg(feature = "postgres")]
    open: Some(|opening| {
        let (new_output, name) =
            postgres::open(opening.to, opening.settings, &mut opening.secrets)?;
        opening.name = name;
        Ok(new_output)
    }),
    ..Kind::USUAL
};

pub static MYSQL: Kind = Kind {
    name: "mysql",
    schemes: &["mysql", "mariadb"],
    forms: &["mysql://…"],
    reads: &[Group::Token, Group::Tls, Group::Database],
    feature: Feature::named("mysql"),
    #[cfg(feature = "mysql")]
    open: Some(|opening| {
        let (new_output, name) = mysql::open(opening.to, opening.settings, &mut opening.secrets)?;
        opening.name = name;
        Ok(new_output)
    }),
    ..Kind::USUAL
};

pub static SQLITE: Kind = Kind {
    name: "sqlite",
    schemes: &["sqlite"],
    forms: &["sqlite:PATH"],
    reads: &[Group::Database],
    feature: Feature::named("sqlite"),
    #[cfg(feature = "sqlite")]
    open: Some(|opening| {
        let (new_output, name) = sqlite::open(opening.address, opening.settings)?;
        opening.name = name;
        Ok(new_output)
    }),
    ..Kind::USUAL
};

pub static ODBC: Kind = Kind {
    name: "odbc",
    schemes: &["odbc"],
    forms: &["odbc:…"],
    // It reads the certificates only to say that they belong in the connection string.
    reads: &[Group::Token, Group::Tls, Group::Database],
    feature: Feature::named("odbc"),
    #[cfg(feature = "odbc")]
    open: Some(|opening| {
        let (new_output, name) =
            odbc::open(opening.address, opening.settings, &mut opening.secrets)?;
        opening.name = name;
        Ok(new_output)
    }),
    ..Kind::USUAL
};
