//! `sqlite:PATH`: a file.

mod affinity;
mod blame;
mod math;
mod reading;
mod schema;
mod versions;

use std::path::{Path, PathBuf};
use std::time::Instant;

use rusqlite::{OpenFlags, params_from_iter};

use self::blame::outage;
use self::schema::Schema;
use super::blame::ValueSource;
use super::client::{Client, Database};
use super::error::{DatabaseResult, Key, Kind};
use super::fit::cell::{Cell, Flaw, Misfit};
use super::fit::value::Value;
use super::statement::Statement;
use super::table::Table;

const DEFAULT_TABLE: &str =
    "id TEXT PRIMARY KEY NOT NULL, enqueued_at TEXT NOT NULL, payload TEXT NOT NULL";

pub struct Sqlite {
    path: PathBuf,
    may_create: bool,
}

struct Connection {
    file: rusqlite::Connection,
    deadline: Instant,
    schema: Option<Schema>,
}

impl Sqlite {
    pub fn open(path: &Path, may_create: bool) -> std::io::Result<Self> {
        // SQLite would take `:memory:` or `file:…` for something other than a file, and the events
        // would go with it.
        let path = std::path::absolute(path)?;
        Ok(Self { path, may_create })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open_file(&self, may_create: bool, deadline: Instant) -> DatabaseResult<Connection> {
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, may_create);
        let file = rusqlite::Connection::open_with_flags(&self.path, flags).map_err(outage)?;
        math::add_functions(&file).map_err(outage)?;
        file.create_collation("versions", versions::compare)
            .map_err(outage)?;
        Ok(Connection {
            file,
            deadline,
            schema: None,
        })
    }
}

impl Database for Sqlite {
    fn connect(&self, deadline: Instant) -> DatabaseResult<Box<dyn Client>> {
        let connection = self.open_file(self.may_create, deadline)?;
        // Under FULL, a power cut can bring the journal back and undo a commit.
        connection
            .run("PRAGMA synchronous = EXTRA")
            .map_err(outage)?;
        // Each spill of a large batch would wait for readers, with a timeout of its own.
        connection.run("PRAGMA cache_spill = OFF").map_err(outage)?;
        Ok(Box::new(connection))
    }

    fn reach(&self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        let path = &self.path;
        if self.may_create && !path.exists() && path.parent().is_some_and(Path::is_dir) {
            return Ok(());
        }
        let connection = self.open_file(false, deadline)?;
        connection.run("PRAGMA schema_version").map_err(outage)?;
        if !table.may_create {
            let sql = insert_statement(table, None);
            connection.file.prepare(&sql).map_err(outage)?;
        }
        Ok(())
    }

    fn code_of(&self, flaw: Flaw) -> &'static str {
        match flaw {
            Flaw::NotStrict => "19",
            _ => "20",
        }
    }
}

fn insert_statement(table: &Table, id_key: Option<&[String]>) -> String {
    let parameters = vec!["?"; table.columns.len()].join(",");
    let conflict = table.on_conflict(id_key, " COLLATE versions");
    format!("{} VALUES ({parameters}){conflict}", table.insert_into())
}

impl Connection {
    fn schema(&self) -> &Schema {
        self.schema
            .as_ref()
            .expect("`begin` has described the table")
    }

    /// Has the next statement wait for a lock until the deadline at most.
    fn limit_wait(&self) -> rusqlite::Result<()> {
        self.file
            .busy_timeout(self.deadline.saturating_duration_since(Instant::now()))
    }

    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.limit_wait()?;
        self.file.execute_batch(sql)
    }
}

impl Client for Connection {
    fn begin(&mut self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        self.deadline = deadline;
        // A transaction that begins as a reader does not wait for the lock when it comes to write.
        self.run("BEGIN IMMEDIATE").map_err(outage)?;
        if table.may_create {
            let name = table.quoted_name();
            let create = format!("CREATE TABLE IF NOT EXISTS {name} ({DEFAULT_TABLE})");
            self.run(&create).map_err(outage)?;
        }
        self.schema = Some(Schema::read(&self.file, table).map_err(outage)?);
        Ok(())
    }

    fn fit<'a>(
        &self,
        column: usize,
        value: &'a Value<'_>,
        source: ValueSource,
    ) -> Result<Cell<'a>, Misfit> {
        affinity::fit(value, self.schema().types[column], source)
    }

    fn flaw_as_version(&self, column: usize, cell: &Cell<'_>) -> Option<&'static str> {
        versions::flaw(cell, self.schema().types[column].is_for_times())
    }

    fn insert(&mut self, table: &Table, cells: &[Cell<'_>]) -> DatabaseResult<()> {
        let schema = self.schema();
        let sql = insert_statement(table, schema.id_key.as_deref());
        let mut statement = self.file.prepare(&sql).map_err(outage)?;
        let passes_over_resends = schema.id_key.is_some() && table.upsert.is_none();
        for row in cells.chunks(table.columns.len()) {
            if let Err(why) = statement.execute(params_from_iter(row)) {
                let kind = if blame::is_duplicate(&why) && !passes_over_resends {
                    Kind::Duplicate(Key::Unknown)
                } else {
                    Kind::Other
                };
                return Err(blame::row_failure(&why, schema).of_kind(kind));
            }
        }
        Ok(())
    }

    fn execute(&mut self, statement: &Statement<'_>) -> DatabaseResult<bool> {
        let (sql, cells) = statement.with_markers(|number| format!("?{number}"));
        self.limit_wait().map_err(outage)?;
        let mut prepared = self.file.prepare(&sql).map_err(outage)?;
        let found = prepared.exists(params_from_iter(cells));
        found.map_err(|why| blame::row_failure(&why, self.schema()))
    }

    fn commit(&mut self, _table: &Table) -> DatabaseResult<()> {
        self.run("COMMIT")
            .map_err(|why| blame::commit_failure(&why, self.schema()))
    }

    fn rollback(&mut self) -> DatabaseResult<()> {
        if self.file.is_autocommit() {
            return Ok(());
        }
        self.run("ROLLBACK").map_err(outage)
    }

    /// The file is opened for each batch, so that one that has been replaced is not written to.
    fn may_idle(&self) -> bool {
        false
    }
}
