//! What each database supplies.

use std::time::Instant;

use super::blame::ValueSource;
use super::error::DatabaseResult;
use super::fit::cell::{Cell, Flaw, Misfit};
use super::fit::value::Value;
use super::statement::Statement;
use super::table::Table;

/// Where a database is, and how to log in to it. It holds no connection.
pub trait Database: Send + Sync {
    fn connect(&self, deadline: Instant) -> DatabaseResult<Box<dyn Client>>;

    /// Logs in and looks for the table and its columns. It changes nothing.
    fn reach(&self, table: &Table, deadline: Instant) -> DatabaseResult<()>;

    /// The database's own code for a value that does not fit.
    fn code_of(&self, flaw: Flaw) -> &'static str;
}

/// One connection, used for one table. It classifies each error that it returns. Dropping it rolls
/// back what has not been committed.
pub trait Client: Send {
    /// Starts a transaction and describes the table, after creating it if that is asked for.
    /// Every call until the next `begin` gives up at `deadline`.
    fn begin(&mut self, table: &Table, deadline: Instant) -> DatabaseResult<()>;

    /// The value as the table's column number `column` takes it.
    fn fit<'a>(
        &self,
        column: usize,
        value: &'a Value<'_>,
        source: ValueSource,
    ) -> Result<Cell<'a>, Misfit>;

    /// Why a cell that fits this column could not be compared with other versions there, if it could not.
    fn flaw_as_version(&self, _column: usize, _cell: &Cell<'_>) -> Option<&'static str> {
        None
    }

    /// Whether `begin` used an earlier description that may no longer hold. The next will not.
    fn has_changed(&mut self, _table: &Table) -> DatabaseResult<bool> {
        Ok(false)
    }

    /// Whether `insert` makes the table's upsert. If not, the caller looks for each row first.
    fn can_upsert(&self) -> bool {
        true
    }

    /// `cells` holds one row after another. It may pass over a row whose id is in the table.
    fn insert(&mut self, table: &Table, cells: &[Cell<'_>]) -> DatabaseResult<()>;

    /// Returns whether the statement gave a row.
    fn execute(&mut self, statement: &Statement<'_>) -> DatabaseResult<bool>;

    /// The error is `InDoubt` unless the server says that it has rolled back.
    fn commit(&mut self, table: &Table) -> DatabaseResult<()>;

    /// It is no error if no transaction is open.
    fn rollback(&mut self) -> DatabaseResult<()>;

    /// Whether the connection may be kept for the next transaction.
    fn may_idle(&self) -> bool {
        true
    }
}
