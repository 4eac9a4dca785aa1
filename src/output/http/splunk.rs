//! `splunk+https://…`: envelopes for the HTTP Event Collector.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::Value;
use ureq::http::header::{AUTHORIZATION, SET_COOKIE};
use url::Url;

use super::client::{Answer, Client};
use crate::config::{Secrets, Settings};
use crate::error::Result;
use crate::event::{Body, Event, Id};
use crate::output::{Class, Failure, Outcome, Outcomes, Output, write_json};

const COLLECTOR: &str = "/services/collector";
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(5);
const MAX_COOKIES: usize = 16;

pub struct Splunk {
    client: Client,
    event_url: Url,
    ack_url: Url,
    channel: String,
    /// The keys that every envelope has, each with its comma.
    common: String,
    /// How long to wait for an acknowledgement, if one is wanted.
    ack_timeout: Option<Duration>,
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

impl Splunk {
    pub fn new(mut url: Url, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        let client = Client::new(&mut url, "Splunk", settings, secrets)?;
        if !client.headers.contains_key(AUTHORIZATION) {
            return Err(settings
                .bad("to", "Splunk needs a token")
                .hint("set token_file or token_env"));
        }
        let at = |endpoint: &str| {
            let prefix = url
                .path()
                .split(COLLECTOR)
                .next()
                .unwrap_or_default()
                .trim_end_matches('/');
            let mut url = url.clone();
            url.set_path(&format!("{prefix}{COLLECTOR}/{endpoint}"));
            url
        };
        let keys = [
            ("index", &settings.splunk_index),
            ("source", &settings.splunk_source),
            ("sourcetype", &settings.splunk_sourcetype),
            ("host", &settings.splunk_host),
        ];
        let common = keys.iter().filter_map(|(key, value)| {
            Some(format!("\"{key}\":{},", Value::from(value.as_deref()?)))
        });
        let ack_timeout = settings
            .splunk_ack_timeout
            .map_or(Duration::from_secs(120), |period| period.0);
        Ok(Self {
            event_url: at("event"),
            ack_url: at("ack"),
            client,
            channel: Id::new().to_string(),
            common: common.collect(),
            ack_timeout: (settings.splunk_ack == Some(true)).then_some(ack_timeout),
            cookies: BTreeMap::new(),
        })
    }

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
        let millis = event.meta.enqueued_at.0;
        let id = event.meta.id;
        let seconds = millis / 1000;
        let millis = millis % 1000;
        let common = &self.common;
        let _ = write!(
            body,
            r#"{{"time":{seconds}.{millis:03},{common}"fields":{{"spool_id":"{id}"}},"event":"#
        );
        write_json(event, body).inspect_err(|_| body.truncate(start))?;
        body.extend_from_slice(b"}\n");
        Ok(())
    }

    /// The answer, and its body as JSON: null if it is not that.
    fn post(
        &mut self,
        is_poll: bool,
        body: &[u8],
    ) -> std::result::Result<(Answer, Value), Failure> {
        let cookies = self
            .cookies
            .values()
            .map(String::as_str)
            .collect::<Vec<&str>>()
            .join("; ");
        let headers = [
            ("content-type", "application/json"),
            ("x-splunk-request-channel", &self.channel),
            ("cookie", &cookies),
        ];
        let url = if is_poll {
            &self.ack_url
        } else {
            &self.event_url
        };
        let answer = self.client.post(
            url,
            &headers[..if cookies.is_empty() { 2 } else { 3 }],
            body,
        )?;
        for line in answer
            .headers
            .get_all(SET_COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
        {
            let pair = line.split(';').next().unwrap_or_default().trim();
            if let Some((name, _)) = pair.split_once('=')
                && (self.cookies.len() < MAX_COOKIES || self.cookies.contains_key(name))
            {
                self.cookies.insert(name.to_owned(), pair.to_owned());
            }
        }
        let said: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        Ok((answer, said))
    }

    /// For events that Splunk has received: waits until they are indexed, if that is wanted.
    fn confirm(&mut self, said: &Value) -> Outcome {
        let Some(timeout) = self.ack_timeout else {
            return Outcome::Delivered;
        };
        let doubt = |what: &str| Failure::new(Class::InDoubt, "splunk:ack", what);
        let Some(ack) = number(&said["ackId"]).or(number(&said["ackID"])) else {
            return Outcome::Failed(doubt(
                "Splunk gave no acknowledgement number; is indexer acknowledgement on for this token?",
            ));
        };
        let deadline = Instant::now() + timeout;
        let mut pause = FIRST_POLL;
        loop {
            std::thread::sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
            let trouble = match self.post(true, format!("{{\"acks\":[{ack}]}}").as_bytes()) {
                Ok((_, said)) if said["acks"][ack.to_string()] == true => {
                    return Outcome::Delivered;
                }
                Ok((answer, _)) => (answer.status != 200).then(|| answer.failure()),
                Err(failure) => Some(failure),
            };
            if Instant::now() >= deadline {
                let what = format!(
                    "Splunk did not confirm indexing within {}",
                    humantime::format_duration(timeout)
                );
                return Outcome::Failed(
                    doubt(&what).because(trouble.into_iter().flat_map(|failure| failure.causes)),
                );
            }
            pause = LONGEST_POLL.min(pause * 2);
        }
    }

    fn deliver(&mut self, events: usize, body: &[u8]) -> Outcomes {
        let (answer, said) = match self.post(false, body) {
            Ok(answered) => answered,
            Err(failure) => return Outcomes::from(failure),
        };
        let code = match (number(&said["code"]), (200..300).contains(&answer.status)) {
            (Some(0 | 24 | 25), true) => return self.confirm(&said).into(),
            (None, true) => {
                let what =
                    "the answer is not from a Splunk collector, so it does not count as delivery";
                return Outcomes::from(Failure::new(
                    Class::Unavailable,
                    format!("http:{}", answer.status),
                    what,
                ));
            }
            (None, false) => return Outcomes::from(answer.failure()),
            (Some(code), _) => code,
        };
        let class = match code {
            6 | 12 | 13 | 15 => Class::Rejected,
            5 | 8 => Class::Unexplained,
            1..=28 => Class::Unavailable,
            // A code that we do not know has not earned the right to kill an event.
            _ if answer.failure().class == Class::Rejected => Class::Unexplained,
            _ => answer.failure().class,
        };
        let failure = Outcome::Failed(Failure {
            class,
            code: format!("splunk:{code}"),
            ..answer.failure()
        });
        // For a forbidden index the number is one too high.
        let place = number(&said["invalid-event-number"])
            .map(|n| n.saturating_sub(u64::from(code == 7)) as usize);
        match place.filter(|place| *place < events) {
            None => failure.into(),
            // Splunk Cloud says this of a request that is too large, whatever its first event is like.
            Some(0) if code == 6 => failure.into(),
            Some(indexed) => {
                let before = if indexed > 0 {
                    self.confirm(&said)
                } else {
                    Outcome::NotAttempted
                };
                Outcomes::Runs(vec![
                    (indexed, before),
                    (1, failure),
                    (events - indexed - 1, Outcome::NotAttempted),
                ])
            }
        }
    }
}

impl Output for Splunk {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let mut body = Vec::new();
        let unfit = batch
            .iter()
            .enumerate()
            .find_map(|(n, event)| Some((n, self.write_envelope(event, &mut body).err()?)));
        let (fit, mut runs) = match unfit {
            None => return self.deliver(batch.len(), &body),
            Some((0, failure)) => (1, vec![(1, Outcome::Failed(failure))]),
            Some((fit, _)) => (fit, self.deliver(fit, &body).into_runs(fit)),
        };
        runs.push((batch.len() - fit, Outcome::NotAttempted));
        Outcomes::Runs(runs)
    }
}
