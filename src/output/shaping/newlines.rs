//! Telling the newlines that `transform` writes itself from those that an event's values bring.

use crate::event::{Event, Format};

/// The same event with a space for each newline in its payload and its labels.
pub fn without_newlines(event: &Event) -> Event {
    let mut meta = event.meta.clone();
    for value in meta.labels.values_mut() {
        *value = value.replace('\n', " ");
    }
    let mut payload = Vec::with_capacity(event.payload.len());
    let is_json = meta.format == Format::Json;
    let mut rest = &event.payload[..];
    while !rest.is_empty() {
        let (length, is_newline) = match rest {
            [b'\n', ..] => (1, true),
            [b'\\', b'u', b'0', b'0', b'0', b'a' | b'A', ..] if is_json => (6, true),
            [b'\\', escaped, ..] if is_json => (2, *escaped == b'n'),
            _ => (1, false),
        };
        payload.extend_from_slice(if is_newline { b" " } else { &rest[..length] });
        rest = &rest[length..];
    }
    Event {
        arrival: event.arrival,
        meta,
        payload,
    }
}
