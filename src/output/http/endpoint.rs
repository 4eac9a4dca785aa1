//! The settings that every HTTP output has, read and checked once.

use std::sync::Arc;

use ureq_proto::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use url::Url;

use super::answer::RuleNeeds;
use super::connect::Connector;
use super::headers::{self, Header, HeaderTemplates, basic_login};
use super::server::Server;
use super::token::Tokens;
use super::transport::Transport;
use super::url_template;
use crate::config::{HIDDEN, Secrets, Settings, setting};
use crate::error::Result;
use crate::event::Event;
use crate::output::{Failure, Grouping, Request, SettingTemplate};

pub struct Endpoint {
    /// It has no login in it, and a stand-in for each value of `url_template`.
    pub url: Url,
    pub url_template: Option<SettingTemplate>,
    pub transport: Arc<Transport>,
    pub header_templates: HeaderTemplates,
    /// Where the login comes from, if it is not in the transport's headers.
    pub tokens: Option<Tokens>,
    pub rules: RuleNeeds,
}

impl Endpoint {
    /// A token is sent under `token_scheme`, unless `user` makes it a password.
    pub fn new(
        to: &str,
        method: Method,
        token_scheme: &'static str,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let (mut url, url_template) = url_template::parse(to, settings)?;
        let server =
            Server::of(&url).ok_or_else(|| settings.bad(&setting::TO, "it names no server"))?;
        let url_login = secrets.add_url(&url);
        url_template::strip_login(&mut url);

        let tokens = Tokens::of(&server, token_scheme, settings, secrets)?;
        let mut headers = HeaderMap::new();
        if tokens.is_none()
            && let Some(login) = authorization(url_login, token_scheme, settings, secrets)?
        {
            headers.insert(header::AUTHORIZATION, login);
        }
        let header_templates = headers::add_users(&mut headers, settings, secrets)?;
        let transport = Transport {
            method,
            connector: Connector::new(server, settings, secrets)?,
            headers,
            gzip: settings.is_on(&setting::GZIP),
            timeout: settings.timeout(),
        };
        let mut endpoint = Self {
            url,
            url_template,
            transport: Arc::new(transport),
            header_templates,
            tokens: None,
            rules: RuleNeeds::of(settings),
        };
        if let Some(tokens) = &tokens
            && endpoint.sets_header(&header::AUTHORIZATION)
        {
            let problem = "header sets Authorization, which would replace its token";
            return Err(settings.bad(tokens.setting(), problem));
        }
        endpoint.tokens = tokens;
        Ok(endpoint)
    }

    /// Whether the login or a header of the user's has this name.
    pub fn sets_header(&self, name: &HeaderName) -> bool {
        self.transport.headers.contains_key(name)
            || self.header_templates.has(name)
            || (self.tokens.is_some() && name == header::AUTHORIZATION)
    }

    /// Events share a request if they agree on its URL and headers.
    pub fn grouping(&self) -> Grouping {
        let templates = self.url_template.iter().chain(self.header_templates.iter());
        Grouping::by(templates.cloned().collect())
    }

    /// The request as a dry run shows it. `own` are the headers that the output adds.
    pub fn describe(&self, uri: &Uri, own: &[Header], body: &[u8]) -> Request {
        let mut head = vec![format!("{} {uri}", self.transport.method)];
        if self.transport.gzip {
            head.push("content-encoding: gzip".to_owned());
        }
        head.extend(headers::describe(own, &self.transport.headers));
        if self.tokens.is_some() {
            head.push(format!("authorization: {HIDDEN}"));
        }
        Request {
            head,
            body: body.to_vec(),
        }
    }

    /// The event's own URL, if there is a template.
    pub fn url_for(&self, event: &Event) -> Result<Option<Url>, Failure> {
        let template = self.url_template.as_ref();
        template
            .map(|it| url_template::render(it, event))
            .transpose()
    }
}

pub fn uri_of(url: &Url, settings: &Settings) -> Result<Uri> {
    url.as_str()
        .parse()
        .map_err(|why| settings.bad(&setting::TO, format!("it is not a URL: {why}")))
}

fn authorization(
    url_login: Option<(String, String)>,
    token_scheme: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<Option<HeaderValue>> {
    let value = match (
        settings.get(&setting::USER),
        settings.token(secrets)?,
        url_login,
    ) {
        (Some(user), Some(password), _) => basic_login(user, &password, secrets),
        (Some(_), None, _) => {
            return Err(settings.lacks(
                &setting::USER,
                "it needs token_file or token_env for the password",
            ));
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
