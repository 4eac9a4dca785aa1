//! Events as the rows of a table.

use super::letter::standing_fault;
use crate::cli::table::{
    Cell, Fit, MAX_CELL_BYTES, Screen, StreamedTable, WIDE_SCREEN, age, short_message, span,
};
use crate::event::{Body, Lane, Record, Time};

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
    /// The lane, where only the retry lane is worth a column.
    RetryLane,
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
            Self::Lane | Self::RetryLane => ("LANE", Fit::Left),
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

    fn cell(self, record: Record<'_>, screen: Screen) -> Cell {
        let error = record.meta.error.as_ref();
        match self {
            Self::Id => record.meta.id.short().to_string().into(),
            Self::Queue => record.queue.into(),
            Self::Lane => record.lane.name().into(),
            Self::RetryLane => Cell::from(record.lane.name()).unused_if(record.lane != Lane::Retry),
            Self::Age => age(record.meta.time_in(record.lane)).into(),
            Self::Due => {
                let due = record.meta.due_at.filter(|due| *due > Time::now());
                Cell::optional(due.map(|due| format!("in {}", span(due.since(Time::now())))))
            }
            Self::Tries => {
                Cell::from(record.meta.tries.to_string()).unused_if(record.meta.tries == 0)
            }
            Self::Reason => match error {
                Some(fault) => Cell::reason(fault.reason, fault.code.as_deref(), screen),
                None => Cell::from("-").unused_if(true),
            },
            Self::Code => Cell::optional(error.and_then(|fault| fault.code.as_deref())),
            Self::Message => short_message(error.map_or("", |fault| &fault.message)).into(),
            Self::Outcome => {
                let text = match &record.meta.delivery {
                    Some(delivery) => delivery.answer.as_deref(),
                    None => standing_fault(record).map(|fault| fault.message.as_str()),
                };
                Cell::optional(text.map(short_message))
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
    table: StreamedTable,
}

impl Rows {
    pub fn new(screen: Screen, layout: Layout) -> Self {
        let mut columns = vec![Column::Id];
        if layout.shows_queue {
            columns.push(Column::Queue);
        }
        match layout.subject {
            Subject::WaitingEvents => {
                columns.extend([Column::RetryLane, Column::Age, Column::Due, Column::Tries])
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
        let table = StreamedTable::new(screen, columns.iter().map(|column| column.title()));
        Self {
            screen,
            columns,
            table,
        }
    }

    pub fn add(&mut self, record: Record<'_>, out: &mut Vec<u8>) {
        let cells = self
            .columns
            .iter()
            .map(|column| column.cell(record, self.screen));
        self.table.add(cells.collect(), out);
    }

    /// Writes the rows that are held back.
    pub fn draw(&mut self, out: &mut Vec<u8>) {
        self.table.draw(out);
    }
}
