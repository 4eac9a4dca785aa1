//! What an HTTP answer means for the events of the request.

use std::time::{Duration, SystemTime};

use ureq_proto::http::{HeaderMap, HeaderName, Response, StatusCode, header};

use super::content;
use super::proxy::Proxy;
use crate::config::{Rule, Settings, Then};
use crate::event::{MAX_MESSAGE_BYTES, Time, html};
use crate::output::{Cause, Class, Failure, Outcome};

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

/// How Envoy's 503 begins when it has lost its backend, before the request or after it.
const ENVOY_RESET: &str = "upstream connect error or disconnect/reset before headers";
/// Those of the reasons that Envoy then gives in which the backend never had the request.
const ENVOY_UNSENT: [&str; 4] = [
    "connection failure",
    "connection timeout",
    "refused stream",
    "reason: overflow",
];

/// What the queue's rules need to be shown of an answer.
pub struct RuleNeeds {
    /// The 2xx codes that rules name.
    successes: Vec<u16>,
    /// Whether any rule has a `message`.
    body: bool,
    /// The rules that say `delivered`, whatever an event's labels.
    delivering: Vec<Rule>,
}

impl RuleNeeds {
    pub fn of(settings: &Settings) -> Self {
        let rules = &settings.policy.rules;
        let successes = rules
            .iter()
            .flat_map(|rule| &rule.codes)
            .filter_map(|code| code.0.strip_prefix("http:")?.parse().ok())
            .filter(|status| (200..300).contains(status));
        let delivering = rules
            .iter()
            .filter(|rule| rule.then == Then::Delivered && rule.labels.is_empty());
        Self {
            successes: successes.collect(),
            body: rules.iter().any(|rule| rule.message.is_some()),
            delivering: delivering.cloned().collect(),
        }
    }

    /// Whether a rule names this answer as the delivery of every event.
    fn delivers(&self, failure: &Failure) -> bool {
        let body = failure.body.as_deref().unwrap_or_default();
        self.delivering.iter().any(|rule| {
            let pattern = rule.message.as_ref();
            rule.codes.iter().any(|code| code.0 == failure.code)
                && pattern.is_none_or(|pattern| pattern.0.is_match(body))
        })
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
    /// Whether the connection failed before the body's end, or the body could not be decoded.
    pub is_cut_short: bool,
    pub sent: Sent,
}

impl Answer {
    pub fn new(head: Response<()>, mut body: Vec<u8>, mut is_cut_short: bool) -> Self {
        let (head, ()) = head.into_parts();
        is_cut_short |= !content::decode(&head.headers, &mut body);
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
        if content::says_no(&self.body) {
            return Outcome::Failed(self.success_that_says_no(rules));
        }
        if !rules.successes.contains(&self.status.as_u16()) {
            return Outcome::Delivered;
        }
        if self.is_cut_short && rules.body {
            return Outcome::Failed(self.cut_short());
        }
        Outcome::Failed(self.failure(Class::Accepted, rules))
    }

    fn success_that_says_no(&self, rules: &RuleNeeds) -> Failure {
        let mut failure = self.failure(Class::Unexplained, rules);
        if rules.delivers(&failure) {
            // Otherwise a batch would be split and sent again, to find which events the rule is about.
            failure.class = Class::Accepted;
        }
        failure
    }

    /// The start of the body of a success, to be kept with its events.
    pub fn excerpt(&self) -> Option<String> {
        let start = &self.body[..self.body.len().min(MAX_MESSAGE_BYTES)];
        let is_kept = self.status.is_success() && !start.is_empty();
        is_kept.then(|| String::from_utf8_lossy(start).into_owned())
    }

    /// For a 2xx whose body was needed to tell whether the events were taken.
    pub fn cut_short(&self) -> Failure {
        let what = format!(
            "{}, but the answer was cut short or could not be decoded",
            self.status_line()
        );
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
        if self.status == StatusCode::CONFLICT {
            failure.cause = Cause::Conflict;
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
    ///
    /// Only what is sure is listed. Blame finds out about the rest.
    pub fn class(&self) -> Class {
        let asks_to_wait = self.headers.contains_key(header::RETRY_AFTER);
        let if_it_arrived = |class| match self.sent {
            Sent::Wholly => class,
            Sent::Partly => Class::Unavailable,
        };
        match self.status.as_u16() {
            400 if self.says_any(&TLS_COMPLAINTS) => Class::Unavailable,
            400 if self.says_any(&SERVER_PAGES) || self.squid_error().is_some() => {
                Class::Unexplained
            }
            400 | 413 | 422 if !asks_to_wait => Class::Rejected,
            401 | 405 | 407 | 408 | 413 | 415 | 425 | 429 => Class::Unavailable,
            502 => if_it_arrived(Class::BadGateway),
            // A form's handler answers 303 once it has done its work, and a login page before.
            // 520 and 524 are Cloudflare's, for an origin that had the request and gave no answer.
            303 | 504 | 520 | 524 => if_it_arrived(Class::InDoubt),
            503 if self.says_any(&[ENVOY_RESET]) && !self.says_any(&ENVOY_UNSENT) => {
                if_it_arrived(Class::InDoubt)
            }
            300..=399 | 501 | 503 | 505 | 507 | 511 => Class::Unavailable,
            // Cloudflare could not reach the origin.
            521..=523 | 525 | 526 | 530 => Class::Unavailable,
            _ => Class::Unexplained,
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

/// Whether an event that was rejected under this status is known to have had the application's own
/// answer. Under any other it may have been taken, then or in an earlier request.
pub fn is_refusal_status(status: u16) -> bool {
    matches!(status, 200..=299 | 400..=500)
}

/// Seconds, a date in any of HTTP's three forms, or a mail's date, which some servers send.
fn parse_retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if text.starts_with(|c: char| c.is_ascii_digit())
        && let Ok(seconds) = text.parse::<f64>()
    {
        return Some(Duration::from_secs(seconds.ceil() as u64));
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
            ("30.5", Some(31)),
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
                &[402, 403, 404, 409, 410, 418, 419, 431, 451, 499, 500, 599],
            ),
            (
                Class::Unavailable,
                &[301, 401, 405, 408, 415, 429, 501, 503],
            ),
            (Class::BadGateway, &[502]),
            (Class::InDoubt, &[303, 504, 520, 524]),
        ];
        for (class, statuses) in cases {
            for status in statuses {
                assert_eq!(answer(*status, "no").class(), class, "{status}");
            }
        }
    }

    #[test]
    fn envoys_503_is_in_doubt_unless_the_backend_was_never_reached() {
        for (reason, class) in [
            ("connection termination", Class::InDoubt),
            ("remote reset", Class::InDoubt),
            ("protocol error", Class::InDoubt),
            ("remote connection failure", Class::Unavailable),
            ("connection timeout", Class::Unavailable),
            ("overflow", Class::Unavailable),
        ] {
            let body = format!("{ENVOY_RESET}. reset reason: {reason}");
            assert_eq!(answer(503, &body).class(), class, "{reason}");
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
        for status in [303, 502, 504, 520, 524] {
            let mut answer = answer(status, "");
            answer.sent = Sent::Partly;
            assert_eq!(answer.class(), Class::Unavailable);
        }
    }
}
