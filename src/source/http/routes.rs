//! From one request to its answer.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use subtle::ConstantTimeEq;

use super::answer::{JSON, Refusal, ServeResponse, answer};
use super::body::{self, BodyParser, Content, Events};
use super::budget::{Budget, Reserved};
use super::committer::{Committers, Part};
use super::options::Options;
use super::reload::LiveSettings;
use super::request::{RequestOptions, header_text, is_relayed};
use super::verify::Verifier;
use super::worker::Worker;
use crate::config::{QueueName, Settings, setting};
use crate::error::Error;
use crate::event::Time;
use crate::event::relay::Confirmation;
use crate::queue::{Opener, QueueFolders, sender_id};

/// All the requests in progress may hold this much, or four of the largest bodies if that is more.
const BUDGET_BYTES: usize = 128 << 20;
/// How long the rest of a refused body is read. Closing at once would reset the connection, and lose the answer.
const LINGER: Duration = Duration::from_secs(2);

pub struct Routes {
    pub options: Options,
    pub committers: Committers,
    pub settings: Arc<LiveSettings>,
    budget: Budget,
    worker: Worker,
}

impl Routes {
    pub fn new(settings: Arc<LiveSettings>, options: Options) -> io::Result<Self> {
        Ok(Self {
            committers: Committers::new(settings.clone()),
            settings,
            budget: Budget::new(BUDGET_BYTES.max(options.max_body_bytes.saturating_mul(4))),
            worker: Worker::spawn()?,
            options,
        })
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<ServeResponse, Infallible> {
        let (head, mut body) = request.into_parts();
        let answer = match self.route(&head, &mut body).await {
            Ok(answer) => answer,
            Err(refusal) => refusal.into_answer(),
        };
        // With `Expect: 100-continue`, reading would ask the client to send a body that it is holding back.
        if !body.is_end_stream() && !head.headers.contains_key(header::EXPECT) {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(LINGER, discard));
        }
        Ok(answer)
    }

    async fn route(&self, head: &Parts, body: &mut Incoming) -> Result<ServeResponse, Refusal> {
        let path = head.uri.path();
        let is_get = matches!(head.method, Method::GET | Method::HEAD);
        if is_get && path == "/healthz" {
            return Ok(answer("text/plain", "ok\n"));
        }
        let Some(name) = path.strip_prefix("/queues/") else {
            self.authorise(&head.headers)?;
            if is_get && path == "/metrics" {
                return self.metrics().await;
            }
            let message = "POST events to /queues/NAME";
            return Err(Refusal::new(StatusCode::NOT_FOUND, "NotFound", message));
        };
        if is_get {
            return self.probe(name, head);
        }
        let (settings, verifier) = self.admit(name, &head.headers)?;
        if head.method != Method::POST && !is_relayed(head) {
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "MethodNotAllowed",
                "send events with POST",
            ));
        }
        self.enqueue(&settings, verifier, head, body).await
    }

    /// Some senders look whether a URL answers before they use it. Only those with the token learn which queues exist.
    fn probe(&self, name: &str, head: &Parts) -> Result<ServeResponse, Refusal> {
        if self.authorise(&head.headers).is_ok() {
            self.queue_settings(name)?;
        }
        if head.method == Method::GET {
            self.options.kept.require_all_parameters(head)?;
        }
        Ok(answer("text/plain", ""))
    }

    /// A queue that verifies goes by the signature alone, which is still to be checked. Any other goes by the token.
    fn admit(
        &self,
        name: &str,
        headers: &HeaderMap,
    ) -> Result<(Settings, Option<Arc<Verifier>>), Refusal> {
        let settings = self.queue_settings(name);
        let verifier = match &settings {
            Ok(settings) => self
                .settings
                .verifier(settings)
                .map_err(|_| Refusal::misconfigured())?,
            Err(_) => None,
        };
        if verifier.is_none() {
            self.authorise(headers)?;
        }
        Ok((settings?, verifier))
    }

    fn authorise(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match self.settings.token() {
            Some(token) if !has_token(headers, &token) => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "Unauthorized",
                "send `Authorization: Bearer TOKEN`",
            )),
            None if self.options.is_off_loopback => Err(Refusal::new(
                StatusCode::UNAUTHORIZED,
                "Unauthorized",
                "this server takes only signed requests, for its queues that verify",
            )),
            // Any web page that is open on this machine can have the browser POST to loopback.
            None if headers.contains_key(header::ORIGIN) => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "Forbidden",
                "requests from web pages need --token-file",
            )),
            _ => Ok(()),
        }
    }

    async fn metrics(&self) -> Result<ServeResponse, Refusal> {
        let opener = self.settings.opener();
        let only_queue = self.options.only_queue.clone();
        let gather = move || {
            gather_metrics(&opener, only_queue.as_ref()).map_err(|error| {
                opener.reporter.warn(&error.to_string());
                Refusal::failed()
            })
        };
        let metrics = self.worker.run(gather).await?;
        Ok(answer("text/plain; version=0.0.4", metrics))
    }

    /// Nothing is created, and no thread is started, until the whole request has been found valid.
    async fn enqueue(
        &self,
        settings: &Settings,
        verifier: Option<Arc<Verifier>>,
        head: &Parts,
        body: &mut Incoming,
    ) -> Result<ServeResponse, Refusal> {
        let now = (Time::now().0 / 1000) as i64;
        let claim = verifier.as_ref().map(|it| it.claim(&head.headers, now));
        let signature = verifier.zip(claim.transpose()?);
        require_length(&head.headers)?;
        let options = RequestOptions::of(head, &self.options.kept)?;
        let parser = BodyParser {
            signature,
            encoding: body::encoding_of(&head.headers)?,
            options,
            max_body_bytes: self.options.max_body_bytes,
            max_event_bytes: settings.storage.max_event_bytes,
            own_id: sender_id(settings),
            budget: self.budget.clone(),
        };
        let Events {
            parts,
            answer: reservation,
        } = match self.read_body(parser, head, body).await? {
            Content::Events(events) => events,
            Content::Challenge(text) => return Ok(answer("text/plain", text)),
        };
        if is_relayed(head) {
            return self.store_relayed(&settings.queue, parts).await;
        }
        if !fits_in_empty_queue(&parts.value, settings) && !self.exists(&settings.queue) {
            return Err(Refusal::full());
        }
        let stored = self.committers.store(&settings.queue, parts);
        let json = Reserved {
            value: body::json_of(&stored.await?),
            reservation,
        };
        Ok(answer(JSON, Bytes::from_owner(json)))
    }

    /// A request with no events is how a sender tries its login. It creates no queue.
    async fn store_relayed(
        &self,
        queue: &QueueName,
        parts: Reserved<Vec<Part>>,
    ) -> Result<ServeResponse, Refusal> {
        let mut confirmation = Confirmation {
            received: parts.value.iter().map(|part| part.frames.len()).sum(),
            duplicates: 0,
        };
        if confirmation.received > 0 {
            let stored = self.committers.store(queue, parts).await;
            confirmation.duplicates = stored.map_err(Refusal::of_part)?.duplicates;
        }
        Ok(answer(
            JSON,
            format!("{}\n", serde_json::json!(confirmation)),
        ))
    }

    /// Refuses a name that takes no events here.
    fn queue_settings(&self, name: &str) -> Result<Settings, Refusal> {
        let name: QueueName = name.parse().map_err(Refusal::no_such_queue)?;
        if let Some(only_queue) = &self.options.only_queue
            && *only_queue != name
        {
            let message = format!("the queue {name} is not served here");
            return Err(Refusal::no_such_queue(message));
        }
        let config = self.settings.config();
        if !config.allows(&name) && !self.exists(&name) {
            let message = format!("there is no queue named {name}");
            return Err(Refusal::no_such_queue(message));
        }
        Ok(config.settings(&name))
    }

    fn exists(&self, name: &QueueName) -> bool {
        QueueFolders::of(&self.settings.spool_dir, name).exist()
    }

    async fn read_body(
        &self,
        parser: BodyParser,
        head: &Parts,
        body: &mut Incoming,
    ) -> Result<Content, Refusal> {
        let received = tokio::time::timeout(self.options.timeout, parser.receive(body)).await;
        let Ok(received) = received else {
            let message = "the body took too long to arrive";
            return Err(Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                "Timeout",
                message,
            ));
        };
        let bytes = received?;
        let is_empty = bytes.value.is_empty();
        let content = if parser.is_quick(&bytes.value) {
            parser.parse(bytes)?
        } else {
            self.worker.run(move || parser.parse(bytes)).await?
        };
        if is_empty {
            self.options.kept.require_all_parameters(head)?;
        }
        Ok(content)
    }
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let authorization = header_text(headers, header::AUTHORIZATION);
    let Some((scheme, given)) = authorization.split_once(' ') else {
        return false;
    };
    let is_equal = given.trim().as_bytes().ct_eq(token.as_bytes());
    scheme.eq_ignore_ascii_case("bearer") && bool::from(is_equal)
}

/// HTTP takes a request with neither header to have no body, so what the client sends next would be lost under a 200.
fn require_length(headers: &HeaderMap) -> Result<(), Refusal> {
    if headers.contains_key(header::CONTENT_LENGTH)
        || headers.contains_key(header::TRANSFER_ENCODING)
    {
        return Ok(());
    }
    Err(Refusal::new(
        StatusCode::LENGTH_REQUIRED,
        "LengthRequired",
        "send Content-Length",
    ))
}

/// With a fallback spool, what does not fit is stored there.
fn fits_in_empty_queue(parts: &[Part], settings: &Settings) -> bool {
    let bytes = Part::bytes_of(parts) as u64;
    settings.has(&setting::FALLBACK_DIR)
        || settings.storage.max_bytes.is_none_or(|max| bytes <= max)
}

fn gather_metrics(opener: &Opener, only_queue: Option<&QueueName>) -> Result<String, Error> {
    let spool = opener.open()?;
    let mut statuses = Vec::new();
    let mut unreadable = Vec::new();
    let names = spool.chosen_or_all(only_queue)?;
    for name in &names {
        match spool.status(name) {
            Ok(status) => statuses.push(status),
            Err(_) => unreadable.push(name),
        }
    }
    Ok(spool.metrics(&mut statuses, &unreadable))
}
