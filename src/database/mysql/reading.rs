//! Queries whose rows come as text.

use std::time::Instant;

use super::errors::outage;
use super::{Connection, Mysql};
use crate::database::error::DatabaseResult;
use crate::database::read::session::{Dialect, EachRow, Field, Readable, Session};
use crate::database::read::sql::MYSQL_ISOLATION;

impl Readable for Mysql {
    fn start_session(&self, deadline: Instant) -> DatabaseResult<Box<dyn Session>> {
        let mut connection = self.log_in(deadline)?;
        connection.run("SET SESSION autocommit = 1")?;
        connection.run(MYSQL_ISOLATION)?;
        Ok(Box::new(connection))
    }
}

impl Session for Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Mysql
    }

    fn query(&mut self, sql: &str, deadline: Instant, each: EachRow<'_>) -> DatabaseResult<()> {
        self.deadline.set(deadline);
        let streamed = self.wire.stream(sql.as_bytes(), |values| {
            let fields = values.into_iter().map(Field::text_or_null);
            each(&fields.collect::<Vec<_>>())
        });
        streamed.map(drop).map_err(outage)
    }
}
