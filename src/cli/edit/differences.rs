//! What an edit would change in a letter, as a unified diff.

use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use crate::cli::table::{Screen, Tone};
use crate::event::{Body, Event, escape};
use crate::source::stream::json;

const CONTEXT_LINES: usize = 2;
/// After this long, the differences are still right but may not be the fewest.
const SEARCH_TIME: Duration = Duration::from_secs(1);

pub fn between(old: &Event, new: &Event, screen: Screen) -> String {
    let id = old.meta.id;
    let mut text = screen.paint(&format!("--- {id}"), Tone::Heading) + "\n";
    let (old, new) = (as_lines(old), as_lines(new));
    let diff = TextDiff::configure()
        .timeout(SEARCH_TIME)
        .diff_lines(old.as_str(), new.as_str());
    for (index, hunk) in diff.grouped_ops(CONTEXT_LINES).iter().enumerate() {
        if index > 0 {
            text += "  …\n";
        }
        for change in hunk.iter().flat_map(|op| diff.iter_changes(op)) {
            let (sign, tone) = match change.tag() {
                ChangeTag::Equal => (' ', Tone::Plain),
                ChangeTag::Delete => ('-', Tone::Bad),
                ChangeTag::Insert => ('+', Tone::Good),
            };
            let line = change.value().trim_end_matches('\n');
            text += &screen.paint(&format!("{sign} {line}"), tone);
            text.push('\n');
        }
    }
    text
}

/// A letter's labels and payload, escaped for a terminal.
fn as_lines(letter: &Event) -> String {
    let mut text = String::new();
    for (name, value) in &letter.meta.labels {
        text += &escape(&format!("label {name}={value}"));
        text.push('\n');
    }
    let mut payload = Vec::new();
    match letter.body() {
        Body::Json(value) => payload = json::indented(value),
        Body::Text(_) => payload.extend_from_slice(&letter.payload),
        binary @ Body::Binary(_) => binary.write_json(&mut payload),
    }
    for line in String::from_utf8_lossy(&payload).split('\n') {
        text += &escape(line);
        text.push('\n');
    }
    text
}
