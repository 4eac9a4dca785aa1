//! Headers: a basic login, and the user's own, whose values may be templates.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq_proto::http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::config::{HIDDEN, Secrets, Settings, setting};
use crate::error::{Error, Result};
use crate::event::Event;
use crate::expr::{Escape, Template};
use crate::output::{Failure, SettingTemplate};

pub type Header = (HeaderName, HeaderValue);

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
/// Headers that are never shown, wherever their values come from.
const LOGIN_HEADERS: [HeaderName; 3] = [
    header::AUTHORIZATION,
    header::COOKIE,
    header::PROXY_AUTHORIZATION,
];

/// The headers that differ from one event to the next.
#[derive(Clone, Default)]
pub struct HeaderTemplates(Vec<(HeaderName, SettingTemplate)>);

impl HeaderTemplates {
    pub fn iter(&self) -> impl Iterator<Item = &SettingTemplate> {
        self.0.iter().map(|(_, template)| template)
    }

    pub fn has(&self, name: &HeaderName) -> bool {
        self.0.iter().any(|(own, _)| own == name)
    }

    /// Adds the event's headers, in place of any of the same names.
    pub fn add(&self, event: &Event, headers: &mut Vec<Header>) -> Result<(), Failure> {
        headers.retain(|(name, _)| !self.has(name));
        for (name, template) in &self.0 {
            let value = HeaderValue::from_bytes(template.render(event)?.trim().as_bytes())
                .map_err(|why| Failure::of_event("header", &why.to_string()))?;
            headers.push((name.clone(), value));
        }
        Ok(())
    }
}

/// Puts the user's fixed headers in `fixed`, and returns the others. A flag's header replaces the
/// file's of the same name, and both replace what `fixed` has.
pub fn add_users(
    fixed: &mut HeaderMap,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<HeaderTemplates> {
    let [from_file, from_flags] = settings.header_lines();
    let mut headers = Vec::new();
    for line in from_file {
        let line = settings.template(&setting::HEADER, line, secrets)?;
        headers.push(split(line, secrets).map_err(|why| settings.bad(&setting::HEADER, why))?);
    }
    let mut flagged = Vec::new();
    for line in from_flags {
        let parsed =
            Template::parse(line).and_then(|line| split(line, secrets).map_err(Error::usage));
        flagged.push(parsed.map_err(|error| error.context("--header"))?);
    }
    headers.retain(|(name, _)| flagged.iter().all(|(other, _)| other != name));
    headers.extend(flagged);

    let mut templates = HeaderTemplates::default();
    for (name, _) in &headers {
        fixed.remove(name);
    }
    for (name, value) in &headers {
        // The lines of one name stay together.
        if headers
            .iter()
            .all(|(other, value)| other != name || value.is_literal())
        {
            let value = HeaderValue::from_str(value.prefix().trim()).expect("`split` checked it");
            fixed.append(name, value);
        } else {
            let template =
                SettingTemplate::new(&setting::HEADER, value.clone(), Escape::Header, settings);
            templates.0.push((name.clone(), template));
        }
    }
    Ok(templates)
}

/// Checks a header's line, and parts its name from its value.
fn split(
    mut line: Template,
    secrets: &mut Secrets,
) -> Result<(HeaderName, Template), &'static str> {
    let prefix = line.literals_mut().next().expect("there is a prefix");
    let (name, start) = prefix
        .split_once(':')
        .ok_or("write a header as 'Name: value'")?;
    let name: HeaderName = name
        .trim()
        .parse()
        .map_err(|_| "a header's name may not have spaces or punctuation")?;
    *prefix = start.trim_start().to_owned();
    if name == header::CONTENT_LENGTH || name == header::TRANSFER_ENCODING {
        return Err("spool sets Content-Length itself");
    }
    if name == header::HOST && !line.is_literal() {
        return Err("an event may not choose the host");
    }
    if !PLAIN_HEADERS.contains(&name) {
        for fixed in line.literals_mut() {
            add_secrets(fixed, secrets);
        }
    }
    if HeaderValue::from_str(line.filled_with("1").trim()).is_err() {
        return Err("a header's value may not have control characters");
    }
    Ok((name, line))
}

/// Adds the fixed text of a header, and the credentials that an endpoint would take out of it: the
/// last word of `Bearer TOKEN`, and each value of `a=ONE; b="TWO"`.
fn add_secrets(fixed: &str, secrets: &mut Secrets) {
    secrets.add(fixed.trim());
    for item in fixed.split([';', ',']) {
        let last_word = item.split_whitespace().next_back().unwrap_or_default();
        secrets.add(last_word);
        if let Some((_, value)) = last_word.split_once('=') {
            secrets.add(value.trim_matches('"'));
        }
    }
}

/// The lines that a dry run shows, for an output's `own` headers and the user's `fixed` ones.
pub fn describe(own: &[Header], fixed: &HeaderMap) -> Vec<String> {
    let line = |name: &HeaderName, value: &HeaderValue, is_secret: bool| {
        if is_secret {
            return format!("{name}: {HIDDEN}");
        }
        format!("{name}: {}", String::from_utf8_lossy(value.as_bytes()))
    };
    let mut lines = Vec::new();
    for (name, value) in own.iter().filter(|(name, _)| !fixed.contains_key(name)) {
        lines.push(line(
            name,
            value,
            value.is_sensitive() || LOGIN_HEADERS.contains(name),
        ));
    }
    for (name, value) in fixed {
        lines.push(line(name, value, !PLAIN_HEADERS.contains(name)));
    }
    lines
}

pub fn basic_login(user: &str, password: &str, secrets: &mut Secrets) -> HeaderValue {
    let encoded = encode_login(user, password);
    secrets.add(&encoded);
    HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is printable")
}

pub fn encode_login(user: &str, password: &str) -> String {
    STANDARD.encode(format!("{user}:{password}"))
}
