//! `mysql://…`: MySQL and MariaDB.

mod blame;
mod catalog;
mod login;
mod settings;
mod wire;

use std::io::Write;

use self::catalog::Catalog;
use self::settings::MysqlSettings;
use self::wire::{Error, Wire};
use super::portable::convert::Cell;
use super::portable::statement::{Piece, Statement};
use super::portable::{self, Client, Description, MYSQL_SESSION, Refusal};
use super::shared::table::Table;
use super::shared::url::without_secrets;
use crate::config::{Secrets, Settings, setting};
use crate::output::{Class, Failure, NewOutput};

const DEFAULT_TABLE: &str = "(id char(36) CHARACTER SET ascii PRIMARY KEY, \
    enqueued_at datetime(3) NOT NULL, payload json NOT NULL) CHARACTER SET utf8mb4";

struct Mysql {
    wire: Wire,
    /// The server's `max_allowed_packet`.
    max_packet_bytes: usize,
    /// What the table was like when the last transaction began.
    catalog: Option<Catalog>,
}

pub fn open(
    url: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> crate::error::Result<(NewOutput, String)> {
    let resolved = MysqlSettings::resolve(url, settings, secrets)?;
    let timeout = resolved.timeout;
    let new_output = portable::open::<Mysql>(resolved, Table::new(settings)?, timeout);
    // As it was written, so that the value of a ${VARIABLE} is not shown.
    let written = settings.text(&setting::TO).unwrap_or_default();
    Ok((new_output, without_secrets(written, settings::is_option)))
}

impl Mysql {
    fn run(&mut self, sql: &str) -> Result<(), Failure> {
        self.wire.rows(sql).map(drop).map_err(blame::outage)
    }

    fn refusal(&mut self, why: Error) -> Refusal {
        match (why, &self.catalog) {
            (Error::Server(said), Some(catalog)) => {
                let warnings = self.wire.warnings().unwrap_or_default();
                blame::refusal(&said, &warnings, catalog)
            }
            (why, _) => blame::other(blame::outage(why)),
        }
    }
}

impl Client for Mysql {
    type Settings = MysqlSettings;

    fn connect(settings: &MysqlSettings) -> Result<Self, Failure> {
        let mut wire = login::connect(settings).map_err(blame::unreachable)?;
        // With these waits, a transaction that is given up soon frees its locks. Errors are read
        // for the names in them, so they must be in English.
        let seconds = settings.timeout.as_secs() + 1;
        let session = format!(
            "{MYSQL_SESSION}, lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}, \
             lc_messages = 'en_US', sql_quote_show_create = 1, NAMES utf8mb4"
        );
        wire.rows(&session).map_err(blame::outage)?;
        let limit = wire.rows("SELECT @@max_allowed_packet");
        let limit = limit.map_err(blame::outage)?.concat().concat();
        Ok(Self {
            wire,
            max_packet_bytes: limit.parse().unwrap_or(usize::MAX),
            catalog: None,
        })
    }

    fn describe(&mut self, table: &Table) -> Result<Description, Failure> {
        let catalog = Catalog::refresh(self.catalog.take(), &mut self.wire, table)?;
        let catalog = self.catalog.insert(catalog);
        let upsert_clause = catalog.upsert_clause.clone();
        let overhead = table.insert_into().len() + upsert_clause.as_ref().map_or(0, String::len);
        Ok(Description {
            types: catalog.types.clone(),
            max_rows: usize::MAX,
            max_bytes: self.max_packet_bytes.saturating_sub(2 * overhead),
            upsert_clause,
        })
    }

    fn begin(&mut self, table: &Table) -> Result<Description, Failure> {
        let description = match self.describe(table) {
            // CREATE TABLE IF NOT EXISTS needs the right to create even where the table exists.
            Err(failure) if table.may_create && blame::is_missing_table(&failure) => {
                let name = table.quoted_name();
                self.run(&format!(
                    "CREATE TABLE IF NOT EXISTS {name} {DEFAULT_TABLE}"
                ))?;
                self.describe(table)?
            }
            described => described?,
        };
        self.run("START TRANSACTION")?;
        Ok(description)
    }

    fn execute(&mut self, statement: &Statement<'_>) -> Result<bool, Refusal> {
        let mut sql = Vec::new();
        for piece in &statement.pieces {
            match piece {
                Piece::Sql(text) => sql.extend_from_slice(text.as_bytes()),
                Piece::Value(cell) => write_literal(cell, &mut sql),
            }
        }
        // The server would close the connection, which looks like an outage.
        if sql.len() + 1 >= self.max_packet_bytes {
            return Err(blame::too_large(self.max_packet_bytes));
        }
        let answer = self.wire.query(&sql).map_err(|why| self.refusal(why))?;
        // Even in strict mode, some changes to a value draw only a note.
        if answer.warning_count > 0 {
            let warnings = self.wire.warnings().map_err(|why| self.refusal(why))?;
            if let Some(said) = warnings.into_iter().find(blame::is_about_a_value) {
                return Err(self.refusal(Error::Server(said)));
            }
        }
        Ok(!answer.rows.is_empty())
    }

    fn commit(&mut self) -> Result<(), Failure> {
        let committed = self.wire.rows("COMMIT AND NO CHAIN NO RELEASE");
        committed.map(drop).map_err(|why| {
            let class = if blame::is_rolled_back(&why) {
                Class::Unavailable
            } else {
                Class::InDoubt
            };
            blame::failure(class, why)
        })
    }

    fn rollback(&mut self) -> Result<(), Failure> {
        self.run("ROLLBACK AND NO CHAIN NO RELEASE")
    }

    fn code_for(sqlstate: &'static str) -> &'static str {
        blame::number_for(sqlstate)
    }
}

fn write_literal(cell: &Cell<'_>, out: &mut Vec<u8>) {
    let written = match cell {
        Cell::Null => write!(out, "NULL"),
        Cell::Text(text) => return write_string(text, out),
        Cell::Bytes(bytes) => return write_hex(bytes, out),
        Cell::Exact(digits) => write!(out, "{digits}"),
        Cell::Float(float) => write!(out, "{float:e}"),
        Cell::Timestamp(time, _) => write!(out, "'{time}'"),
        Cell::Date(date) => write!(out, "'{date}'"),
    };
    written.expect("a Vec takes every write");
}

/// Both special characters are doubled, so the string ends where it should under any `sql_mode`.
fn write_string(text: &str, out: &mut Vec<u8>) {
    let bytes = text.as_bytes();
    let mut start = 0;
    out.push(b'\'');
    for special in memchr::memchr2_iter(b'\'', b'\\', bytes) {
        out.extend_from_slice(&bytes[start..=special]);
        start = special;
    }
    out.extend_from_slice(&bytes[start..]);
    out.push(b'\'');
}

fn write_hex(bytes: &[u8], out: &mut Vec<u8>) {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    out.extend_from_slice(b"X'");
    for byte in bytes {
        out.push(DIGITS[usize::from(byte >> 4)]);
        out.push(DIGITS[usize::from(byte & 0xf)]);
    }
    out.push(b'\'');
}
