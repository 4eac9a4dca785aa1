//! What each database supplies for reading.

use std::ops::ControlFlow;
use std::time::Instant;

use crate::database::error::DatabaseResult;

/// Where a database is, and how to log in to it. It holds no connection.
pub trait Readable: Send {
    fn start_session(&self, deadline: Instant) -> DatabaseResult<Box<dyn Session>>;
}

/// One connection. After an error, or a query that was broken off, it must be dropped.
pub trait Session: Send {
    fn dialect(&self) -> Dialect;

    /// Runs one statement, and hands over each row as it comes.
    fn query(&mut self, sql: &str, deadline: Instant, each: EachRow<'_>) -> DatabaseResult<()>;

    /// The names and forms of a query's columns. Only a dialect with no known catalog needs this.
    fn describe(&mut self, _sql: &str, _deadline: Instant) -> DatabaseResult<Vec<(String, Form)>> {
        Ok(Vec::new())
    }

    /// Called around a transaction, for a driver that must be told besides the SQL. Turning it on commits.
    fn set_autocommit(&mut self, _is_on: bool, _deadline: Instant) -> DatabaseResult<()> {
        Ok(())
    }
}

pub type EachRow<'a> = &'a mut dyn FnMut(&[Field<'_>]) -> ControlFlow<()>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "odbc"), allow(dead_code))]
pub enum Dialect {
    Postgres,
    Mysql,
    Sqlite,
    SqlServer,
    Standard,
}

/// A value in a row. Only SQLite gives more than NULL and text.
#[derive(Clone, Copy, Debug)]
pub enum Field<'a> {
    Null,
    Text(&'a [u8]),
    Integer(i64),
    Real(f64),
    Blob(&'a [u8]),
}

/// What the text of a column stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Text,
    Exact,
    Double,
    /// A 32-bit float, written with the digits of a 64-bit one.
    Single,
    Boolean,
    /// A date and a time. It is in UTC unless it has an offset.
    Time,
    Hex,
    Json,
    /// A JSON array whose one element is the value. NULL means that it is too large.
    InArray,
}

impl<'a> Field<'a> {
    pub fn text_or_null(text: Option<&'a [u8]>) -> Self {
        text.map_or(Self::Null, Self::Text)
    }
}

/// The whole of a short answer, as text. NULL is an empty string.
pub fn texts(
    session: &mut dyn Session,
    sql: &str,
    deadline: Instant,
) -> DatabaseResult<Vec<Vec<String>>> {
    let text = |field: &Field<'_>| match field {
        Field::Null => String::new(),
        Field::Text(bytes) | Field::Blob(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Field::Integer(integer) => integer.to_string(),
        Field::Real(real) => real.to_string(),
    };
    let mut rows = Vec::new();
    session.query(sql, deadline, &mut |row| {
        rows.push(row.iter().map(text).collect());
        ControlFlow::Continue(())
    })?;
    Ok(rows)
}
