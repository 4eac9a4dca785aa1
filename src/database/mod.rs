//! The clients of databases.
//!
//! Each database is opened from its URL and a `login`, and gives a `client`, which has the steps of
//! a transaction. `fit` turns a value into what a column takes, and `blame` says whose fault a
//! refusal is. `read` is for taking rows out. Nothing here knows of events or queues.

#![cfg_attr(
    not(all(feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code, reason = "no one database needs all that is shared")
)]

pub mod blame;
pub mod client;
#[cfg(any(feature = "mysql", feature = "odbc"))]
mod deadline;
pub mod error;
pub mod fit;
pub mod login;
#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "odbc")]
pub mod odbc;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod read;
#[cfg(feature = "sqlite")]
pub mod sqlite;
pub mod statement;
pub mod table;
mod url;
