//! The INSERT statements. All are unnamed, so that nothing outlives a transaction.

use std::collections::HashSet;

use bytes::BytesMut;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Error};

use super::convert::Literal;
use crate::database::table::Table;

const MAX_PARAMETERS: usize = i16::MAX as usize;

/// A value as text, which the server converts to its column's type.
#[derive(Debug)]
pub struct Parameter<'a>(pub Literal<'a>);

impl ToSql for Parameter<'_> {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let Some(text) = &self.0 else {
            return Ok(IsNull::Yes);
        };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

/// Cuts the rows wherever an upsert's key comes again, since one statement may change a row only once.
pub fn runs_of_distinct_keys<'a>(
    cells: &'a [Parameter<'a>],
    table: &Table,
) -> Vec<&'a [Parameter<'a>]> {
    let Some(upsert) = &table.upsert else {
        return vec![cells];
    };
    let width = table.columns.len();
    let mut runs = Vec::new();
    let mut start = 0;
    let mut seen = HashSet::new();
    for (number, row) in cells.chunks(width).enumerate() {
        let key: Vec<&Literal<'_>> = upsert.key.iter().map(|index| &row[*index].0).collect();
        if seen.contains(&key) {
            runs.push(&cells[start..number * width]);
            start = number * width;
            seen.clear();
        }
        seen.insert(key);
    }
    runs.push(&cells[start..]);
    runs
}

/// Sends each column as one array. The statement is short, so it costs little to parse each time.
pub async fn by_columns(
    client: &Client,
    table: &Table,
    cells: &[Parameter<'_>],
    cast_names: &[String],
    conflict: &str,
) -> Result<(), Error> {
    let mut casts = Vec::new();
    let mut arrays: Vec<Vec<&Parameter<'_>>> = Vec::new();
    for (index, name) in cast_names.iter().enumerate() {
        casts.push(format!("CAST(unnest(${}) AS {name})", index + 1));
        arrays.push(cells[index..].iter().step_by(cast_names.len()).collect());
    }
    let sql = format!(
        "{} SELECT {}{conflict}",
        table.insert_into(),
        casts.join(",")
    );
    client
        .execute_typed(&sql, &typed(&arrays, &Type::TEXT_ARRAY))
        .await?;
    Ok(())
}

/// Sends each value as a parameter. That is slower, but an error names the value that caused it,
/// and no type has to be named.
pub async fn by_values(
    client: &Client,
    table: &Table,
    cells: &[Parameter<'_>],
    conflict: &str,
) -> Result<(), Error> {
    let width = table.columns.len();
    for cells in cells.chunks((MAX_PARAMETERS / width).max(1) * width) {
        let parameters: Vec<String> = (1..=cells.len())
            .map(|number| format!("${number}"))
            .collect();
        let rows: Vec<String> = parameters.chunks(width).map(|row| row.join(",")).collect();
        let sql = format!(
            "{} VALUES ({}){conflict}",
            table.insert_into(),
            rows.join("),(")
        );
        client
            .execute_typed(&sql, &typed(cells, &Type::UNKNOWN))
            .await?;
    }
    Ok(())
}

pub fn typed<'a, T: ToSql + Sync>(
    parameters: &'a [T],
    kind: &Type,
) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let mut typed: Vec<(&(dyn ToSql + Sync), Type)> = Vec::with_capacity(parameters.len());
    for parameter in parameters {
        typed.push((parameter, kind.clone()));
    }
    typed
}
