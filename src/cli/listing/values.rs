//! The values of `--select` as the rows of a table or a sheet.
//!
//! The last value may need a column that no other did, so nothing is written until all are known.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::held_values::HeldValues;
use crate::cli::console::Console;
use crate::cli::sheet::{Sheet, SheetCell};
use crate::cli::table::{Cell, Fit, MAX_CELL_BYTES, Screen, StreamedTable, counted};
use crate::error::Result;
use crate::event::{Id, clip};
use crate::queue::Reporter;

/// The one column of values that are neither objects nor arrays.
const WHOLE: &str = "value";
/// The last column, for what has no other.
const OTHER: &str = "other";
const NULL: &str = "null";
/// Rows are written once they come to this much.
const WRITE_BYTES: usize = 64 << 10;

/// A column's name, and the JSON for it.
type Member<'a> = (String, &'a str);

/// Reads an object's members in their order, and its numbers with all their digits.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> std::result::Result<Self::Value, M::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((name, value.get()));
        }
        Ok(members)
    }
}

/// The members of an object, or the elements of an array numbered from 1. `None` for any other value.
fn members_of(json: &str) -> Option<Vec<Member<'_>>> {
    if !json.starts_with('[') {
        return serde_json::Deserializer::from_str(json)
            .deserialize_map(Members)
            .ok();
    }
    let elements: Vec<&RawValue> = serde_json::from_str(json).ok()?;
    let numbered = elements.into_iter().zip(1..);
    Some(
        numbered
            .map(|(value, n): (_, usize)| (n.to_string(), value.get()))
            .collect(),
    )
}

/// An object gives better columns than an array, and an array than any other value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shape {
    Plain,
    Array,
    Object,
}

impl Shape {
    fn of(json: &str) -> Self {
        match json.as_bytes().first() {
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            _ => Self::Plain,
        }
    }
}

/// They come from the first value of the best shape.
struct Columns {
    shape: Shape,
    names: Vec<String>,
}

impl Columns {
    fn consider(&mut self, json: &str) {
        let shape = Shape::of(json);
        if shape > self.shape
            && let Some(members) = members_of(json).filter(|members| !members.is_empty())
        {
            let names = members.into_iter().map(|(name, _)| name).collect();
            *self = Self { shape, names };
        }
    }

    /// The JSON for each column, and that of whatever is left.
    fn split<'a>(&self, json: &'a str) -> (Vec<&'a str>, Option<String>) {
        if self.shape == Shape::Plain {
            return (vec![json], None);
        }
        let mut cells = vec![NULL; self.names.len()];
        let Some(members) = members_of(json).filter(|_| Shape::of(json) == self.shape) else {
            return (cells, (json != NULL).then(|| json.to_owned()));
        };
        let mut left = Vec::new();
        for (name, value) in members.into_iter().filter(|(_, value)| *value != NULL) {
            match self.names.iter().position(|column| *column == name) {
                Some(index) => cells[index] = value,
                None => left.push(format!("{}:{value}", serde_json::Value::from(name))),
            }
        }
        let left = (!left.is_empty()).then(|| format!("{{{}}}", left.join(",")));
        (cells, left)
    }

    /// A name that no key has.
    fn name_for_other(&self) -> String {
        let mut name = OTHER.to_owned();
        while self.names.contains(&name) {
            name.push('_');
        }
        name
    }

    /// The number of an array's element is a number.
    fn sheet_title<'a>(&self, name: &'a str) -> SheetCell<'a> {
        match self.shape {
            Shape::Array if name != OTHER => SheetCell::of_json(name),
            _ => SheetCell::text(name),
        }
    }
}

pub struct ValueRows {
    /// `None` for a table.
    sheet: Option<Sheet>,
    screen: Screen,
    columns: Columns,
    values: HeldValues,
}

impl ValueRows {
    pub fn new(sheet: Option<Sheet>, screen: Screen) -> Self {
        Self {
            sheet,
            screen,
            columns: Columns {
                shape: Shape::Plain,
                names: vec![WHOLE.to_owned()],
            },
            values: HeldValues::new(),
        }
    }

    /// `id` is that of the event which gave the value.
    pub fn add(&mut self, id: Id, json: &str) {
        self.columns.consider(json);
        self.values.push(id, json);
    }

    /// Writes every row, and leaves the last ones in `out`.
    pub fn finish(&mut self, console: &Console, out: &mut Vec<u8>) -> Result<()> {
        let columns = &self.columns;
        let mut fits: Option<Vec<Fit>> = None;
        let mut rows_with_other = 0;
        self.values.each(|id, json| {
            let (cells, other) = columns.split(json);
            rows_with_other += u64::from(other.is_some());
            fits.get_or_insert_with(|| cells.iter().map(|cell| fit_of(cell, id)).collect());
            Ok(())
        })?;
        let Some(mut fits) = fits else {
            return Ok(());
        };
        let mut names = columns.names.clone();
        if rows_with_other > 0 {
            let (rows, name) = (counted(rows_with_other, "row"), columns.name_for_other());
            console.warn(&format!(
                "--select: the values differ in shape, so the column \"{name}\" has the rest of {rows}; \
                 to choose the columns, name each, as in '{{a: .payload.a, b: .payload.b}}'"
            ));
            names.push(name);
            fits.push(Fit::Elastic);
        }
        if let Some(sheet) = &self.sheet {
            sheet.header(names.iter().map(|name| columns.sheet_title(name)), out);
        }
        let mut table = StreamedTable::new(self.screen, names.into_iter().zip(fits));
        self.values.each(|id, json| {
            let (cells, other) = columns.split(json);
            let other = (rows_with_other > 0).then(|| other.as_deref().unwrap_or(NULL));
            let cells = cells.into_iter().chain(other);
            match &self.sheet {
                Some(sheet) => sheet.row(cells.map(SheetCell::of_json), out),
                None => table.add(cells.map(|cell| table_cell(cell, id)).collect(), out),
            }
            if out.len() >= WRITE_BYTES {
                console.write(&std::mem::take(out))?;
            }
            Ok(())
        })?;
        table.draw(out);
        Ok(())
    }
}

/// Only the event's own id has a short form that commands take.
fn is_own_id(json: &str, id: Id) -> bool {
    json.trim_matches('"')
        .parse::<Id>()
        .is_ok_and(|it| it == id)
}

/// An id that is cut short cannot be pasted.
fn fit_of(json: &str, id: Id) -> Fit {
    if is_own_id(json, id) {
        Fit::Left
    } else {
        Fit::Elastic
    }
}

/// A column that was asked for is shown even if it is all nulls.
fn table_cell(json: &str, id: Id) -> Cell {
    if json == NULL {
        return "-".into();
    }
    if is_own_id(json, id) {
        return id.short().to_string().into();
    }
    let (SheetCell::Text(text) | SheetCell::Literal(text)) = SheetCell::of_json(json);
    clip(&text, MAX_CELL_BYTES).into()
}
