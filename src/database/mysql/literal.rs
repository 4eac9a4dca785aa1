//! Values as they are written in a statement.

use std::io::Write;

use crate::database::fit::cell::{Cell, hex};

pub fn write_literal(cell: &Cell<'_>, out: &mut Vec<u8>) {
    let written = match cell {
        Cell::Null => write!(out, "NULL"),
        Cell::Text(text) => return write_string(text, out),
        Cell::Bytes(bytes) => write!(out, "X'{}'", hex(bytes)),
        Cell::Integer(integer) => write!(out, "{integer}"),
        Cell::Exact(digits) => write!(out, "{digits}"),
        Cell::Float(float) => write!(out, "{float:e}"),
        Cell::Timestamp(time, _) => write!(out, "'{time}'"),
        Cell::Date(date) => write!(out, "'{date}'"),
    };
    written.expect("a Vec takes every write");
}

/// Both special characters are doubled, so the string ends where it should under any `sql_mode`.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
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
