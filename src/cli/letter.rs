//! One event at length, for a person.

use super::table::{Screen, Tone, age};
use crate::event::{Body, Fault, Record, Step, Time, escape};
use crate::source::stream::json;

fn when(time: Time) -> String {
    format!("{time} ({} ago)", age(time))
}

fn heading_of(fault: &Fault) -> String {
    fault.code.as_ref().map_or_else(
        || fault.reason.to_string(),
        |code| format!("{} ({code})", fault.reason),
    )
}

pub fn in_full(record: Record<'_>, screen: Screen) -> String {
    let meta = record.meta;
    let mut facts = vec![
        ("id", meta.id.to_string()),
        (
            "queue",
            format!("{}, in the {} lane", record.queue, record.lane),
        ),
        ("arrived", when(meta.enqueued_at)),
    ];
    let labels: Vec<String> = meta
        .labels
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    facts.extend((!labels.is_empty()).then(|| ("labels", labels.join(" "))));
    facts.extend(meta.origin.clone().map(|origin| ("origin", origin)));
    if let Some(fault) = &meta.error {
        facts.extend([
            ("failed", when(fault.at)),
            ("reason", heading_of(fault)),
            ("tries", meta.tries.to_string()),
        ]);
        facts.extend(fault.output.clone().map(|output| ("output", output)));
        facts.extend(
            fault
                .message
                .lines()
                .enumerate()
                .map(|(n, line)| (if n == 0 { "message" } else { "" }, line.to_owned())),
        );
    }
    facts.extend(meta.due_at.map(|due| ("due", due.to_string())));
    for (n, step) in meta.history.iter().enumerate() {
        let line = match step {
            Step::Failed(fault) => format!("{} {}: {}", fault.at, heading_of(fault), fault.message),
            Step::Edited { at, by } => format!("{at} edited by {by}"),
            Step::Replayed { at } => format!("{at} replayed"),
        };
        facts.push((if n == 0 { "history" } else { "" }, line));
    }
    let lead = |name: &str| screen.paint(&format!("{name:9}"), Tone::Heading);
    let mut text: String = facts
        .iter()
        .map(|(name, fact)| screen.wrap(&lead(name), fact))
        .collect();
    let payload = match record.body() {
        Body::Json(value) => String::from_utf8_lossy(&json::indented(value)).into_owned(),
        Body::Text(text) => text.to_owned(),
        Body::Binary(bytes) => format!(
            "{} bytes that are not UTF-8; --payload prints them",
            bytes.len()
        ),
    };
    for (n, line) in payload.split('\n').enumerate() {
        text += &format!(
            "{}{}\n",
            lead(if n == 0 { "payload" } else { "" }),
            escape(line)
        );
    }
    text
}
