//! One record given to `dlq import`, turned back into the letter that it was written from.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::input::MAX_METADATA_BYTES;
use super::{check_labels, is_one_line};
use crate::config::QueueName;
use crate::event::{
    Event, Fault, Format, Id, Labels, Lane, MAX_HISTORY_STEPS, Meta, Reason, Step, Time, clip,
};
use crate::queue::Payload;
use crate::source::stream::json;

#[derive(Deserialize)]
struct Fields<'a> {
    id: String,
    queue: Option<String>,
    lane: Option<String>,
    enqueued_at: Option<String>,
    due_at: Option<String>,
    #[serde(default)]
    labels: Labels,
    #[serde(default)]
    tries: u32,
    #[serde(default)]
    periodic: bool,
    #[serde(default)]
    copied_to: Vec<String>,
    error: Option<FaultFields>,
    #[serde(default)]
    history: Vec<StepFields>,
    format: Option<String>,
    #[serde(borrow)]
    origin: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: &'a RawValue,
}

#[derive(Deserialize)]
struct FaultFields {
    reason: String,
    code: Option<String>,
    message: String,
    at: String,
    output: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum StepFields {
    Failed(FaultFields),
    Edited { at: String, by: String },
    Replayed { at: String, by: Option<String> },
    Held { at: String, by: String },
}

/// A dead letter, and the queue that its record names.
pub struct Archived {
    pub queue: Option<QueueName>,
    pub letter: Event,
}

impl Archived {
    /// Returns why not, if `record` is not one.
    pub fn parse(record: &str) -> Result<Self, String> {
        if !record.starts_with('{') {
            return Err("it is not a JSON object".to_owned());
        }
        let fields: Fields<'_> = serde_json::from_str(record).map_err(|why| why.to_string())?;
        if record.len() - fields.payload.get().len() > MAX_METADATA_BYTES {
            return Err("it has more than 4 MiB beside its payload".to_owned());
        }
        let queue = fields.queue.as_deref().map(str::parse).transpose()?;
        let (format, payload) = payload(fields.format.as_deref(), fields.payload)?;
        let letter = Event {
            arrival: 0,
            meta: fields.into_meta(format)?,
            payload,
        };
        Ok(Self { queue, letter })
    }
}

impl Fields<'_> {
    fn into_meta(self, format: Format) -> Result<Meta, String> {
        check_labels(&self.labels)?;
        let mut meta = Meta::new(format, self.labels);
        meta.id = match self.id.parse::<Id>() {
            Ok(id) if id != id.short() => id,
            _ => return Err(format!("{} is not a whole id", clip(&self.id, 80))),
        };
        if let Some(text) = &self.enqueued_at {
            meta.enqueued_at = time(text)?;
        }
        // That of a retry is only the end of a wait.
        if self.error.is_none() || self.lane.as_deref() == Some(Lane::Dead.name()) {
            meta.scheduled_for = self.due_at.as_deref().map(time).transpose()?;
        }
        meta.tries = self.tries;
        meta.periodic = self.periodic;
        meta.copied_to = self.copied_to;
        meta.has_moved = true;
        meta.begin_new_sending();
        for step in self.history {
            let step = step.into_step()?;
            match step {
                Step::Edited { .. } => meta.edits += 1,
                Step::Replayed { at } | Step::ReplayedBy { at, .. } => meta.replayed_at = Some(at),
                Step::Failed(_) | Step::Held { .. } => {}
            }
            meta.history.push(step);
        }
        if meta.history.len() > MAX_HISTORY_STEPS {
            return Err(format!(
                "its history has more than {MAX_HISTORY_STEPS} steps"
            ));
        }
        if let Some(origin) = self.origin {
            let origin = json::on_one_line(origin.get().as_bytes(), &mut Vec::new()).to_vec();
            meta.origin = Some(String::from_utf8_lossy(&origin).into_owned());
        }
        meta.die(match self.error {
            Some(fault) => fault.into_fault()?,
            None => Fault::new(Reason::Imported, "imported with `spool dlq import`"),
        });
        Ok(meta)
    }
}

impl FaultFields {
    fn into_fault(self) -> Result<Fault, String> {
        let mut reasons = Reason::ALL.into_iter();
        let Some(reason) = reasons.find(|reason| reason.name() == self.reason) else {
            return Err(format!("there is no reason {}", clip(&self.reason, 80)));
        };
        Ok(Fault {
            reason,
            code: self.code,
            message: self.message,
            at: time(&self.at)?,
            output: self.output,
        })
    }
}

impl StepFields {
    fn into_step(self) -> Result<Step, String> {
        Ok(match self {
            Self::Failed(fault) => Step::Failed(fault.into_fault()?),
            Self::Edited { at, by } => Step::Edited { at: time(&at)?, by },
            Self::Replayed { at, by: None } => Step::Replayed { at: time(&at)? },
            Self::Replayed { at, by: Some(by) } => Step::ReplayedBy { at: time(&at)?, by },
            Self::Held { at, by } => Step::Held { at: time(&at)?, by },
        })
    }
}

fn time(text: &str) -> Result<Time, String> {
    match text.parse::<Timestamp>() {
        Ok(stamp) => Ok(stamp.into()),
        Err(_) => Err(format!(
            "{} is not a time like 2026-03-01T14:30:00Z",
            clip(text, 80)
        )),
    }
}

fn payload(format: Option<&str>, value: &RawValue) -> Result<Payload, String> {
    let text = |format: &str| {
        serde_json::from_str::<String>(value.get())
            .map_err(|_| format!("its format is {format}, and its payload is not a string"))
    };
    let bytes = match format.unwrap_or("json") {
        "json" => {
            let payload = json::exactly_one(value.get().as_bytes());
            let payload = payload.map_err(|why| format!("its payload is refused: {why}"))?;
            return Ok((Format::Json, payload));
        }
        "text" => text("text")?.into_bytes(),
        "base64" => STANDARD
            .decode(text("base64")?)
            .map_err(|why| format!("its format is base64, and its payload is not: {why}"))?,
        other => return Err(format!("there is no format {}", clip(other, 80))),
    };
    // A record does not say whether its text was read as a line or as a whole file.
    if format == Some("text") && is_one_line(&bytes) {
        Ok((Format::Lines, bytes))
    } else {
        Ok((Format::Raw, bytes))
    }
}
