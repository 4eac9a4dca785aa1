//! Writing rows in one transaction, and finding out what it means when that fails.

use std::time::Instant;

use super::mapping::{Row, lacks_key};
use crate::database::blame::verdict_of_value;
use crate::database::client::{Client, Database};
use crate::database::error::{DatabaseError, DatabaseResult, Key, Kind, Verdict};
use crate::database::fit::cell::{Cell, Flaw, Misfit};
use crate::database::fit::value::Value;
use crate::database::statement::Statement;
use crate::database::table::Table;
use crate::output::outcome::{Cause, Class, Failure};

pub enum Written {
    Settled(Settled),
    /// Nothing was stored, because some of the rows may be there already. Never for a lone row.
    SendOneByOne,
    /// Nothing is known to be stored, and it is not known which row is the cause.
    Failed(Failure),
}

/// What became of the first `count` rows. Each is in the table, unless it is among `failures`.
#[derive(Default)]
pub struct Settled {
    pub count: usize,
    /// In order, each with the number of its row.
    pub failures: Vec<(usize, Failure)>,
}

pub struct Transaction<'a> {
    pub client: &'a mut dyn Client,
    pub database: &'a dyn Database,
    pub table: &'a Table,
    /// Whether the rows after one that is rejected are left for a later request.
    pub stops_at_rejection: bool,
    pub deadline: Instant,
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        let class = match error.verdict {
            Verdict::Unavailable => Class::Unavailable,
            Verdict::Rejected => Class::Rejected,
            Verdict::Unexplained => Class::Unexplained,
            Verdict::InDoubt => Class::InDoubt,
        };
        let cause = match error.kind {
            Kind::Timeout => Cause::Timeout,
            _ => Cause::Other,
        };
        Failure::new(class, error.code, error.what)
            .with_cause(cause)
            .because(error.causes)
    }
}

impl Transaction<'_> {
    /// Goes on from a transaction that has begun, and ends it. After an error the connection must be closed.
    pub fn write(&mut self, rows: &[Row<'_>]) -> DatabaseResult<Written> {
        // Another writer may add a row between our look for it and our INSERT.
        let mut may_race = self.table.upsert.is_some() && !self.client.can_upsert();
        loop {
            let mut cells = Vec::with_capacity(rows.len() * self.table.columns.len());
            let fitted = self.fit_rows(rows, &mut cells);
            let do_all_fit = fitted.as_ref().is_ok_and(|it| it.failures.is_empty());
            // Rows are judged only against the table as it is now.
            if !do_all_fit && self.client.has_changed(self.table)? {
                self.begin_again()?;
                continue;
            }
            let settled = match fitted {
                Ok(settled) => settled,
                Err(failure) => return self.client.rollback().map(|()| Written::Failed(failure)),
            };
            let error = match self.store(&cells) {
                Ok(()) => return Ok(Written::Settled(settled)),
                Err(error) if error.ends_connection() => return Err(error),
                Err(error) => error,
            };
            let has_raced = may_race && matches!(error.kind, Kind::Duplicate(_));
            if error.kind != Kind::TableChanged && !has_raced {
                self.client.rollback()?;
                return self.judge(error, &cells, rows.len());
            }
            may_race &= !has_raced;
            self.begin_again()?;
        }
    }

    fn begin_again(&mut self) -> DatabaseResult<()> {
        self.client.rollback()?;
        self.client.begin(self.table, self.deadline)
    }

    /// Adds the cells of each row that fits. The error is a misfit that may not be its row's fault.
    fn fit_rows<'a>(
        &self,
        rows: &'a [Row<'_>],
        cells: &mut Vec<Cell<'a>>,
    ) -> Result<Settled, Failure> {
        let mut settled = Settled::default();
        for (number, row) in rows.iter().enumerate() {
            settled.count += 1;
            let start = cells.len();
            let failure = match row.as_ref().map(|values| self.fit_row(values, cells)) {
                Ok(Ok(())) => continue,
                Ok(Err(misfit)) if misfit.class != Class::Rejected => return Err(misfit),
                Ok(Err(misfit)) => misfit,
                Err(unreadable) => unreadable.clone(),
            };
            cells.truncate(start);
            settled.failures.push((number, failure));
            if self.stops_at_rejection {
                break;
            }
        }
        Ok(settled)
    }

    fn fit_row<'a>(
        &self,
        values: &'a [Value<'_>],
        cells: &mut Vec<Cell<'a>>,
    ) -> Result<(), Failure> {
        for (index, (value, column)) in values.iter().zip(&self.table.columns).enumerate() {
            match self.client.fit(index, value, column.source) {
                Ok(Cell::Null)
                | Err(Misfit {
                    flaw: Flaw::Null, ..
                }) if self.table.is_in_upsert_key(index) || self.table.is_version(index) => {
                    return Err(lacks_key(column));
                }
                Ok(cell) => {
                    if self.table.is_version(index) && !column.is_id {
                        self.check_version(index, &cell)?;
                    }
                    cells.push(cell);
                }
                Err(misfit) => {
                    let code = format!("sql:{}", self.database.code_of(misfit.flaw));
                    let what =
                        format!("the column {} cannot hold {}", column.name, value.excerpt());
                    let error = DatabaseError::new(verdict_of_value(column.source), code, what);
                    return Err(error.because([misfit.why]).into());
                }
            }
        }
        Ok(())
    }

    fn check_version(&self, index: usize, cell: &Cell<'_>) -> Result<(), Failure> {
        let column = &self.table.columns[index];
        if matches!(cell, Cell::Text(text) if text.trim().is_empty()) {
            return Err(lacks_key(column));
        }
        let Some(why) = self.client.flaw_as_version(index, cell) else {
            return Ok(());
        };
        let message = format!("its {} is no version: {why}", column.name);
        Err(Failure::of_event("upsert", &message))
    }

    fn store(&mut self, cells: &[Cell<'_>]) -> DatabaseResult<()> {
        let (client, table) = (&mut *self.client, self.table);
        if cells.is_empty() {
            return client.rollback();
        }
        match &table.upsert {
            Some(upsert) if !client.can_upsert() => {
                for row in cells.chunks(table.columns.len()) {
                    if client.execute(&Statement::find(table, row, &upsert.key))? {
                        client.execute(&Statement::update(table, row, upsert))?;
                    } else {
                        client.insert(table, row)?;
                    }
                }
            }
            _ => client.insert(table, cells)?,
        }
        // With no time left for its answer, a commit would be in doubt for no good reason.
        if Instant::now() >= self.deadline {
            return Err(DatabaseError::timed_out(Verdict::Unavailable));
        }
        client.commit(table)
    }

    /// For an error that left nothing stored. `cells` are those that were sent, out of `rows` rows.
    fn judge(
        &mut self,
        error: DatabaseError,
        cells: &[Cell<'_>],
        rows: usize,
    ) -> DatabaseResult<Written> {
        let is_lone = rows == 1;
        let (key, id) = match (error.kind, self.table.id_index()) {
            (Kind::RepeatedKey, _) if !is_lone => return Ok(Written::SendOneByOne),
            (Kind::Duplicate(key), Some(id)) => (key, id),
            _ => return Ok(Written::Failed(error.into())),
        };
        // Halving the batch finds one bad row sooner, but only a rejection leads to that.
        if !is_lone && error.verdict != Verdict::Rejected {
            return Ok(Written::SendOneByOne);
        }
        Ok(match self.is_resend(key, cells, id)? {
            true if is_lone => Written::Settled(Settled {
                count: 1,
                failures: Vec::new(),
            }),
            true => Written::SendOneByOne,
            false => Written::Failed(error.into()),
        })
    }

    /// A duplicate is a resend if a row with the event's id is there. A batch goes by its first row.
    fn is_resend(&mut self, key: Key, cells: &[Cell<'_>], id: usize) -> DatabaseResult<bool> {
        if key == Key::Id {
            return Ok(true);
        }
        let found = match self
            .client
            .execute(&Statement::find(self.table, cells, &[id]))
        {
            Err(error) if error.kind == Kind::Denied => key == Key::LikelyId,
            found => found?,
        };
        self.client.rollback()?;
        Ok(found)
    }
}
