//! One event at length, for a person.

use crate::cli::table::{Screen, Tone, ago};
use crate::event::{Body, Fault, Record, Step, Time, escape};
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
    if let Some(fault) = &meta.error {
        page.field("failed", &time_and_age(fault.at));
        page.field("reason", &reason_and_code(fault));
        page.field("tries", &meta.tries.to_string());
        if let Some(output) = &fault.output {
            page.field("output", output);
        }
        page.lines("message", fault.message.lines());
    }
    if let Some(due) = meta.due_at {
        page.field("due", &due.to_string());
    }
    if let Some(delivery) = &meta.delivery {
        page.field("sent", &time_and_age(delivery.at));
        page.lines(
            "answer",
            delivery.answer.iter().flat_map(|text| text.lines()),
        );
    }
    page.lines("history", meta.history.iter().map(history_line));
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
    }
}
