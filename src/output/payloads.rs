//! Writing payloads into a request.

use super::outcome::{Class, Failure};
use crate::event::{Body, Event};

/// Appends the payloads as they are, one on a line.
pub fn write_lines(batch: &[&Event], out: &mut Vec<u8>) {
    for event in batch {
        out.extend_from_slice(&event.payload);
        if !event.payload.ends_with(b"\n") {
            out.push(b'\n');
        }
    }
}

/// How many lines `write_lines` makes of a payload.
pub fn count_lines(payload: &[u8]) -> usize {
    let text = payload.strip_suffix(b"\n").unwrap_or(payload);
    1 + memchr::memchr_iter(b'\n', text).count()
}

pub fn newline_in_value() -> Failure {
    let what = "a value has a newline, which would make two records of one event; \
                transform can replace it, with gsub(\"\\n\"; \" \") or tojson";
    Failure::new(Class::Rejected, "payload:newline", what)
}

/// Appends a payload as a JSON value. Arbitrary bytes have no such form that an endpoint would read as they were meant.
pub fn write_json(event: &Event, out: &mut Vec<u8>) -> Result<(), Failure> {
    match event.body() {
        Body::Binary(_) => Err(Failure::new(
            Class::Rejected,
            "payload:binary",
            "the payload is not UTF-8, so it cannot be sent as JSON",
        )),
        body => {
            body.write_json(out);
            Ok(())
        }
    }
}
