//! What a dry run shows for a database: the table, and each row as a JSON object.

use super::mapping::Mapping;
use crate::database::fit::value::Value;
use crate::database::table::Table;
use crate::event::{Body, Event};
use crate::output::preview::{Preview, Request};

/// The events that give no row come first, each with its reason. No server is asked, so the values
/// have not been fitted to their columns' types.
pub fn preview(mapping: &Mapping, batch: &[&Event]) -> Vec<Preview> {
    let table = &mapping.table;
    let mut previews = Vec::new();
    let mut members = Vec::new();
    let mut body = Vec::new();
    for (event, row) in batch.iter().zip(mapping.rows(batch)) {
        match row {
            Ok(row) => {
                write_row(table, &row, &mut body);
                members.push(*event);
            }
            Err(failure) => previews.push(Preview::of(&[event], Err(failure))),
        }
    }
    if !members.is_empty() {
        let head = head(table);
        previews.push(Preview::of(&members, Ok(Request { head, body })));
    }
    previews
}

fn head(table: &Table) -> Vec<String> {
    let name = table.quoted_name();
    let mut lines = Vec::new();
    if table.may_create {
        lines.push(format!("create {name} if it is missing"));
    }
    lines.push(match &table.upsert {
        Some(upsert) => {
            let key: Vec<String> = upsert
                .key
                .iter()
                .map(|it| table.quoted_column(*it))
                .collect();
            format!("upsert into {name} by {}", key.join(", "))
        }
        None => format!("insert into {name}"),
    });
    lines
}

fn write_row(table: &Table, row: &[Value<'_>], out: &mut Vec<u8>) {
    for (index, (column, value)) in table.columns.iter().zip(row).enumerate() {
        out.push(if index == 0 { b'{' } else { b',' });
        Body::Text(&column.name).write_json(out);
        out.push(b':');
        value.write_json(out);
    }
    out.extend_from_slice(b"}\n");
}
