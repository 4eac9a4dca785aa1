//! Refusing a table whose engine has no transactions. The rows before a bad one would stay in it, and be added again
//! with their neighbours.

use super::errors::outage;
use super::literal::write_string;
use super::wire::Wire;
use crate::database::error::{DatabaseError, DatabaseResult, Verdict};
use crate::database::table::Table;

/// The server's own number for a feature that a table's engine lacks.
const NO_TRANSACTIONS: &str = "sql:1178";
const ENGINE: &str = "SELECT engine FROM information_schema.tables \
    JOIN information_schema.engines USING (engine) WHERE transactions = 'NO' AND ";
const VIEW: &str = "SELECT view_definition FROM information_schema.views WHERE ";

#[derive(PartialEq)]
struct Name {
    schema: Option<String>,
    table: String,
}

/// For a view, it goes by the tables behind it, as far as the user may see them.
pub fn require_transactions(wire: &mut Wire, table: &Table) -> DatabaseResult<()> {
    let mut names = vec![Name {
        schema: table.name_parts.iter().rev().nth(1).cloned(),
        table: table.name().to_owned(),
    }];
    let mut checked = 0;
    while let Some(name) = names.get(checked) {
        let engine = look_up(wire, ENGINE, name)?;
        if !engine.is_empty() {
            let what = format!(
                "the engine of the table {}, {engine}, has no transactions; change it with ALTER TABLE … ENGINE = InnoDB",
                name.table
            );
            return Err(DatabaseError::new(
                Verdict::Unavailable,
                NO_TRANSACTIONS,
                what,
            ));
        }
        for behind in tables_in(&look_up(wire, VIEW, name)?) {
            if !names.contains(&behind) {
                names.push(behind);
            }
        }
        checked += 1;
    }
    Ok(())
}

fn look_up(wire: &mut Wire, query: &str, name: &Name) -> DatabaseResult<String> {
    let mut sql = format!("{query}table_name = ").into_bytes();
    write_string(&name.table, &mut sql);
    sql.extend_from_slice(b" AND table_schema = ");
    match &name.schema {
        Some(schema) => write_string(schema, &mut sql),
        None => sql.extend_from_slice(b"database()"),
    }
    Ok(wire.query(&sql).map_err(outage)?.rows.concat().concat())
}

/// The server writes each table of a view in full, as in ``from `shop`.`orders` ``.
fn tables_in(definition: &str) -> Vec<Name> {
    let pieces: Vec<&str> = definition.split(['`', '"']).collect();
    let mut names = Vec::new();
    for window in pieces.windows(4) {
        let before = window[0].trim_end_matches([' ', '(']);
        if (before.ends_with("from") || before.ends_with("join")) && window[2] == "." {
            names.push(Name {
                schema: Some(window[1].to_owned()),
                table: window[3].to_owned(),
            });
        }
    }
    names
}
