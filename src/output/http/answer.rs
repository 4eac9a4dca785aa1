//! What an HTTP answer means for the events of the request.

use std::io::Read;
use std::time::{Duration, SystemTime};

use flate2::read::GzDecoder;
use ureq_proto::http::{HeaderMap, HeaderName, Response, StatusCode, header};

use super::proxy::Proxy;
use crate::config::Settings;
use crate::event::{MAX_MESSAGE_BYTES, Time, html};
use crate::output::{Cause, Class, Failure, Outcome};

/// The rest of a longer body is not read.
pub const MAX_BODY_BYTES: usize = 4 << 20;
/// However long an endpoint asks for, it is tried again within this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
/// How much of a body goes into a failure's message.
const MAX_QUOTED_BYTES: usize = 64 << 10;
/// Squid sets this on the answers that it makes itself, to a reason such as `ERR_ACCESS_DENIED 0`.
const SQUID_ERROR: HeaderName = HeaderName::from_static("x-squid-error");

/// What nginx, Apache and Go's server say under 400 when the connection is at fault, whatever the event.
const TLS_COMPLAINTS: [&str; 5] = [
    "<title>400 No required SSL certificate was sent",
    "<title>400 The SSL certificate error",
    "<title>400 The plain HTTP request was sent to HTTPS port",
    "speaking plain HTTP to an SSL-enabled server port",
    "Client sent an HTTP request to an HTTPS server",
];

/// Words of the 400 pages that web servers make themselves, before any application sees the payload.
const SERVER_PAGES: [&str; 8] = [
    // nginx, and the balancers that copy its pages
    "<center><h1>400 Bad Request</h1></center>",
    "Request Header Or Cookie Too Large",
    // HAProxy
    "Your browser sent an invalid request",
    // Apache
    "Your browser sent a request that this server could not understand",
    // IIS
    "<h2>Bad Request - ",
    // Tomcat
    "Request header is too large",
    // Go
    "400 Bad Request: malformed Host header",
    "400 Bad Request: invalid header",
];

/// What the queue's rules need to be shown of an answer.
pub struct RuleNeeds {
    /// The 2xx codes that rules name.
    successes: Vec<u16>,
    /// Whether any rule has a `message`.
    body: bool,
}

impl RuleNeeds {
    pub fn of(settings: &Settings) -> Self {
        let rules = &settings.policy.rules;
        let successes = rules
            .iter()
            .flat_map(|rule| &rule.codes)
            .filter_map(|code| code.0.strip_prefix("http:")?.parse().ok())
            .filter(|status| (200..300).contains(status));
        Self {
            successes: successes.collect(),
            body: rules.iter().any(|rule| rule.message.is_some()),
        }
    }
}

/// How much of a request left this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// The server cannot have the whole request.
    Partly,
    Wholly,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Up to `MAX_BODY_BYTES` of it.
    pub body: Vec<u8>,
    /// Whether the connection failed before the body's end.
    pub is_cut_short: bool,
    pub sent: Sent,
}

impl Answer {
    pub fn new(head: Response<()>, mut body: Vec<u8>, mut is_cut_short: bool) -> Self {
        let (head, ()) = head.into_parts();
        // No compression is asked for, unless by a header of the user's.
        let encoding = head.headers.get(header::CONTENT_ENCODING);
        if !body.is_empty() && encoding.is_some_and(|name| name == "gzip" || name == "x-gzip") {
            let mut plain = Vec::new();
            let mut decoder = GzDecoder::new(&body[..]).take(MAX_BODY_BYTES as u64);
            is_cut_short |= decoder.read_to_end(&mut plain).is_err();
            body = plain;
        }
        Self {
            status: head.status,
            headers: head.headers,
            body,
            is_cut_short,
            sent: Sent::Wholly,
        }
    }

    /// The outcome that the status stands for.
    pub fn outcome(&self, rules: &RuleNeeds) -> Outcome {
        if !self.status.is_success() {
            return Outcome::Failed(self.failure(self.class(), rules));
        }
        if !rules.successes.contains(&self.status.as_u16()) {
            return Outcome::Delivered;
        }
        if self.is_cut_short && rules.body {
            return Outcome::Failed(self.cut_short());
        }
        Outcome::Failed(self.failure(Class::Accepted, rules))
    }

    /// The start of the body of a success, to be kept with its events.
    pub fn excerpt(&self) -> Option<String> {
        let start = &self.body[..self.body.len().min(MAX_MESSAGE_BYTES)];
        let is_kept = self.status.is_success() && !start.is_empty();
        is_kept.then(|| String::from_utf8_lossy(start).into_owned())
    }

    /// For a 2xx whose body was needed to tell whether the events were taken.
    pub fn cut_short(&self) -> Failure {
        let what = format!("{}, but the answer was cut short", self.status_line());
        Failure::new(Class::InDoubt, "net:closed", what)
    }

    /// A failure that quotes this answer.
    pub fn failure(&self, class: Class, rules: &RuleNeeds) -> Failure {
        let mut what = self.status_line();
        if self.status.is_redirection() {
            what += " (redirects are not followed)";
        }
        let quoted = &self.body[..self.body.len().min(MAX_QUOTED_BYTES)];
        let mut failure = Failure::new(class, format!("http:{}", self.status.as_u16()), what)
            .because([html::readable(&String::from_utf8_lossy(quoted))]);
        if matches!(self.status.as_u16(), 403 | 404 | 409) {
            failure.cause = Cause::LikelyEndpoint;
        }
        if class != Class::Accepted {
            failure.retry_after = self.retry_after();
        }
        if rules.body || class == Class::Accepted {
            failure.body = Some(String::from_utf8_lossy(&self.body).into_owned());
        }
        failure
    }

    /// Whose fault it is, by the status. It must not be a success.
    pub fn class(&self) -> Class {
        match self.status.as_u16() {
            400 if self.says_any(&TLS_COMPLAINTS) => Class::Unavailable,
            400 if self.says_any(&SERVER_PAGES) || self.squid_error().is_some() => {
                Class::Unexplained
            }
            413 if self.retry_after().is_some() => Class::Unavailable,
            401 | 405 | 407 | 408 | 415 | 425 | 429 => Class::Unavailable,
            // These are usually the endpoint's fault, but a gateway or an application may give them to one payload.
            402..=404 | 406 | 409 | 410 | 451 => Class::Unexplained,
            // These are about the address, the headers or the state of the resource.
            411 | 412 | 414 | 416 | 417 | 421 | 423 | 424 | 426 | 428 | 431 => Class::Unexplained,
            // The private codes of nginx and of Amazon's balancers.
            460..=464 | 494..=499 => Class::Unexplained,
            400..=499 => Class::Rejected,
            500 => Class::Unexplained,
            502 if self.sent == Sent::Wholly => Class::BadGateway,
            504 if self.sent == Sent::Wholly => Class::InDoubt,
            _ => Class::Unavailable,
        }
    }

    /// Whether a proxy that was given the request says that it did not pass it on.
    pub fn is_proxy_refusal(&self) -> bool {
        let reason = self.squid_error();
        match self.status.as_u16() {
            407 => true,
            // One request can be too large or malformed, so these are judged as a server's would be.
            400 | 413 | 431 => false,
            // The server may have had the request, unless Squid never reached it.
            502 | 504 => matches!(reason, Some("ERR_CONNECT_FAIL" | "ERR_DNS_FAIL")),
            _ => reason.is_some(),
        }
    }

    /// Its code is not `http:…`, so that a rule about the endpoint's answers does not apply to it.
    pub fn proxy_refusal(&self, proxy: &Proxy) -> Failure {
        let what = format!("the proxy {} answered {}", proxy.server, self.status_line());
        let advice = match (self.status.as_u16(), &proxy.login) {
            (407, None) => "it wants a login, as in http://USER:PASSWORD@HOST:PORT",
            (407, Some(_)) => "it does not accept the login, which is sent as Basic",
            (403, _) => "it does not allow this client, host or port",
            _ => "",
        };
        let reason = self.squid_error().unwrap_or_default();
        let mut failure = Failure::new(Class::Unavailable, "net:connect", what)
            .because([advice.to_owned(), reason.to_owned()]);
        failure.retry_after = self.retry_after();
        failure
    }

    fn status_line(&self) -> String {
        match self.status.canonical_reason() {
            Some(reason) => format!("HTTP {} {reason}", self.status.as_u16()),
            None => format!("HTTP {}", self.status.as_u16()),
        }
    }

    fn squid_error(&self) -> Option<&str> {
        let value = self.headers.get(SQUID_ERROR)?.to_str().ok()?;
        value.split(' ').next()
    }

    fn says_any(&self, phrases: &[&str]) -> bool {
        phrases
            .iter()
            .any(|phrase| memchr::memmem::find(&self.body, phrase.as_bytes()).is_some())
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(header::RETRY_AFTER)?.to_str().ok()?;
        let wait = parse_retry_after(text.trim(), SystemTime::now())?;
        Some(wait.min(MAX_RETRY_AFTER))
    }
}

/// Seconds, a date in any of HTTP's three forms, or a mail's date, which some servers send.
fn parse_retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(text.parse().unwrap_or(u64::MAX)));
    }
    let date = match httpdate::parse_http_date(text) {
        Ok(date) => date,
        Err(_) => {
            let date = Time::from(jiff::fmt::rfc2822::parse(text).ok()?.timestamp());
            SystemTime::UNIX_EPOCH + Duration::from_millis(date.0)
        }
    };
    Some(date.duration_since(now).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, body: &str) -> Answer {
        let head = Response::builder().status(status).body(()).unwrap();
        Answer::new(head, body.into(), false)
    }

    #[test]
    fn retry_after_is_read_in_every_form() {
        let now = humantime::parse_rfc3339("2031-03-04T10:00:00Z").unwrap();
        for (text, seconds) in [
            ("90", Some(90)),
            ("99999999999999999999999", Some(u64::MAX)),
            ("Tue, 04 Mar 2031 10:01:30 GMT", Some(90)),
            ("Tuesday, 04-Mar-31 10:01:30 GMT", Some(90)),
            ("Tue Mar  4 10:01:30 2031", Some(90)),
            ("Tue, 4 Mar 2031 11:01:30 +0100", Some(90)),
            ("Mon, 03 Mar 2031 10:00:00 GMT", Some(0)),
            ("soon", None),
            ("-5", None),
            ("", None),
        ] {
            let expected = seconds.map(Duration::from_secs);
            assert_eq!(parse_retry_after(text, now), expected, "{text}");
        }
    }

    #[test]
    fn only_an_answer_about_the_payload_is_a_rejection() {
        let cases: [(Class, &[u16]); 5] = [
            (Class::Rejected, &[400, 413, 422]),
            (
                Class::Unexplained,
                &[402, 403, 404, 406, 409, 410, 414, 421, 426, 431, 451, 500],
            ),
            (
                Class::Unavailable,
                &[301, 401, 405, 408, 415, 429, 501, 503],
            ),
            (Class::BadGateway, &[502]),
            (Class::InDoubt, &[504]),
        ];
        for (class, statuses) in cases {
            for status in statuses {
                assert_eq!(answer(*status, "no").class(), class, "{status}");
            }
        }
    }

    #[test]
    fn an_applications_400_is_a_rejection_even_as_a_page() {
        let page = "<title>400 Bad Request</title><h1>Bad Request</h1><p>total is missing</p>";
        assert_eq!(answer(400, page).class(), Class::Rejected);
        let page = "<title>400 Request Header Or Cookie Too Large</title>";
        assert_eq!(answer(400, page).class(), Class::Unexplained);
    }

    #[test]
    fn a_gateways_error_is_no_doubt_if_the_request_was_not_wholly_sent() {
        for status in [502, 504] {
            let mut answer = answer(status, "");
            answer.sent = Sent::Partly;
            assert_eq!(answer.class(), Class::Unavailable);
        }
    }
}
