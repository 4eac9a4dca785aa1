//! COPY, which loads many new rows far sooner than INSERT does.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use tokio_postgres::{Client, CopyInSink, Error, Statement};

use super::insert::Parameter;
use crate::database::table::Table;

/// The server works on one piece while the next is written.
const PIECE_BYTES: usize = 32 << 10;

/// The library copies only through a named statement. That is closed within its transaction, so a
/// pooler never hands it on.
pub async fn prepare(client: &Client, table: &Table) -> Result<Statement, Error> {
    let (name, columns) = (table.quoted_name(), table.quoted_columns());
    let sql = format!("COPY {name} ({columns}) FROM STDIN");
    client.prepare(&sql).await
}

/// After an error here the library is out of step with the server, and the connection must be closed.
pub async fn start(client: &Client, statement: Statement) -> Result<CopyInSink<Bytes>, Error> {
    client.copy_in(&statement).await
}

pub async fn send(
    sink: CopyInSink<Bytes>,
    cells: &[Parameter<'_>],
    table: &Table,
) -> Result<(), Error> {
    let mut sink = pin!(sink);
    let mut piece = Vec::with_capacity(2 * PIECE_BYTES);
    for row in cells.chunks(table.columns.len()) {
        write_row(row, &mut piece);
        if piece.len() >= PIECE_BYTES {
            let full = std::mem::replace(&mut piece, Vec::with_capacity(2 * PIECE_BYTES));
            sink.send(full.into()).await?;
        }
    }
    sink.send(piece.into()).await?;
    sink.finish().await.map(drop)
}

fn write_row(row: &[Parameter<'_>], out: &mut Vec<u8>) {
    for (index, cell) in row.iter().enumerate() {
        if index > 0 {
            out.push(b'\t');
        }
        match &cell.0 {
            Some(text) => write_escaped(text.as_bytes(), out),
            None => out.extend_from_slice(b"\\N"),
        }
    }
    out.push(b'\n');
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    // Most text needs nothing, and this finds that out many bytes at a time.
    if memchr::memchr3(b'\\', b'\t', b'\n', text).is_none() && !text.contains(&b'\r') {
        out.extend_from_slice(text);
        return;
    }
    for byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\t' => out.extend_from_slice(b"\\t"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            _ => out.push(*byte),
        }
    }
}
