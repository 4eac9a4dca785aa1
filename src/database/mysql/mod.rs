//! `mysql://…`: MySQL and MariaDB.

mod blame;
mod catalog;
mod engine;
mod errors;
mod literal;
mod login;
mod reading;
mod settings;
mod wire;

use std::time::Instant;

use self::catalog::Catalog;
use self::errors::outage;
use self::settings::MysqlSettings;
pub use self::settings::locate;
use self::wire::{Error, Wire};
use super::blame::ValueSource;
use super::client::{Client, Database};
use super::error::{DatabaseError, DatabaseResult, Verdict};
use super::fit::cell::{Cell, Flaw, Misfit};
use super::fit::value::Value;
use super::login::Login;
use super::statement::{Limits, MYSQL_SESSION, Piece, Statement};
use super::table::Table;
use super::url;
use crate::config::Secrets;
use crate::sys::timed_socket::Deadline;

const DEFAULT_TABLE: &str = "(id char(36) CHARACTER SET ascii PRIMARY KEY, \
    enqueued_at datetime(3) NOT NULL, payload json NOT NULL) CHARACTER SET utf8mb4";

pub struct Mysql(MysqlSettings);

struct Connection {
    wire: Wire,
    /// Shared with the wire's socket.
    deadline: Deadline,
    /// The server's `max_allowed_packet`.
    max_packet_bytes: usize,
    /// What the table was like when the last transaction began.
    catalog: Option<Catalog>,
}

pub fn without_secrets(url: &str) -> String {
    url::without_secrets(url, settings::is_option)
}

impl Mysql {
    pub fn open(url: &str, login: &Login, secrets: &mut Secrets) -> crate::error::Result<Self> {
        MysqlSettings::resolve(url, login, secrets).map(Self)
    }

    fn log_in(&self, deadline: Instant) -> DatabaseResult<Connection> {
        let deadline = Deadline::new(deadline);
        let mut wire = login::connect(&self.0, &deadline).map_err(errors::unreachable)?;
        // With these waits, a transaction that is given up soon frees its locks. Errors are read
        // for the names in them, so they must be in English.
        let seconds = self.0.timeout.as_secs() + 1;
        let session = format!(
            "{MYSQL_SESSION}, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}, \
             lc_messages = 'en_US', sql_quote_show_create = 1, NAMES utf8mb4"
        );
        wire.rows(&session).map_err(outage)?;
        let limit = wire.rows("SELECT @@max_allowed_packet");
        let limit = limit.map_err(outage)?.concat().concat();
        Ok(Connection {
            wire,
            deadline,
            max_packet_bytes: limit.parse().unwrap_or(usize::MAX),
            catalog: None,
        })
    }
}

impl Database for Mysql {
    fn connect(&self, deadline: Instant) -> DatabaseResult<Box<dyn Client>> {
        Ok(Box::new(self.log_in(deadline)?))
    }

    fn reach(&self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        let mut connection = self.log_in(deadline)?;
        if table.may_create {
            return Ok(());
        }
        connection.describe(table)
    }

    fn code_of(&self, flaw: Flaw) -> &'static str {
        match flaw {
            Flaw::Null => "1048",
            Flaw::Fraction | Flaw::OutOfRange => "1264",
            Flaw::WrongType | Flaw::NotText | Flaw::NotStrict => "1366",
            Flaw::TooLong | Flaw::WrongLength => "1406",
            Flaw::BadTime | Flaw::TimeOutOfRange => "1292",
        }
    }
}

impl Connection {
    fn catalog(&self) -> &Catalog {
        self.catalog
            .as_ref()
            .expect("`begin` has described the table")
    }

    fn run(&mut self, sql: &str) -> DatabaseResult<()> {
        self.wire.rows(sql).map(drop).map_err(outage)
    }

    /// Reads the catalog again only if the table has changed.
    fn describe(&mut self, table: &Table) -> DatabaseResult<()> {
        let definition = match catalog::read_definition(&mut self.wire, table) {
            // CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
            Err(why) if table.may_create && errors::is_missing_table(&why) => {
                let name = table.quoted_name();
                self.run(&format!(
                    "CREATE TABLE IF NOT EXISTS {name} {DEFAULT_TABLE}"
                ))?;
                catalog::read_definition(&mut self.wire, table)
            }
            read => read,
        };
        let definition = definition.map_err(outage)?;
        let is_known = |known: &Catalog| known.definition == definition;
        if definition.is_empty() || !self.catalog.as_ref().is_some_and(is_known) {
            self.catalog = Some(Catalog::read(&mut self.wire, table, definition)?);
        }
        Ok(())
    }

    /// `id` is that of the first row, if the statement is an INSERT.
    fn send(&mut self, statement: &Statement<'_>, id: Option<&Cell<'_>>) -> DatabaseResult<bool> {
        let mut sql = Vec::new();
        for piece in &statement.pieces {
            match piece {
                Piece::Sql(text) => sql.extend_from_slice(text.as_bytes()),
                Piece::Value(cell) => literal::write_literal(cell, &mut sql),
            }
        }
        // The server would close the connection, which looks like an outage.
        if sql.len() + 1 >= self.max_packet_bytes {
            return Err(errors::too_large(self.max_packet_bytes));
        }
        let answer = self
            .wire
            .query(&sql)
            .map_err(|why| self.classify(why, id))?;
        // Even in strict mode, some changes to a value draw only a note.
        if answer.warning_count > 0 {
            let warnings = self.wire.warnings().map_err(|why| self.classify(why, id))?;
            let mut warnings = warnings.into_iter();
            if let Some(said) = warnings.find(|it| blame::tells_of_a_change(it, self.catalog())) {
                return Err(self.classify(Error::Server(said), id));
            }
        }
        Ok(!answer.rows.is_empty())
    }

    fn classify(&mut self, why: Error, id: Option<&Cell<'_>>) -> DatabaseError {
        let Error::Server(said) = why else {
            return outage(why);
        };
        let warnings = self.wire.warnings().unwrap_or_default();
        blame::refusal(&said, &warnings, self.catalog(), id)
    }
}

impl Client for Connection {
    fn begin(&mut self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        self.deadline.set(deadline);
        self.describe(table)?;
        self.run("START TRANSACTION")
    }

    fn fit<'a>(
        &self,
        column: usize,
        value: &'a Value<'_>,
        source: ValueSource,
    ) -> Result<Cell<'a>, Misfit> {
        self.catalog().types[column].fit(value, source)
    }

    fn can_upsert(&self) -> bool {
        self.catalog().upsert_clause.is_some()
    }

    fn insert(&mut self, table: &Table, cells: &[Cell<'_>]) -> DatabaseResult<()> {
        let clause = self.catalog().upsert_clause.clone().unwrap_or_default();
        let overhead = table.insert_into().len() + clause.len();
        let limits = Limits {
            rows: usize::MAX,
            bytes: self.max_packet_bytes.saturating_sub(2 * overhead),
        };
        let id = table.id_index().and_then(|id| cells.get(id));
        for statement in Statement::inserts(table, cells, limits, &clause) {
            self.send(&statement, id)?;
        }
        Ok(())
    }

    fn execute(&mut self, statement: &Statement<'_>) -> DatabaseResult<bool> {
        self.send(statement, None)
    }

    fn commit(&mut self, _table: &Table) -> DatabaseResult<()> {
        match self.wire.rows("COMMIT AND NO CHAIN NO RELEASE") {
            Ok(_) => Ok(()),
            Err(why) if errors::is_rolled_back(&why) => Err(outage(why)),
            Err(why) => Err(errors::failure(Verdict::InDoubt, why)),
        }
    }

    fn rollback(&mut self) -> DatabaseResult<()> {
        self.run("ROLLBACK AND NO CHAIN NO RELEASE")
    }
}

impl Drop for Connection {
    /// Leaves the wire a moment for its farewell, however long the connection has been idle.
    fn drop(&mut self) {
        self.deadline
            .set(Instant::now() + std::time::Duration::from_secs(1));
    }
}
