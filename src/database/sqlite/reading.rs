//! Queries whose values keep their types.

use std::time::Instant;

use rusqlite::types::ValueRef;

use super::blame::outage;
use super::{Connection, Sqlite};
use crate::database::error::DatabaseResult;
use crate::database::read::session::{Dialect, EachRow, Field, Readable, Session};

impl Readable for Sqlite {
    fn start_session(&self, deadline: Instant) -> DatabaseResult<Box<dyn Session>> {
        let connection = self.open_file(false, deadline)?;
        // Under FULL, a power cut can bring back rows that were deleted.
        connection
            .run("PRAGMA synchronous = EXTRA")
            .map_err(outage)?;
        Ok(Box::new(connection))
    }
}

impl Session for Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn query(&mut self, sql: &str, deadline: Instant, each: EachRow<'_>) -> DatabaseResult<()> {
        self.deadline = deadline;
        self.limit_wait().map_err(outage)?;
        let mut statement = self.file.prepare(sql).map_err(outage)?;
        let width = statement.column_count();
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(outage)? {
            let fields = (0..width).map(|index| field_of(row.get_ref_unwrap(index)));
            if each(&fields.collect::<Vec<_>>()).is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn field_of(value: ValueRef<'_>) -> Field<'_> {
    match value {
        ValueRef::Null => Field::Null,
        ValueRef::Integer(integer) => Field::Integer(integer),
        ValueRef::Real(real) => Field::Real(real),
        ValueRef::Text(text) => Field::Text(text),
        ValueRef::Blob(bytes) => Field::Blob(bytes),
    }
}
