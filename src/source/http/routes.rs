//! From one request to its answer.

use std::convert::Infallible;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use subtle::ConstantTimeEq;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Options;
use super::committer::Committers;
use crate::config::QueueName;
use crate::error::{Error, Kind};
use crate::event::{Format, Id, Labels, Mode, SOURCE_LABEL};
use crate::queue::Frames;
use crate::queue::{Opener, Status};
use crate::source::stream::{Chunk, ReadOptions, Reader, Source};

const MAX_EVENTS: usize = 100_000;
const MAX_SOURCE_BYTES: usize = 256;
/// More than a frame adds to a payload, apart from its source.
const FRAME_OVERHEAD_BYTES: usize = 128;
/// All the requests in progress may hold this much, or four of the largest if that is more.
const MEMORY_BYTES: usize = 128 << 20;
/// Closing on a client that is still sending would reset the connection, and it would never see why.
const LINGER: Duration = Duration::from_secs(2);

type Answer = Response<Full<Bytes>>;

/// A status, a name for programs, and words for people.
struct Refusal(StatusCode, &'static str, String);

fn answer_with(status: StatusCode, content_type: &'static str, body: String) -> Answer {
    let mut answer: Answer = Response::new(body.into());
    *answer.status_mut() = status;
    answer
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    answer
}

impl Refusal {
    fn too_large(words: String) -> Self {
        Self(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", words)
    }

    fn bad_request(words: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, "BadRequest", words.into())
    }

    fn into_answer(self) -> Answer {
        let Self(status, error, message) = self;
        let mut body = serde_json::json!({ "error": error });
        if !message.is_empty() {
            body["message"] = message.into();
        }
        let mut answer = answer_with(status, "application/json", format!("{body}\n"));
        let extra = match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "5")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "POST")),
            _ => None,
        };
        answer
            .headers_mut()
            .extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        answer
    }
}

/// Messages that name files are for the server's log, not for clients.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let later = |name: &'static str| {
            Self(
                StatusCode::SERVICE_UNAVAILABLE,
                name,
                "nothing was stored; try again later".into(),
            )
        };
        match error.kind {
            Kind::Usage => Self(StatusCode::NOT_FOUND, "NoSuchQueue", error.message),
            Kind::Closed => Self(
                StatusCode::INTERNAL_SERVER_ERROR,
                "ProcessingClosed",
                String::new(),
            ),
            Kind::TooLarge => Self::too_large(error.message),
            Kind::DiskFull | Kind::QueueFull => later("Full"),
            Kind::Busy => later("Busy"),
            _ => Self(
                StatusCode::INTERNAL_SERVER_ERROR,
                "Failed",
                "the server's log says why".into(),
            ),
        }
    }
}

fn header_text(head: &Parts, name: HeaderName) -> &str {
    head.headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
        .trim()
}

fn format_of(head: &Parts) -> Format {
    let media = header_text(head, header::CONTENT_TYPE)
        .split(';')
        .next()
        .unwrap_or_default()
        .trim()
        .to_lowercase();
    let is_json = |subtype: &str| {
        ["json", "ndjson", "jsonl", "jsonlines"].contains(&subtype.trim_start_matches("x-"))
    };
    if media.rsplit(['/', '+']).next().is_some_and(is_json) {
        Format::Json
    } else {
        Format::Raw
    }
}

fn source_of(head: &Parts) -> Result<Option<String>, Refusal> {
    let mut pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    match pairs
        .find(|(name, _)| name == SOURCE_LABEL)
        .map(|(_, source)| source.into_owned())
    {
        Some(source) if !(1..=MAX_SOURCE_BYTES).contains(&source.len()) => {
            Err(Refusal::bad_request(format!(
                "a source's name is from 1 to {MAX_SOURCE_BYTES} bytes"
            )))
        }
        source => Ok(source),
    }
}

/// Every event in the body, or a refusal if any part of it is not one.
fn events_in(
    body: Vec<u8>,
    format: Format,
    source: Option<&str>,
    max_event_bytes: usize,
) -> Result<Frames, Refusal> {
    let labels: Labels = source
        .map(|source| (SOURCE_LABEL.to_owned(), source.to_owned()))
        .into_iter()
        .collect();
    let enough = body.len() + MAX_EVENTS * (FRAME_OVERHEAD_BYTES + source.map_or(0, str::len));
    let options = ReadOptions {
        format,
        labels,
        max_event_bytes,
        ..ReadOptions::default()
    };
    let mut chunk = Chunk::default();
    Reader::new(
        vec![Source::Bytes {
            name: "the body",
            bytes: body,
        }],
        options,
    )
    .fill(&mut chunk, enough);
    if let Some(problem) = chunk.problems.into_iter().next() {
        return Err(Refusal(StatusCode::BAD_REQUEST, "InvalidJson", problem));
    }
    let ending = chunk.ending.filter(|_| chunk.frames.len() <= MAX_EVENTS);
    ending.ok_or_else(|| {
        Refusal::too_large(format!("a request may hold at most {MAX_EVENTS} events"))
    })??;
    Ok(chunk.frames)
}

pub struct Routes {
    opener: Opener,
    pub options: Options,
    pub committers: Committers,
    memory: Semaphore,
}

impl Routes {
    pub fn new(opener: Opener, options: Options) -> Self {
        let memory = Semaphore::new(MEMORY_BYTES.max(4 * options.max_body_bytes));
        Self {
            opener,
            options,
            committers: Committers::default(),
            memory,
        }
    }

    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Infallible> {
        let (head, mut body) = request.into_parts();
        let answer = self
            .route(&head, &mut body)
            .await
            .unwrap_or_else(Refusal::into_answer);
        // Reading would tell a client that waits for leave to go ahead.
        if !body.is_end_stream() && !head.headers.contains_key(header::EXPECT) {
            tokio::spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
        }
        Ok(answer)
    }

    async fn route(&self, head: &Parts, body: &mut Incoming) -> Result<Answer, Refusal> {
        let path = head.uri.path();
        let is_get = matches!(head.method, Method::GET | Method::HEAD);
        if is_get && path == "/healthz" {
            return Ok(answer_with(StatusCode::OK, "text/plain", "ok\n".to_owned()));
        }
        self.authorise(head)?;
        match path.strip_prefix("/queues/") {
            Some(name) if head.method == Method::POST => self.enqueue(name, head, body).await,
            Some(_) => Err(Refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "MethodNotAllowed",
                "send events with POST".into(),
            )),
            None if is_get && path == "/metrics" => {
                let metrics = self
                    .metrics()
                    .inspect_err(|error| self.opener.reporter.warn(&error.message))?;
                Ok(answer_with(
                    StatusCode::OK,
                    "text/plain; version=0.0.4",
                    metrics,
                ))
            }
            None => Err(Refusal(
                StatusCode::NOT_FOUND,
                "NotFound",
                "POST events to /queues/NAME".into(),
            )),
        }
    }

    fn authorise(&self, head: &Parts) -> Result<(), Refusal> {
        let given = header_text(head, header::AUTHORIZATION)
            .split_once(' ')
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match &self.options.token {
            Some(token)
                if given.is_some_and(|(_, given)| {
                    given.trim().as_bytes().ct_eq(token.as_bytes()).into()
                }) =>
            {
                Ok(())
            }
            Some(_) => Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "Unauthorized",
                "send `Authorization: Bearer TOKEN`".into(),
            )),
            // Any web page that is open on this machine can have the browser POST to loopback.
            None if head.headers.contains_key(header::ORIGIN) => Err(Refusal(
                StatusCode::FORBIDDEN,
                "Forbidden",
                "requests from web pages need --token-file".into(),
            )),
            None => Ok(()),
        }
    }

    fn metrics(&self) -> crate::error::Result<String> {
        let spool = self.opener.open()?;
        let names = spool.chosen_or_all(self.options.only_queue.as_ref())?;
        Ok(Status::prometheus(
            &names
                .iter()
                .map(|name| spool.status(name))
                .collect::<crate::error::Result<Vec<Status>>>()?,
        ))
    }

    async fn enqueue(
        &self,
        name: &str,
        head: &Parts,
        body: &mut Incoming,
    ) -> Result<Answer, Refusal> {
        let name: QueueName = name.parse().map_err(Error::usage)?;
        if self
            .options
            .only_queue
            .as_ref()
            .is_some_and(|only| *only != name)
        {
            return Err(Error::usage(format!("the queue {name} is not served here")).into());
        }
        // HTTP takes such a request to have no body, so whatever the client sends next would be dropped under a 200.
        if ![header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
            .iter()
            .any(|name| head.headers.contains_key(name))
        {
            return Err(Refusal(
                StatusCode::LENGTH_REQUIRED,
                "LengthRequired",
                "send Content-Length".into(),
            ));
        }
        let source = source_of(head)?;
        let committer = self.committers.get(&self.opener, &name)?;
        let mut held = self.reserve(0)?;
        let too_slow = |_| {
            Refusal(
                StatusCode::REQUEST_TIMEOUT,
                "Timeout",
                "the body took too long to arrive".into(),
            )
        };
        let bytes = tokio::time::timeout(self.options.timeout, self.read(body, &mut held))
            .await
            .map_err(too_slow)??;
        let frames = events_in(
            self.unpack(head, bytes)?,
            format_of(head),
            source.as_deref(),
            committer.max_event_bytes,
        )?;
        held.merge(self.reserve(frames.byte_len().saturating_sub(held.num_permits()))?);
        let mut ids: Vec<Id> = (0..frames.len()).map(|n| frames.id(n)).collect();
        let result = committer
            .store(frames, source)
            .await
            .ok_or_else(|| Error::failed("the committer has stopped"))?;
        result.receipt.refusal.map_or(Ok(()), Err)?;
        ids.retain(|_| result.receipt.mode != Mode::Discard);
        Ok(answer_with(
            StatusCode::OK,
            "application/json",
            format!("{}\n", serde_json::json!({ "ids": ids })),
        ))
    }

    fn reserve(&self, bytes: usize) -> Result<SemaphorePermit<'_>, Refusal> {
        let permit = u32::try_from(bytes)
            .ok()
            .and_then(|bytes| self.memory.try_acquire_many(bytes).ok());
        Ok(permit.ok_or_else(|| Error::new(Kind::Busy, "too much is arriving at once"))?)
    }

    fn check_size(&self, bytes: u64) -> Result<(), Refusal> {
        let most = self.options.max_body_bytes as u64;
        if bytes > most {
            Err(Refusal::too_large(format!(
                "a body may be at most {}",
                bytesize::ByteSize(most)
            )))
        } else {
            Ok(())
        }
    }

    async fn read<'a>(
        &'a self,
        body: &mut Incoming,
        held: &mut SemaphorePermit<'a>,
    ) -> Result<Vec<u8>, Refusal> {
        self.check_size(body.size_hint().lower())?;
        let mut bytes = Vec::new();
        while let Some(frame) = body.frame().await {
            let part = frame
                .map_err(|_| Refusal::bad_request("the body broke off"))?
                .into_data()
                .unwrap_or_default();
            self.check_size((bytes.len() + part.len()) as u64)?;
            held.merge(self.reserve(part.len())?);
            bytes.extend_from_slice(&part);
        }
        Ok(bytes)
    }

    fn unpack(&self, head: &Parts, bytes: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        match header_text(head, header::CONTENT_ENCODING)
            .to_lowercase()
            .as_str()
        {
            "" | "identity" => Ok(bytes),
            "gzip" => {
                let mut unpacked = Vec::new();
                let mut decoder = flate2::read::MultiGzDecoder::new(&bytes[..])
                    .take(self.options.max_body_bytes as u64 + 1);
                decoder
                    .read_to_end(&mut unpacked)
                    .map_err(|why| Refusal::bad_request(format!("the body is not gzip: {why}")))?;
                self.check_size(unpacked.len() as u64).map(|()| unpacked)
            }
            _ => Err(Refusal(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "UnknownEncoding",
                "send it plain or with gzip".into(),
            )),
        }
    }
}
