//! The statements of one transaction, and what it means when one is refused.

use super::convert::{Cell, convert};
use super::statement::Statement;
use super::{Cause, Client, Decision, Description, Refusal, timed_out};
use crate::output::sql::shared::output::Written;
use crate::output::sql::shared::table::{Table, Upsert};
use crate::output::sql::shared::value::Value;
use crate::output::{Class, Failure};

/// Goes on from a transaction that has begun, and ends it. After an error the connection must be
/// closed: another server may be the right one now, as when this one has become a replica.
pub fn write<C: Client>(
    client: &mut C,
    table: &Table,
    description: &Description,
    values: &[Value<'_>],
    decision: &Decision,
) -> Result<Written, Failure> {
    let mut cells = Vec::with_capacity(values.len());
    let columns = table.columns.iter().zip(&description.types).cycle();
    for (value, (column, column_type)) in values.iter().zip(columns) {
        match convert(value, column_type, column.source) {
            Ok(cell) => cells.push(cell),
            Err(mut misfit) => {
                client.rollback()?;
                misfit.code = C::code_for(misfit.code);
                return Ok(Written::Failed(misfit.into_failure(column, value)));
            }
        }
    }
    let mut rows = Rows {
        client,
        table,
        description,
        insert: format!("{} VALUES ", table.insert_into()),
        names: (0..table.columns.len())
            .map(|index| table.quoted_column(index))
            .collect(),
    };
    let mut stored = rows.store(&cells);
    // Another writer may have added the row between our look for it and our INSERT.
    let is_duplicate = matches!(&stored, Err(refusal) if refusal.cause == Cause::Duplicate);
    if is_duplicate && table.upsert.is_some() {
        rows.client.rollback()?;
        rows.client.begin(table)?;
        stored = rows.store(&cells);
    }
    match stored {
        Ok(()) if decision.claim() => client.commit().map(|()| Written::Stored),
        Ok(()) => Err(timed_out(Class::Unavailable)),
        Err(refusal) if refusal.cause == Cause::Duplicate => {
            rows.client.rollback()?;
            rows.judge_duplicate(refusal.failure, values, &cells)
        }
        Err(refusal) if refusal.failure.class == Class::Unavailable => Err(refusal.failure),
        Err(refusal) => client.rollback().map(|()| Written::Failed(refusal.failure)),
    }
}

struct Rows<'a, C> {
    client: &'a mut C,
    table: &'a Table,
    description: &'a Description,
    /// The start of an INSERT.
    insert: String,
    /// The columns' names, quoted.
    names: Vec<String>,
}

impl<C: Client> Rows<'_, C> {
    fn store(&mut self, cells: &[Cell<'_>]) -> Result<(), Refusal> {
        let (table, description) = (self.table, self.description);
        let width = table.columns.len();
        if let (Some(upsert), None) = (&table.upsert, &description.upsert_clause) {
            return cells
                .chunks(width)
                .try_for_each(|row| self.upsert(row, upsert));
        }
        let mut rest = cells;
        while !rest.is_empty() {
            let mut bytes = 0;
            let rows = rest.chunks(width).take(description.max_rows);
            let fitting = rows.take_while(|row| {
                bytes += row.iter().map(Cell::max_literal_bytes).sum::<usize>();
                bytes <= description.max_bytes
            });
            let (now, later) = rest.split_at(fitting.count().max(1) * width);
            self.insert(now)?;
            rest = later;
        }
        Ok(())
    }

    fn insert(&mut self, cells: &[Cell<'_>]) -> Result<(), Refusal> {
        let mut statement = Statement::new(&self.insert);
        for (index, cell) in cells.iter().enumerate() {
            let separator = match index {
                0 => "(",
                _ if index.is_multiple_of(self.names.len()) => "),(",
                _ => ",",
            };
            statement.sql(separator).value(cell);
        }
        let clause = self.description.upsert_clause.as_deref();
        statement.sql(")").sql(clause.unwrap_or_default());
        self.client.execute(&statement).map(drop)
    }

    fn upsert(&mut self, row: &[Cell<'_>], upsert: &Upsert) -> Result<(), Refusal> {
        if !self.exists(row, &upsert.key)? {
            return self.insert(row);
        }
        let start = format!("UPDATE {} SET ", self.table.quoted_name());
        let mut statement = Statement::new(&start);
        add_equations(&mut statement, &self.names, row, &upsert.replaced, ", ");
        statement.sql(" WHERE ");
        add_equations(&mut statement, &self.names, row, &upsert.key, " AND ");
        if let Some(version) = upsert.version {
            let name = &self.names[version];
            statement.sql(" AND (").sql(name).sql(" IS NULL OR ");
            statement
                .sql(name)
                .sql(" <= ")
                .value(&row[version])
                .sql(")");
        }
        self.client.execute(&statement).map(drop)
    }

    /// Whether the table has a row that equals this one in these columns.
    fn exists(&mut self, row: &[Cell<'_>], columns: &[usize]) -> Result<bool, Refusal> {
        let start = format!("SELECT 1 FROM {} WHERE ", self.table.quoted_name());
        let mut statement = Statement::new(&start);
        add_equations(&mut statement, &self.names, row, columns, " AND ");
        self.client.execute(&statement)
    }

    /// A duplicate is a resend if a row with the event's id is there.
    fn judge_duplicate(
        &mut self,
        failure: Failure,
        values: &[Value<'_>],
        cells: &[Cell<'_>],
    ) -> Result<Written, Failure> {
        let Some(id) = self.table.id_index() else {
            return Ok(Written::Failed(failure));
        };
        let width = self.names.len();
        // Most servers quote the key's value, which serves even a user who may not read the table.
        let message = failure.message().to_ascii_lowercase();
        let is_quoted = |id: &Value<'_>| matches!(id, Value::Text(id) if message.contains(&**id));
        let quotes_an_id = values[id..].iter().step_by(width).any(is_quoted);
        if values.len() > width {
            // Halving the batch finds one bad row sooner, but only a rejection leads to that.
            return Ok(if failure.class == Class::Rejected && !quotes_an_id {
                Written::Failed(failure)
            } else {
                Written::SendOneByOne
            });
        }
        if quotes_an_id {
            return Ok(Written::Stored);
        }
        let found = self.exists(cells, &[id]);
        self.client.rollback()?;
        match found {
            Ok(true) => Ok(Written::Stored),
            Err(refusal) if refusal.cause != Cause::Denied => Err(refusal.failure),
            _ => Ok(Written::Failed(failure)),
        }
    }
}

/// Adds `name = value` for each of these columns.
fn add_equations<'a>(
    statement: &mut Statement<'a>,
    names: &'a [String],
    row: &'a [Cell<'a>],
    columns: &[usize],
    separator: &'a str,
) {
    for (position, index) in columns.iter().enumerate() {
        if position > 0 {
            statement.sql(separator);
        }
        statement.sql(&names[*index]).sql(" = ").value(&row[*index]);
    }
}
