//! What a request's query and headers say about its events.

use std::borrow::Cow;

use hyper::header::{self, HeaderMap, HeaderName};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::answer::Refusal;
use crate::error::Error;
use crate::event::relay;
use crate::event::{Format, Labels, MAX_LABEL_BYTES, SOURCE_LABEL};
use crate::queue::RequestKey;

const JSON_LINES_SUBTYPES: [&str; 3] = ["ndjson", "jsonl", "jsonlines"];
const MAX_SOURCE_BYTES: usize = 256;
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
const SECRET_HEADERS: [HeaderName; 3] = [
    header::AUTHORIZATION,
    header::PROXY_AUTHORIZATION,
    header::COOKIE,
];
/// The parameters that say how a request is read.
const OWN_PARAMETERS: [&str; 3] = [SOURCE_LABEL, "split_arrays", "split-arrays"];

/// The parts of a request that become labels.
pub struct Kept {
    headers: Vec<HeaderName>,
    parameters: Vec<String>,
}

impl Kept {
    /// Checks the values of `--keep-header` and `--keep-query`.
    pub fn new(headers: &[String], parameters: &[String]) -> Result<Self, Error> {
        let headers = kept_headers(headers)?;
        for name in parameters {
            let problem = if name.is_empty() {
                "it takes the name of one parameter".to_owned()
            } else if OWN_PARAMETERS.contains(&name.as_str()) {
                format!("?{name} has a meaning of its own")
            } else if headers.iter().any(|header| header.as_str() == name) {
                format!("--keep-header sets the label {name} too")
            } else {
                continue;
            };
            return Err(Error::usage(format!("--keep-query: {problem}")));
        }
        Ok(Self {
            headers,
            parameters: parameters.to_vec(),
        })
    }

    /// For a request with no body. Its sender has put the event in the query, where it would be lost under a 200.
    pub fn require_all_parameters(&self, head: &Parts) -> Result<(), Refusal> {
        let is_read = |name: &str| {
            OWN_PARAMETERS.contains(&name) || self.parameters.iter().any(|kept| kept == name)
        };
        match parameters(head).find(|(name, _)| !is_read(name)) {
            Some(_) => Err(Refusal::bad_request(
                "there is no body, and the query has parameters that --keep-query does not name",
            )),
            None => Ok(()),
        }
    }

    /// A parameter that comes several times is joined with commas, as a header is.
    fn query_labels(&self, head: &Parts) -> Labels {
        let mut labels = Labels::new();
        for name in &self.parameters {
            let named = parameters(head).filter(|(given, _)| given == name);
            let values: Vec<_> = named.map(|(_, value)| value).collect();
            if !values.is_empty() {
                labels.insert(name.clone(), values.join(", "));
            }
        }
        labels
    }
}

fn kept_headers(names: &[String]) -> Result<Vec<HeaderName>, Error> {
    let mut headers = Vec::new();
    for name in names {
        let Ok(header) = HeaderName::try_from(name) else {
            return Err(
                Error::usage("--keep-header: it takes the name of one header")
                    .hint("write it like --keep-header X-Event --keep-header X-Delivery"),
            );
        };
        if SECRET_HEADERS.contains(&header) {
            let message =
                format!("--keep-header: {header} is a secret, and secrets are not stored");
            return Err(Error::usage(message));
        }
        if header == SOURCE_LABEL {
            return Err(Error::usage(
                "--keep-header: the label `source` is set by ?source=",
            ));
        }
        headers.push(header);
    }
    Ok(headers)
}

/// Whether it is the request of a `spool+https://` output.
pub fn is_relayed(head: &Parts) -> bool {
    head.method == Method::PUT
        && header_text(&head.headers, header::CONTENT_TYPE) == relay::MEDIA_TYPE
}

pub struct RequestOptions {
    pub is_relayed: bool,
    pub format: Format,
    pub splits_arrays: bool,
    /// Whether its type is that of a series of events, however many it holds.
    pub is_series: bool,
    pub content_type: Option<String>,
    pub labels: Labels,
    /// Those of `labels` that `--keep-query` gave.
    pub query_labels: Labels,
    idempotency_key: String,
}

impl RequestOptions {
    pub fn of(head: &Parts, kept: &Kept) -> Result<Self, Refusal> {
        let query_labels = kept.query_labels(head);
        let mut labels = labels_from(&head.headers, &kept.headers);
        labels.extend(query_labels.clone());
        if let Some(source) = source_of(head)? {
            labels.insert(SOURCE_LABEL.to_owned(), source);
        }
        let idempotency_key = header_text(&head.headers, IDEMPOTENCY_KEY);
        let content_type = header_text(&head.headers, header::CONTENT_TYPE);
        let subtype = subtype_of(&content_type);
        let is_series = JSON_LINES_SUBTYPES.contains(&subtype.as_str());
        let options = Self {
            is_relayed: is_relayed(head),
            format: if is_series || subtype == "json" {
                Format::Json
            } else {
                Format::Raw
            },
            is_series,
            content_type: (!content_type.is_empty()).then(|| content_type.into_owned()),
            query_labels,
            splits_arrays: splits_arrays(head)?,
            labels,
            idempotency_key: idempotency_key.trim_matches('"').to_owned(),
        };
        if options.splits_arrays && options.format != Format::Json {
            let message = "split_arrays goes only with Content-Type: application/json";
            return Err(Refusal::bad_request(message));
        }
        if options.label_bytes() > MAX_LABEL_BYTES {
            return Err(Refusal::new(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "TooLarge",
                "the headers and parameters that are kept as labels come to more than 16 KiB",
            ));
        }
        Ok(options)
    }

    pub fn source(&self) -> Option<&str> {
        self.labels.get(SOURCE_LABEL).map(String::as_str)
    }

    pub fn label_bytes(&self) -> usize {
        let sizes = self.labels.iter();
        sizes.map(|(name, value)| name.len() + value.len()).sum()
    }

    /// `None` without an `Idempotency-Key`.
    ///
    /// The body and the kept parameters are part of the key, so a client that uses one key for two requests loses
    /// neither. Kept headers are not, since a retry may have another time or signature.
    pub fn key_with(&self, body: &[u8]) -> Option<RequestKey> {
        if self.idempotency_key.is_empty() {
            return None;
        }
        let reading = [self.format == Format::Json, self.splits_arrays].map(u8::from);
        let mut parts = vec![
            self.idempotency_key.as_bytes(),
            self.source().unwrap_or_default().as_bytes(),
            &reading,
            body,
        ];
        for (name, value) in &self.query_labels {
            parts.extend([name.as_bytes(), value.as_bytes()]);
        }
        Some(RequestKey::of(&parts))
    }
}

/// A header that comes several times is joined with commas, as HTTP does.
fn labels_from(headers: &HeaderMap, names: &[HeaderName]) -> Labels {
    let mut labels = Labels::new();
    for name in names.iter().filter(|name| headers.contains_key(*name)) {
        let values = headers.get_all(name).iter();
        let texts: Vec<_> = values
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
            .collect();
        labels.insert(name.to_string(), texts.join(", "));
    }
    labels
}

fn parameters(head: &Parts) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
}

fn parameter(head: &Parts, wanted: &str) -> Option<String> {
    let (_, value) = parameters(head).find(|(name, _)| name == wanted)?;
    Some(value.into_owned())
}

fn source_of(head: &Parts) -> Result<Option<String>, Refusal> {
    let source = parameter(head, SOURCE_LABEL);
    if let Some(source) = &source
        && (source.is_empty() || source.len() > MAX_SOURCE_BYTES)
    {
        let message = format!("a source's name is from 1 to {MAX_SOURCE_BYTES} bytes");
        return Err(Refusal::bad_request(message));
    }
    Ok(source)
}

fn splits_arrays(head: &Parts) -> Result<bool, Refusal> {
    // A sender may add parameters of its own, so an unknown one is no error. The flag's spelling must not pass for one.
    let value = parameter(head, "split_arrays").or_else(|| parameter(head, "split-arrays"));
    let value = value.map(|value| value.to_lowercase());
    match value.as_deref() {
        None | Some("false" | "0") => Ok(false),
        Some("true" | "1" | "") => Ok(true),
        Some(_) => Err(Refusal::bad_request("split_arrays is true or false")),
    }
}

/// The first value of a header, or nothing.
pub fn header_text(headers: &HeaderMap, name: HeaderName) -> Cow<'_, str> {
    match headers.get(name) {
        Some(value) => String::from_utf8_lossy(value.as_bytes().trim_ascii()),
        None => Cow::default(),
    }
}

/// As `json` for `application/vnd.api+JSON; charset=utf-8`.
fn subtype_of(content_type: &str) -> String {
    let media_type = content_type.split(';').next().unwrap_or_default().trim();
    let subtype = media_type.rsplit(['/', '+']).next().unwrap_or_default();
    subtype.to_lowercase().trim_start_matches("x-").to_owned()
}
