//! Events as the rows of a sheet, for `--csv` without `--select`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::rows::Subject;
use crate::cli::sheet::{Sheet, SheetCell};
use crate::event::{Body, Record};

#[derive(Clone, Copy)]
enum Column {
    Id,
    Queue,
    Lane,
    EnqueuedAt,
    Labels,
    Tries,
    DueAt,
    FailedAt,
    Reason,
    Code,
    Message,
    DeliveredAt,
    Answer,
    Payload,
}

const COLUMNS: [(Column, &str); 14] = [
    (Column::Id, "id"),
    (Column::Queue, "queue"),
    (Column::Lane, "lane"),
    (Column::EnqueuedAt, "enqueued_at"),
    (Column::Labels, "labels"),
    (Column::Tries, "tries"),
    (Column::DueAt, "due_at"),
    (Column::FailedAt, "failed_at"),
    (Column::Reason, "reason"),
    (Column::Code, "code"),
    (Column::Message, "message"),
    (Column::DeliveredAt, "delivered_at"),
    (Column::Answer, "answer"),
    (Column::Payload, "payload"),
];

impl Column {
    fn applies_to(self, subject: Subject) -> bool {
        match self {
            Self::Lane | Self::DueAt => subject != Subject::DeadLetters,
            Self::DeliveredAt | Self::Answer => subject == Subject::Everything,
            _ => true,
        }
    }

    fn cell(self, record: Record<'_>) -> SheetCell<'_> {
        let meta = record.meta;
        let (fault, delivery) = (meta.error.as_ref(), meta.delivery.as_ref());
        match self {
            Self::Id => SheetCell::text(meta.id.to_string()),
            Self::Queue => SheetCell::text(record.queue),
            Self::Lane => SheetCell::text(record.lane.name()),
            Self::EnqueuedAt => SheetCell::text(meta.enqueued_at.to_string()),
            Self::Labels => labels(record),
            Self::Tries => SheetCell::count(meta.tries.into()),
            Self::DueAt => SheetCell::optional(record.due_at()),
            Self::FailedAt => SheetCell::optional(fault.map(|it| it.at)),
            Self::Reason => SheetCell::optional(fault.map(|it| it.reason)),
            Self::Code => SheetCell::optional(fault.and_then(|it| it.code.as_ref())),
            Self::Message => SheetCell::optional(fault.map(|it| &it.message)),
            Self::DeliveredAt => SheetCell::optional(delivery.map(|it| it.at)),
            Self::Answer => SheetCell::optional(delivery.and_then(|it| it.answer.as_ref())),
            Self::Payload => payload(record),
        }
    }
}

fn labels(record: Record<'_>) -> SheetCell<'_> {
    let labels = Some(&record.meta.labels).filter(|labels| !labels.is_empty());
    SheetCell::optional(labels.and_then(|labels| serde_json::to_string(labels).ok()))
}

fn payload(record: Record<'_>) -> SheetCell<'_> {
    match Body::of(record.meta.format, record.payload) {
        Body::Json(json @ [b'-' | b'0'..=b'9' | b't' | b'f', ..]) => {
            SheetCell::Literal(String::from_utf8_lossy(json))
        }
        Body::Json(json) => SheetCell::text(String::from_utf8_lossy(json)),
        Body::Text(text) => SheetCell::text(text),
        Body::Binary(bytes) => SheetCell::text(STANDARD.encode(bytes)),
    }
}

pub struct SheetRows {
    sheet: Sheet,
    columns: Vec<Column>,
}

impl SheetRows {
    /// Writes the header.
    pub fn begin(sheet: Sheet, subject: Subject, out: &mut Vec<u8>) -> Self {
        let wanted = COLUMNS
            .into_iter()
            .filter(|(column, _)| column.applies_to(subject));
        let (columns, names): (Vec<_>, Vec<&str>) = wanted.unzip();
        sheet.header(names, out);
        Self { sheet, columns }
    }

    pub fn add(&self, record: Record<'_>, out: &mut Vec<u8>) {
        let cells = self.columns.iter().map(|column| column.cell(record));
        self.sheet.row(cells, out);
    }
}
