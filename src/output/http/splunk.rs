//! `splunk+https://…`: envelopes for the HTTP Event Collector.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq_proto::http::{HeaderName, HeaderValue, Method, Uri, header};
use url::Url;

use super::answer::Answer;
use super::client::Client;
use super::endpoint::{Endpoint, uri_of};
use super::headers::Header;
use super::splunk_envelope::Envelope;
use super::transport::deadline_after;
use super::url_template::event_uri;
use crate::config::{Group, Secrets, Settings, setting};
use crate::error::Result;
use crate::event::{Event, Id};
use crate::output::{
    Class, Failure, Grouping, Kind, NewOutput, Opening, Outcome, Outcomes, Output, Preview,
};

const COLLECTOR: &str = "/services/collector";
const CHANNEL: HeaderName = HeaderName::from_static("x-splunk-request-channel");
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(5);
const NO_DATA: u64 = 5;
const ACK_IS_OFF: u64 = 14;
const MAX_COOKIES: usize = 16;

pub static SPLUNK: Kind = Kind {
    name: "splunk",
    schemes: &["splunk+http", "splunk+https"],
    forms: &["splunk+https://…"],
    reads: &[Group::Token, Group::Tls, Group::Http, Group::Splunk],
    takes_templates: true,
    descriptors: 1,
    open: Some(open),
    ..Kind::USUAL
};

fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (_, url) = opening.to.split_once('+').expect("the scheme has a +");
    let splunk = SplunkSettings::new(url, opening.settings, &mut opening.secrets)?;
    let splunk = Arc::new(splunk);
    Ok(Box::new(move || {
        let channel = HeaderValue::try_from(Id::new().to_string()).expect("an id is printable");
        Box::new(Splunk {
            client: Client::new(splunk.endpoint.clone()),
            settings: splunk.clone(),
            channel,
            cookies: BTreeMap::new(),
            acknowledging: None,
            answer: None,
        })
    }))
}

struct SplunkSettings {
    endpoint: Arc<Endpoint>,
    event_uri: Uri,
    ack_uri: Uri,
    envelope: Envelope,
    /// How long to wait for an acknowledgement, if one is wanted.
    ack_timeout: Option<Duration>,
}

/// Where one batch goes, and what the templates add to its headers.
#[derive(Clone, PartialEq)]
struct Collector {
    event_uri: Uri,
    ack_uri: Uri,
    headers: Vec<Header>,
}

impl SplunkSettings {
    fn new(to: &str, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        let endpoint = Endpoint::new(to, Method::POST, "Splunk", settings, secrets)?;
        if !endpoint.sets_header(&header::AUTHORIZATION) {
            return Err(settings
                .lacks(&setting::TO, "Splunk needs a token")
                .hint("set token_file, token_env or token_command"));
        }
        let waits = settings.is_on(&setting::SPLUNK_ACK);
        let ack_timeout = waits.then(|| settings.value(&setting::SPLUNK_ACK_TIMEOUT).0);
        Ok(Self {
            event_uri: uri_of(&collector_url(&endpoint.url, "event"), settings)?,
            ack_uri: uri_of(&collector_url(&endpoint.url, "ack"), settings)?,
            endpoint: Arc::new(endpoint),
            envelope: Envelope::new(settings)?,
            ack_timeout,
        })
    }

    /// The target of every event, if there are no templates.
    fn fixed_target(&self) -> Collector {
        Collector {
            event_uri: self.event_uri.clone(),
            ack_uri: self.ack_uri.clone(),
            headers: Vec::new(),
        }
    }

    fn target_for(&self, event: &Event) -> Result<Collector, Failure> {
        let mut target = self.fixed_target();
        if let Some(url) = self.endpoint.url_for(event)? {
            target.event_uri = event_uri(&collector_url(&url, "event"))?;
            target.ack_uri = event_uri(&collector_url(&url, "ack"))?;
        }
        self.endpoint
            .header_templates
            .add(event, &mut target.headers)?;
        Ok(target)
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
    /// The target of the last batch, if that was given a number to be acknowledged by.
    acknowledging: Option<Collector>,
    answer: Option<String>,
}

/// A number, which some versions put in quotes.
fn number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// The body of an answer as JSON, or null if it is not that.
fn json_of(answer: &Answer) -> Value {
    serde_json::from_slice(&answer.body).unwrap_or_default()
}

/// Whose fault a failure is, by Splunk's own code.
fn class_of(code: u64, answer: &Answer, envelope: &Envelope) -> Class {
    match (code, answer.class()) {
        (7, _) if envelope.has_index_template() => Class::Rejected,
        (6 | 12 | 13 | 15, _) => Class::Rejected,
        (NO_DATA | 8, _) => Class::Unexplained,
        (1..=28, _) => Class::Unavailable,
        // An unknown code may not be about the event.
        (_, Class::Rejected) => Class::Unexplained,
        (_, class) => class,
    }
}

fn acknowledgement_is_off(class: Class) -> Failure {
    let what = "splunk_ack is set, but indexer acknowledgement is off for this token; \
                turn it on in Splunk, or remove splunk_ack";
    Failure::new(class, format!("splunk:{ACK_IS_OFF}"), what)
}

impl Splunk {
    fn headers(&self, target: &Collector) -> Vec<Header> {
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
        headers.retain(|(name, _)| !self.settings.endpoint.header_templates.has(name));
        headers.extend_from_slice(&target.headers);
        headers
    }

    fn post(&mut self, uri: &Uri, target: &Collector, body: &[u8]) -> Result<Answer, Failure> {
        let headers = self.headers(target);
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

    /// Asks about an acknowledgement before any event is sent, to learn whether there will be any.
    fn check_acknowledgement(&mut self, target: &Collector) -> Result<(), Failure> {
        if self.settings.ack_timeout.is_none() || self.acknowledging.as_ref() == Some(target) {
            return Ok(());
        }
        let asked = self.post(&target.ack_uri, target, br#"{"acks":[0]}"#);
        // The question has no events in it, so none is in doubt.
        let answer = asked.map_err(|failure| Failure {
            class: Class::Unavailable,
            ..failure
        })?;
        let said = json_of(&answer);
        // Any other refusal is about a channel that is still new, or will be given to the events too.
        let is_off = match number(&said["code"]) {
            Some(ACK_IS_OFF) => true,
            Some(0) => !said["acks"].is_object(),
            _ => false,
        };
        if is_off {
            return Err(acknowledgement_is_off(Class::Unavailable));
        }
        Ok(())
    }

    /// For events that Splunk has received: waits until they are indexed, if that is wanted.
    fn confirm(&mut self, target: &Collector, said: &Value) -> std::result::Result<(), Failure> {
        let settings = self.settings.clone();
        let Some(timeout) = settings.ack_timeout else {
            return Ok(());
        };
        let Some(ack) = number(&said["ackId"]).or(number(&said["ackID"])) else {
            // It was turned off since it was asked about. Splunk has the events, and can never confirm them.
            self.acknowledging = None;
            return Err(acknowledgement_is_off(Class::InDoubt));
        };
        self.acknowledging = Some(target.clone());
        let question = format!("{{\"acks\":[{ack}]}}");
        let deadline = deadline_after(timeout);
        let mut pause = FIRST_POLL;
        loop {
            std::thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
            let trouble = match self.post(&target.ack_uri, target, question.as_bytes()) {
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
    fn deliver(&mut self, target: &Collector, events: usize, body: &[u8]) -> Outcomes {
        let settings = self.settings.clone();
        let rules = &settings.endpoint.rules;
        if let Err(failure) = self.check_acknowledgement(target) {
            return failure.into();
        }
        let answer = match self.post(&target.event_uri, target, body) {
            Ok(answer) => answer,
            Err(failure) => return failure.into(),
        };
        self.answer = answer.excerpt();
        let said = json_of(&answer);
        match (number(&said["code"]), answer.status.is_success()) {
            (Some(0 | 24 | 25), true) => match self.confirm(target, &said) {
                Ok(()) => answer.outcome(rules).into(),
                Err(failure) => failure.into(),
            },
            (Some(code), _) => {
                let mut failure =
                    answer.failure(class_of(code, &answer, &settings.envelope), rules);
                failure.code = format!("splunk:{code}");
                self.refused(target, failure, code, &said, events)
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
    fn refused(
        &mut self,
        target: &Collector,
        failure: Failure,
        code: u64,
        said: &Value,
        events: usize,
    ) -> Outcomes {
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
            _ => match self.confirm(target, said) {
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
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    /// Sends the events up to the first that has no envelope.
    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        self.answer = None;
        let target = match self.settings.target_for(stored[0]) {
            Ok(target) => target,
            Err(failure) => return failure.into(),
        };
        let mut body = Vec::new();
        let (count, mut runs) = match self.settings.envelope.write_all(batch, stored, &mut body) {
            (0, Some(failure)) => (1, vec![(1, Outcome::Failed(failure))]),
            (count, None) => return self.deliver(&target, count, &body),
            (count, _) => (count, self.deliver(&target, count, &body).into_runs(count)),
        };
        runs.push((batch.len() - count, Outcome::NotAttempted));
        Outcomes::Runs(runs)
    }

    fn preview(&mut self, mut batch: &[&Event], mut stored: &[&Event]) -> Vec<Preview> {
        let target = match self.settings.target_for(stored[0]) {
            Ok(target) => target,
            Err(failure) => return vec![Preview::of(batch, Err(failure))],
        };
        let headers = self.headers(&target);
        let endpoint = &self.settings.endpoint;
        let mut previews = Vec::new();
        while !batch.is_empty() {
            let mut body = Vec::new();
            let (count, request) = match self.settings.envelope.write_all(batch, stored, &mut body)
            {
                (0, Some(failure)) => (1, Err(failure)),
                (count, _) => (
                    count,
                    Ok(endpoint.describe(&target.event_uri, &headers, &body)),
                ),
            };
            previews.push(Preview::of(&batch[..count], request));
            (batch, stored) = (&batch[count..], &stored[count..]);
        }
        previews
    }

    fn grouping(&self) -> Grouping {
        self.settings.endpoint.grouping()
    }

    fn answer(&self) -> Option<&str> {
        self.answer.as_deref()
    }

    /// Splunk says "No data" to an empty request only once the token has passed.
    fn reach(&mut self) -> Result<(), Failure> {
        let settings = self.settings.clone();
        let endpoint = &settings.endpoint;
        if !endpoint.grouping().templates.is_empty() {
            return self.client.reach();
        }
        let headers = [(CHANNEL, self.channel.clone())];
        let answer = self.client.post(&settings.event_uri, &headers, b"")?;
        let mut failure = answer.failure(Class::Unavailable, &endpoint.rules);
        match number(&json_of(&answer)["code"]) {
            Some(0 | NO_DATA) => return self.check_acknowledgement(&settings.fixed_target()),
            Some(code) => failure.code = format!("splunk:{code}"),
            None => failure.causes[0] += ", which is not a Splunk collector's answer",
        }
        Err(failure)
    }
}
