//! `odbc:CONNECTION STRING`: whatever database has a driver installed.

mod blame;
mod connection_string;
mod dialect;

use std::num::NonZeroUsize;
use std::time::Duration;

use odbc_api::parameter::{InputParameter, VarBinaryBox, VarCharBox, VarWCharBox, WithDataType};
use odbc_api::{DataType, sys};

use self::connection_string::ConnectionString;
use self::dialect::Dialect;
use super::portable::convert::Cell;
use super::portable::statement::{Piece, Statement};
use super::portable::{self, Client, Description, MAX_TIMEOUT, Refusal};
use super::shared::table::Table;
use crate::config::{Secrets, Settings, setting};
use crate::output::{Failure, NewOutput};
use crate::sys::odbc::Connection;

/// SQL Server takes about 2100 parameters and 1000 rows in a statement.
const MAX_PARAMETERS: usize = 2000;
const MAX_ROWS: usize = 1000;
/// Within the smallest `max_allowed_packet` that is a default of MySQL's.
const MAX_STATEMENT_BYTES: usize = 2 << 20;
/// What is longer is sent as a long type.
const MAX_SHORT_BYTES: usize = 2000;

struct OdbcSettings {
    connection_string: String,
    timeout: Duration,
}

struct Odbc {
    connection: Connection,
    dialect: Dialect,
}

pub fn open(
    text: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> crate::error::Result<(NewOutput, String)> {
    refuse_unusable(settings)?;
    let mut given = ConnectionString::parse(text).map_err(|why| {
        let hint = "write it like odbc:DSN=shop;UID=spool, and put a value with a ; in {braces}";
        settings.bad(&setting::TO, why).hint(hint)
    })?;
    if !given.has_password()
        && let Some(password) = settings.token(secrets)?
    {
        given.add_password(&password);
    }
    given.secrets().for_each(|secret| secrets.add(secret));
    let timeout = settings.timeout().min(MAX_TIMEOUT);
    let resolved = OdbcSettings {
        connection_string: given.text,
        timeout,
    };
    let new_output = portable::open::<Odbc>(resolved, Table::new(settings)?, timeout);
    // As it was written, so that the value of a ${VARIABLE} is not shown.
    let written = settings.text(&setting::TO).unwrap_or_default();
    let place = written
        .strip_prefix("odbc:")
        .and_then(|written| ConnectionString::parse(written).ok())
        .map(|written| written.place());
    Ok((new_output, format!("odbc:{}", place.unwrap_or_default())))
}

fn refuse_unusable(settings: &Settings) -> crate::error::Result<()> {
    if settings.is_on(&setting::CREATE_TABLE) {
        let problem = "each database has its own types, so create the table yourself";
        return Err(settings.bad(&setting::CREATE_TABLE, problem));
    }
    let certificates = [&setting::CA_FILE, &setting::CLIENT_CERT];
    match certificates.into_iter().find(|key| settings.has(key)) {
        Some(key) => {
            let problem = "the driver sees to TLS, so give it this in the connection string";
            Err(settings.bad(key, problem))
        }
        None => Ok(()),
    }
}

impl Client for Odbc {
    type Settings = OdbcSettings;

    fn connect(settings: &OdbcSettings) -> Result<Self, Failure> {
        let connection = Connection::open(&settings.connection_string, settings.timeout)
            .map_err(blame::outage)?;
        let dialect = Dialect::of(&connection.product_name().map_err(blame::outage)?);
        for setting in dialect.session_settings() {
            connection.execute(setting, &[]).map_err(blame::outage)?;
        }
        if dialect == Dialect::Mysql {
            require_unicode(&connection)?;
        }
        connection.use_transactions().map_err(blame::outage)?;
        Ok(Self {
            connection,
            dialect,
        })
    }

    fn describe(&mut self, table: &Table) -> Result<Description, Failure> {
        let (name, columns) = (table.quoted_name(), table.quoted_columns());
        let sql = format!("SELECT {columns} FROM {name} WHERE 1 = 0");
        let answer = self.connection.execute(&sql, &[]).map_err(blame::outage)?;
        let max_rows = if self.dialect.inserts_many_rows() {
            (MAX_PARAMETERS / table.columns.len()).clamp(1, MAX_ROWS)
        } else {
            1
        };
        let columns = answer.columns.iter();
        Ok(Description {
            types: columns.map(|it| self.dialect.column_type(it)).collect(),
            max_rows,
            max_bytes: MAX_STATEMENT_BYTES,
            upsert_clause: None,
        })
    }

    /// The driver starts a transaction with its first statement.
    fn begin(&mut self, table: &Table) -> Result<Description, Failure> {
        self.describe(table)
    }

    fn execute(&mut self, statement: &Statement<'_>) -> Result<bool, Refusal> {
        let mut sql = String::new();
        let mut parameters = Vec::new();
        for piece in &statement.pieces {
            match piece {
                Piece::Sql(text) => sql.push_str(text),
                // As a parameter NULL needs a type, and SQL Server minds which.
                Piece::Value(Cell::Null) => sql.push_str("NULL"),
                // As a parameter it would be read by the session's rules for the decimal point. Only
                // PostgreSQL has no such rules, and it takes no number for a boolean.
                Piece::Value(Cell::Exact(digits)) if self.dialect != Dialect::Postgres => {
                    sql.push_str(digits);
                }
                Piece::Value(cell) => {
                    sql.push('?');
                    parameters.push(parameter(cell)?);
                }
            }
        }
        let answer = self.connection.execute(&sql, &parameters);
        let answer = answer.map_err(|said| blame::refusal(said, self.dialect))?;
        let mut warnings = answer.warnings.into_iter();
        match warnings.find(|said| blame::is_about_a_value(said, self.dialect)) {
            Some(said) => Err(blame::refusal(said, self.dialect)),
            None => Ok(answer.has_row),
        }
    }

    fn commit(&mut self) -> Result<(), Failure> {
        self.connection.commit().map_err(blame::commit_failure)
    }

    fn rollback(&mut self) -> Result<(), Failure> {
        self.connection.rollback().map_err(blame::outage)
    }
}

/// MySQL's drivers choose the session's character set, and put `?` for what it lacks.
fn require_unicode(connection: &Connection) -> Result<(), Failure> {
    let sql = "SELECT 1 FROM dual WHERE hex(convert(? USING utf8mb4)) = 'C3A9F09F9880'";
    let sample = Box::new(VarWCharBox::from_str_slice("é😀"));
    match connection.execute(sql, &[sample]) {
        Ok(answer) if answer.has_row => Ok(()),
        answer => Err(blame::lacks_unicode(answer.err())),
    }
}

fn parameter(cell: &Cell<'_>) -> Result<Box<dyn InputParameter>, Refusal> {
    Ok(match cell {
        Cell::Null => Box::new(VarCharBox::null()),
        Cell::Text(text) if text.contains('\0') => return Err(blame::has_nul()),
        // UTF-16 means the same in every locale.
        Cell::Text(text) => Box::new(VarWCharBox::from_str_slice(text)),
        Cell::Exact(digits) => Box::new(VarCharBox::from_string(digits.clone())),
        Cell::Bytes(bytes) if bytes.len() > MAX_SHORT_BYTES => {
            let length = NonZeroUsize::new(bytes.len());
            let value = VarBinaryBox::from_vec(bytes.to_vec());
            Box::new(WithDataType::new(value, DataType::LongVarbinary { length }))
        }
        Cell::Bytes(bytes) => Box::new(VarBinaryBox::from_vec(bytes.to_vec())),
        Cell::Float(float) => Box::new(*float),
        Cell::Date(date) => Box::new(sys::Date {
            year: date.year(),
            month: date.month() as u16,
            day: date.day() as u16,
        }),
        Cell::Timestamp(time, digits) => {
            let value = sys::Timestamp {
                year: time.year(),
                month: time.month() as u16,
                day: time.day() as u16,
                hour: time.hour() as u16,
                minute: time.minute() as u16,
                second: time.second() as u16,
                fraction: time.subsec_nanosecond() as u32,
            };
            let precision = *digits as i16;
            Box::new(WithDataType::new(value, DataType::Timestamp { precision }))
        }
    })
}
