//! From a request's body to its events.

use std::fmt::Write as _;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName};

use super::answer::{JSON, Refusal};
use super::budget::{Budget, Reservation, Reserved};
use super::committer::Part;
use super::relay::{self, Terms};
use super::request::RequestOptions;
use super::verify::{Claim, Verifier};
use crate::event::{Format, Id, Meta, Packaging};
use crate::queue::{Acknowledgement, Frames};
use crate::source::stream::{Chunk, ChunkLimit, ReadOptions, Reader, Source};

const MAX_EVENTS: usize = 100_000;
/// Each event has a copy of the labels, so long ones could make a small body very large.
const MAX_COPIED_LABEL_BYTES: usize = 32 << 20;
/// It is part of an event's metadata, which the store limits to 8 MiB.
const MAX_SPACING_BYTES: usize = 7 << 20;
/// An id in an [`Acknowledgement`], and again in JSON.
const ANSWER_BYTES_PER_EVENT: usize = 16 + 39;
/// Parsing a body this small takes less time than handing it to another thread.
const SMALL_BODY_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Gzip,
}

/// How to read one request's body.
pub struct BodyParser {
    /// Set if the queue has `verify`.
    pub signature: Option<(Arc<Verifier>, Claim)>,
    pub encoding: Encoding,
    pub options: RequestOptions,
    pub max_body_bytes: usize,
    pub max_event_bytes: usize,
    /// What the queue calls itself when it sends to another spool.
    pub own_id: Id,
    pub budget: Budget,
}

pub enum Content {
    Events(Events),
    /// A sender is testing the URL, and wants this text back.
    Challenge(String),
}

pub struct Events {
    pub parts: Reserved<Vec<Part>>,
    /// The memory for the answer. Once the events are stored, it is too late to refuse.
    pub answer: Reservation,
}

pub fn encoding_of(headers: &HeaderMap) -> Result<Encoding, Refusal> {
    // The HTTP library undoes chunking and nothing else, so any other transfer coding would be stored as it came.
    let transfer_codings = codings(headers, header::TRANSFER_ENCODING);
    if transfer_codings.len() > 1 || transfer_codings.iter().any(|coding| coding != "chunked") {
        return Err(Refusal::new(
            StatusCode::NOT_IMPLEMENTED,
            "UnknownEncoding",
            "Transfer-Encoding may only be chunked; name gzip in Content-Encoding",
        ));
    }
    match codings(headers, header::CONTENT_ENCODING).as_slice() {
        [] => Ok(Encoding::Plain),
        [coding] if coding == "gzip" || coding == "x-gzip" => Ok(Encoding::Gzip),
        _ => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "UnknownEncoding",
            "send it plain or with gzip",
        )),
    }
}

/// The codings in every header of this name, in lower case, without `identity`.
fn codings(headers: &HeaderMap, name: HeaderName) -> Vec<String> {
    let mut codings = Vec::new();
    for value in headers.get_all(name) {
        for coding in String::from_utf8_lossy(value.as_bytes()).split(',') {
            let coding = coding.trim().to_lowercase();
            if !coding.is_empty() && coding != "identity" {
                codings.push(coding);
            }
        }
    }
    codings
}

impl BodyParser {
    /// Memory is reserved as the bytes arrive, so a client cannot hold it by only announcing a length.
    pub async fn receive(&self, body: &mut Incoming) -> Result<Reserved<Vec<u8>>, Refusal> {
        self.check_size(body.size_hint().lower())?;
        let mut received = Reserved {
            value: Vec::new(),
            reservation: self.budget.reserve(0)?,
        };
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Refusal::bad_request("the body broke off"))?;
            let part = frame.into_data().unwrap_or_default();
            self.check_size((received.value.len() + part.len()) as u64)?;
            received.reservation.grow(part.len())?;
            received.value.extend_from_slice(&part);
        }
        Ok(received)
    }

    pub fn is_quick(&self, body: &[u8]) -> bool {
        self.encoding == Encoding::Plain && body.len() <= SMALL_BODY_BYTES
    }

    /// Every event in the body, or a refusal if any part of it is not one.
    pub fn parse(&self, body: Reserved<Vec<u8>>) -> Result<Content, Refusal> {
        if let Some((verifier, claim)) = &self.signature {
            verifier.check(claim, &body.value)?;
            if let Some(challenge) = verifier.challenge_in(&body.value) {
                return Ok(Content::Challenge(challenge));
            }
        }
        let body = match self.encoding {
            Encoding::Plain => body,
            Encoding::Gzip => self.decompress(body)?,
        };
        let parts = self.parts_of(body.value)?;
        drop(body.reservation);
        let events: usize = parts.iter().map(|part| part.frames.len()).sum();
        Ok(Content::Events(Events {
            parts: Reserved {
                reservation: self.budget.reserve(Part::bytes_of(&parts))?,
                value: parts,
            },
            answer: self.budget.reserve(events * ANSWER_BYTES_PER_EVENT)?,
        }))
    }

    fn parts_of(&self, body: Vec<u8>) -> Result<Vec<Part>, Refusal> {
        let source = self.options.source();
        if self.options.is_relayed {
            let terms = Terms {
                source,
                own_id: self.own_id,
                max_events: MAX_EVENTS,
                max_event_bytes: self.max_event_bytes.min(self.max_body_bytes),
                max_packaging_bytes: MAX_SPACING_BYTES,
            };
            return relay::parts_of(&body, &terms);
        }
        Ok(vec![Part {
            key: self.options.key_with(&body),
            frames: self.events_in(body.into())?,
            source: source.map(str::to_owned),
        }])
    }

    fn limit_bytes(&self) -> u64 {
        let head_room = match self.options.is_relayed {
            true => relay::HEAD_ROOM_BYTES,
            false => 0,
        };
        (self.max_body_bytes + head_room) as u64
    }

    fn check_size(&self, bytes: u64) -> Result<(), Refusal> {
        let max = bytesize::ByteSize(self.max_body_bytes as u64);
        if bytes > self.limit_bytes() {
            return Err(Refusal::too_large(format!("a body may be at most {max}")));
        }
        Ok(())
    }

    fn decompress(&self, body: Reserved<Vec<u8>>) -> Result<Reserved<Vec<u8>>, Refusal> {
        let mut bytes = Vec::new();
        flate2::bufread::MultiGzDecoder::new(body.value.as_slice())
            .take(self.limit_bytes() + 1)
            .read_to_end(&mut bytes)
            .map_err(|why| Refusal::bad_request(format!("the body is not gzip: {why}")))?;
        self.check_size(bytes.len() as u64)?;
        Ok(Reserved {
            reservation: self.budget.reserve(bytes.len())?,
            value: bytes,
        })
    }

    fn events_in(&self, body: Bytes) -> Result<Frames, Refusal> {
        if body.is_empty() && !self.options.query_labels.is_empty() {
            let mut frames = Frames::default();
            frames.push(0, &Meta::new(Format::Raw, self.options.labels.clone()), b"");
            return Ok(frames);
        }
        let mut frames = self.split(body.clone())?;
        if frames.len() == 1 && !self.options.is_series {
            self.keep_packaging(&mut frames, &body)?;
        }
        Ok(frames)
    }

    /// Gives the one event in `frames` what it needs to be sent on as `body`, unless it would be anyway.
    fn keep_packaging(&self, frames: &mut Frames, body: &[u8]) -> Result<(), Refusal> {
        let mut event = frames.event(0);
        let Some(spacing) = Packaging::spacing_of(body, &event.payload) else {
            return Ok(());
        };
        if spacing.len() > MAX_SPACING_BYTES {
            let message = "the body has too much white space to keep; send it on one line";
            return Err(Refusal::too_large(message.to_owned()));
        }
        let content_type = self.options.content_type.clone();
        if spacing.is_empty() && content_type.as_deref().is_none_or(|it| it == JSON) {
            return Ok(());
        }
        event.meta.packaging = Some(Box::new(Packaging {
            content_type,
            spacing,
        }));
        frames.clear();
        frames.push_event(&event);
        Ok(())
    }

    fn split(&self, bytes: Bytes) -> Result<Frames, Refusal> {
        let max_events = MAX_EVENTS.min(MAX_COPIED_LABEL_BYTES / self.options.label_bytes().max(1));
        let options = ReadOptions {
            format: self.options.format,
            splits_arrays: self.options.splits_arrays,
            labels: self.options.labels.clone(),
            max_event_bytes: self.max_event_bytes,
            numbers_parts: true,
            ..ReadOptions::default()
        };
        let name = "the body";
        let mut reader = Reader::new(vec![Source::Bytes { name, bytes }], options);
        let mut chunk = Chunk::default();
        reader.fill(&mut chunk, ChunkLimit::ValidEvents(max_events + 1));
        if let Some(problem) = chunk.problems.pop() {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "InvalidJson",
                problem,
            ));
        }
        match chunk.ending {
            Some(Ok(())) => Ok(chunk.frames),
            Some(Err(error)) => Err(error.into()),
            None => Err(Refusal::too_many_events(max_events)),
        }
    }
}

pub fn json_of(acknowledgement: &Acknowledgement) -> String {
    let mut json = String::from("{\"ids\":[");
    for (n, id) in acknowledgement.ids.iter().enumerate() {
        if n > 0 {
            json.push(',');
        }
        let _ = write!(json, "\"{id}\"");
    }
    json.push(']');
    if acknowledgement.duplicates > 0 {
        let _ = write!(json, ",\"duplicates\":{}", acknowledgement.duplicates);
    }
    json + "}\n"
}
