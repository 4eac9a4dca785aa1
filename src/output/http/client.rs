//! POSTing to one server: headers, login, TLS, proxy and gzip, and whether a request that failed had been sent.

use std::io::{self, Read, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Request, Uri, header};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};
use ureq::{Agent, Proxy, SendBody};
use url::Url;

use crate::config::{Secrets, Settings};
use crate::error::{self, Result};
use crate::event::Time;
use crate::output::{Class, Failure, tls};

const MAX_ANSWER_BYTES: u64 = 64 << 10;
/// However long an endpoint asks for, it is tried again within this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);
/// Shorter than servers keep an idle connection, because a request that crosses their close is in doubt.
const MAX_IDLE: Duration = Duration::from_secs(2);
const ADDRESS_LIFETIME: Duration = Duration::from_secs(5);
/// Headers whose values are hidden from no message.
const PLAIN_HEADERS: [HeaderName; 5] = [
    header::ACCEPT,
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::HOST,
    header::USER_AGENT,
];

/// What nginx, Apache and Go's server say under 400 when the connection is at fault, whatever the event.
const TLS_COMPLAINTS: [&str; 5] = [
    "<title>400 No required SSL certificate was sent",
    "<title>400 The SSL certificate error",
    "<title>400 The plain HTTP request was sent to HTTPS port",
    "speaking plain HTTP to an SSL-enabled server port",
    "Client sent an HTTP request to an HTTPS server",
];

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    /// The start of it, at least.
    pub body: Vec<u8>,
}

impl Answer {
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
        let until = || {
            jiff::fmt::rfc2822::parse(text)
                .ok()
                .map(|date| Time::from(date.timestamp()).since(Time::now()))
        };
        text.parse()
            .ok()
            .map(Duration::from_secs)
            .or_else(until)
            .map(|wait| wait.min(MAX_RETRY_AFTER))
    }

    /// The failure that the status code stands for. It must not be a success.
    pub fn failure(&self) -> Failure {
        let retry_after = self.retry_after();
        let class = match self.status {
            500 => Class::Unexplained,
            400 if TLS_COMPLAINTS
                .iter()
                .any(|words| memchr::memmem::find(&self.body, words.as_bytes()).is_some()) =>
            {
                Class::Unavailable
            }
            504 => Class::InDoubt,
            413 if retry_after.is_some() => Class::Unavailable,
            // 409 answers an Idempotency-Key whose first request is still running.
            401 | 403 | 404 | 405 | 407 | 408 | 409 | 415 | 425 | 429 => Class::Unavailable,
            400..=499 => Class::Rejected,
            _ => Class::Unavailable,
        };
        let name = ureq::http::StatusCode::from_u16(self.status)
            .ok()
            .and_then(|s| s.canonical_reason())
            .unwrap_or("");
        let note = if (300..400).contains(&self.status) {
            " (redirects are not followed)"
        } else {
            ""
        };
        let what = format!("HTTP {} {name}{note}", self.status);
        let failure = Failure::new(class, format!("http:{}", self.status), what.trim_end());
        Failure {
            retry_after,
            ..failure.because([String::from_utf8_lossy(&self.body).into_owned()])
        }
    }
}

pub struct Client {
    agent: Agent,
    pub headers: HeaderMap,
    gzip: bool,
}

impl Client {
    /// Takes any login out of `url`. A token is sent under `token_scheme`, unless `user` makes it a password.
    pub fn new(
        url: &mut Url,
        token_scheme: &str,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let login = secrets.add_login(url);
        let _ = (url.set_username(""), url.set_password(None));
        url.set_fragment(None);
        url.query_pairs().for_each(|(_, value)| secrets.add(&value));
        url.as_str()
            .parse::<Uri>()
            .map_err(|why| settings.bad("to", format!("it is not a URL: {why}")))?;
        let basic = |user: &str, password: &str| {
            format!("Basic {}", STANDARD.encode(format!("{user}:{password}")))
        };
        let authorization = match (&settings.user, settings.token(secrets)?, login) {
            (Some(user), Some(password), _) => Some(basic(user, &password)),
            (Some(_), None, _) => {
                return Err(
                    settings.bad("user", "it needs token_file or token_env for the password")
                );
            }
            (None, Some(token), _) => Some(format!("{token_scheme} {token}")),
            (None, None, login) => login.map(|(user, password)| basic(&user, &password)),
        };
        let mut headers = HeaderMap::new();
        let [from_file, from_flags] = settings.header_lines(secrets)?;
        let given: Vec<String> = authorization
            .map(|value| format!("Authorization: {value}"))
            .into_iter()
            .collect();
        // `extend` replaces the headers of the same name, so a flag wins over the file, and both over a token.
        headers
            .extend(parse_headers(&given, secrets).map_err(|why| settings.bad("token_file", why))?);
        headers
            .extend(parse_headers(&from_file, secrets).map_err(|why| settings.bad("header", why))?);
        headers.extend(
            parse_headers(&from_flags, secrets)
                .map_err(|why| error::Error::usage(format!("--header: {why}")))?,
        );
        let config = Agent::config_builder()
            // Following one would turn the POST into a GET, whose 200 would pass for delivery.
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(settings.timeout()))
            .max_idle_age(MAX_IDLE)
            .user_agent(concat!("spool/", env!("CARGO_PKG_VERSION")))
            .proxy(proxy_for(url, settings, secrets)?)
            .tls_config(tls_config(settings)?)
            .build();
        let agent = Agent::with_parts(
            config,
            DefaultConnector::default(),
            RecentAddress::default(),
        );
        Ok(Self {
            agent,
            headers,
            gzip: settings.gzip == Some(true),
        })
    }

    /// The user's headers win over `extra`.
    pub fn post(
        &self,
        url: &Url,
        extra: &[(&'static str, &str)],
        body: &[u8],
    ) -> std::result::Result<Answer, Failure> {
        let packed = self.gzip.then(|| gzip(body));
        let mut body = Watched {
            rest: packed.as_deref().unwrap_or(body),
            was_read: false,
        };
        let mut request =
            Request::post(url.as_str()).header(header::CONTENT_LENGTH, body.rest.len());
        for (name, value) in extra
            .iter()
            .chain(self.gzip.then_some(&("content-encoding", "gzip")))
        {
            request = request.header(*name, *value);
        }
        if let Some(headers) = request.headers_mut() {
            headers.extend(self.headers.clone());
        }
        let is_empty = body.rest.is_empty();
        let request = request.body(SendBody::from_reader(&mut body));
        match request
            .map_err(ureq::Error::from)
            .and_then(|request| self.agent.run(request))
        {
            Ok(response) => {
                let (head, content) = response.into_parts();
                let mut body = Vec::new();
                // The status has arrived, and stands even if the rest does not.
                let _ = content
                    .into_reader()
                    .take(MAX_ANSWER_BYTES)
                    .read_to_end(&mut body);
                Ok(Answer {
                    status: head.status.as_u16(),
                    headers: head.headers,
                    body,
                })
            }
            Err(why) => Err(network_failure(&why, body.was_read, is_empty)),
        }
    }
}

fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder
        .write_all(body)
        .and_then(|()| encoder.finish())
        .expect("a Vec takes every write")
}

/// A body that notes being read. One that never was cannot have arrived.
struct Watched<'a> {
    rest: &'a [u8],
    was_read: bool,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.was_read = true;
        self.rest.read(buffer)
    }
}

fn network_failure(why: &ureq::Error, was_read: bool, is_empty: bool) -> Failure {
    use ureq::{Error, Timeout};
    let cause: &(dyn std::error::Error + 'static) = if let Error::Io(cause) = why {
        cause
    } else {
        why
    };
    let is_tls = match why {
        Error::Io(cause) => cause
            .get_ref()
            .is_some_and(|inner| inner.is::<rustls::Error>()),
        other => matches!(other, Error::Rustls(_) | Error::Tls(_)),
    };
    // An empty body is never read, so there the kind of error has to tell.
    let was_sent = was_read
        || is_empty
            && match why {
                Error::Timeout(phase) => !matches!(phase, Timeout::Resolve | Timeout::Connect),
                Error::Io(cause) => {
                    matches!(
                        cause.kind(),
                        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
                    )
                }
                other => matches!(other, Error::Protocol(_)),
            };
    let failure = match (was_sent, why) {
        _ if is_tls => Failure::new(Class::Unavailable, "net:tls", "TLS failed"),
        (true, Error::Timeout(_)) => {
            return Failure::new(Class::InDoubt, "net:timeout", "no answer came in time");
        }
        (false, Error::Timeout(_)) => {
            return Failure::new(Class::Unavailable, "net:timeout", "cannot connect in time");
        }
        (true, _) => Failure::new(
            Class::InDoubt,
            "net:closed",
            "the connection ended with no answer",
        ),
        (false, _) => Failure::new(Class::Unavailable, "net:connect", "cannot connect"),
    };
    failure.because(error::causes(cause))
}

fn parse_headers(
    lines: &[String],
    secrets: &mut Secrets,
) -> std::result::Result<HeaderMap, &'static str> {
    let mut headers = HeaderMap::new();
    for line in lines {
        let (name, value) = line
            .split_once(':')
            .ok_or("write a header as 'Name: value'")?;
        let name: HeaderName = name
            .trim()
            .parse()
            .map_err(|_| "a header's name may not have spaces or punctuation")?;
        if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
            return Err("spool sets Content-Length itself");
        }
        if !PLAIN_HEADERS.contains(&name) {
            secrets.add(value.trim());
            secrets.add(value.split_whitespace().next_back().unwrap_or_default());
        }
        let value = HeaderValue::from_str(value.trim())
            .map_err(|_| "a header's value may not have control characters")?;
        headers.append(name, value);
    }
    Ok(headers)
}

fn tls_config(settings: &Settings) -> Result<TlsConfig> {
    let convert = |chain: tls::Chain| -> Vec<Certificate<'static>> {
        chain
            .iter()
            .map(|der| Certificate::from_der(der).to_owned())
            .collect()
    };
    let roots = tls::roots(settings)?.map_or(RootCerts::PlatformVerifier, |chain| {
        RootCerts::new_with_certs(&convert(chain))
    });
    let identity = tls::identity(settings)?.map(|(chain, _, pem)| {
        let key = PrivateKey::from_pem(&pem).map_err(|why| settings.bad("client_cert", why))?;
        Ok(ClientCert::new_with_certs(&convert(chain), key))
    });
    Ok(TlsConfig::builder()
        .root_certs(roots)
        .client_cert(identity.transpose()?)
        .build())
}

/// The proxy for this URL's scheme, as curl chooses it. Left alone, ureq takes whichever variable it finds first.
fn proxy_for(url: &Url, settings: &Settings, secrets: &mut Secrets) -> Result<Option<Proxy>> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_uppercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty()))
    };
    let address: Option<String> = match settings.proxy.as_deref() {
        Some("none") => None,
        Some(written) => Some(settings.expand("proxy", written, secrets)?),
        None if Proxy::try_from_env()
            .zip(url.as_str().parse().ok())
            .is_some_and(|(p, uri)| p.is_no_proxy(&uri)) =>
        {
            None
        }
        None => variable(&format!("{}_proxy", url.scheme())).or_else(|| variable("all_proxy")),
    };
    let Some(address) = address else {
        return Ok(None);
    };
    if let Ok(parsed) = Url::parse(&address) {
        secrets.add_login(&parsed);
    }
    match Proxy::new(&address) {
        Ok(proxy)
            if matches!(
                proxy.protocol(),
                ureq::ProxyProtocol::Http | ureq::ProxyProtocol::Https
            ) =>
        {
            Ok(Some(proxy))
        }
        _ => Err(settings.bad("proxy", "the proxy must be like http://HOST:PORT, or none")),
    }
}

/// ureq looks the host up, on a new thread, for every request, even one that will use an open connection.
#[derive(Debug, Default)]
struct RecentAddress(Mutex<Option<(Uri, Instant, ResolvedSocketAddrs)>>);

impl Resolver for RecentAddress {
    fn resolve(
        &self,
        uri: &Uri,
        config: &ureq::config::Config,
        timeout: NextTimeout,
    ) -> std::result::Result<ResolvedSocketAddrs, ureq::Error> {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((of, at, addresses)) = &*recent
            && of == uri
            && at.elapsed() < ADDRESS_LIFETIME
        {
            return Ok(addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        *recent = Some((uri.clone(), Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}
