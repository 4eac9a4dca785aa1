//! `odbc:CONNECTION STRING`: whatever database has a driver installed.

mod blame;
mod connection_string;
mod dialect;
mod parameter;
mod reading;

use std::sync::Arc;
use std::time::{Duration, Instant};

use odbc_api::parameter::VarWCharBox;

use self::connection_string::ConnectionString;
use self::dialect::Dialect;
use super::blame::ValueSource;
use super::client::{Client, Database};
use super::deadline::run_until;
use super::error::{DatabaseError, DatabaseResult, Verdict};
use super::fit::ColumnType;
use super::fit::cell::{Cell, Flaw, Misfit};
use super::fit::value::Value;
use super::login::Login;
use super::statement::{Limits, Piece, Statement};
use super::table::Table;
use crate::config::Secrets;
use crate::error::Error;
use crate::sys::odbc;

/// SQL Server takes about 2100 parameters and 1000 rows in a statement.
const MAX_PARAMETERS: usize = 2000;
const MAX_ROWS: usize = 1000;
/// Within the smallest `max_allowed_packet` that is a default of MySQL's.
const MAX_STATEMENT_BYTES: usize = 2 << 20;
/// How long a driver is given to disconnect.
const CLOSING_TIME: Duration = Duration::from_secs(1);

pub struct Odbc {
    connection_string: Arc<str>,
    timeout: Duration,
}

struct Connection {
    /// `None` while a call has it, and for good if that call was late.
    driver: Option<odbc::Connection>,
    dialect: Dialect,
    deadline: Instant,
    types: Vec<ColumnType>,
}

/// The parts of a connection string that say where the database is.
pub fn without_secrets(text: &str) -> String {
    ConnectionString::parse(text).map_or(String::new(), |parsed| parsed.place())
}

impl Odbc {
    pub fn open(text: &str, login: &Login, secrets: &mut Secrets) -> crate::error::Result<Self> {
        let mut given = ConnectionString::parse(text).map_err(|why| {
            let hint =
                "write it like odbc:DSN=shop;UID=spool, and put a value with a ; in {braces}";
            Error::usage(why).hint(hint)
        })?;
        if !given.has_password()
            && let Some(password) = login.password.clone()?
        {
            given.add_password(&password);
        }
        given.secrets().for_each(|secret| secrets.add(secret));
        Ok(Self {
            connection_string: given.text.into(),
            timeout: login.timeout,
        })
    }

    fn log_in(&self, deadline: Instant) -> DatabaseResult<Connection> {
        let (text, timeout) = (self.connection_string.clone(), self.timeout);
        let started = run_until(deadline, move || start_session(&text, timeout));
        let started = started.map_err(DatabaseError::cannot_start)?;
        let (driver, dialect) = started.ok_or(DatabaseError::timed_out(Verdict::Unavailable))??;
        Ok(Connection {
            driver: Some(driver),
            dialect,
            deadline,
            types: Vec::new(),
        })
    }
}

fn start_session(text: &str, timeout: Duration) -> DatabaseResult<(odbc::Connection, Dialect)> {
    let driver = odbc::Connection::open(text, timeout).map_err(blame::outage)?;
    let dialect = Dialect::of(&driver.product_name().map_err(blame::outage)?);
    for setting in dialect.session_settings() {
        driver.execute(setting, &[]).map_err(blame::outage)?;
    }
    if dialect == Dialect::Mysql {
        require_unicode(&driver)?;
    }
    driver.set_autocommit(false).map_err(blame::outage)?;
    Ok((driver, dialect))
}

/// MySQL's drivers choose the session's character set, and put `?` for what it lacks.
fn require_unicode(connection: &odbc::Connection) -> DatabaseResult<()> {
    let sql = "SELECT 1 FROM dual WHERE hex(convert(? USING utf8mb4)) = 'C3A9F09F9880'";
    let sample = Box::new(VarWCharBox::from_str_slice("é😀"));
    match connection.execute(sql, &[sample]) {
        Ok(answer) if answer.has_row => Ok(()),
        answer => Err(blame::lacks_unicode(answer.err())),
    }
}

impl Database for Odbc {
    fn connect(&self, deadline: Instant) -> DatabaseResult<Box<dyn Client>> {
        Ok(Box::new(self.log_in(deadline)?))
    }

    fn reach(&self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        self.log_in(deadline)?.begin(table, deadline)
    }

    fn code_of(&self, flaw: Flaw) -> &'static str {
        flaw.sqlstate()
    }
}

impl Connection {
    /// A driver may not keep to its timeout, so each call is waited for only until the deadline.
    fn call<T: Send + 'static>(
        &mut self,
        if_late: Verdict,
        call: impl FnOnce(&odbc::Connection) -> T + Send + 'static,
    ) -> DatabaseResult<T> {
        let is_in_time = Instant::now() < self.deadline;
        let Some(driver) = self.driver.take_if(|_| is_in_time) else {
            return Err(DatabaseError::timed_out(Verdict::Unavailable));
        };
        let finished = run_until(self.deadline, move || (call(&driver), driver));
        let finished = finished.map_err(DatabaseError::cannot_start)?;
        let (result, driver) = finished.ok_or_else(|| DatabaseError::timed_out(if_late))?;
        self.driver = Some(driver);
        Ok(result)
    }
}

impl Client for Connection {
    /// The driver starts a transaction with its first statement.
    fn begin(&mut self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        self.deadline = deadline;
        let (name, columns) = (table.quoted_name(), table.quoted_columns());
        let sql = format!("SELECT {columns} FROM {name} WHERE 1 = 0");
        let answer = self.call(Verdict::Unavailable, move |driver| {
            driver.execute(&sql, &[])
        })?;
        let columns = answer.map_err(blame::outage)?.columns;
        self.types = columns
            .iter()
            .map(|it| self.dialect.column_type(it))
            .collect();
        Ok(())
    }

    fn fit<'a>(
        &self,
        column: usize,
        value: &'a Value<'_>,
        source: ValueSource,
    ) -> Result<Cell<'a>, Misfit> {
        self.types[column].fit(value, source)
    }

    fn can_upsert(&self) -> bool {
        false
    }

    fn insert(&mut self, table: &Table, cells: &[Cell<'_>]) -> DatabaseResult<()> {
        let rows = if self.dialect.inserts_many_rows() {
            (MAX_PARAMETERS / table.columns.len()).clamp(1, MAX_ROWS)
        } else {
            1
        };
        let limits = Limits {
            rows,
            bytes: MAX_STATEMENT_BYTES,
        };
        for statement in Statement::inserts(table, cells, limits, "") {
            self.execute(&statement)?;
        }
        Ok(())
    }

    fn execute(&mut self, statement: &Statement<'_>) -> DatabaseResult<bool> {
        let dialect = self.dialect;
        // As a parameter a number would be read by the session's rules for the decimal point. Only
        // PostgreSQL has no such rules, and it takes no number for a boolean.
        let writes_numbers = dialect != Dialect::Postgres;
        let mut sql = String::new();
        let mut cells = Vec::new();
        for piece in &statement.pieces {
            match piece {
                Piece::Sql(text) => sql.push_str(text),
                // As a parameter NULL needs a type, and SQL Server minds which.
                Piece::Value(Cell::Null) => sql.push_str("NULL"),
                Piece::Value(Cell::Exact(digits)) if writes_numbers => sql.push_str(digits),
                Piece::Value(Cell::Integer(integer)) if writes_numbers => {
                    sql += &integer.to_string()
                }
                // Some drivers would end the text there.
                Piece::Value(Cell::Text(text)) if text.contains('\0') => {
                    let what = "a text has a NUL character in it";
                    return Err(DatabaseError::new(Verdict::Rejected, "sql:22021", what));
                }
                Piece::Value(cell) => {
                    sql.push('?');
                    cells.push(cell.to_static());
                }
            }
        }
        let answer = self.call(Verdict::Unavailable, move |driver| {
            let parameters: Vec<_> = cells.iter().map(parameter::parameter).collect();
            driver.execute(&sql, &parameters)
        })?;
        let answer = answer.map_err(|said| blame::refusal(said, dialect))?;
        let mut warnings = answer.warnings.into_iter();
        match warnings.find(|said| blame::is_about_a_value(said, dialect)) {
            Some(said) => Err(blame::refusal(said, dialect)),
            None => Ok(answer.has_row),
        }
    }

    fn commit(&mut self, _table: &Table) -> DatabaseResult<()> {
        self.call(Verdict::InDoubt, odbc::Connection::commit)?
            .map_err(blame::commit_failure)
    }

    fn rollback(&mut self) -> DatabaseResult<()> {
        self.call(Verdict::Unavailable, odbc::Connection::rollback)?
            .map_err(blame::outage)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let driver = self.driver.take();
        let _ = run_until(Instant::now() + CLOSING_TIME, move || drop(driver));
    }
}
