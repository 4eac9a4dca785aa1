//! One event at length, for a person.

use crate::cli::table::{Screen, Tone, ago};
use crate::event::{Body, Fault, Lane, Reason, Record, Step, Time, escape};
use crate::source::stream::json;

/// Lines of text, each after the name of its field.
struct Page {
    screen: Screen,
    text: String,
}

impl Page {
    fn margin(&self, name: &str) -> String {
        self.screen.paint(&format!("{name:9}"), Tone::Heading)
    }

    fn field(&mut self, name: &str, value: &str) {
        self.text += &self.screen.wrap(&self.margin(name), value);
    }

    /// A field of several lines, of which only the first has the name.
    fn lines(&mut self, mut name: &str, lines: impl Iterator<Item = impl AsRef<str>>) {
        for line in lines {
            self.field(name, line.as_ref());
            name = "";
        }
    }

    /// The payload, whose lines are not wrapped.
    fn payload(&mut self, text: &str) {
        let mut name = "payload";
        for line in text.split('\n') {
            self.text += &format!("{}{}\n", self.margin(name), escape(line));
            name = "";
        }
    }
}

/// The last failure, unless a replay or a delivery has made it history.
pub fn standing_fault(record: Record<'_>) -> Option<&Fault> {
    let meta = record.meta;
    let is_replayed = |fault: &Fault| meta.tries == 0 && meta.replayed_at >= Some(fault.at);
    meta.error.as_ref().filter(|fault| match record.lane {
        Lane::Dead => true,
        Lane::Delivered => false,
        _ => !is_replayed(fault),
    })
}

/// The lines of the history, oldest first. A hold that names its person is told once.
fn history(record: Record<'_>) -> Vec<String> {
    let mut steps = record.meta.history.clone();
    if let (Some(fault), None) = (&record.meta.error, standing_fault(record)) {
        let later = steps.partition_point(|step| step.at() < fault.at);
        steps.insert(later, Step::Failed(fault.clone()));
    }
    let is_hold_at = |time| {
        steps
            .iter()
            .any(|step| matches!(step, Step::Held { at, .. } if *at == time))
    };
    let is_repeat = |step: &Step| matches!(step, Step::Failed(fault) if fault.reason == Reason::Held && is_hold_at(fault.at));
    steps
        .iter()
        .filter(|step| !is_repeat(step))
        .map(history_line)
        .collect()
}

pub fn in_full(record: Record<'_>, screen: Screen) -> String {
    let meta = record.meta;
    let mut page = Page {
        screen,
        text: String::new(),
    };
    page.field("id", &meta.id.to_string());
    let place = format!("{}, in the {} lane", record.queue, record.lane);
    page.field("queue", &place);
    page.field("arrived", &time_and_age(meta.enqueued_at));
    if !meta.labels.is_empty() {
        let pair = |(name, value)| format!("{name}={value}");
        let pairs: Vec<String> = meta.labels.iter().map(pair).collect();
        page.field("labels", &pairs.join(" "));
    }
    if let Some(origin) = &meta.origin {
        page.field("origin", origin);
    }
    if let Some(fault) = standing_fault(record) {
        page.field("failed", &time_and_age(fault.at));
        page.field("reason", &reason_and_code(fault));
        if meta.tries > 0 {
            page.field("tries", &meta.tries.to_string());
        }
        if let Some(output) = &fault.output {
            page.field("output", output);
        }
        page.lines("message", fault.message.lines());
    }
    if let Some(due) = record.due_at() {
        page.field("due", &due.to_string());
    }
    if let Some(delivery) = &meta.delivery {
        page.field("sent", &time_and_age(delivery.at));
        page.lines(
            "answer",
            delivery.answer.iter().flat_map(|text| text.lines()),
        );
    }
    page.lines("history", history(record).iter());
    match record.body() {
        Body::Json(value) => page.payload(&String::from_utf8_lossy(&json::indented(value))),
        Body::Text(text) => page.payload(text),
        Body::Binary(bytes) => page.payload(&format!(
            "{} bytes that are not UTF-8; --payload prints them",
            bytes.len()
        )),
    }
    page.text
}

fn time_and_age(time: Time) -> String {
    format!("{time} ({})", ago(time))
}

fn reason_and_code(fault: &Fault) -> String {
    match &fault.code {
        Some(code) => format!("{} ({code})", fault.reason),
        None => fault.reason.to_string(),
    }
}

fn history_line(step: &Step) -> String {
    match step {
        Step::Failed(fault) => {
            format!("{} {}: {}", fault.at, reason_and_code(fault), fault.message)
        }
        Step::Edited { at, by } => format!("{at} edited by {by}"),
        Step::Replayed { at } => format!("{at} replayed"),
        Step::ReplayedBy { at, by } => format!("{at} replayed by {by}"),
        Step::Held { at, by } => format!("{at} held by {by}"),
    }
}
