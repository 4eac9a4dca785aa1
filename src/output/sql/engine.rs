//! The output that every database is used through: its connection, and an outcome for each event.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::mapping::{Mapping, Row};
use super::preview::preview;
use super::transaction::{Settled, Transaction, Written};
use crate::config::Settings;
use crate::database::client::{Client, Database};
use crate::database::error::{DatabaseResult, Kind};
use crate::database::login::MAX_TIMEOUT;
use crate::event::Event;
use crate::output::outcome::{Failure, Outcome, Outcomes};
use crate::output::preview::Preview;
use crate::output::sending::{NewOutput, Output};

/// What all the requests of a queue share.
struct TableWriter {
    database: Box<dyn Database>,
    mapping: Mapping,
    timeout: Duration,
    /// Whether the queue keeps order or may pause, and so must see each rejection before it goes on.
    stops_at_rejection: bool,
}

struct Engine {
    destination: Arc<TableWriter>,
    idle: Option<Box<dyn Client>>,
}

pub fn new_output(
    database: impl Database + 'static,
    settings: &Settings,
) -> crate::error::Result<NewOutput> {
    let destination = Arc::new(TableWriter {
        database: Box::new(database),
        mapping: Mapping::new(settings)?,
        timeout: settings.timeout().min(MAX_TIMEOUT),
        stops_at_rejection: settings.policy.keeps_order()
            || settings.policy.pause_after_rejects.is_some(),
    });
    Ok(Box::new(move || {
        Box::new(Engine {
            destination: destination.clone(),
            idle: None,
        })
    }))
}

impl Output for Engine {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let destination = self.destination.clone();
        let rows = destination.mapping.rows(batch);
        let deadline = Instant::now() + destination.timeout;
        let settled = match self.write(&rows, deadline) {
            Written::Settled(settled) => settled,
            Written::SendOneByOne => self.write_one_by_one(&rows, deadline),
            Written::Failed(failure) => return failure.into(),
        };
        outcomes(settled, batch.len())
    }

    fn preview(&mut self, batch: &[&Event], _stored: &[&Event]) -> Vec<Preview> {
        preview(&self.destination.mapping, batch)
    }

    fn reach(&mut self) -> Result<(), Failure> {
        let TableWriter {
            database,
            mapping,
            timeout,
            ..
        } = &*self.destination;
        Ok(database.reach(&mapping.table, Instant::now() + *timeout)?)
    }
}

impl Engine {
    fn write(&mut self, rows: &[Row<'_>], deadline: Instant) -> Written {
        // No server is needed to reject events that give no row.
        let count = if self.destination.stops_at_rejection {
            1
        } else {
            rows.len()
        };
        let unreadable = rows.iter().take(count).map_while(|row| row.as_ref().err());
        let failures: Vec<(usize, Failure)> = unreadable.cloned().enumerate().collect();
        if failures.len() == count {
            return Written::Settled(Settled { count, failures });
        }
        self.write_to_server(rows, deadline)
            .unwrap_or_else(|error| Written::Failed(error.into()))
    }

    fn write_to_server(&mut self, rows: &[Row<'_>], deadline: Instant) -> DatabaseResult<Written> {
        let mut client = self.begin(deadline)?;
        let mut transaction = Transaction {
            client: &mut *client,
            database: &*self.destination.database,
            table: &self.destination.mapping.table,
            stops_at_rejection: self.destination.stops_at_rejection,
            deadline,
        };
        let written = transaction.write(rows)?;
        self.idle = Some(client).filter(|client| client.may_idle());
        Ok(written)
    }

    /// A client in which a transaction has begun.
    fn begin(&mut self, deadline: Instant) -> DatabaseResult<Box<dyn Client>> {
        let table = &self.destination.mapping.table;
        if let Some(mut idle) = self.idle.take() {
            match idle.begin(table, deadline) {
                Ok(()) => return Ok(idle),
                Err(error) if error.kind == Kind::Timeout => return Err(error),
                // The server may have closed a connection that was idle.
                Err(_) => {}
            }
        }
        let mut client = self.destination.database.connect(deadline)?;
        client.begin(table, deadline)?;
        Ok(client)
    }

    /// Stops at the first failure, or when half of the time is gone, so that no commit is cut short.
    fn write_one_by_one(&mut self, rows: &[Row<'_>], deadline: Instant) -> Settled {
        let mut settled = Settled::default();
        for (number, row) in rows.chunks(1).enumerate() {
            let failure = match self.write(row, deadline) {
                Written::Settled(mut lone) => lone.failures.pop().map(|(_, failure)| failure),
                Written::Failed(failure) => Some(failure),
                Written::SendOneByOne => unreachable!("a lone row is stored or has failed"),
            };
            settled.count += 1;
            settled
                .failures
                .extend(failure.map(|failure| (number, failure)));
            if !settled.failures.is_empty()
                || Instant::now() + self.destination.timeout / 2 > deadline
            {
                break;
            }
        }
        settled
    }
}

/// Each failure is a run of its own, which tells the scheduler that it is that event's.
fn outcomes(settled: Settled, events: usize) -> Outcomes {
    let mut runs = Vec::new();
    let mut next = 0;
    for (number, failure) in settled.failures {
        runs.push((number - next, Outcome::Delivered));
        runs.push((1, Outcome::Failed(failure)));
        next = number + 1;
    }
    runs.push((settled.count - next, Outcome::Delivered));
    runs.push((events - settled.count, Outcome::NotAttempted));
    runs.retain(|(count, _)| *count > 0);
    match runs.len() {
        1 => runs.remove(0).1.into(),
        _ => Outcomes::Runs(runs),
    }
}
