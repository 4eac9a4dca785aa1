//! `splunk+https://…`: envelopes for the HTTP Event Collector.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq_proto::http::{HeaderName, HeaderValue, Uri, header};
use url::Url;

use super::answer::Answer;
use super::client::{Client, deadline_after};
use super::endpoint::{Endpoint, uri_of};
use crate::config::{Secrets, Settings};
use crate::error::Result;
use crate::event::{Body, Event, Id};
use crate::output::{Class, Failure, NewOutput, Outcome, Outcomes, Output, Warnings, write_json};

const COLLECTOR: &str = "/services/collector";
const CHANNEL: HeaderName = HeaderName::from_static("x-splunk-request-channel");
const DEFAULT_ACK_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(5);
const MAX_COOKIES: usize = 16;

/// `to` is the URL without its `splunk+`.
pub fn open(
    to: &str,
    settings: &Settings,
    secrets: &mut Secrets,
    warnings: &Warnings,
) -> Result<NewOutput> {
    let splunk = Arc::new(SplunkSettings::new(to, settings, secrets, warnings)?);
    Ok(Box::new(move || {
        let channel = HeaderValue::try_from(Id::new().to_string()).expect("an id is printable");
        Box::new(Splunk {
            client: Client::new(splunk.endpoint.clone()),
            settings: splunk.clone(),
            channel,
            cookies: BTreeMap::new(),
        })
    }))
}

struct SplunkSettings {
    endpoint: Arc<Endpoint>,
    event_uri: Uri,
    ack_uri: Uri,
    /// The keys that every envelope has, each with its comma.
    common_keys: String,
    /// How long to wait for an acknowledgement, if one is wanted.
    ack_timeout: Option<Duration>,
    warnings: Warnings,
    ack_warning: Once,
}

impl SplunkSettings {
    fn new(
        to: &str,
        settings: &Settings,
        secrets: &mut Secrets,
        warnings: &Warnings,
    ) -> Result<Self> {
        let endpoint = Endpoint::new(to, "Splunk", settings, secrets)?;
        if !endpoint.headers.contains_key(header::AUTHORIZATION) {
            return Err(settings
                .bad("to", "Splunk needs a token")
                .hint("set token_file or token_env"));
        }
        let mut common_keys = String::new();
        for (key, value) in [
            ("index", &settings.splunk_index),
            ("source", &settings.splunk_source),
            ("sourcetype", &settings.splunk_sourcetype),
            ("host", &settings.splunk_host),
        ] {
            if let Some(value) = value {
                common_keys += &format!("\"{key}\":{},", Value::from(value.as_str()));
            }
        }
        let ack_timeout = match (settings.splunk_ack, settings.splunk_ack_timeout) {
            (Some(true), Some(period)) => Some(period.0),
            (Some(true), None) => Some(DEFAULT_ACK_TIMEOUT),
            _ => None,
        };
        Ok(Self {
            event_uri: uri_of(&collector_url(&endpoint.url, "event"), settings)?,
            ack_uri: uri_of(&collector_url(&endpoint.url, "ack"), settings)?,
            endpoint: Arc::new(endpoint),
            common_keys,
            ack_timeout,
            warnings: warnings.clone(),
            ack_warning: Once::new(),
        })
    }

    fn warn_of_no_acknowledgement(&self) {
        self.ack_warning.call_once(|| {
            self.warnings.add(
                "splunk_ack is set, but indexer acknowledgement is off for this token, so events \
                 count as delivered once received; turn it on in Splunk, or remove splunk_ack",
            );
        });
    }
}

/// `url` may be the server's root, a prefix that a gateway wants, or any of the collector's own paths.
fn collector_url(url: &Url, name: &str) -> Url {
    let prefix = url.path().split(COLLECTOR).next().unwrap_or_default();
    let path = format!("{}{COLLECTOR}/{name}", prefix.trim_end_matches('/'));
    let mut url = url.clone();
    url.set_path(&path);
    url
}

struct Splunk {
    settings: Arc<SplunkSettings>,
    client: Client,
    channel: HeaderValue,
    /// A load balancer's way of keeping us with one indexer, whose acknowledgement numbers mean nothing to another.
    cookies: BTreeMap<String, String>,
}

/// A number, which some versions put in quotes.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// Splunk refuses these, and with them the rest of their batch.
fn is_blank(event: &Event) -> bool {
    match event.body() {
        Body::Json([b'"', ..]) => serde_json::from_slice::<String>(&event.payload)
            .is_ok_and(|text| text.trim().is_empty()),
        Body::Json(json) => json == b"null",
        Body::Text(text) => text.trim().is_empty(),
        Body::Binary(_) => false,
    }
}

/// The body of an answer as JSON, or null if it is not that.
fn json_of(answer: &Answer) -> Value {
    serde_json::from_slice(&answer.body).unwrap_or_default()
}

/// Whose fault a failure is, by Splunk's own code.
fn class_of(code: u64, answer: &Answer) -> Class {
    match (code, answer.class()) {
        (6 | 12 | 13 | 15, _) => Class::Rejected,
        (5 | 8, _) => Class::Unexplained,
        (1..=28, _) => Class::Unavailable,
        // An unknown code may not be about the event.
        (_, Class::Rejected) => Class::Unexplained,
        (_, class) => class,
    }
}

impl Splunk {
    fn write_envelope(
        &self,
        event: &Event,
        body: &mut Vec<u8>,
    ) -> std::result::Result<(), Failure> {
        if is_blank(event) {
            return Err(Failure::new(
                Class::Rejected,
                "splunk:13",
                "the event is blank, which Splunk refuses",
            ));
        }
        let start = body.len();
        let id = event.meta.id;
        let seconds = event.meta.enqueued_at.0 / 1000;
        let millis = event.meta.enqueued_at.0 % 1000;
        let common = &self.settings.common_keys;
        write!(
            body,
            r#"{{"time":{seconds}.{millis:03},{common}"fields":{{"spool_id":"{id}"}},"event":"#
        )
        .expect("a Vec takes every write");
        if let Err(failure) = write_json(event, body) {
            body.truncate(start);
            return Err(failure);
        }
        body.extend_from_slice(b"}\n");
        Ok(())
    }

    fn post(&mut self, uri: &Uri, body: &[u8]) -> std::result::Result<Answer, Failure> {
        let json = HeaderValue::from_static("application/json");
        let mut headers = vec![
            (header::CONTENT_TYPE, json),
            (CHANNEL, self.channel.clone()),
        ];
        if !self.cookies.is_empty() {
            let pairs: Vec<&str> = self.cookies.values().map(String::as_str).collect();
            let line = HeaderValue::try_from(pairs.join("; ")).expect("they came in headers");
            headers.push((header::COOKIE, line));
        }
        let answer = self.client.post(uri, &headers, body)?;
        self.keep_cookies(&answer);
        Ok(answer)
    }

    fn keep_cookies(&mut self, answer: &Answer) {
        for line in answer.headers.get_all(header::SET_COOKIE) {
            let line = line.to_str().unwrap_or_default();
            let pair = line.split(';').next().unwrap_or_default().trim();
            if let Some((name, _)) = pair.split_once('=')
                && (self.cookies.len() < MAX_COOKIES || self.cookies.contains_key(name))
            {
                self.cookies.insert(name.to_owned(), pair.to_owned());
            }
        }
    }

    /// For events that Splunk has received: waits until they are indexed, if that is wanted.
    fn confirm(&mut self, said: &Value) -> std::result::Result<(), Failure> {
        let settings = self.settings.clone();
        let Some(timeout) = settings.ack_timeout else {
            return Ok(());
        };
        let Some(ack) = number(&said["ackId"]).or(number(&said["ackID"])) else {
            // Splunk has the events and can never confirm them. Sending them again would only index them again.
            settings.warn_of_no_acknowledgement();
            return Ok(());
        };
        let question = format!("{{\"acks\":[{ack}]}}");
        let deadline = deadline_after(timeout);
        let mut pause = FIRST_POLL;
        loop {
            std::thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
            let trouble = match self.post(&settings.ack_uri, question.as_bytes()) {
                Ok(answer) if json_of(&answer)["acks"][ack.to_string()] == true => return Ok(()),
                Ok(answer) if answer.status.is_success() => Vec::new(),
                Ok(answer) => {
                    answer
                        .failure(answer.class(), &settings.endpoint.rules)
                        .causes
                }
                Err(failure) => failure.causes,
            };
            if Instant::now() >= deadline {
                let what = format!(
                    "Splunk did not confirm indexing within {}",
                    humantime::format_duration(timeout)
                );
                return Err(Failure::new(Class::InDoubt, "splunk:ack", what).because(trouble));
            }
            pause = LONGEST_POLL.min(pause * 2);
        }
    }

    /// Sends `body`, which holds this many events.
    fn deliver(&mut self, events: usize, body: &[u8]) -> Outcomes {
        let settings = self.settings.clone();
        let rules = &settings.endpoint.rules;
        let answer = match self.post(&settings.event_uri, body) {
            Ok(answer) => answer,
            Err(failure) => return failure.into(),
        };
        let said = json_of(&answer);
        match (number(&said["code"]), answer.status.is_success()) {
            (Some(0 | 24 | 25), true) => match self.confirm(&said) {
                Ok(()) => answer.outcome(rules).into(),
                Err(failure) => failure.into(),
            },
            (Some(code), _) => {
                let mut failure = answer.failure(class_of(code, &answer), rules);
                failure.code = format!("splunk:{code}");
                self.refused(failure, code, &said, events)
            }
            (None, true) if answer.is_cut_short => answer.cut_short().into(),
            (None, true) => {
                let code = format!("http:{}", answer.status.as_u16());
                let what =
                    "the answer is not from a Splunk collector, so it does not count as delivery";
                Failure::new(Class::Unavailable, code, what).into()
            }
            (None, false) => answer.outcome(rules).into(),
        }
    }

    /// Splunk indexes the events before the one that it refuses, and does not look at those after it.
    fn refused(&mut self, failure: Failure, code: u64, said: &Value, events: usize) -> Outcomes {
        let Some(place) = number(&said["invalid-event-number"]) else {
            return failure.into();
        };
        let indexed = match code {
            // For a forbidden index the number is one too high.
            7 => place.saturating_sub(1) as usize,
            _ => place as usize,
        };
        // Splunk Cloud blames the first event of a request that is too large, whatever that event is like.
        if indexed >= events || (indexed == 0 && code == 6) {
            return failure.into();
        }
        let before = match indexed {
            0 => Outcome::NotAttempted,
            _ => match self.confirm(said) {
                Ok(()) => Outcome::Delivered,
                Err(doubt) => Outcome::Failed(doubt),
            },
        };
        Outcomes::Runs(vec![
            (indexed, before),
            (1, Outcome::Failed(failure)),
            (events - indexed - 1, Outcome::NotAttempted),
        ])
    }
}

impl Output for Splunk {
    /// Sends the events up to the first that Splunk is known to refuse.
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let mut body = Vec::new();
        for (place, event) in batch.iter().enumerate() {
            let Err(failure) = self.write_envelope(event, &mut body) else {
                continue;
            };
            let mut runs = match place {
                0 => vec![(1, Outcome::Failed(failure))],
                _ => self.deliver(place, &body).into_runs(place),
            };
            runs.push((batch.len() - place.max(1), Outcome::NotAttempted));
            return Outcomes::Runs(runs);
        }
        self.deliver(batch.len(), &body)
    }
}
