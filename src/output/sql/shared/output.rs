//! The output that every database is used through.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::preview::preview;
use super::table::Table;
use super::value::Value;
use crate::event::Event;
use crate::output::{Failure, NewOutput, Outcome, Outcomes, Output, Preview};

pub trait Database: Send + 'static {
    /// Stores the rows in one transaction. `values` holds one row after another.
    fn write(&mut self, values: &[Value<'_>], deadline: Instant) -> Written;

    /// Logs in and looks for the table and its columns. It changes nothing.
    fn reach(&mut self, deadline: Instant) -> Result<(), Failure>;
}

pub enum Written {
    Stored,
    /// Nothing was stored, because some of the rows may be there already. Never for a lone row.
    SendOneByOne,
    Failed(Failure),
}

struct SqlOutput<D> {
    database: D,
    table: Arc<Table>,
    timeout: Duration,
}

pub fn new_output<D: Database>(
    table: Arc<Table>,
    timeout: Duration,
    new_database: impl Fn() -> D + Send + Sync + 'static,
) -> NewOutput {
    Box::new(move || {
        Box::new(SqlOutput {
            database: new_database(),
            table: table.clone(),
            timeout,
        })
    })
}

impl<D: Database> Output for SqlOutput<D> {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let table = self.table.clone();
        let values = match table.values(batch) {
            Ok(values) => values,
            Err(failure) => return failure.into(),
        };
        let deadline = Instant::now() + self.timeout;
        match self.database.write(&values, deadline) {
            Written::Stored => Outcome::Delivered.into(),
            Written::Failed(failure) => failure.into(),
            Written::SendOneByOne => self.send_one_by_one(&values, deadline),
        }
    }

    fn preview(&mut self, batch: &[&Event], _stored: &[&Event]) -> Vec<Preview> {
        preview(&self.table, batch)
    }

    fn reach(&mut self) -> Result<(), Failure> {
        self.database.reach(Instant::now() + self.timeout)
    }
}

impl<D: Database> SqlOutput<D> {
    /// Stops at the first failure, or when half of the time is gone, so that no commit is cut short.
    fn send_one_by_one(&mut self, values: &[Value<'_>], deadline: Instant) -> Outcomes {
        let rows = values.chunks(self.table.columns.len());
        let total = rows.len();
        let mut stored = 0;
        let mut failure = None;
        for row in rows {
            if stored > 0 && Instant::now() + self.timeout / 2 > deadline {
                break;
            }
            match self.database.write(row, deadline) {
                Written::Stored => stored += 1,
                Written::Failed(why) => {
                    failure = Some(why);
                    break;
                }
                Written::SendOneByOne => unreachable!("a lone row is stored or has failed"),
            }
        }
        let mut runs = vec![(stored, Outcome::Delivered)];
        let mut rest = total - stored;
        if let Some(failure) = failure {
            runs.push((1, Outcome::Failed(failure)));
            rest -= 1;
        }
        runs.push((rest, Outcome::NotAttempted));
        runs.retain(|(count, _)| *count > 0);
        Outcomes::Runs(runs)
    }
}
