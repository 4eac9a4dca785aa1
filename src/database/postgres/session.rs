//! The steps of a transaction, and the forms in which rows are sent.

use std::sync::Arc;

use tokio_postgres::error::DbError;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::blame;
use super::catalog::{self, Description};
use super::convert::literal;
use super::copy;
use super::insert::{self, Parameter};
use super::settings::PostgresSettings;
use crate::database::error::{DatabaseError, DatabaseResult, Key, Kind, Verdict};
use crate::database::fit::cell::Cell;
use crate::database::statement::Statement;
use crate::database::table::Table;

const DEFAULT_TABLE: &str =
    "id uuid PRIMARY KEY, enqueued_at timestamptz NOT NULL, payload jsonb NOT NULL";
/// COPY takes two more round trips than INSERT, which a few rows do not make up for.
const MIN_COPIED_ROWS: usize = 50;

pub struct Session {
    client: Client,
    settings: Arc<PostgresSettings>,
    /// Kept until the table is seen to have changed, or rows fail when it is no longer recent.
    description: Option<Description>,
    /// Whether the description is from before the last `begin`.
    is_description_kept: bool,
    /// Set once the server has refused ON CONFLICT for this table.
    avoids_on_conflict: bool,
    is_in_transaction: bool,
}

/// How the rows are sent, quickest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Copy,
    Columns,
    Values,
}

/// Why the server refused a statement, if that may be about the rows.
fn refusal(why: &Error) -> Option<&DbError> {
    why.as_db_error()
        .filter(|said| !blame::is_unanswered(said) && !blame::is_outage(said))
}

fn table_changed() -> DatabaseError {
    DatabaseError::new(Verdict::Unavailable, "sql:55000", "the table has changed")
        .of_kind(Kind::TableChanged)
}

impl Session {
    pub fn new(client: Client, settings: Arc<PostgresSettings>) -> Self {
        Self {
            client,
            settings,
            description: None,
            is_description_kept: false,
            avoids_on_conflict: false,
            is_in_transaction: false,
        }
    }

    pub fn description(&self) -> &Description {
        self.description
            .as_ref()
            .expect("`begin` has described the table")
    }

    fn id_key(&self) -> Option<&[String]> {
        let key = self.description().id_key.as_deref();
        key.filter(|_| !self.avoids_on_conflict)
    }

    async fn start(&mut self) -> DatabaseResult<()> {
        self.is_in_transaction = true;
        Ok(self.client.batch_execute(&self.settings.begin).await?)
    }

    pub async fn reach(&mut self, table: &Table) -> DatabaseResult<()> {
        self.start().await?;
        if table.may_create {
            return Ok(());
        }
        // This is parsed and its rights are checked, but it is not run.
        let defaults = vec!["DEFAULT"; table.columns.len()].join(",");
        let (insert, conflict) = (table.insert_into(), table.on_conflict(None, ""));
        let explain = format!("EXPLAIN {insert} VALUES ({defaults}){conflict}");
        Ok(self.client.batch_execute(&explain).await?)
    }

    pub async fn begin(&mut self, table: &Table) -> DatabaseResult<()> {
        self.start().await?;
        self.is_description_kept = self.description.is_some();
        if self.is_description_kept {
            return Ok(());
        }
        // CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
        if table.may_create && !catalog::exists(&self.client, table).await? {
            // Without the lock, all but one of several clients that create it at once would fail.
            let name = table.quoted_name();
            let lock = crc32fast::hash(name.as_bytes());
            let create = format!(
                "SELECT pg_advisory_xact_lock({lock}); \
                 CREATE TABLE IF NOT EXISTS {name} ({DEFAULT_TABLE}); COMMIT"
            );
            self.client.batch_execute(&create).await?;
            self.start().await?;
        }
        let description = Description::read(&self.client, table, self.settings.knows_date_order);
        self.description = Some(description.await?);
        Ok(())
    }

    pub async fn has_changed(&mut self, table: &Table) -> DatabaseResult<bool> {
        if self.is_description_kept && !self.description().is_current(&self.client, table).await? {
            self.description = None;
        }
        Ok(self.description.is_none())
    }

    /// If one form is refused, the transaction starts again with the next. So nothing else may have
    /// been written in it.
    pub async fn insert(&mut self, table: &Table, cells: &[Cell<'_>]) -> DatabaseResult<()> {
        let rows: Vec<Parameter<'_>> = cells.iter().map(literal).map(Parameter).collect();
        let mut form = match cells.len() / table.columns.len() {
            1 => Form::Values,
            MIN_COPIED_ROWS.. if table.upsert.is_none() && self.description().may_copy => {
                Form::Copy
            }
            _ => Form::Columns,
        };
        loop {
            let why = match self.send(table, &rows, form).await? {
                Ok(layout) if layout == self.description().layout => return Ok(()),
                Ok(_) => {
                    self.description = None;
                    return Err(table_changed());
                }
                Err(why) => why,
            };
            let Some(said) = refusal(&why) else {
                return Err(why.into());
            };
            self.rollback().await?;
            // Rows are judged only against the table as it is now.
            if self.has_changed(table).await? {
                return Err(table_changed());
            }
            if form == Form::Copy {
                // COPY cannot pass over a row that is there already.
                form = Form::Columns;
            } else if self.passes_over_resends(table) && blame::may_refuse_on_conflict(said) {
                self.avoids_on_conflict = true;
            } else if form == Form::Columns && said.table().is_none() {
                // Only this form tells which value the server could not convert.
                form = Form::Values;
            } else {
                return Err(self.classify(said, table).await?);
            }
            self.start().await?;
        }
    }

    fn passes_over_resends(&self, table: &Table) -> bool {
        self.id_key().is_some() && table.upsert.is_none()
    }

    /// Gives the table's layout, or why the rows were not taken. The outer error ends the connection.
    async fn send(
        &self,
        table: &Table,
        rows: &[Parameter<'_>],
        form: Form,
    ) -> DatabaseResult<Result<String, Error>> {
        let client = &self.client;
        // The second request follows the first without waiting for its answer. By then the first
        // has locked the table, so the layout is the one that the rows met.
        let (inserted, layout) = if form == Form::Copy {
            let statement = match copy::prepare(client, table).await {
                Ok(statement) => statement,
                Err(why) => return Ok(Err(why)),
            };
            let sink = copy::start(client, statement).await?;
            tokio::join!(biased; copy::send(sink, rows, table), catalog::layout(client, table))
        } else {
            tokio::join!(biased; self.send_inserts(table, rows, form), catalog::layout(client, table))
        };
        match inserted {
            Ok(()) => Ok(Ok(layout?)),
            Err(why) => Ok(Err(why)),
        }
    }

    async fn send_inserts(
        &self,
        table: &Table,
        rows: &[Parameter<'_>],
        form: Form,
    ) -> Result<(), Error> {
        let conflict = table.on_conflict(self.id_key(), "");
        for run in insert::runs_of_distinct_keys(rows, table) {
            match (form, &self.description().cast_names) {
                (Form::Columns, Some(names)) => {
                    insert::by_columns(&self.client, table, run, names, &conflict).await?;
                }
                _ => insert::by_values(&self.client, table, run, &conflict).await?,
            }
        }
        Ok(())
    }

    pub async fn execute(&self, statement: &Statement<'_>) -> DatabaseResult<bool> {
        let (sql, cells) = statement.with_markers(|number| format!("${number}"));
        let parameters: Vec<Parameter<'_>> =
            cells.into_iter().map(literal).map(Parameter).collect();
        let typed = insert::typed(&parameters, &Type::UNKNOWN);
        match self.client.query_typed(&sql, &typed).await {
            Ok(rows) => Ok(!rows.is_empty()),
            // A view or a policy may forbid what the role's rights allow.
            Err(why) if refusal(&why).is_some() => {
                Err(DatabaseError::from(why).of_kind(Kind::Denied))
            }
            Err(why) => Err(why.into()),
        }
    }

    /// Gives the error of a commit that the server has surely refused. Any other is in doubt.
    pub async fn commit(&mut self) -> DatabaseResult<Option<Error>> {
        self.is_in_transaction = false;
        match self.client.batch_execute("COMMIT").await {
            Ok(()) => Ok(None),
            Err(why)
                if why
                    .as_db_error()
                    .is_some_and(|said| !blame::is_unanswered(said)) =>
            {
                Ok(Some(why))
            }
            Err(why) => Err(blame::interrupted(Verdict::InDoubt, &why)),
        }
    }

    /// A deferred constraint is checked only by the commit.
    pub async fn classify_commit(
        &mut self,
        why: Error,
        table: &Table,
    ) -> DatabaseResult<DatabaseError> {
        match refusal(&why) {
            Some(_) if self.has_changed(table).await? => Ok(table_changed()),
            Some(said) => self.classify(said, table).await,
            None => Ok(why.into()),
        }
    }

    pub async fn rollback(&mut self) -> DatabaseResult<()> {
        if std::mem::take(&mut self.is_in_transaction) {
            self.client.batch_execute("ROLLBACK").await?;
        }
        Ok(())
    }

    async fn classify(&self, said: &DbError, table: &Table) -> DatabaseResult<DatabaseError> {
        if let Some(error) = blame::unconverted(said, table) {
            return Ok(error);
        }
        let description = self.description();
        let mut columns = Vec::new();
        let verdict = if blame::is_own_constraint(said, description) {
            columns = description.constraint_columns(&self.client, said).await?;
            blame::verdict_of_violation(said, &columns, description)
        } else {
            blame::verdict_of(said, description)
        };
        let id = table
            .id_index()
            .and_then(|id| description.column(&table.columns[id].name));
        let can_read_id = id.is_some_and(|info| info.is_readable);
        let kind = if blame::is_repeated_key(said) {
            // Keys that are spelt differently can be equal to the server.
            Kind::RepeatedKey
        } else if blame::is_duplicate_id(said, &columns) {
            Kind::Duplicate(Key::Id)
        } else if blame::is_duplicate(said) && self.id_key().is_none() && can_read_id {
            // With no ON CONFLICT, a row that is there already may break some other key first.
            Kind::Duplicate(Key::Unknown)
        } else {
            Kind::Other
        };
        Ok(blame::failure(verdict, said).of_kind(kind))
    }
}
