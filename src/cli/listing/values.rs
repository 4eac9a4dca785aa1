//! The values of `--select` as the rows of a table or a sheet.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::cli::console::Console;
use crate::cli::sheet::{Sheet, SheetCell};
use crate::cli::table::{Cell, Fit, MAX_CELL_BYTES, Screen, StreamedTable, counted};
use crate::event::clip;
use crate::queue::Reporter;

/// The one column of values that are neither objects nor arrays.
const WHOLE: &str = "value";
const NULL: &str = "null";

/// A column's name, and the JSON for it.
type Member<'a> = (String, &'a str);

/// Reads an object's members in their order, and its numbers with all their digits.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<Member<'a>>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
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

enum Columns {
    Whole,
    Members(Vec<String>),
}

pub struct ValueRows {
    /// `None` for a table.
    sheet: Option<Sheet>,
    screen: Screen,
    table: Option<StreamedTable>,
    /// `None` until a value has shown what they are.
    columns: Option<Columns>,
    /// The rows of the nulls and empty values that came before that.
    blank_rows: u64,
    /// How many values had a part for which there is no column, and the name of the first.
    left_out: Option<(u64, String)>,
}

impl ValueRows {
    pub fn new(sheet: Option<Sheet>, screen: Screen) -> Self {
        Self {
            sheet,
            screen,
            table: None,
            columns: None,
            blank_rows: 0,
            left_out: None,
        }
    }

    pub fn add(&mut self, json: &str, out: &mut Vec<u8>) {
        let members = members_of(json);
        if self.columns.is_none() {
            let columns = match &members {
                None if json != NULL => Columns::Whole,
                Some(members) if !members.is_empty() => {
                    Columns::Members(members.iter().map(|(name, _)| name.clone()).collect())
                }
                _ => return self.blank_rows += 1,
            };
            self.begin(columns, out);
        }
        let Some(Columns::Members(names)) = &self.columns else {
            return self.write(vec![json], out);
        };
        let mut cells = vec![NULL; names.len()];
        let mut unplaced = None;
        let members = members.unwrap_or_else(|| vec![(WHOLE.to_owned(), json)]);
        for (name, value) in members.into_iter().filter(|(_, value)| *value != NULL) {
            match names.iter().position(|column| *column == name) {
                Some(index) => cells[index] = value,
                None => unplaced = unplaced.or(Some(name)),
            }
        }
        if let Some(name) = unplaced {
            self.left_out.get_or_insert((0, name)).0 += 1;
        }
        self.write(cells, out);
    }

    fn begin(&mut self, columns: Columns, out: &mut Vec<u8>) {
        let names = match &columns {
            Columns::Whole => vec![WHOLE],
            Columns::Members(names) => names.iter().map(String::as_str).collect(),
        };
        if let Some(sheet) = &self.sheet {
            sheet.header(names.iter().copied(), out);
        } else {
            let titles = names.iter().map(|name| (*name, Fit::Elastic));
            self.table = Some(StreamedTable::new(self.screen, titles));
        }
        for _ in 0..self.blank_rows {
            self.write(vec![NULL; names.len()], out);
        }
        self.columns = Some(columns);
    }

    fn write(&mut self, cells: Vec<&str>, out: &mut Vec<u8>) {
        if let Some(sheet) = &self.sheet {
            sheet.row(cells.into_iter().map(SheetCell::of_json), out);
        } else if let Some(table) = &mut self.table {
            table.add(cells.into_iter().map(table_cell).collect(), out);
        }
    }

    /// Writes the rows that are held back.
    pub fn finish(&mut self, console: &Console, out: &mut Vec<u8>) {
        if self.columns.is_none() && self.blank_rows > 0 {
            self.begin(Columns::Whole, out);
        }
        if let Some(table) = &mut self.table {
            table.draw(out);
        }
        if let Some((count, name)) = &self.left_out {
            let (rows, name) = (counted(*count, "row"), clip(name, 80));
            console.warn(&format!(
                "--select: the columns are the first object's keys, so others were left out of {rows}, \
                 such as {name}; name each, as in '{{a: .payload.a, b: .payload.b}}'"
            ));
        }
    }
}

/// A column that was asked for is shown even if it is all nulls.
fn table_cell(json: &str) -> Cell {
    if json == NULL {
        return "-".into();
    }
    let (SheetCell::Text(text) | SheetCell::Number(text)) = SheetCell::of_json(json);
    clip(&text, MAX_CELL_BYTES).into()
}
