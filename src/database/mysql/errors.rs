//! The errors that are not about rows.

use std::io::ErrorKind;

use super::wire::{Error, ServerError};
use crate::database::error::{DatabaseError, Verdict};
use crate::net::tls;

const DEADLOCK: u16 = 1213;
/// On a table, and on a column.
const DENIED: [u16; 2] = [1142, 1143];
const MISSING_TABLE: u16 = 1146;

pub fn failure(verdict: Verdict, why: Error) -> DatabaseError {
    match why {
        Error::Server(said) => {
            DatabaseError::new(verdict, format!("sql:{}", said.number), said.message)
        }
        Error::Io(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
            DatabaseError::timed_out(verdict)
        }
        Error::Io(cause) => DatabaseError::new(verdict, "net:closed", "the connection ended")
            .because([cause.to_string()]),
    }
}

pub fn outage(why: Error) -> DatabaseError {
    failure(Verdict::Unavailable, why)
}

/// For an error that came before the login was done.
pub fn unreachable(why: Error) -> DatabaseError {
    let (code, reason) = match why {
        Error::Io(cause) if let Some(reason) = tls::explain(&cause, "ca_file") => {
            ("net:tls", reason)
        }
        Error::Io(cause)
            if !matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) =>
        {
            ("net:connect", cause.to_string())
        }
        why => return outage(why),
    };
    DatabaseError::new(Verdict::Unavailable, code, "cannot connect").because([reason])
}

pub fn is_missing_table(why: &Error) -> bool {
    matches!(why, Error::Server(said) if said.number == MISSING_TABLE)
}

pub fn missing_column(name: &str) -> DatabaseError {
    let what = format!("the table has no column {name}");
    DatabaseError::new(Verdict::Unavailable, "sql:1054", what)
}

pub fn too_large(limit: usize) -> DatabaseError {
    let what = format!("the row is larger than the server's max_allowed_packet of {limit} bytes");
    DatabaseError::new(Verdict::Rejected, "sql:1153", what)
}

pub fn is_denied(said: &ServerError) -> bool {
    DENIED.contains(&said.number)
}

/// Whether an answer to COMMIT says for certain that nothing was stored. A cluster gives this one
/// when another node has changed the same rows.
pub fn is_rolled_back(why: &Error) -> bool {
    matches!(why, Error::Server(said) if said.number == DEADLOCK)
}
