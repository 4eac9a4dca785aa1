//! Queries whose rows come as text.

use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Instant;

use odbc_api::DataType;

use super::dialect::Dialect as Product;
use super::{Connection, Odbc, blame};
use crate::database::error::{DatabaseError, DatabaseResult, Verdict};
use crate::database::read::session::{Dialect, EachRow, Field, Form, Readable, Session};
use crate::database::read::sql::MYSQL_ISOLATION;

/// How many rows the driver's thread may be ahead.
const ROWS_AHEAD: usize = 16;

impl Readable for Odbc {
    fn start_session(&self, deadline: Instant) -> DatabaseResult<Box<dyn Session>> {
        let mut connection = self.log_in(deadline)?;
        let switched =
            connection.call(Verdict::Unavailable, |driver| driver.set_autocommit(true))?;
        switched.map_err(blame::outage)?;
        if connection.dialect == Product::Mysql {
            connection.describe(MYSQL_ISOLATION, deadline)?;
        }
        Ok(Box::new(connection))
    }
}

impl Session for Connection {
    fn dialect(&self) -> Dialect {
        match self.dialect {
            Product::Postgres => Dialect::Postgres,
            Product::Mysql => Dialect::Mysql,
            Product::SqlServer => Dialect::SqlServer,
            Product::Db2 | Product::Oracle | Product::Unknown => Dialect::Standard,
        }
    }

    /// The driver works on a thread, which is left to finish alone if it is late.
    fn query(&mut self, sql: &str, deadline: Instant, each: EachRow<'_>) -> DatabaseResult<()> {
        let late = || DatabaseError::timed_out(Verdict::Unavailable);
        let (driver, sql) = (self.driver.take().ok_or_else(late)?, sql.to_owned());
        let (sender, rows) = sync_channel(ROWS_AHEAD);
        let fetch = move || (driver.fetch(&sql, |row| sender.send(row).is_ok()), driver);
        let thread = std::thread::Builder::new().spawn(fetch);
        let thread = thread.map_err(DatabaseError::cannot_start)?;
        loop {
            let row = match rows.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(row) => row,
                Err(RecvTimeoutError::Timeout) => return Err(late()),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            let fields = row.iter().map(|text| Field::text_or_null(text.as_deref()));
            if each(&fields.collect::<Vec<_>>()).is_break() {
                return Ok(());
            }
        }
        let (fetched, driver) = thread.join().expect("fetching does not panic");
        self.driver = Some(driver);
        fetched.map_err(blame::outage)
    }

    fn describe(&mut self, sql: &str, deadline: Instant) -> DatabaseResult<Vec<(String, Form)>> {
        self.deadline = deadline;
        let sql = sql.to_owned();
        let answer = self.call(Verdict::Unavailable, move |driver| {
            driver.execute(&sql, &[])
        })?;
        let columns = answer.map_err(blame::outage)?.columns.into_iter();
        let described =
            columns.map(|it| (String::from_utf16_lossy(&it.name), form_of(it.data_type)));
        Ok(described.collect())
    }

    fn set_autocommit(&mut self, is_on: bool, deadline: Instant) -> DatabaseResult<()> {
        // These have statements that begin and end a transaction.
        if matches!(self.dialect, Product::Postgres | Product::Mysql) {
            return Ok(());
        }
        self.deadline = deadline;
        let switched = self.call(Verdict::Unavailable, move |driver| {
            driver.commit()?;
            driver.set_autocommit(is_on)
        });
        switched?.map_err(blame::outage)
    }
}

fn form_of(data_type: DataType) -> Form {
    match data_type {
        DataType::TinyInt
        | DataType::SmallInt
        | DataType::Integer
        | DataType::BigInt
        | DataType::Numeric { .. }
        | DataType::Decimal { .. } => Form::Exact,
        // Oracle's driver reports its exact NUMBER as a float too.
        DataType::Float { .. } | DataType::Double | DataType::Real => Form::Exact,
        DataType::Bit => Form::Boolean,
        DataType::Timestamp { .. } => Form::Time,
        DataType::Binary { .. } | DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => {
            Form::Hex
        }
        _ => Form::Text,
    }
}
