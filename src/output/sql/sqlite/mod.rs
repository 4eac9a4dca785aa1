//! `sqlite:PATH`: one transaction for each batch.

mod blame;
mod convert;
mod schema;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags, Statement, params_from_iter};

use self::blame::outage;
use self::convert::Cell;
use self::schema::Schema;
use super::shared::output::{Database, Written, new_output};
use super::shared::table::{Table, quoted};
use super::shared::value::Value;
use crate::config::{Settings, setting};
use crate::error::Result;
use crate::output::own_files;
use crate::output::{Failure, NewOutput};

const DEFAULT_TABLE: &str =
    "id TEXT PRIMARY KEY NOT NULL, enqueued_at TEXT NOT NULL, payload TEXT NOT NULL";
/// SQLite counts a wait in 32 bits of milliseconds.
const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

type Sent<T> = std::result::Result<T, Failure>;

struct SqliteSettings {
    path: PathBuf,
    table: Arc<Table>,
}

struct Sqlite(Arc<SqliteSettings>);

pub fn open(path: &str, settings: &Settings) -> Result<(NewOutput, String)> {
    // SQLite would take `:memory:` or `file:…` for something other than a file, and the events
    // would go with it.
    let path = settings.relative_to_file(&setting::TO, path.as_ref());
    let path = std::path::absolute(path).map_err(|why| settings.bad(&setting::TO, why))?;
    own_files::refuse(&path, settings)?;
    let table = Arc::new(Table::new(settings)?);
    let timeout = settings.timeout().min(MAX_TIMEOUT);
    let resolved = Arc::new(SqliteSettings {
        path,
        table: table.clone(),
    });
    let new_output = new_output(table, timeout, move || Sqlite(resolved.clone()));
    Ok((
        new_output,
        settings.get(&setting::TO).cloned().unwrap_or_default(),
    ))
}

impl Database for Sqlite {
    fn write(&mut self, values: &[Value<'_>], deadline: Instant) -> Written {
        match insert(&self.0, values, deadline) {
            Ok(()) => Written::Stored,
            Err(failure) => Written::Failed(failure),
        }
    }

    fn reach(&mut self, deadline: Instant) -> Sent<()> {
        let SqliteSettings { path, table } = &*self.0;
        if table.may_create && !path.exists() && path.parent().is_some_and(Path::is_dir) {
            return Ok(());
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
        let connection = Connection::open_with_flags(path, flags).map_err(outage)?;
        execute_by(&connection, "PRAGMA schema_version", deadline).map_err(outage)?;
        if !table.may_create {
            let sql = insert_statement(table, None);
            connection.prepare(&sql).map_err(outage)?;
        }
        Ok(())
    }
}

fn insert_statement(table: &Table, id_key: Option<&[String]>) -> String {
    let parameters = vec!["?"; table.columns.len()].join(",");
    let conflict = table.on_conflict(id_key);
    format!("{} VALUES ({parameters}){conflict}", table.insert_into())
}

fn insert(settings: &SqliteSettings, values: &[Value<'_>], deadline: Instant) -> Sent<()> {
    let table = &settings.table;
    // Closing the connection rolls back whatever was not committed.
    let connection = begin(settings, deadline).map_err(outage)?;
    let schema = Schema::read(&connection, table).map_err(outage)?;
    let sql = insert_statement(table, schema.id_key.as_deref());
    let mut statement = connection.prepare(&sql).map_err(outage)?;
    for row in values.chunks(table.columns.len()) {
        let cells = cells_of(row, table, &schema)?;
        let inserted = if schema.id_key.is_some() && table.upsert.is_none() {
            statement.execute(params_from_iter(&cells)).map(drop)
        } else {
            insert_unless_stored(&connection, &mut statement, table, &cells)
        };
        inserted.map_err(|why| blame::row_failure(&why, &schema))?;
    }
    let committed = execute_by(&connection, "COMMIT", deadline);
    committed.map_err(|why| blame::commit_failure(&why, &schema))
}

/// The file is opened for each batch, so that one that has been replaced is not written to.
fn begin(settings: &SqliteSettings, deadline: Instant) -> rusqlite::Result<Connection> {
    let table = &settings.table;
    let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, table.may_create);
    let connection = Connection::open_with_flags(&settings.path, flags)?;
    // Under FULL, a power cut can bring the journal back and undo a commit.
    execute_by(&connection, "PRAGMA synchronous = EXTRA", deadline)?;
    // Each spill of a large batch would wait for readers, with a timeout of its own.
    execute_by(&connection, "PRAGMA cache_spill = OFF", deadline)?;
    // A transaction that begins as a reader does not wait for the lock when it comes to write.
    execute_by(&connection, "BEGIN IMMEDIATE", deadline)?;
    if table.may_create {
        let create = format!(
            "CREATE TABLE IF NOT EXISTS {} ({DEFAULT_TABLE})",
            table.quoted_name()
        );
        connection.execute_batch(&create)?;
    }
    Ok(connection)
}

/// Runs a statement that may wait for a lock, until the deadline at most.
fn execute_by(connection: &Connection, sql: &str, deadline: Instant) -> rusqlite::Result<()> {
    connection.busy_timeout(deadline.saturating_duration_since(Instant::now()))?;
    connection.execute_batch(sql)
}

fn cells_of<'a>(row: &'a [Value<'_>], table: &Table, schema: &Schema) -> Sent<Vec<Cell<'a>>> {
    let mut cells = Vec::with_capacity(row.len());
    for ((value, column), column_type) in row.iter().zip(&table.columns).zip(&schema.types) {
        let cell = convert::convert(value, *column_type);
        cells.push(cell.map_err(|misfit| misfit.into_failure(column, value))?);
    }
    Ok(cells)
}

/// For a statement whose `ON CONFLICT` does not name the id. A duplicate is passed over if the
/// event's id can be found.
fn insert_unless_stored(
    connection: &Connection,
    statement: &mut Statement<'_>,
    table: &Table,
    cells: &[Cell<'_>],
) -> rusqlite::Result<()> {
    let Some(id) = table.id_index() else {
        return statement.execute(params_from_iter(cells)).map(drop);
    };
    // A trigger that says OR FAIL keeps what it did before it failed.
    connection.prepare_cached("SAVEPOINT row")?.execute(())?;
    if let Err(why) = statement.execute(params_from_iter(cells)) {
        if !blame::is_duplicate(&why) || connection.is_autocommit() {
            return Err(why);
        }
        connection.execute_batch("ROLLBACK TO row")?;
        let id_name = quoted(&table.columns[id].name);
        let find = format!("SELECT 1 FROM {} WHERE {id_name} = ?", table.quoted_name());
        if !connection.prepare_cached(&find)?.exists([&cells[id]])? {
            return Err(why);
        }
    }
    connection.prepare_cached("RELEASE row")?.execute(())?;
    Ok(())
}
