//! What the databases share: the mapping to columns, the values, and the rules of blame.

// No database but PostgreSQL needs all of it.
#![cfg_attr(not(feature = "postgres"), allow(dead_code))]

pub mod blame;
pub mod column;
pub mod decimal;
#[cfg(any(feature = "mysql", feature = "odbc", feature = "postgres"))]
pub mod fit;
pub mod output;
mod preview;
pub mod table;
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub mod url;
pub mod value;
