//! From the body of another spool's request to its events.

use hyper::StatusCode;

use super::answer::Refusal;
use super::committer::Part;
use crate::event::relay::Reader;
use crate::event::{Event, Format, Id, MAX_LABEL_BYTES, SOURCE_LABEL, Time};
use crate::queue::{Frames, RequestKey};
use crate::source::stream::json;

/// What a body may have beyond `--max-body`, so that a payload of that size has room for the line before it.
pub const HEAD_ROOM_BYTES: usize = 128 << 10;

/// The most spools that an event may pass through.
const MAX_HOPS: usize = 32;

/// What the receiver asks of each event and of a request.
pub struct Terms<'a> {
    /// For the events that have none.
    pub source: Option<&'a str>,
    /// What the queue calls itself when it sends.
    pub own_id: Id,
    pub max_events: usize,
    pub max_event_bytes: usize,
    pub max_packaging_bytes: usize,
}

/// A part for each run of events from one source, since each source may have a mode of its own.
///
/// One event that cannot be taken has the request refused. The sender then splits it, to find that event.
pub fn parts_of(body: &[u8], terms: &Terms<'_>) -> Result<Vec<Part>, Refusal> {
    let (sender, mut reader) = Reader::begin(body).map_err(Refusal::bad_request)?;
    let now = Time::now();
    let mut parts: Vec<Part> = Vec::new();
    let mut count = 0;
    while let Some(mut event) = reader.next_event().map_err(Refusal::bad_request)? {
        count += 1;
        if count > terms.max_events {
            return Err(Refusal::too_many_events(terms.max_events));
        }
        if let Some(source) = terms.source {
            let label = event.meta.labels.entry(SOURCE_LABEL.to_owned());
            label.or_insert_with(|| source.to_owned());
        }
        check(&event, terms)?;
        event.meta.via = [&event.meta.via[..], &[sender.queue]].concat().into();
        // `expire_after` and the queue's age count from this time, and so not the wait on the sender.
        event.meta.replayed_at = Some(now);
        let source = event.meta.labels.get(SOURCE_LABEL);
        let part = match parts.last_mut() {
            Some(part) if part.source.as_ref() == source => part,
            _ => parts.push_mut(Part {
                frames: Frames::default(),
                source: source.cloned(),
                key: None,
            }),
        };
        part.frames.push_event(&event);
    }
    for part in &mut parts {
        part.key = Some(RequestKey::relayed(sender, &part.frames));
    }
    Ok(parts)
}

fn check(event: &Event, terms: &Terms<'_>) -> Result<(), Refusal> {
    let Event { meta, payload, .. } = event;
    // Taken as a resend, an event that has come round would be dropped, and then be in no spool.
    if meta.via.contains(&terms.own_id) || meta.via.len() >= MAX_HOPS {
        let message = format!(
            "{}: it has come round again; these spools send in a ring",
            meta.id
        );
        return Err(Refusal::new(StatusCode::LOOP_DETECTED, "Ring", message));
    }
    let too_large = |problem: &str| Err(Refusal::too_large(format!("{}: {problem}", meta.id)));
    if payload.len() > terms.max_event_bytes {
        return too_large("it is larger than the receiver's max_event_size or --max-body");
    }
    let labels = meta.labels.iter();
    let label_bytes: usize = labels.map(|(name, value)| name.len() + value.len()).sum();
    if label_bytes > MAX_LABEL_BYTES {
        return too_large("its labels come to more than 16 KiB");
    }
    if let Some(packaging) = &meta.packaging
        && packaging.spacing.len() + packaging.content_type.as_ref().map_or(0, String::len)
            > terms.max_packaging_bytes
    {
        return too_large("it has too much white space to keep");
    }
    let problem = match meta.format {
        Format::Json => match json::exactly_one(payload) {
            Ok(stored) if stored == *payload => return Ok(()),
            Ok(_) => "it is not one value on one line".to_owned(),
            Err(why) => why,
        },
        Format::Lines | Format::Raw => return Ok(()),
    };
    let message = format!("{}: its JSON is refused: {problem}", meta.id);
    Err(Refusal::new(
        StatusCode::UNPROCESSABLE_ENTITY,
        "InvalidJson",
        message,
    ))
}
