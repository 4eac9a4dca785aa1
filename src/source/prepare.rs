//! `prepare`: what new events become before anything of them is stored.

use std::ops::Range;

use super::stream::json;
use crate::config::{QueueName, Settings, setting};
use crate::error::Result;
use crate::event::{Body, Event, Fault, Format, Id, Meta, Reason, Record, skim};
use crate::expr::{Expression, on_every_core};
use crate::queue::{Frames, Origins, Payload};

/// Each of the events that one gives has a copy of its labels, so long ones could make a small event very large.
const MAX_COPIED_LABEL_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Preparer {
    expression: Expression,
    queue: QueueName,
    max_event_bytes: usize,
}

/// What a stretch of the inputs gave.
#[derive(Default)]
struct Part {
    frames: Frames,
    events_of_inputs: Vec<usize>,
    failures: usize,
    first_failure: Option<String>,
}

impl Preparer {
    /// Fails on any fault in the settings, since the line that could not be read may have been `prepare`.
    pub fn of(settings: &Settings) -> Result<Option<Self>> {
        settings.check()?;
        let expression = settings.expression(&setting::PREPARE)?;
        Ok(expression.map(|expression| Self {
            expression,
            queue: settings.queue.clone(),
            max_event_bytes: settings.storage.max_event_bytes,
        }))
    }

    /// The events to store in place of `inputs`, with their origins. `warn` is told once if some become dead letters.
    pub fn run(&self, inputs: &Frames, warn: impl FnOnce(&str)) -> Frames {
        let mut frames = Frames::default();
        let mut origins = Origins::default();
        let mut failures = 0;
        let mut first_failure = None;
        for part in on_every_core(inputs.len(), |numbers| self.run_on(inputs, numbers)) {
            for n in 0..part.frames.len() {
                frames.push_from(&part.frames, n);
            }
            for events in part.events_of_inputs {
                origins.push_input(events);
            }
            failures += part.failures;
            first_failure = first_failure.or(part.first_failure);
        }
        if let Some(why) = first_failure {
            let queue = &self.queue;
            warn(&format!(
                "{queue}: prepare fails on {failures} of the new events: {why}"
            ));
        }
        frames.origins = Some(origins);
        frames
    }

    fn run_on(&self, inputs: &Frames, numbers: Range<usize>) -> Part {
        let mut part = Part::default();
        for n in numbers {
            let before = part.frames.len();
            // Input that is not valid has no record to run it on.
            if inputs.died_of(n).is_some() {
                part.frames.push_from(inputs, n);
            } else if let Err(why) = self.push_events(inputs.event(n), &mut part.frames) {
                part.failures += 1;
                part.first_failure.get_or_insert(why);
            }
            part.events_of_inputs.push(part.frames.len() - before);
        }
        part
    }

    /// Adds what `event` gives, or else `event` itself as a dead letter.
    fn push_events(&self, mut event: Event, frames: &mut Frames) -> Result<(), String> {
        match self.payloads_of(&event) {
            Ok(payloads) => {
                push_all(event.meta, payloads, frames);
                Ok(())
            }
            Err(why) => {
                event.meta.die(Fault {
                    code: Some("event:prepare".to_owned()),
                    ..Fault::new(Reason::Rejected, &format!("prepare: {why}"))
                });
                frames.push_event(&event);
                Err(why)
            }
        }
    }

    fn payloads_of(&self, event: &Event) -> Result<Vec<Payload>, String> {
        // Its record has it in base64, where no pattern would find what is to be masked.
        if matches!(event.body(), Body::Binary(_)) {
            return Err("the text is not UTF-8; name its encoding".to_owned());
        }
        let record = Record::of(self.queue.as_str(), event);
        let values = self.expression.all_json(record)?;
        let labels = event.meta.labels.iter();
        let label_bytes: usize = labels.map(|(name, value)| name.len() + value.len()).sum();
        if values.len() * label_bytes > MAX_COPIED_LABEL_BYTES {
            return Err("it gave so many values that their labels come to over 256 MiB".to_owned());
        }
        let mut payloads = Vec::with_capacity(values.len());
        for value in values {
            let (format, payload) = payload_of(&value, event)?;
            if payload.len() > self.max_event_bytes {
                return Err("it gave a value larger than max_event_size".to_owned());
            }
            payloads.push((format, payload));
        }
        Ok(payloads)
    }
}

/// The first keeps the id.
fn push_all(mut meta: Meta, payloads: Vec<Payload>, frames: &mut Frames) {
    meta.packaging = None;
    // The input may itself be one part of several. An odd factor keeps their numbers far apart.
    let first_part = meta.part.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for (n, (format, payload)) in payloads.into_iter().enumerate() {
        if n > 0 {
            meta.id = Id::at(meta.enqueued_at);
        }
        meta.format = format;
        meta.part = first_part.wrapping_add(n as u64);
        frames.push(0, &meta, &payload);
    }
}

/// What one value, given for `input`, is stored as.
fn payload_of(value: &[u8], input: &Event) -> Result<Payload, String> {
    // A path to a missing field gives null, and storing that would lose the event.
    if value == b"null" && input.payload != b"null" {
        return Err("it gave null; to drop an event, give empty".to_owned());
    }
    if !value.starts_with(b"\"") {
        let payload =
            json::exactly_one(value).map_err(|why| format!("its value is refused: {why}"))?;
        return Ok((Format::Json, payload));
    }
    let text = skim::unquote(&String::from_utf8_lossy(value))?.into_owned();
    let format = match input.meta.format {
        Format::Raw => Format::Raw,
        Format::Json | Format::Lines => Format::Lines,
    };
    Ok((format, text.into_bytes()))
}
