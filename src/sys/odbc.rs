//! A connection through the system's ODBC driver manager.
//!
//! The library's safe interface drops a statement's warnings, and panics if a connection that is
//! lost cannot be closed. So the calls for those are made here.
//!
//! Every call is the UTF-16 one. After a narrow connect, a driver converts text by the process's locale.

use std::time::Duration;

use odbc_api::handles::{DiagnosticStream, Record, SqlText, Statement};
use odbc_api::parameter::InputParameter;
use odbc_api::{
    ColumnDescription, ConnectionOptions, Cursor, Error, ParameterCollectionRef, ResultSetMetadata,
};

/// An error or a warning.
pub struct Diagnostic {
    pub state: String,
    /// The database's own number for it.
    pub native: i32,
    pub message: String,
}

#[derive(Default)]
pub struct OdbcReply {
    pub columns: Vec<ColumnDescription>,
    pub has_row: bool,
    pub warnings: Vec<Diagnostic>,
}

pub struct Connection {
    /// `None` only while it is dropped.
    inner: Option<odbc_api::Connection<'static>>,
    timeout_seconds: u32,
}

impl From<&Record> for Diagnostic {
    fn from(record: &Record) -> Self {
        Self {
            state: String::from_utf8_lossy(&record.state.0).into_owned(),
            native: record.native_error,
            message: String::from_utf16_lossy(&record.message).trim().to_owned(),
        }
    }
}

impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        match &error {
            Error::Diagnostics { record, .. } => record.into(),
            _ => Self {
                state: "HY000".to_owned(),
                native: 0,
                message: error.to_string(),
            },
        }
    }
}

impl Connection {
    /// The driver is asked to give up after `timeout`, but may not.
    pub fn open(connection_string: &str, timeout: Duration) -> Result<Self, Diagnostic> {
        let timeout_seconds = timeout.as_secs() as u32 + 1;
        let options = ConnectionOptions {
            login_timeout_sec: Some(timeout_seconds),
            ..ConnectionOptions::default()
        };
        let environment = odbc_api::environment()?;
        Ok(Self {
            inner: Some(environment.connect_with_connection_string(connection_string, options)?),
            timeout_seconds,
        })
    }

    fn inner(&self) -> &odbc_api::Connection<'static> {
        self.inner.as_ref().expect("it has not been dropped")
    }

    pub fn product_name(&self) -> Result<String, Diagnostic> {
        Ok(self.inner().database_management_system_name()?)
    }

    /// While it is off, nothing lasts until it is committed.
    pub fn set_autocommit(&self, is_on: bool) -> Result<(), Diagnostic> {
        Ok(self.inner().set_autocommit(is_on)?)
    }

    /// Hands over each row as UTF-8, until `wants_more` says no. Text that is not Unicode becomes a byte that is not.
    pub fn fetch(
        &self,
        sql: &str,
        mut wants_more: impl FnMut(Vec<Option<Vec<u8>>>) -> bool,
    ) -> Result<(), Diagnostic> {
        let Some(mut cursor) = self.inner().execute(sql, (), None)? else {
            return Ok(());
        };
        let width = cursor.num_result_cols()? as u16;
        let mut wide = Vec::new();
        while let Some(mut row) = cursor.next_row()? {
            let mut values = Vec::new();
            for number in 1..=width {
                let is_present = row.get_wide_text(number, &mut wide)?;
                let text = || String::from_utf16(&wide).map_or(vec![0xff], String::into_bytes);
                values.push(is_present.then(text));
            }
            if !wants_more(values) {
                break;
            }
        }
        Ok(())
    }

    pub fn commit(&self) -> Result<(), Diagnostic> {
        Ok(self.inner().commit()?)
    }

    pub fn rollback(&self) -> Result<(), Diagnostic> {
        Ok(self.inner().rollback()?)
    }

    pub fn execute(
        &self,
        sql: &str,
        mut parameters: &[Box<dyn InputParameter>],
    ) -> Result<OdbcReply, Diagnostic> {
        let mut statement = self.inner().preallocate()?;
        // Not every driver has timeouts, and the caller keeps its own.
        let _ = statement.set_query_timeout_sec(self.timeout_seconds as usize);
        let mut statement = statement.into_handle();
        // SAFETY: the parameters outlive the statement, which is freed before this returns.
        let executed = unsafe {
            parameters.bind_parameters_to(&mut statement)?;
            statement.exec_direct(&SqlText::new(sql))
        };
        executed.into_result_bool(&statement)?;
        let mut answer = OdbcReply::default();
        // The next call clears these.
        let mut records = DiagnosticStream::new(&statement);
        while let Some(record) = records.next() {
            answer.warnings.push(record.into());
        }
        for number in 1..=statement.num_result_cols().into_result(&statement)? {
            let mut column = ColumnDescription::default();
            let described = statement.describe_col(number as u16, &mut column);
            described.into_result(&statement)?;
            answer.columns.push(column);
        }
        if !answer.columns.is_empty() {
            // SAFETY: no column is bound, so the driver writes to no memory of ours.
            answer.has_row = unsafe { statement.fetch() }.into_result_bool(&statement)?;
        }
        Ok(answer)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Some(connection) = self.inner.take() else {
            return;
        };
        // Some drivers commit what is open when they disconnect.
        let _ = connection.rollback();
        let mut handle = connection.into_handle();
        if handle.disconnect().is_err() {
            // Freeing it would fail too, and that panics.
            std::mem::forget(handle);
        }
    }
}
