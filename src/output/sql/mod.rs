//! The outputs that insert rows. One engine serves every client in `database/`.
//!
//! `mapping` turns events into rows, `transaction` writes them, and `engine` is the output around both.

#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod column;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod engine;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod mapping;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod open;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod preview;
#[cfg(any(
    feature = "mysql",
    feature = "odbc",
    feature = "postgres",
    feature = "sqlite"
))]
mod transaction;

use super::kind::{Feature, Kind};
use crate::config::Group;

pub static POSTGRES: Kind = Kind {
    name: "postgres",
    schemes: &["postgres", "postgresql"],
    forms: &["postgres://…"],
    reads: &[Group::Token, Group::Tls, Group::Database],
    // COPY is so quick that the round trips and the commit of a smaller batch would count.
    default_batch: 5000,
    feature: Feature::named("postgres"),
    #[cfg(feature = "postgres")]
    open: Some(open::postgres),
    ..Kind::USUAL
};

pub static MYSQL: Kind = Kind {
    name: "mysql",
    schemes: &["mysql", "mariadb"],
    forms: &["mysql://…"],
    reads: &[Group::Token, Group::Tls, Group::Database],
    feature: Feature::named("mysql"),
    #[cfg(feature = "mysql")]
    open: Some(open::mysql),
    ..Kind::USUAL
};

pub static SQLITE: Kind = Kind {
    name: "sqlite",
    schemes: &["sqlite"],
    forms: &["sqlite:PATH"],
    reads: &[Group::Database],
    feature: Feature::named("sqlite"),
    #[cfg(feature = "sqlite")]
    open: Some(open::sqlite),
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
    open: Some(open::odbc),
    ..Kind::USUAL
};
