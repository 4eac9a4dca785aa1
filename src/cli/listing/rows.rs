//! Events as the rows of a table.

use crate::cli::table::{
    Cell, Fit, MAX_CELL_BYTES, Screen, TextTable, Tone, age, short_message, span,
};
use crate::event::{Body, Record, Time};

/// The columns are sized from this many rows.
const SAMPLE_ROWS: usize = 1000;
/// A narrower table of dead letters leaves out their tries.
const WIDE_SCREEN: usize = 120;

/// Which of the optional columns a table has.
#[derive(Clone, Copy)]
pub struct Layout {
    pub subject: Subject,
    pub shows_queue: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    WaitingEvents,
    DeadLetters,
    /// Events of any lane.
    Everything,
}

#[derive(Clone, Copy)]
enum Column {
    Id,
    Queue,
    Lane,
    Age,
    Due,
    Tries,
    Reason,
    Code,
    Message,
    /// The answer to a delivered event, or the last failure of any other.
    Outcome,
    Payload,
}

impl Column {
    fn title(self) -> (&'static str, Fit) {
        match self {
            Self::Id => ("ID", Fit::Left),
            Self::Queue => ("QUEUE", Fit::Left),
            Self::Lane => ("LANE", Fit::Left),
            Self::Age => ("AGE", Fit::Right),
            Self::Due => ("DUE", Fit::Right),
            Self::Tries => ("TRIES", Fit::Right),
            Self::Reason => ("REASON", Fit::Left),
            Self::Code => ("CODE", Fit::Left),
            Self::Message => ("MESSAGE", Fit::Elastic),
            Self::Outcome => ("OUTCOME", Fit::Elastic),
            Self::Payload => ("PAYLOAD", Fit::Elastic),
        }
    }

    fn cell(self, record: Record<'_>) -> Cell {
        let error = record.meta.error.as_ref();
        match self {
            Self::Id => record.meta.id.short().to_string().into(),
            Self::Queue => record.queue.into(),
            Self::Lane => record.lane.name().into(),
            Self::Age => age(record.meta.time_in(record.lane)).into(),
            Self::Due => match record.meta.due_at.filter(|due| *due > Time::now()) {
                Some(due) => format!("in {}", span(due.since(Time::now()))).into(),
                None => "-".into(),
            },
            Self::Tries => record.meta.tries.to_string().into(),
            Self::Reason => Cell::new(error.map_or("", |fault| fault.reason.name()), Tone::Warning),
            Self::Code => {
                let code = error.and_then(|fault| fault.code.as_deref());
                code.unwrap_or("-").into()
            }
            Self::Message => short_message(error.map_or("", |fault| &fault.message)).into(),
            Self::Outcome => {
                let text = match &record.meta.delivery {
                    Some(delivery) => delivery.answer.as_deref(),
                    None => error.map(|fault| fault.message.as_str()),
                };
                short_message(text.unwrap_or("-")).into()
            }
            Self::Payload => {
                if let Body::Binary(bytes) = record.body() {
                    return format!("({} bytes, not UTF-8)", bytes.len()).into();
                }
                let shown = record.payload.len().min(MAX_CELL_BYTES);
                String::from_utf8_lossy(&record.payload[..shown]).into()
            }
        }
    }
}

pub struct Rows {
    screen: Screen,
    columns: Vec<Column>,
    /// `None` until the columns have been sized.
    table: Option<TextTable>,
    undrawn: Vec<Vec<Cell>>,
}

impl Rows {
    pub fn new(screen: Screen, layout: Layout) -> Self {
        let mut columns = vec![Column::Id];
        if layout.shows_queue {
            columns.push(Column::Queue);
        }
        match layout.subject {
            Subject::WaitingEvents => {
                columns.extend([Column::Lane, Column::Age, Column::Due, Column::Tries])
            }
            Subject::DeadLetters => {
                columns.push(Column::Age);
                if screen.width >= WIDE_SCREEN {
                    columns.push(Column::Tries);
                }
                columns.extend([Column::Reason, Column::Code, Column::Message]);
            }
            Subject::Everything => columns.extend([Column::Lane, Column::Age, Column::Outcome]),
        }
        columns.push(Column::Payload);
        Self {
            screen,
            columns,
            table: None,
            undrawn: Vec::new(),
        }
    }

    /// Adds a row. The first rows are held back until there are enough to size the columns.
    pub fn add(&mut self, record: Record<'_>, out: &mut Vec<u8>) {
        let cells = self.columns.iter().map(|column| column.cell(record));
        self.undrawn.push(cells.collect());
        if self.table.is_some() || self.undrawn.len() == SAMPLE_ROWS {
            self.draw(out);
        }
    }

    /// Writes the rows that are held back, after the heading if they are the first.
    pub fn draw(&mut self, out: &mut Vec<u8>) {
        let table = match &self.table {
            Some(table) => table,
            None => {
                let titles: Vec<_> = self.columns.iter().map(|column| column.title()).collect();
                let table = TextTable::fitting(self.screen, &titles, &self.undrawn);
                out.extend_from_slice(table.heading().as_bytes());
                self.table.insert(table)
            }
        };
        for row in self.undrawn.drain(..) {
            out.extend_from_slice(table.row(&row).as_bytes());
        }
    }
}
