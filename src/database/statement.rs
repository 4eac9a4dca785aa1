//! Standard SQL, with its values kept apart from its text.

use std::borrow::Cow;

use super::fit::cell::Cell;
use super::table::{Table, Upsert};

/// Whatever the defaults of a MySQL or MariaDB server are, this has it refuse what does not fit,
/// take names in double quotes, and keep time in UTC.
pub const MYSQL_SESSION: &str = "SET SESSION \
    sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,\
    NO_ENGINE_SUBSTITUTION,ANSI_QUOTES', sql_notes = 1, time_zone = '+00:00'";

pub struct Statement<'a> {
    pub pieces: Vec<Piece<'a>>,
}

pub enum Piece<'a> {
    Sql(Cow<'a, str>),
    Value(&'a Cell<'a>),
}

/// The most that one INSERT may hold.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub bytes: usize,
}

impl<'a> Statement<'a> {
    /// Gives a row if the table has one that equals `row` in these columns.
    pub fn find(table: &Table, row: &'a [Cell<'a>], columns: &[usize]) -> Self {
        let mut statement = Self::new(format!("SELECT 1 FROM {} WHERE ", table.quoted_name()));
        statement.equations(table, row, columns, " AND ");
        statement
    }

    /// Replaces the row that has the key of `row`, unless its version is later.
    pub fn update(table: &Table, row: &'a [Cell<'a>], upsert: &Upsert) -> Self {
        let mut statement = Self::new(format!("UPDATE {} SET ", table.quoted_name()));
        statement.equations(table, row, &upsert.replaced, ", ");
        statement.sql(" WHERE ");
        statement.equations(table, row, &upsert.key, " AND ");
        if let Some(version) = upsert.version {
            let name = table.quoted_column(version);
            statement.sql(format!(" AND ({name} IS NULL OR {name} <= "));
            statement.value(&row[version]).sql(")");
        }
        statement
    }

    /// As few INSERTs as `limits` allow, each ending in `clause`.
    pub fn inserts(
        table: &Table,
        cells: &'a [Cell<'a>],
        limits: Limits,
        clause: &'a str,
    ) -> Vec<Self> {
        let width = table.columns.len();
        let mut statements = Vec::new();
        let mut rest = cells;
        while !rest.is_empty() {
            let mut bytes = 0;
            let fitting = rest.chunks(width).take(limits.rows).take_while(|row| {
                bytes += row.iter().map(Cell::max_literal_bytes).sum::<usize>();
                bytes <= limits.bytes
            });
            let (now, later) = rest.split_at(fitting.count().max(1) * width);
            statements.push(Self::insert(table, now, clause));
            rest = later;
        }
        statements
    }

    fn insert(table: &Table, cells: &'a [Cell<'a>], clause: &'a str) -> Self {
        let mut statement = Self::new(table.insert_into());
        for (index, cell) in cells.iter().enumerate() {
            let separator = match index {
                0 => " VALUES (",
                _ if index.is_multiple_of(table.columns.len()) => "),(",
                _ => ",",
            };
            statement.sql(separator).value(cell);
        }
        statement.sql(")").sql(clause);
        statement
    }

    /// The text, with `marker` of its number from 1 in place of each value, and the values.
    pub fn with_markers(&self, marker: fn(usize) -> String) -> (String, Vec<&'a Cell<'a>>) {
        let mut sql = String::new();
        let mut cells = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Sql(text) => sql.push_str(text),
                Piece::Value(cell) => {
                    cells.push(*cell);
                    sql.push_str(&marker(cells.len()));
                }
            }
        }
        (sql, cells)
    }

    fn new(start: String) -> Self {
        Self {
            pieces: vec![Piece::Sql(start.into())],
        }
    }

    fn sql(&mut self, text: impl Into<Cow<'a, str>>) -> &mut Self {
        self.pieces.push(Piece::Sql(text.into()));
        self
    }

    fn value(&mut self, cell: &'a Cell<'a>) -> &mut Self {
        self.pieces.push(Piece::Value(cell));
        self
    }

    /// Adds `name = value` for each of these columns.
    fn equations(
        &mut self,
        table: &Table,
        row: &'a [Cell<'a>],
        columns: &[usize],
        separator: &'a str,
    ) {
        for (position, index) in columns.iter().enumerate() {
            if position > 0 {
                self.sql(separator);
            }
            self.sql(table.quoted_column(*index))
                .sql(" = ")
                .value(&row[*index]);
        }
    }
}
