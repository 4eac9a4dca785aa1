//! The answers that clients get.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use crate::error::{Error, Kind};
use crate::event::relay::CLOSED;

pub const JSON: &str = "application/json";

pub type ServeResponse = Response<Full<Bytes>>;

/// A 200.
pub fn answer(content_type: &'static str, body: impl Into<Bytes>) -> ServeResponse {
    let mut answer = Response::new(Full::new(body.into()));
    let content_type = HeaderValue::from_static(content_type);
    answer
        .headers_mut()
        .insert(header::CONTENT_TYPE, content_type);
    answer
}

pub struct Refusal {
    status: StatusCode,
    /// For programs.
    name: &'static str,
    /// For people. It may be empty.
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, name: &'static str, message: impl Into<String>) -> Self {
        Self {
            status,
            name,
            message: message.into(),
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn no_such_queue(message: String) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NoSuchQueue", message)
    }

    pub fn too_large(message: String) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", message)
    }

    pub fn too_many_events(max: usize) -> Self {
        Self::too_large(format!("a request may hold at most {max} events"))
    }

    pub fn busy() -> Self {
        Self::try_later("Busy")
    }

    pub fn full() -> Self {
        Self::try_later("Full")
    }

    /// A fault in the settings will be mended, and the sender is to try again then.
    pub fn misconfigured() -> Self {
        Self::try_later("Misconfigured")
    }

    pub fn failed() -> Self {
        let message = "the server's log says why";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "Failed", message)
    }

    fn try_later(name: &'static str) -> Self {
        let message = "nothing was stored; try again later";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, name, message)
    }

    /// The same for a request of which the first events may have been stored.
    pub fn of_part(mut self) -> Self {
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            self.message = "try again later".to_owned();
        }
        self
    }

    pub fn into_answer(self) -> ServeResponse {
        let mut body = serde_json::json!({ "error": self.name });
        if !self.message.is_empty() {
            body["message"] = self.message.into();
        }
        let mut answer = answer(JSON, format!("{body}\n"));
        *answer.status_mut() = self.status;
        let (name, value) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "5"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "POST, GET, HEAD"),
            _ => return answer,
        };
        answer
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        answer
    }
}

/// Messages that name files are for the server's log, not for clients.
impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind {
            Kind::Usage if error.path.is_some() => Self::misconfigured(),
            Kind::Usage => Self::no_such_queue(error.message),
            Kind::Closed => Self::new(StatusCode::INTERNAL_SERVER_ERROR, CLOSED, ""),
            Kind::TooLarge => Self::too_large(error.message),
            Kind::DiskFull | Kind::QueueFull => Self::full(),
            Kind::Busy => Self::busy(),
            _ => Self::failed(),
        }
    }
}
