//! Writing rows in one transaction, and finding out what it means when that fails.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};
use tokio_postgres::error::DbError;
use tokio_postgres::{Client, Error};

use super::blame;
use super::catalog::{self, Description};
use super::connect::{Connection, connect};
use super::copy;
use super::insert::{self, Cell};
use super::settings::PostgresSettings;
use crate::error;
use crate::output::sql::shared::output::Written;
use crate::output::sql::shared::table::Table;
use crate::output::sql::shared::value::Value;
use crate::output::{Class, Failure};

const DEFAULT_TABLE: &str =
    "id uuid PRIMARY KEY, enqueued_at timestamptz NOT NULL, payload jsonb NOT NULL";
/// COPY takes two more round trips than INSERT, which a few rows do not make up for.
const MIN_COPIED_ROWS: usize = 50;

pub struct Writer {
    settings: Arc<PostgresSettings>,
    session: Option<Session>,
}

struct Session {
    connection: Connection,
    /// Kept until the table is seen to have changed, or rows fail when it is no longer recent.
    description: Option<Description>,
    /// Set once the server has refused ON CONFLICT for this table.
    avoids_on_conflict: bool,
    /// Whether a COMMIT has been sent and not answered.
    is_committing: bool,
}

/// How the rows are sent, quickest first.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Copy,
    Columns,
    Values,
}

/// Why a transaction was rolled back.
enum Setback {
    Misfit(Failure),
    Refused(Box<DbError>),
    TableChanged,
}

impl Writer {
    pub fn new(settings: Arc<PostgresSettings>) -> Self {
        Self {
            settings,
            session: None,
        }
    }

    /// `values` holds one row after another.
    pub async fn write(&mut self, values: &[Value<'_>], deadline: Instant) -> Written {
        let written = match self.begin(deadline).await {
            Ok(session) => self.write_in(session, values, deadline).await,
            Err(failure) => Written::Failed(failure),
        };
        if self.session.is_none() {
            // Lets the runtime close a connection that was given up, which frees its locks.
            tokio::task::yield_now().await;
        }
        written
    }

    pub async fn reach(&mut self, deadline: Instant) -> Result<(), Failure> {
        let session = self.begin(deadline).await?;
        let table = &self.settings.table;
        if table.may_create {
            return Ok(());
        }
        // This is parsed and its rights are checked, but it is not run.
        let defaults = vec!["DEFAULT"; table.columns.len()].join(",");
        let explain = format!(
            "EXPLAIN {} VALUES ({defaults}){}",
            table.insert_into(),
            table.on_conflict(None)
        );
        match timeout_at(deadline, session.client().batch_execute(&explain)).await {
            Ok(explained) => explained.map_err(|why| session.interrupted(&why)),
            Err(_) => Err(session.timed_out()),
        }
    }

    /// A session in which a transaction has begun.
    async fn begin(&mut self, deadline: Instant) -> Result<Session, Failure> {
        let settings = &self.settings;
        // The server may have closed a connection that was idle.
        if let Some(idle) = self.session.take() {
            match timeout_at(deadline, idle.client().batch_execute(&settings.begin)).await {
                Ok(Ok(())) => return Ok(idle),
                Ok(Err(_)) => {}
                Err(_) => return Err(idle.timed_out()),
            }
        }
        let session = Session {
            connection: connect(settings, deadline).await?,
            description: None,
            avoids_on_conflict: false,
            is_committing: false,
        };
        match timeout_at(deadline, session.client().batch_execute(&settings.begin)).await {
            Ok(Ok(())) => Ok(session),
            Ok(Err(why)) => Err(session.interrupted(&why)),
            Err(_) => Err(session.timed_out()),
        }
    }

    async fn write_in(
        &mut self,
        mut session: Session,
        values: &[Value<'_>],
        deadline: Instant,
    ) -> Written {
        let written = match timeout_at(deadline, session.write(values, &self.settings)).await {
            Ok(Ok(written)) => written,
            Ok(Err(why)) => Written::Failed(session.interrupted(&why)),
            Err(_) => Written::Failed(session.timed_out()),
        };
        // After an outage another server may be the right one, as when this one has become a standby.
        match &written {
            Written::Failed(failure)
                if matches!(failure.class, Class::Unavailable | Class::InDoubt) => {}
            _ => self.session = Some(session),
        }
        written
    }
}

impl Session {
    fn client(&self) -> &Client {
        &self.connection.client
    }

    fn class_if_unanswered(&self) -> Class {
        if self.is_committing {
            Class::InDoubt
        } else {
            Class::Unavailable
        }
    }

    fn timed_out(&self) -> Failure {
        Failure::timed_out(self.class_if_unanswered(), "no answer came in time")
    }

    /// For an error that is not about the rows.
    fn interrupted(&self, why: &Error) -> Failure {
        let class = self.class_if_unanswered();
        match why.as_db_error() {
            Some(said) => blame::failure(class, said),
            None => Failure::new(class, "net:closed", "the connection ended")
                .because(error::causes(why)),
        }
    }

    /// Goes on from a transaction that has begun. Unless there is an error, none is left open.
    async fn write(
        &mut self,
        values: &[Value<'_>],
        settings: &PostgresSettings,
    ) -> Result<Written, Error> {
        let table = &settings.table;
        let mut form = match values.len() / table.columns.len() {
            1 => Form::Values,
            MIN_COPIED_ROWS.. if table.upsert.is_none() => Form::Copy,
            _ => Form::Columns,
        };
        loop {
            let was_kept = self.description.is_some();
            let mut description = match self.description.take() {
                Some(description) => description,
                None => self.describe(settings).await?,
            };
            if self.avoids_on_conflict {
                description.id_key = None;
            }
            if form == Form::Copy && !description.may_copy {
                form = Form::Columns;
            }
            let setback = self
                .insert_and_commit(values, table, &description, form)
                .await?;
            if setback.is_some() {
                self.client().batch_execute("ROLLBACK").await?;
            }
            // Rows are judged only against the table as it is now.
            let is_outdated = match setback {
                None => false,
                Some(Setback::TableChanged) => true,
                Some(_) => was_kept && !description.is_current(self.client(), table).await?,
            };
            let written = match setback {
                None => Some(Written::Stored),
                Some(Setback::Misfit(failure)) if !is_outdated => Some(Written::Failed(failure)),
                Some(Setback::Refused(said)) if !is_outdated => {
                    let can_avoid = description.id_key.is_some() && table.upsert.is_none();
                    if form == Form::Copy {
                        // COPY cannot pass over a row that is there already.
                        form = Form::Columns;
                        None
                    } else if can_avoid && blame::may_refuse_on_conflict(&said) {
                        self.avoids_on_conflict = true;
                        None
                    } else if form == Form::Columns && said.table().is_none() {
                        // Only this form tells which value the server could not convert.
                        form = Form::Values;
                        None
                    } else {
                        Some(self.judge(&said, values, table, &description).await?)
                    }
                }
                Some(_) => None,
            };
            if !is_outdated {
                self.description = Some(description);
            }
            match written {
                Some(written) => return Ok(written),
                None => self.client().batch_execute(&settings.begin).await?,
            }
        }
    }

    async fn describe(&self, settings: &PostgresSettings) -> Result<Description, Error> {
        let table = &settings.table;
        // CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
        if table.may_create && !catalog::exists(self.client(), table).await? {
            // Without the lock, all but one of several clients that create it at once would fail.
            let name = table.quoted_name();
            let lock = crc32fast::hash(name.as_bytes());
            let create = format!(
                "SELECT pg_advisory_xact_lock({lock}); \
                 CREATE TABLE IF NOT EXISTS {name} ({DEFAULT_TABLE}); COMMIT"
            );
            self.client().batch_execute(&create).await?;
            self.client().batch_execute(&settings.begin).await?;
        }
        Description::read(self.client(), table).await
    }

    async fn insert_and_commit(
        &mut self,
        values: &[Value<'_>],
        table: &Table,
        description: &Description,
        form: Form,
    ) -> Result<Option<Setback>, Error> {
        let cells = match insert::cells_of(values, table, &description.types) {
            Ok(cells) => cells,
            Err(failure) => return Ok(Some(Setback::Misfit(failure))),
        };
        let client = self.client();
        // The second request follows the first without waiting for its answer. By then the first
        // has locked the table, so the layout is the one that the rows met.
        let (inserted, layout) = if form == Form::Copy {
            let statement = match copy::prepare(client, table).await {
                Ok(statement) => statement,
                Err(why) => return self.setback(why).map(Some),
            };
            let sink = copy::start(client, statement).await?;
            tokio::join!(biased; copy::send(sink, &cells, table), catalog::layout(client, table))
        } else {
            let insert = self.insert(&cells, table, description, form);
            tokio::join!(biased; insert, catalog::layout(client, table))
        };
        if let Err(why) = inserted {
            return self.setback(why).map(Some);
        }
        if layout? != description.layout {
            return Ok(Some(Setback::TableChanged));
        }
        self.is_committing = true;
        if let Err(why) = self.client().batch_execute("COMMIT").await {
            return self.setback(why).map(Some);
        }
        self.is_committing = false;
        Ok(None)
    }

    async fn insert(
        &self,
        cells: &[Cell<'_>],
        table: &Table,
        description: &Description,
        form: Form,
    ) -> Result<(), Error> {
        let client = self.client();
        let conflict = table.on_conflict(description.id_key.as_deref());
        for run in insert::runs_of_distinct_keys(cells, table) {
            match (form, &description.cast_names) {
                (Form::Columns, Some(names)) => {
                    insert::by_columns(client, table, run, names, &conflict).await?;
                }
                _ => insert::by_values(client, table, run, &conflict).await?,
            }
        }
        Ok(())
    }

    /// Passes on an error that cannot be about the rows.
    fn setback(&mut self, why: Error) -> Result<Setback, Error> {
        let Some(said) = why.as_db_error().filter(|said| !blame::is_unanswered(said)) else {
            return Err(why);
        };
        self.is_committing = false;
        if blame::is_outage(said) {
            return Err(why);
        }
        Ok(Setback::Refused(Box::new(said.clone())))
    }

    async fn judge(
        &self,
        said: &DbError,
        values: &[Value<'_>],
        table: &Table,
        description: &Description,
    ) -> Result<Written, Error> {
        let is_lone = values.len() == table.columns.len();
        // Keys that are spelt differently can be equal to the server.
        if blame::is_repeated_key(said) && !is_lone {
            return Ok(Written::SendOneByOne);
        }
        if let Some(failure) = blame::unconverted(said, table) {
            return Ok(Written::Failed(failure));
        }
        let mut columns = Vec::new();
        let class = if blame::is_own_constraint(said, description) {
            columns = description.constraint_columns(self.client(), said).await?;
            blame::class_of_violation(said, &columns, description)
        } else {
            blame::class_of(said, description)
        };
        if blame::is_duplicate_id(said, &columns) {
            return Ok(if is_lone {
                Written::Stored
            } else {
                Written::SendOneByOne
            });
        }
        // With no ON CONFLICT, a row that is there already may break some other key first.
        if blame::is_duplicate(said)
            && description.id_key.is_none()
            && can_read_id(table, description)
        {
            if !is_lone {
                return Ok(Written::SendOneByOne);
            }
            if self.is_stored(values, table, description).await? {
                return Ok(Written::Stored);
            }
        }
        Ok(Written::Failed(blame::failure(class, said)))
    }

    async fn is_stored(
        &self,
        row: &[Value<'_>],
        table: &Table,
        description: &Description,
    ) -> Result<bool, Error> {
        let id = table.id_index();
        let (Some(id), Ok(cells)) = (id, insert::cells_of(row, table, &description.types)) else {
            return Ok(false);
        };
        match insert::is_stored(self.client(), table, &table.columns[id].name, &cells[id]).await {
            // A view or a policy may not let the rows be read after all.
            Err(why)
                if why
                    .as_db_error()
                    .is_some_and(|said| !blame::is_unanswered(said) && !blame::is_outage(said)) =>
            {
                Ok(false)
            }
            found => found,
        }
    }
}

fn can_read_id(table: &Table, description: &Description) -> bool {
    let info = table
        .id_index()
        .and_then(|id| description.column(&table.columns[id].name));
    info.is_some_and(|info| info.is_readable)
}
