//! Whether the line that stands where the header should be reads as names above rows.

use super::rows::{Quoting, is_blank};
use super::sample::Line;

pub struct Doubt<'a> {
    pub why: String,
    /// A line that would make a better header.
    pub rival: Option<&'a Line>,
}

/// What a cell holds, roughly enough that the cells of one column are alike.
#[derive(PartialEq, Eq)]
enum Shape {
    Blank,
    Number,
    /// Also a year.
    Date,
    /// Of mail, or of the web.
    Address,
    /// Text with digits in it, such as `A-1001`. This is the rest of it.
    Code(Vec<u8>),
    Word(Vec<u8>),
}

impl Shape {
    fn of(cell: &[u8]) -> Self {
        let cell = cell.trim_ascii();
        let mut rest = cell.to_vec();
        rest.retain(|byte| !byte.is_ascii_digit());
        let has_digits = rest.len() < cell.len();
        let has_only = |marks: &[u8]| has_digits && rest.iter().all(|byte| marks.contains(byte));
        let is_year = cell.len() == 4 && rest.is_empty() && matches!(&cell[..2], b"19" | b"20");
        if cell.is_empty() {
            Self::Blank
        } else if is_year || (cell[0].is_ascii_digit() && has_only(b" +-./:TZ") && is_dated(&rest))
        {
            Self::Date
        } else if has_only(b" +-.,%$") {
            Self::Number
        } else if cell[1..].contains(&b'@') || cell.windows(3).any(|part| part == b"://") {
            Self::Address
        } else if has_digits {
            Self::Code(rest)
        } else {
            Self::Word(rest)
        }
    }

    fn is_figure(&self) -> bool {
        matches!(self, Self::Number | Self::Date)
    }
}

/// Whether these marks between digits are those of a date or a time, and not of a number.
fn is_dated(marks: &[u8]) -> bool {
    marks == b".." || marks.iter().any(|mark| b"-/:".contains(mark))
}

struct Row<'a> {
    line: &'a Line,
    shapes: Vec<Shape>,
}

impl<'a> Row<'a> {
    fn of(line: &'a Line) -> Self {
        let shapes = line.cells.iter().map(Shape::of).collect();
        Self { line, shapes }
    }

    fn shape(&self, column: usize) -> &Shape {
        self.shapes.get(column).unwrap_or(&Shape::Blank)
    }
}

/// `lines[header]` is the line in question.
pub fn doubt_about(lines: &[Line], header: usize) -> Option<Doubt<'_>> {
    let names = Row::of(&lines[header]);
    let below = lines[header + 1..].iter();
    let rows: Vec<_> = below
        .filter(|line| line.quoting == Quoting::Sound && !has_cells_of(line, names.line))
        .map(Row::of)
        .collect();
    let rival = find_rival(&names, &rows);
    let why = if has_value(&names, &rows) {
        "it looks like a row".to_owned()
    } else if rival.is_some() {
        "it looks like a title".to_owned()
    } else if is_too_narrow(&names, &rows) {
        "the rows below have more cells".to_owned()
    } else if let Some(column) = unnamed_column(&names, &rows) {
        format!("column {} has values and no name", column + 1)
    } else if header == 1 && may_be_one_column(&lines[0], &names, &rows) {
        return Some(Doubt {
            why: "the line above may be the header of a single column; \
                  if so, give a --delimiter that is in no row"
                .to_owned(),
            rival: None,
        });
    } else {
        return None;
    };
    Some(Doubt { why, rival })
}

/// Tables that were joined together repeat the header, perhaps in another order.
pub fn has_cells_of(line: &Line, header: &Line) -> bool {
    let [ours, theirs] = [line, header].map(|line| {
        let mut cells: Vec<_> = line.cells.iter().collect();
        cells.sort_unstable();
        cells
    });
    ours == theirs
}

/// Whether a name is like most of the cells below it. Later columns may well be named by years, but not the first.
fn has_value(names: &Row<'_>, rows: &[Row<'_>]) -> bool {
    let is_like_its_column = |(column, name): (usize, &Shape)| {
        let alike = rows.iter().filter(|row| row.shape(column) == name).count();
        match name {
            Shape::Blank => false,
            // One cell may equal its name by chance.
            Shape::Word(_) => alike > 1 && 2 * alike > rows.len(),
            _ => 2 * alike > rows.len(),
        }
    };
    names.shape(0).is_figure() || names.shapes.iter().enumerate().any(is_like_its_column)
}

/// The first line of words at which a wider table begins, or a column of figures.
fn find_rival<'a>(names: &Row<'_>, rows: &[Row<'a>]) -> Option<&'a Line> {
    let is_rival = |index: &usize| {
        let (above, row, below) = (&rows[..*index], &rows[*index], &rows[*index + 1..]);
        let is_words = !row.shapes.iter().any(Shape::is_figure);
        let fitting = below.iter().filter(|it| it.line.fits(row.line)).count();
        if !is_words || row.line.filled() < names.line.filled() || 2 * fitting <= below.len() {
            return false;
        }
        let begins_figures = |column: usize| {
            let is_figure = |other: &Row<'_>| other.shape(column).is_figure();
            let figures = below.iter().filter(|it| is_figure(it)).count();
            *row.shape(column) != Shape::Blank
                && is_figure(&below[0])
                && 2 * figures > below.len()
                && !above.iter().any(is_figure)
        };
        !row.line.is_blank_from(names.shapes.len()) || (0..row.shapes.len()).any(begins_figures)
    };
    (0..rows.len()).find(is_rival).map(|index| rows[index].line)
}

/// A few rows of the wrong width are only bad rows.
fn is_too_narrow(names: &Row<'_>, rows: &[Row<'_>]) -> bool {
    let columns = names.shapes.len();
    let wider = rows.iter().filter(|row| !row.line.is_blank_from(columns));
    let fitting = rows.iter().filter(|row| row.line.fits(names.line));
    let wider = wider.count();
    wider >= columns.min(2) && wider > 2 * fitting.count()
}

/// A first column with no name is usual for row numbers.
fn unnamed_column(names: &Row<'_>, rows: &[Row<'_>]) -> Option<usize> {
    (1..names.shapes.len()).find(|column| {
        let mut cells = rows.iter().filter_map(|row| row.line.cells.get(*column));
        *names.shape(*column) == Shape::Blank && cells.any(|cell| !is_blank(cell))
    })
}

/// `name` above `Smith, Ann` and `Lee, Bo` looks just like a title above two columns of words.
fn may_be_one_column(title: &Line, names: &Row<'_>, rows: &[Row<'_>]) -> bool {
    let is_just_above = names.line.range.start - title.range.end <= b"\r\n".len();
    let has_figures = rows.iter().flat_map(|it| &it.shapes).any(Shape::is_figure);
    title.cells.len() == 1 && is_just_above && names.shapes.len() == 2 && !has_figures
}
