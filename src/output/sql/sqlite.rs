//! `sqlite:PATH`: one transaction for each batch.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, ToSql, TransactionBehavior};

use super::columns::{Table, Value};
use crate::config::{Secrets, Settings};
use crate::error::Result;
use crate::event::Event;
use crate::output::{Class, Failure, NewOutput, Outcomes, Output};

struct SqliteSettings {
    path: PathBuf,
    table: Table,
    timeout: Duration,
}

impl ToSql for Value<'_> {
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        let value: ValueRef<'_> = match self {
            Self::Null => ValueRef::Null,
            Self::Bool(truth) => ValueRef::Integer((*truth).into()),
            Self::Number(digits) => number(digits),
            Self::Text(text) | Self::Json(text) => ValueRef::Text(text.as_bytes()),
            Self::Bytes(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

/// A number that SQLite cannot hold exactly goes as text. Whether to round it is then up to the column's type.
fn number(digits: &str) -> ValueRef<'_> {
    let significant = |text: &str| {
        let mantissa: String = text
            .chars()
            .take_while(|c| !matches!(c, 'e' | 'E'))
            .filter(char::is_ascii_digit)
            .collect();
        mantissa.trim_matches('0').to_owned()
    };
    let is_exact =
        |real: &f64| real.is_finite() && significant(&format!("{real:e}")) == significant(digits);
    let real = || digits.parse().ok().filter(is_exact).map(ValueRef::Real);
    digits
        .parse()
        .ok()
        .map(ValueRef::Integer)
        .or_else(real)
        .unwrap_or(ValueRef::Text(digits.as_bytes()))
}

struct Sqlite(Arc<SqliteSettings>);

pub fn open(path: &str, settings: &Settings, _: &mut Secrets) -> Result<NewOutput> {
    // SQLite would take `:memory:` or `file:…` for something other than a file, and the events would go with it.
    let path = settings.path("to", path.as_ref());
    let path = std::path::absolute(path).map_err(|why| settings.bad("to", why))?;
    let resolved = Arc::new(SqliteSettings {
        path,
        table: Table::new(settings)?,
        timeout: settings.timeout().min(Duration::from_secs(86_400)),
    });
    Ok(Box::new(move || Box::new(Sqlite(resolved.clone()))))
}

impl SqliteSettings {
    /// Opened for each batch, so that a file that has been replaced is not written to where nobody will look.
    fn open(&self) -> rusqlite::Result<Connection> {
        let create = if self.table.may_create {
            OpenFlags::SQLITE_OPEN_CREATE
        } else {
            OpenFlags::empty()
        };
        let connection =
            Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE | create)?;
        connection.busy_timeout(self.timeout)?;
        // Under FULL, a power cut can bring the journal back and undo a commit.
        connection.pragma_update(None, "synchronous", "EXTRA")?;
        if self.table.may_create {
            let columns =
                "id TEXT PRIMARY KEY NOT NULL, enqueued_at TEXT NOT NULL, payload TEXT NOT NULL";
            connection.execute(
                &format!("CREATE TABLE IF NOT EXISTS {} ({columns})", self.table.name),
                (),
            )?;
        }
        Ok(connection)
    }

    fn insert(&self, batch: &[&Event]) -> std::result::Result<(), Failure> {
        let values = self.table.values(batch)?;
        let outage = |why: rusqlite::Error| failure(Class::Unavailable, &why);
        let blame = |why: rusqlite::Error| failure(self.class_of(&why), &why);
        let mut connection = self.open().map_err(outage)?;
        // A transaction that begins as a reader does not wait for the lock when it comes to write.
        let transaction = connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(outage)?;
        let mut statement = transaction
            .prepare(&self.table.insert(1, '?'))
            .map_err(outage)?;
        for row in values.chunks(self.table.width()) {
            statement
                .execute(rusqlite::params_from_iter(row))
                .map_err(blame)?;
        }
        drop(statement);
        transaction.commit().map_err(blame)
    }

    fn class_of(&self, why: &rusqlite::Error) -> Class {
        let message = why.to_string();
        let null_column = message
            .strip_prefix("NOT NULL constraint failed: ")
            .and_then(|name| name.rsplit('.').next());
        match why.sqlite_error_code() {
            _ if null_column.is_some_and(|column| !self.table.fills(column)) => Class::Unavailable,
            // A column's type may not suit this event's value, or may suit no event's, as an integer `id` does not.
            Some(ErrorCode::TypeMismatch) => Class::Unexplained,
            Some(ErrorCode::ConstraintViolation) if message.starts_with("cannot store ") => {
                Class::Unexplained
            }
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => Class::Rejected,
            // Such as "malformed JSON" from a function in a constraint or a trigger.
            Some(ErrorCode::Unknown) => Class::Unexplained,
            _ => Class::Unavailable,
        }
    }
}

fn failure(class: Class, why: &rusqlite::Error) -> Failure {
    let code = why
        .sqlite_error()
        .map_or(1, |error| error.extended_code.get() & 0xff);
    Failure::new(class, format!("sql:{code}"), why.to_string())
}

impl Output for Sqlite {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.0.insert(batch).into()
    }
}
