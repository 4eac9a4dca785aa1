//! Queries whose rows come as text. Each is one message, so a pooler may give each its own server connection.

use std::pin::pin;
use std::time::Instant;

use futures_util::TryStreamExt;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Postgres, Timer};
use crate::database::error::DatabaseResult;
use crate::database::read::session::{Dialect, EachRow, Field, Readable, Session};

struct Reading {
    client: Client,
    timer: Timer,
}

impl Readable for Postgres {
    fn start_session(&self, deadline: Instant) -> DatabaseResult<Box<dyn Session>> {
        let (client, timer) = self.start_client(deadline)?;
        Ok(Box::new(Reading { client, timer }))
    }
}

impl Session for Reading {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn query(&mut self, sql: &str, deadline: Instant, each: EachRow<'_>) -> DatabaseResult<()> {
        let milliseconds = deadline
            .saturating_duration_since(Instant::now())
            .as_millis()
            + 1;
        // The statements of one message are one transaction, and these settings end with it.
        let message = format!(
            "SET LOCAL statement_timeout = {milliseconds}; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO'; \
             SET LOCAL extra_float_digits = 3; {sql}"
        );
        let read = async {
            let mut messages = pin!(self.client.simple_query_raw(&message).await?);
            while let Some(message) = messages.try_next().await? {
                let SimpleQueryMessage::Row(row) = message else {
                    continue;
                };
                let mut fields = Vec::with_capacity(row.len());
                for index in 0..row.len() {
                    fields.push(Field::text_or_null(row.try_get(index)?.map(str::as_bytes)));
                }
                if each(&fields).is_break() {
                    break;
                }
            }
            Ok(())
        };
        self.timer.deadline = deadline;
        self.timer.run(read)
    }
}
