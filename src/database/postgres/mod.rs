//! `postgres://…`: PostgreSQL.
//!
//! Nothing is kept on the server from one transaction to the next, so it works behind a pooler in
//! transaction mode.

mod blame;
mod catalog;
mod connect;
mod convert;
mod copy;
mod insert;
mod options;
mod passfile;
mod reading;
mod security;
mod session;
mod settings;
mod types;

use std::sync::Arc;
use std::time::Instant;

use tokio::runtime::Runtime;

use self::session::Session;
use self::settings::PostgresSettings;
use super::blame::ValueSource;
use super::client::{Client, Database};
use super::error::{DatabaseError, DatabaseResult, Verdict};
use super::fit::cell::{Cell, Flaw, Misfit};
use super::fit::value::Value;
use super::login::Login;
use super::statement::Statement;
use super::table::Table;
use super::url;
use crate::config::Secrets;

pub struct Postgres(Arc<PostgresSettings>);

struct Connection {
    session: Session,
    timer: Timer,
}

/// Runs the session's steps. Dropping it closes the socket, which frees the transaction's locks.
struct Timer {
    runtime: Runtime,
    deadline: Instant,
}

pub fn without_secrets(url: &str) -> String {
    url::without_secrets(url, options::is_option)
}

/// The host, port and database of a URL, however it spells them.
pub fn locate(url: &str) -> Option<[String; 3]> {
    let mut options = options::Options::from_url(url).ok()?;
    options.add_defaults().ok()?;
    let first = |keywords: &[&str]| keywords.iter().find_map(|it| options.get(it));
    let parts = [
        first(&["hostaddr", "host"]).unwrap_or_default(),
        first(&["port"]).unwrap_or("5432"),
        first(&["dbname", "user"]).unwrap_or_default(),
    ];
    Some(parts.map(str::to_owned))
}

impl Postgres {
    pub fn open(url: &str, login: &Login, secrets: &mut Secrets) -> crate::error::Result<Self> {
        Ok(Self(Arc::new(PostgresSettings::resolve(
            url, login, secrets,
        )?)))
    }

    fn start_client(&self, deadline: Instant) -> DatabaseResult<(tokio_postgres::Client, Timer)> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        let runtime = runtime.map_err(DatabaseError::cannot_start)?;
        let client = runtime.block_on(connect::connect(&self.0, deadline.into()))?;
        Ok((client, Timer { runtime, deadline }))
    }

    fn log_in(&self, deadline: Instant) -> DatabaseResult<Connection> {
        let (client, timer) = self.start_client(deadline)?;
        Ok(Connection {
            session: Session::new(client, self.0.clone()),
            timer,
        })
    }
}

impl Database for Postgres {
    fn connect(&self, deadline: Instant) -> DatabaseResult<Box<dyn Client>> {
        Ok(Box::new(self.log_in(deadline)?))
    }

    fn reach(&self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        let Connection { mut session, timer } = self.log_in(deadline)?;
        timer.run(session.reach(table))
    }

    fn code_of(&self, flaw: Flaw) -> &'static str {
        match flaw {
            Flaw::WrongType | Flaw::Fraction => "22P02",
            Flaw::NotText => "22021",
            _ => flaw.sqlstate(),
        }
    }
}

impl Timer {
    fn run<T>(&self, step: impl Future<Output = DatabaseResult<T>>) -> DatabaseResult<T> {
        self.run_or(Verdict::Unavailable, step)
    }

    fn run_or<T>(
        &self,
        if_late: Verdict,
        step: impl Future<Output = DatabaseResult<T>>,
    ) -> DatabaseResult<T> {
        let timed = async { tokio::time::timeout_at(self.deadline.into(), step).await };
        let answer = self.runtime.block_on(timed);
        answer.unwrap_or_else(|_| Err(DatabaseError::timed_out(if_late)))
    }
}

impl Client for Connection {
    fn begin(&mut self, table: &Table, deadline: Instant) -> DatabaseResult<()> {
        self.timer.deadline = deadline;
        self.timer.run(self.session.begin(table))
    }

    fn fit<'a>(
        &self,
        column: usize,
        value: &'a Value<'_>,
        source: ValueSource,
    ) -> Result<Cell<'a>, Misfit> {
        convert::fit(value, &self.session.description().types[column], source)
    }

    fn has_changed(&mut self, table: &Table) -> DatabaseResult<bool> {
        self.timer.run(self.session.has_changed(table))
    }

    fn insert(&mut self, table: &Table, cells: &[Cell<'_>]) -> DatabaseResult<()> {
        self.timer.run(self.session.insert(table, cells))
    }

    fn execute(&mut self, statement: &Statement<'_>) -> DatabaseResult<bool> {
        self.timer.run(self.session.execute(statement))
    }

    fn commit(&mut self, table: &Table) -> DatabaseResult<()> {
        match self.timer.run_or(Verdict::InDoubt, self.session.commit())? {
            None => Ok(()),
            Some(why) => Err(self.timer.run(self.session.classify_commit(why, table))?),
        }
    }

    fn rollback(&mut self) -> DatabaseResult<()> {
        self.timer.run(self.session.rollback())
    }
}
