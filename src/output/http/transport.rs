//! Sending requests to one server over a connection that is kept open, and whether one that failed may have arrived.
//!
//! ureq-proto does the framing, and the socket is handled here. ureq itself would not do: it does not say whether a
//! request was wholly sent, which is what tells an outage from a request in doubt, and it does not read an answer
//! that comes while the request is still being written.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustls::AlertDescription;
use ureq_proto::http::{self, HeaderMap, HeaderName, HeaderValue, Method, Uri, header};

use super::answer::{Answer, Sent};
use super::connect::Connector;
use super::exchange::{Exchange, Request, TargetForm, exchange};
use super::headers::USER_AGENT;
use super::stream::Stream;
use crate::net::connect::Resolver;
use crate::net::tls;
use crate::output::{Class, Failure};

/// Shorter than servers keep an idle connection, because a request that crosses their close is in doubt.
const MAX_IDLE: Duration = Duration::from_millis(900);
/// A longer wait might not fit in an `Instant`.
const LONGEST_WAIT: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// The alerts with which a server ends a handshake because of the client's certificate.
const HANDSHAKE_REFUSALS: [AlertDescription; 10] = [
    AlertDescription::AccessDenied,
    AlertDescription::BadCertificate,
    AlertDescription::CertificateExpired,
    AlertDescription::CertificateRequired,
    AlertDescription::CertificateRevoked,
    AlertDescription::CertificateUnknown,
    AlertDescription::DecryptError,
    AlertDescription::HandshakeFailure,
    AlertDescription::UnknownCA,
    AlertDescription::UnsupportedCertificate,
];

pub fn deadline_after(wait: Duration) -> Instant {
    Instant::now() + wait.min(LONGEST_WAIT)
}

/// What is the same in every request to one server.
pub struct Transport {
    pub method: Method,
    pub connector: Connector,
    /// The login and the user's own headers. They replace any others of the same names.
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
}

impl Transport {
    /// With no login, and none of the user's headers.
    pub fn bare(connector: Connector, timeout: Duration) -> Self {
        Self {
            method: Method::POST,
            connector,
            headers: HeaderMap::new(),
            gzip: false,
            timeout,
        }
    }

    /// The body as it is sent.
    pub fn encode<'a>(&self, body: &'a [u8]) -> Cow<'a, [u8]> {
        if self.gzip {
            gzip(body).into()
        } else {
            body.into()
        }
    }
}

pub struct Connection {
    transport: Arc<Transport>,
    resolver: Resolver,
    /// The open connection, and when its last answer came.
    idle: Option<(Stream, Instant)>,
}

impl Connection {
    pub fn new(transport: Arc<Transport>) -> Self {
        Self {
            transport,
            resolver: Resolver::default(),
            idle: None,
        }
    }

    /// Returns the server's answer, whatever its status. A success means that the whole request was sent.
    /// `body` has been through [`Transport::encode`].
    pub fn post(
        &mut self,
        uri: &Uri,
        headers: &[(HeaderName, HeaderValue)],
        body: &[u8],
    ) -> Result<Answer, Failure> {
        let deadline = deadline_after(self.transport.timeout);
        if let Some(stream) = self.take_idle() {
            let request = self.request(uri, headers, body)?;
            let ended = self.exchange(stream, request, deadline);
            // If the server closed the connection just then, and cannot have the request, a new one is tried.
            let was_stale = ended.sent == Sent::Partly
                && matches!(&ended.answer, Err(why) if why.kind() != ErrorKind::TimedOut);
            if !was_stale {
                return self.conclude(ended);
            }
        }
        let request = self.request(uri, headers, body)?;
        let connector = &self.transport.connector;
        let stream = connector.connect(&mut self.resolver, deadline)?;
        let ended = self.exchange(stream, request, deadline);
        self.conclude(ended)
    }

    /// Connects, and sends nothing.
    pub fn reach(&mut self) -> Result<(), Failure> {
        let deadline = deadline_after(self.transport.timeout);
        let connector = &self.transport.connector;
        connector.connect(&mut self.resolver, deadline).map(drop)
    }

    fn take_idle(&mut self) -> Option<Stream> {
        let (mut stream, since) = self.idle.take()?;
        if since.elapsed() < MAX_IDLE && stream.is_quiet() {
            return Some(stream);
        }
        None
    }

    fn request<'a>(
        &self,
        uri: &Uri,
        extra: &[(HeaderName, HeaderValue)],
        body: &'a [u8],
    ) -> Result<Request<'a>, Failure> {
        let mut head = http::Request::new(());
        *head.method_mut() = self.transport.method.clone();
        *head.uri_mut() = uri.clone();
        let headers = head.headers_mut();
        headers.reserve(8 + self.transport.headers.len());
        headers.insert(header::USER_AGENT, USER_AGENT);
        headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        if self.transport.gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let mut form = TargetForm::Path;
        if let Some(proxy) = self.transport.connector.plain_proxy() {
            form = TargetForm::Absolute;
            if let Some(login) = &proxy.login {
                headers.insert(header::PROXY_AUTHORIZATION, login.clone());
            }
        }
        headers.extend(extra.iter().cloned());
        headers.extend(self.transport.headers.clone());
        Request::new(head, form, body).map_err(|why| {
            let what = "the headers do not make a valid request";
            Failure::new(Class::Unavailable, "net:connect", what).because([why.to_string()])
        })
    }

    fn exchange(&mut self, mut stream: Stream, request: Request, deadline: Instant) -> Exchange {
        let ended = exchange(&mut stream, request, deadline);
        if ended.is_reusable {
            self.idle = Some((stream, Instant::now()));
        }
        ended
    }

    fn conclude(&self, ended: Exchange) -> Result<Answer, Failure> {
        let mut answer = ended.answer.map_err(|why| unanswered(&why, ended.sent))?;
        answer.sent = ended.sent;
        if let Some(proxy) = self.transport.connector.plain_proxy()
            && answer.is_proxy_refusal()
        {
            return Err(answer.proxy_refusal(proxy));
        }
        if answer.status.is_success() && ended.sent == Sent::Partly {
            let what = format!(
                "the server answered {}, but did not take the whole request",
                answer.status.as_u16()
            );
            return Err(Failure::new(Class::Unavailable, "net:closed", what));
        }
        Ok(answer)
    }
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).expect("a Vec takes every write");
    encoder.finish().expect("a Vec takes every write")
}

/// The failure of a request that was begun and got no answer.
fn unanswered(why: &io::Error, sent: Sent) -> Failure {
    let class = match sent {
        Sent::Wholly if !is_refused_handshake(why) => Class::InDoubt,
        _ => Class::Unavailable,
    };
    if let Some(words) = tls::explain(why, "ca_file") {
        return Failure::new(class, "net:tls", "TLS failed").because([words]);
    }
    if why.kind() == ErrorKind::TimedOut {
        let what = match sent {
            Sent::Wholly => "no answer came in time",
            Sent::Partly => "the server did not take the whole request in time",
        };
        return Failure::timed_out(class, what);
    }
    let what = match sent {
        Sent::Wholly => "the connection ended with no answer",
        Sent::Partly => "the connection ended before the whole request was sent",
    };
    Failure::new(class, "net:closed", what).because([why.to_string()])
}

/// In TLS 1.3 a client sends its request before it hears whether its certificate is accepted. A server that
/// refuses it has read no request.
fn is_refused_handshake(why: &io::Error) -> bool {
    match why.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => HANDSHAKE_REFUSALS.contains(alert),
        _ => false,
    }
}
