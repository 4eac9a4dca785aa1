//! Transactions in standard SQL, over any client that blocks.
//!
//! A database supplies a `Client`, which connects, describes the table, runs a statement and says
//! whose fault an error is. The rest is the same for all of them.

pub mod convert;
mod rows;
pub mod statement;
mod times;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use self::convert::ColumnType;
use self::statement::Statement;
use super::shared::output::{Database, Written, new_output};
use super::shared::table::Table;
use super::shared::value::Value;
use crate::output::{Class, Failure, NewOutput};

/// Whatever the defaults of a MySQL or MariaDB server are, this has it refuse what does not fit,
/// take names in double quotes, and keep time in UTC.
pub const MYSQL_SESSION: &str = "SET SESSION \
    sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,\
    NO_ENGINE_SUBSTITUTION,ANSI_QUOTES', sql_notes = 1, time_zone = '+00:00'";

/// Servers count their own timeouts in 32 bits.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(86_400);

/// One connection. Dropping it rolls back what has not been committed.
pub trait Client: Sized + Send + 'static {
    type Settings: Send + Sync + 'static;

    fn connect(settings: &Self::Settings) -> Result<Self, Failure>;

    /// What the table is like now.
    fn describe(&mut self, table: &Table) -> Result<Description, Failure>;

    /// Starts a transaction, after creating the table if that is asked for.
    fn begin(&mut self, table: &Table) -> Result<Description, Failure>;

    /// Returns whether the statement gave a row.
    fn execute(&mut self, statement: &Statement<'_>) -> Result<bool, Refusal>;

    /// The failure is `InDoubt` unless the server says that it has rolled back.
    fn commit(&mut self) -> Result<(), Failure>;

    fn rollback(&mut self) -> Result<(), Failure>;

    /// The database's own code for a value that `convert` refuses.
    fn code_for(sqlstate: &'static str) -> &'static str {
        sqlstate
    }
}

#[derive(Clone)]
pub struct Description {
    /// For each column of the mapping.
    pub types: Vec<ColumnType>,
    /// The most that one INSERT may hold.
    pub max_rows: usize,
    pub max_bytes: usize,
    /// What makes an INSERT do the upsert. Without it, each row is looked for first.
    pub upsert_clause: Option<String>,
}

/// Why a statement failed.
pub struct Refusal {
    pub failure: Failure,
    pub cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A unique key has the row's value already.
    Duplicate,
    /// The user lacks a right.
    #[cfg_attr(not(feature = "mysql"), allow(dead_code))]
    Denied,
    Other,
}

/// Settles whether a transaction commits or is given up. Whoever asks first decides.
#[derive(Default)]
pub struct Decision(AtomicBool);

impl Decision {
    fn claim(&self) -> bool {
        !self.0.swap(true, Ordering::SeqCst)
    }
}

struct Portable<C: Client> {
    settings: Arc<C::Settings>,
    table: Arc<Table>,
    idle: Option<C>,
}

pub fn open<C: Client>(settings: C::Settings, table: Table, timeout: Duration) -> NewOutput {
    let (settings, table) = (Arc::new(settings), Arc::new(table));
    new_output(table.clone(), timeout, move || Portable::<C> {
        settings: settings.clone(),
        table: table.clone(),
        idle: None,
    })
}

impl<C: Client> Database for Portable<C> {
    fn write(&mut self, values: &[Value<'_>], deadline: Instant) -> Written {
        let values: Vec<Value<'static>> = values.iter().cloned().map(Value::into_owned).collect();
        let (settings, table, idle) = (self.settings.clone(), self.table.clone(), self.idle.take());
        let decision = Arc::new(Decision::default());
        let shared_decision = decision.clone();
        let finished = run_until(deadline, move || {
            let (mut client, description) = begin(idle, &*settings, &table)?;
            let written =
                rows::write(&mut client, &table, &description, &values, &shared_decision)?;
            Ok((client, written))
        });
        match finished {
            Some(Ok((client, written))) => {
                self.idle = Some(client);
                written
            }
            Some(Err(failure)) => Written::Failed(failure),
            None if decision.claim() => Written::Failed(timed_out(Class::Unavailable)),
            None => Written::Failed(timed_out(Class::InDoubt)),
        }
    }

    fn reach(&mut self, deadline: Instant) -> Result<(), Failure> {
        let (settings, table) = (self.settings.clone(), self.table.clone());
        let finished = run_until(deadline, move || {
            let mut client = C::connect(&settings)?;
            if !table.may_create {
                client.describe(&table)?;
            }
            Ok(())
        });
        finished.unwrap_or_else(|| Err(timed_out(Class::Unavailable)))
    }
}

fn begin<C: Client>(
    idle: Option<C>,
    settings: &C::Settings,
    table: &Table,
) -> Result<(C, Description), Failure> {
    // The server may have closed a connection that was idle.
    if let Some(mut client) = idle
        && let Ok(description) = client.begin(table)
    {
        return Ok((client, description));
    }
    let mut client = C::connect(settings)?;
    let description = client.begin(table)?;
    Ok((client, description))
}

/// Neither a look-up of a name nor a call into a driver can be interrupted, so the work runs on a
/// thread, which is left to finish alone if it is late. Then the result is `None`.
fn run_until<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Option<Result<T, Failure>> {
    let (sender, receiver) = mpsc::channel();
    if let Err(cause) = std::thread::Builder::new().spawn(move || drop(sender.send(work()))) {
        let failure = Failure::new(Class::Unavailable, "net:connect", "cannot start the client");
        return Some(Err(failure.because([cause.to_string()])));
    }
    let wait = deadline.saturating_duration_since(Instant::now());
    receiver.recv_timeout(wait).ok()
}

pub fn timed_out(class: Class) -> Failure {
    Failure::timed_out(class, "no answer came in time")
}
