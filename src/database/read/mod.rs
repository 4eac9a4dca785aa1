//! Reading a table, and deleting from it.
//!
//! Each database gives a `Session`, which only runs statements. `columns` describes a table, and
//! `sql` writes the statements, for all of them.

pub mod columns;
pub mod session;
pub mod sql;
