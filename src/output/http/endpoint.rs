//! The settings that every HTTP output has, read and checked once.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq_proto::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use url::Url;

use super::answer::RuleNeeds;
use super::connect::{Connector, Server};
use crate::config::{Secrets, Settings};
use crate::error::{Error, Result};

pub const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("spool/", env!("CARGO_PKG_VERSION")));

/// Headers whose values are not treated as secrets.
const PLAIN_HEADERS: [HeaderName; 5] = [
    header::ACCEPT,
    header::CONTENT_TYPE,
    header::CONTENT_ENCODING,
    header::HOST,
    header::USER_AGENT,
];

pub struct Endpoint {
    /// It has no login in it.
    pub url: Url,
    pub connector: Connector,
    /// The login and the user's own headers. They replace any others of the same names.
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Duration,
    pub rules: RuleNeeds,
}

impl Endpoint {
    /// A token is sent under `token_scheme`, unless `user` makes it a password.
    pub fn new(
        to: &str,
        token_scheme: &str,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let mut url =
            Url::parse(to).map_err(|why| settings.bad("to", format!("it is not a URL: {why}")))?;
        let server = Server::of(&url).ok_or_else(|| settings.bad("to", "it names no server"))?;
        let url_login = secrets.add_login(&url);
        // These fail only for a URL that has no host.
        let _ = url.set_username("");
        let _ = url.set_password(None);
        url.set_fragment(None);
        for (_, value) in url.query_pairs() {
            secrets.add(&value);
        }

        let mut headers = HeaderMap::new();
        if let Some(login) = authorization(url_login, token_scheme, settings, secrets)? {
            headers.insert(header::AUTHORIZATION, login);
        }
        // `extend` replaces headers of the same name, so a flag wins over the file, and both over a token.
        let [from_file, from_flags] = settings.header_lines(secrets)?;
        let from_file = parse_headers(&from_file, secrets);
        headers.extend(from_file.map_err(|why| settings.bad("header", why))?);
        let from_flags = parse_headers(&from_flags, secrets);
        headers.extend(from_flags.map_err(|why| Error::usage(format!("--header: {why}")))?);

        Ok(Self {
            url,
            connector: Connector::new(server, settings, secrets)?,
            headers,
            gzip: settings.gzip == Some(true),
            timeout: settings.timeout(),
            rules: RuleNeeds::of(settings),
        })
    }
}

pub fn uri_of(url: &Url, settings: &Settings) -> Result<Uri> {
    url.as_str()
        .parse()
        .map_err(|why| settings.bad("to", format!("it is not a URL: {why}")))
}

fn authorization(
    url_login: Option<(String, String)>,
    token_scheme: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<Option<HeaderValue>> {
    let value = match (&settings.user, settings.token(secrets)?, url_login) {
        (Some(user), Some(password), _) => basic_login(user, &password, secrets),
        (Some(_), None, _) => {
            return Err(settings.bad("user", "it needs token_file or token_env for the password"));
        }
        (None, Some(token), _) => {
            let line = format!("{token_scheme} {token}");
            secrets.add(&line);
            HeaderValue::try_from(line).expect("a token has no control characters")
        }
        (None, None, Some((user, password))) => basic_login(&user, &password, secrets),
        (None, None, None) => return Ok(None),
    };
    Ok(Some(value))
}

pub fn basic_login(user: &str, password: &str, secrets: &mut Secrets) -> HeaderValue {
    let encoded = STANDARD.encode(format!("{user}:{password}"));
    secrets.add(&encoded);
    HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is printable")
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
