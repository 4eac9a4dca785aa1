//! Whose fault an error of the server's is.
//!
//! Only the code and the named fields of an error are used. Its message may be translated, and
//! its DETAIL is left out under row-level security and for a role that may not read the table.

use tokio_postgres::Error;
use tokio_postgres::error::{DbError, Severity};

use super::catalog::{ConstraintColumn, Description};
use crate::database::blame::{ValueSource, verdict_of_constraint, verdict_of_value};
use crate::database::error::{DatabaseError, Verdict};
use crate::database::table::Table;

const CARDINALITY: &str = "21000";
const NOT_NULL: &str = "23502";
const UNIQUE: &str = "23505";

fn code_and_class(said: &DbError) -> (&str, &str) {
    let code = said.code().code();
    (code, code.get(..2).unwrap_or_default())
}

pub fn failure(verdict: Verdict, said: &DbError) -> DatabaseError {
    let code = format!("sql:{}", said.code().code());
    DatabaseError::new(verdict, code, said.message()).because(said.detail().map(str::to_owned))
}

/// For an error that is not about the rows.
pub fn interrupted(verdict: Verdict, why: &Error) -> DatabaseError {
    match why.as_db_error() {
        Some(said) => failure(verdict, said),
        None => DatabaseError::new(verdict, "net:closed", "the connection ended")
            .because(crate::error::causes(why)),
    }
}

impl From<Error> for DatabaseError {
    fn from(why: Error) -> Self {
        interrupted(Verdict::Unavailable, &why)
    }
}

/// Whether the connection is lost, or the server does not know how the statement ended.
/// A pooler's errors have no severity that can be parsed.
pub fn is_unanswered(said: &DbError) -> bool {
    said.parsed_severity() != Some(Severity::Error)
        || matches!(code_and_class(said), (_, "08") | ("40003", _))
}

/// Whether it is about the server's state, whatever statement met it. XX000 is not: extensions
/// such as PostGIS give it for a bad value.
pub fn is_outage(said: &DbError) -> bool {
    matches!(
        code_and_class(said),
        (_, "25" | "40" | "53" | "57" | "58") | ("55P03" | "2200H" | "XX001" | "XX002", _)
    )
}

/// Whether it may be ON CONFLICT that the relation, or the role's rights on it, do not allow.
pub fn may_refuse_on_conflict(said: &DbError) -> bool {
    matches!(said.code().code(), "42P10" | "0A000" | "55000" | "42501") && said.where_().is_none()
}

pub fn is_duplicate(said: &DbError) -> bool {
    said.code().code() == UNIQUE
}

/// Whether one statement would have replaced a row twice.
pub fn is_repeated_key(said: &DbError) -> bool {
    said.code().code() == CARDINALITY
}

/// Whether it is about a constraint of the table itself, and not of one that a trigger wrote to.
pub fn is_own_constraint(said: &DbError, description: &Description) -> bool {
    code_and_class(said).1 == "23"
        && said.table().is_some()
        && said.where_().is_none()
        && description.is_direct
}

/// Whether a row with this event's id is in the table.
pub fn is_duplicate_id(said: &DbError, columns: &[ConstraintColumn<'_>]) -> bool {
    let is_id = |column: &ConstraintColumn<'_>| {
        column.is_in_unique_key && column.info.is_some_and(|info| info.is_id)
    };
    is_duplicate(said) && columns.iter().any(is_id)
}

/// For an error that `is_own_constraint`. `columns` are those of the constraint.
pub fn verdict_of_violation(
    said: &DbError,
    columns: &[ConstraintColumn<'_>],
    description: &Description,
) -> Verdict {
    if said.code().code() == NOT_NULL {
        let info = said.column().and_then(|name| description.column(name));
        return verdict_of_value(info.map_or(ValueSource::Derived, |info| info.source));
    }
    // A sequence makes its key unique, unless it has fallen behind the rows.
    if is_duplicate(said)
        && columns
            .iter()
            .any(|column| column.info.is_some_and(|info| info.is_from_sequence))
    {
        return Verdict::Unavailable;
    }
    let source = |column: &ConstraintColumn<'_>| {
        column.info.map_or(ValueSource::Derived, |info| info.source)
    };
    let sources: Vec<ValueSource> = columns.iter().map(source).collect();
    if said.constraint().is_some() {
        return verdict_of_constraint(&sources);
    }
    // No partition takes the row. Either the row's key is wild, or a partition has yet to be made.
    if sources.is_empty()
        || sources.contains(&ValueSource::Event)
        || sources.contains(&ValueSource::Derived)
    {
        Verdict::Unexplained
    } else {
        Verdict::Unavailable
    }
}

/// For a parameter that the server could not convert. Its own message names only the type, which
/// would make one cause of the faults of several columns.
pub fn unconverted(said: &DbError, table: &Table) -> Option<DatabaseError> {
    let (code, class) = code_and_class(said);
    if !matches!(class, "22" | "23" | "54") {
        return None;
    }
    let index = failed_parameter(said.where_()?)?.checked_sub(1)?;
    let column = &table.columns[index % table.columns.len()];
    let what = format!("column {}: {}", column.name, said.message());
    let failure = DatabaseError::new(verdict_of_value(column.source), format!("sql:{code}"), what);
    Some(failure.because(said.detail().map(str::to_owned)))
}

/// For any other error of an INSERT.
pub fn verdict_of(said: &DbError, description: &Description) -> Verdict {
    let (code, class) = code_and_class(said);
    match said.routine() {
        // A trigger that raises a data error on purpose has judged the row.
        Some("exec_stmt_raise") if matches!(class, "22" | "23") => return Verdict::Rejected,
        // A policy of row-level security, or a view's CHECK OPTION.
        Some("ExecWithCheckOptions") => return Verdict::Unexplained,
        _ => {}
    }
    if said.where_().is_some() {
        // It came from a function, which may have taken this path for this row alone.
        return Verdict::Unexplained;
    }
    match class {
        // The statement itself is refused: for one of its words, for a right, or for want of a key.
        _ if said.position().is_some() || matches!(code, "42501" | "42P10") => Verdict::Unavailable,
        // A domain refused a value that was no parameter, and so was a default.
        "23" if said.datatype().is_some()
            && description.is_direct
            && !description.has_derived_columns() =>
        {
            Verdict::Unavailable
        }
        _ => Verdict::Unexplained,
    }
}

/// The number of the parameter that the server could not convert.
///
/// The context then ends with `unnamed portal parameter $3`, in the server's language. Some
/// servers add ` = 'VALUE'`, which may run over several lines.
fn failed_parameter(context: &str) -> Option<usize> {
    let mut lines = context.lines().peekable();
    while let Some(line) = lines.next() {
        // Other lines quote a statement or a value, which may have a `$` in it too.
        let Some((_, after)) = line
            .split_once('$')
            .filter(|(words, _)| !words.contains([':', '"']))
        else {
            continue;
        };
        match after.split_once(" = '") {
            Some((digits, _)) => return digits.parse().ok(),
            None if lines.peek().is_none() => return after.parse().ok(),
            None => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_servers_own_mention_of_a_parameter_counts() {
        for (context, parameter) in [
            ("unnamed portal parameter $12", Some(12)),
            (
                "JSON data, line 1: \"$1 = '\nunnamed portal parameter $3 = '...'",
                Some(3),
            ),
            ("unnamed portal parameter $2 = 'costs\nabout $1'", Some(2)),
            (
                "SQL statement \"SELECT 1\nWHERE a = $1\n\"\nPL/pgSQL function f$1() line 2",
                None,
            ),
        ] {
            assert_eq!(super::failed_parameter(context), parameter, "{context}");
        }
    }
}
