//! `http://` and `https://`: one event or one batch in each request.

use std::borrow::Cow;
use std::sync::Arc;

use ureq_proto::http::{self, HeaderName, HeaderValue, Uri, header};

use super::bulk;
use super::client::Client;
use super::endpoint::{Endpoint, uri_of};
use super::headers::Header;
use super::idempotency::{key_of_batch, key_of_event};
use super::sign::Signer;
use super::url_template::event_uri;
use crate::config::{BodyShape, Group, Method, Settings, setting};
use crate::error::Result;
use crate::event::{Body, CONTENT_TYPE_LABEL, Event, Format};
use crate::expr::Expression;
use crate::output::{
    Failure, Grouping, Kind, NewOutput, Opening, Outcomes, Output, Preview, count_lines,
    newline_in_value, write_json, write_lines,
};

const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";
const TEXT: &str = "text/plain; charset=utf-8";
pub const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub static HTTP: Kind = Kind {
    name: "http",
    schemes: &["http", "https"],
    forms: &["http://…", "https://…"],
    reads: &[
        Group::Token,
        Group::Tls,
        Group::Http,
        Group::Request,
        Group::Signature,
        Group::Body,
    ],
    batches: |settings| settings.value(&setting::BODY) != BodyShape::Single,
    divides_by_lines: |settings| settings.value(&setting::BODY) == BodyShape::Lines,
    takes_templates: true,
    descriptors: 1,
    open: Some(open),
    ..Kind::USUAL
};

fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let (to, settings, secrets) = (opening.to, opening.settings, &mut opening.secrets);
    let method = match settings.value(&setting::METHOD) {
        Method::Post => http::Method::POST,
        Method::Put => http::Method::PUT,
        Method::Patch => http::Method::PATCH,
        Method::Delete => http::Method::DELETE,
    };
    let endpoint = Endpoint::new(to, method, "Bearer", settings, secrets)?;
    let wants_batches = settings.get(&setting::BATCH).is_some_and(|it| it.get() > 1);
    if wants_batches && !settings.has(&setting::BODY) {
        return Err(settings
            .lacks(&setting::BATCH, "a batch needs a shape")
            .hint("set body to ndjson, array or lines"));
    }
    let http = HttpSettings {
        uri: uri_of(&endpoint.url, settings)?,
        is_bulk: bulk::is_bulk_url(&endpoint.url),
        signer: Signer::of(&endpoint, settings, secrets)?,
        endpoint: Arc::new(endpoint),
        shape: settings.value(&setting::BODY),
        wrap: wrap_of(settings)?,
        is_transformed: settings.has(&setting::TRANSFORM),
    };
    Ok(Box::new(move || {
        Box::new(Http {
            client: Client::new(http.endpoint.clone()),
            settings: http.clone(),
            body: Vec::new(),
            answer: None,
        })
    }))
}

fn wrap_of(settings: &Settings) -> Result<Option<Expression>> {
    if settings.has(&setting::WRAP) && settings.value(&setting::BODY) != BodyShape::Array {
        return Err(settings
            .lacks(&setting::WRAP, "it needs body = \"array\"")
            .hint("to shape a request of one event, use transform"));
    }
    settings.expression(&setting::WRAP)
}

#[derive(Clone)]
struct HttpSettings {
    endpoint: Arc<Endpoint>,
    uri: Uri,
    shape: BodyShape,
    wrap: Option<Expression>,
    signer: Option<Signer>,
    is_bulk: bool,
    is_transformed: bool,
}

struct Http {
    settings: HttpSettings,
    client: Client,
    /// The last batch's body, whose memory the next one uses.
    body: Vec<u8>,
    answer: Option<String>,
}

struct Request<'a> {
    uri: Cow<'a, Uri>,
    headers: Vec<Header>,
    body: &'a [u8],
}

impl HttpSettings {
    /// `first` is the stored form of the batch's first event. Templates give the same for the others.
    fn request<'a>(
        &'a self,
        batch: &[&'a Event],
        first: &Event,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Request<'a>, Failure> {
        let (content_type, body) = match (self.shape, batch) {
            (BodyShape::Single, [event]) => single(event, buffer),
            _ => {
                let content_type = self.write_batch(batch, buffer)?;
                (HeaderValue::from_static(content_type), &buffer[..])
            }
        };
        let key = match (self.shape, batch) {
            (BodyShape::Single, [event]) => key_of_event(event),
            _ => key_of_batch(batch),
        };
        let quoted_key = HeaderValue::try_from(format!("\"{key}\"")).expect("a key is printable");
        let mut headers = vec![
            (header::CONTENT_TYPE, content_type),
            (IDEMPOTENCY_KEY, quoted_key),
        ];
        if let (BodyShape::Single, [event]) = (self.shape, batch)
            && let Some(media_type) = labelled_type(event)
        {
            headers[0].1 = media_type;
        }
        if let Some(signer) = &self.signer {
            headers.extend(signer.headers(&key, body));
        }
        self.endpoint.header_templates.add(first, &mut headers)?;
        let uri = match self.endpoint.url_for(first)? {
            Some(url) => Cow::Owned(event_uri(&url)?),
            None => Cow::Borrowed(&self.uri),
        };
        Ok(Request { uri, headers, body })
    }

    /// Returns the content type.
    fn write_batch(&self, batch: &[&Event], body: &mut Vec<u8>) -> Result<&'static str, Failure> {
        body.clear();
        match self.shape {
            BodyShape::Array => {
                write_array(batch, body)?;
                match &self.wrap {
                    Some(wrap) => wrap_array(wrap, body),
                    None => Ok(JSON),
                }
            }
            BodyShape::Lines => {
                // `shaping` has looked at what `transform` made, and a raw event is the user's own lines.
                let is_several = |event: &&Event| {
                    event.meta.format != Format::Raw && count_lines(&event.payload) > 1
                };
                if !self.is_transformed && batch.iter().any(is_several) {
                    return Err(newline_in_value());
                }
                write_lines(batch, body);
                Ok(if self.is_bulk { NDJSON } else { TEXT })
            }
            BodyShape::Single | BodyShape::Ndjson => {
                write_ndjson(batch, body)?;
                Ok(NDJSON)
            }
        }
    }
}

impl Output for Http {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        self.answer = None;
        let request = self.settings.request(batch, stored[0], &mut self.body);
        let posted = request.and_then(|it| self.client.post(&it.uri, &it.headers, it.body));
        let answer = match posted {
            Ok(answer) => answer,
            Err(failure) => return failure.into(),
        };
        self.answer = answer.excerpt();
        let rules = &self.settings.endpoint.rules;
        if self.settings.is_bulk && answer.status.is_success() {
            return bulk::outcomes(&answer, batch.len(), rules);
        }
        answer.outcome(rules).into()
    }

    fn preview(&mut self, batch: &[&Event], stored: &[&Event]) -> Vec<Preview> {
        let endpoint = &self.settings.endpoint;
        let request = self.settings.request(batch, stored[0], &mut self.body);
        let shown = request.map(|it| endpoint.describe(&it.uri, &it.headers, it.body));
        vec![Preview::of(batch, shown)]
    }

    fn grouping(&self) -> Grouping {
        Grouping {
            has_batch_key: true,
            ..self.settings.endpoint.grouping()
        }
    }

    fn answer(&self) -> Option<&str> {
        self.answer.as_deref()
    }

    fn reach(&mut self) -> Result<(), Failure> {
        self.client.reach()
    }

    fn free_buffers(&mut self) {
        self.body = Vec::new();
    }
}

/// The content type and the body for one event. One that was a request goes as it came.
fn single<'a>(event: &'a Event, buffer: &'a mut Vec<u8>) -> (HeaderValue, &'a [u8]) {
    let usual_type = HeaderValue::from_static(content_type_of(event));
    let Some(packaging) = &event.meta.packaging else {
        return (usual_type, &event.payload);
    };
    let body = match packaging.body(&event.payload) {
        Cow::Borrowed(payload) => payload,
        Cow::Owned(body) => {
            *buffer = body;
            &buffer[..]
        }
    };
    let own_type = packaging
        .content_type
        .as_ref()
        .and_then(|it| it.parse().ok());
    (own_type.unwrap_or(usual_type), body)
}

fn content_type_of(event: &Event) -> &'static str {
    match event.body() {
        Body::Json(_) => JSON,
        Body::Text(_) => TEXT,
        Body::Binary(_) => "application/octet-stream",
    }
}

/// What a raw event's label says that it holds.
fn labelled_type(event: &Event) -> Option<HeaderValue> {
    let label = event.meta.labels.get(CONTENT_TYPE_LABEL)?;
    label
        .parse()
        .ok()
        .filter(|_| event.meta.format == Format::Raw)
}

/// Replaces the array in `body`, and returns the content type. A failure has the batch split, which
/// finds the event that caused it.
fn wrap_array(wrap: &Expression, body: &mut Vec<u8>) -> Result<&'static str, Failure> {
    let mut wrapped = Vec::with_capacity(body.len());
    match wrap.json_from(body, &mut wrapped) {
        Ok(true) => {}
        Ok(false) => return Err(Failure::of_event("wrap", "it gave no value")),
        Err(why) => return Err(Failure::of_event("wrap", &why)),
    }
    if let Ok(text) = serde_json::from_slice::<String>(&wrapped) {
        *body = text.into_bytes();
        return Ok(TEXT);
    }
    *body = wrapped;
    Ok(JSON)
}

fn write_array(batch: &[&Event], body: &mut Vec<u8>) -> std::result::Result<(), Failure> {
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
    for event in batch {
        write_json(event, body)?;
        body.push(b'\n');
    }
    Ok(())
}
