//! POSTing to one endpoint over a connection that is kept open, and whether a request that failed may have arrived.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use rustls::AlertDescription;
use ureq_proto::http::{self, HeaderName, HeaderValue, StatusCode, Uri, header};

use super::answer::Answer;
use super::endpoint::{Endpoint, USER_AGENT};
use super::exchange::{Exchange, Request, Sent, TargetForm, exchange};
use super::stream::Stream;
use super::token::Login;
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

pub struct Client {
    endpoint: Arc<Endpoint>,
    resolver: Resolver,
    /// The open connection, and when its last answer came.
    idle: Option<(Stream, Instant)>,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            endpoint,
            resolver: Resolver::default(),
            idle: None,
        }
    }

    /// Returns the endpoint's answer, whatever its status. A success means that the whole request was sent.
    pub fn post(
        &mut self,
        uri: &Uri,
        headers: &[(HeaderName, HeaderValue)],
        body: &[u8],
    ) -> Result<Answer, Failure> {
        let compressed;
        let body = if self.endpoint.gzip {
            compressed = gzip(body);
            &compressed
        } else {
            body
        };
        let endpoint = self.endpoint.clone();
        let Some(tokens) = &endpoint.tokens else {
            return self.post_once(uri, headers, body);
        };
        let mut post_as = |login: &Login| {
            let mut headers = headers.to_vec();
            headers.push((header::AUTHORIZATION, login.header.clone()));
            self.post_once(uri, &headers, body)
        };
        let login = tokens.login(None)?;
        let answer = post_as(&login)?;
        if answer.status != StatusCode::UNAUTHORIZED {
            return Ok(answer);
        }
        post_as(&*tokens.login(Some(&login))?)
    }

    fn post_once(
        &mut self,
        uri: &Uri,
        headers: &[(HeaderName, HeaderValue)],
        body: &[u8],
    ) -> Result<Answer, Failure> {
        let deadline = deadline_after(self.endpoint.timeout);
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
        let connector = &self.endpoint.connector;
        let stream = connector.connect(&mut self.resolver, deadline)?;
        let ended = self.exchange(stream, request, deadline);
        self.conclude(ended)
    }

    /// Gets a token if one is needed, and connects. It sends the server nothing.
    pub fn reach(&mut self) -> Result<(), Failure> {
        if let Some(tokens) = &self.endpoint.tokens {
            tokens.login(None)?;
        }
        let deadline = deadline_after(self.endpoint.timeout);
        let connector = &self.endpoint.connector;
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
        *head.method_mut() = self.endpoint.method.clone();
        *head.uri_mut() = uri.clone();
        let headers = head.headers_mut();
        headers.reserve(8 + self.endpoint.headers.len());
        headers.insert(header::USER_AGENT, USER_AGENT);
        headers.insert(header::ACCEPT, HeaderValue::from_static("*/*"));
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        if self.endpoint.gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let mut form = TargetForm::Path;
        if let Some(proxy) = self.endpoint.connector.plain_proxy() {
            form = TargetForm::Absolute;
            if let Some(login) = &proxy.login {
                headers.insert(header::PROXY_AUTHORIZATION, login.clone());
            }
        }
        headers.extend(extra.iter().cloned());
        headers.extend(self.endpoint.headers.clone());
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
        if let Some(proxy) = self.endpoint.connector.plain_proxy()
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
