//! `http://` and `https://`: one event or one batch in each POST.

use std::sync::Arc;

use ureq_proto::http::{HeaderName, HeaderValue, Uri, header};

use super::answer::Answer;
use super::bulk;
use super::client::Client;
use super::endpoint::{Endpoint, uri_of};
use crate::config::{BodyShape, Secrets, Settings};
use crate::error::Result;
use crate::event::{Body, Event, Id};
use crate::output::{Failure, NewOutput, Outcomes, Output, write_json};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

/// Also returns how many events a request may hold, given `batch`.
pub fn open(
    to: &str,
    batch: usize,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<(NewOutput, usize)> {
    let endpoint = Endpoint::new(to, "Bearer", settings, secrets)?;
    if settings.body.is_none() && settings.batch.is_some_and(|batch| batch.get() > 1) {
        return Err(settings
            .bad("batch", "a batch needs a shape")
            .hint("set body to ndjson or array"));
    }
    let http = HttpSettings {
        uri: uri_of(&endpoint.url, settings)?,
        is_bulk: bulk::is_bulk_url(&endpoint.url),
        endpoint: Arc::new(endpoint),
        shape: settings.body.unwrap_or_default(),
    };
    let most_events = match http.shape {
        BodyShape::Single => 1,
        _ => batch,
    };
    let new_output: NewOutput = Box::new(move || {
        Box::new(Http {
            client: Client::new(http.endpoint.clone()),
            settings: http.clone(),
            body: Vec::new(),
        })
    });
    Ok((new_output, most_events))
}

#[derive(Clone)]
struct HttpSettings {
    endpoint: Arc<Endpoint>,
    uri: Uri,
    shape: BodyShape,
    is_bulk: bool,
}

struct Http {
    settings: HttpSettings,
    client: Client,
    /// The last batch's body, whose memory the next one uses.
    body: Vec<u8>,
}

impl Http {
    fn post(&mut self, batch: &[&Event]) -> std::result::Result<Answer, Failure> {
        let shape = self.settings.shape;
        let (content_type, body) = match (shape, batch) {
            (BodyShape::Single, [event]) => (content_type_of(event), &event.payload),
            (BodyShape::Array, _) => {
                write_array(batch, &mut self.body)?;
                ("application/json", &self.body)
            }
            _ => {
                write_ndjson(batch, &mut self.body)?;
                ("application/x-ndjson", &self.body)
            }
        };
        let key = format!("\"{}\"", idempotency_key(batch, shape));
        let key = HeaderValue::try_from(key).expect("a key is printable");
        let headers = [
            (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
            (IDEMPOTENCY_KEY, key),
        ];
        self.client.post(&self.settings.uri, &headers, body)
    }
}

impl Output for Http {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        let answer = match self.post(batch) {
            Ok(answer) => answer,
            Err(failure) => return failure.into(),
        };
        let rules = &self.settings.endpoint.rules;
        if self.settings.is_bulk && answer.status.is_success() {
            return bulk::outcomes(&answer, batch.len(), rules);
        }
        answer.outcome(rules).into()
    }
}

fn content_type_of(event: &Event) -> &'static str {
    match event.body() {
        Body::Json(_) => "application/json",
        Body::Text(_) => "text/plain; charset=utf-8",
        Body::Binary(_) => "application/octet-stream",
    }
}

fn write_array(batch: &[&Event], body: &mut Vec<u8>) -> std::result::Result<(), Failure> {
    body.clear();
    body.push(b'[');
    for (place, event) in batch.iter().enumerate() {
        if place > 0 {
            body.push(b',');
        }
        write_json(event, body)?;
    }
    body.push(b']');
    Ok(())
}

fn write_ndjson(batch: &[&Event], body: &mut Vec<u8>) -> std::result::Result<(), Failure> {
    body.clear();
    for event in batch {
        write_json(event, body)?;
        body.push(b'\n');
    }
    Ok(())
}

/// The same for the same events, and different as soon as one is added, left out or edited.
fn idempotency_key(batch: &[&Event], shape: BodyShape) -> String {
    if let (BodyShape::Single, [event]) = (shape, batch) {
        return event.idempotency_key();
    }
    // Ids are random, so mixing them is as good as a digest of them all, which would be a twentieth of a drain's time.
    let mix = |mixed: u128, part: u128| {
        (mixed.rotate_left(61) ^ part).wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645)
    };
    let parts = batch.iter().flat_map(|event| {
        [
            u128::from_be_bytes(event.meta.id.0),
            event.meta.edits.into(),
        ]
    });
    Id::derived_from(&parts.fold(0, mix).to_be_bytes()).to_string()
}
