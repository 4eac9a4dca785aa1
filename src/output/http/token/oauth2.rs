//! The client credentials grant of OAuth 2 (RFC 6749, section 4.4).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use ureq_proto::http::{HeaderValue, Uri, header};
use url::{Url, form_urlencoded};

use super::issued::{Issued, is_token, outage};
use crate::config::{Key, Secrets, Settings, setting};
use crate::error::Result;
use crate::output::http::answer::{Answer, RuleNeeds};
use crate::output::http::connect::Connector;
use crate::output::http::headers::basic_login;
use crate::output::http::server::Server;
use crate::output::http::transport::{Connection, Transport};
use crate::output::{Class, Failure, name_of};

const FORM: &str = "application/x-www-form-urlencoded";
/// A field with one of these in its name holds a secret.
const SECRET_WORDS: [&str; 4] = ["password", "secret", "assertion", "token"];

pub struct ClientCredentials {
    transport: Arc<Transport>,
    rules: RuleNeeds,
    uri: Uri,
    /// What messages call the token endpoint.
    name: String,
    id: String,
    secret: String,
    /// The fields of the form, apart from the login.
    fields: BTreeMap<String, String>,
    basic_login: HeaderValue,
    /// Whether the endpoint has been found to want the id and the secret in the form.
    wants_form_login: AtomicBool,
}

impl ClientCredentials {
    pub fn of(api: &Server, settings: &Settings, secrets: &mut Secrets) -> Result<Option<Self>> {
        let Some(written) = settings.get(&setting::OAUTH2_TOKEN_URL) else {
            let parts: [Key; 3] = [
                &setting::OAUTH2_CLIENT_ID,
                &setting::OAUTH2_SCOPE,
                &setting::OAUTH2_PARAMS,
            ];
            return match parts.into_iter().find(|key| settings.has(key)) {
                Some(key) => Err(settings.lacks(key, "it needs oauth2_token_url")),
                None => Ok(None),
            };
        };
        let address = settings.expand(&setting::OAUTH2_TOKEN_URL, written, secrets)?;
        let not_a_url = || {
            settings.bad(
                &setting::OAUTH2_TOKEN_URL,
                "write it like https://HOST/oauth2/token",
            )
        };
        let mut url = Url::parse(&address).map_err(|_| not_a_url())?;
        let server = Server::of(&url).ok_or_else(not_a_url)?;
        if address.contains("{{") || secrets.add_url(&url).is_some() {
            return Err(settings.bad(
                &setting::OAUTH2_TOKEN_URL,
                "it cannot have a template or a login",
            ));
        }
        url.set_fragment(None);
        let Some(id) = settings.get(&setting::OAUTH2_CLIENT_ID) else {
            return Err(settings.lacks(&setting::OAUTH2_TOKEN_URL, "it needs oauth2_client_id"));
        };
        let id = settings.expand(&setting::OAUTH2_CLIENT_ID, id, secrets)?;
        let Some(secret) = settings.token(secrets)? else {
            let problem = "it needs token_file or token_env for the client's secret";
            return Err(settings.lacks(&setting::OAUTH2_TOKEN_URL, problem));
        };
        if settings.has(&setting::USER) {
            return Err(settings.bad(&setting::OAUTH2_TOKEN_URL, "it does not go with user"));
        }
        let encode = |text: &str| String::from_iter(form_urlencoded::byte_serialize(text.as_ref()));
        let connector = Connector::beside(server, api, settings, secrets)?;
        Ok(Some(Self {
            uri: url.as_str().parse().map_err(|_| not_a_url())?,
            transport: Arc::new(Transport::bare(connector, settings.timeout())),
            rules: RuleNeeds::of(settings),
            name: name_of(written),
            basic_login: basic_login(&encode(&id), &encode(&secret), secrets),
            id,
            secret,
            fields: form_fields(settings, secrets)?,
            wants_form_login: AtomicBool::new(false),
        }))
    }

    /// All that decides which token is given.
    pub fn identity(&self) -> Vec<String> {
        let mut parts = vec![self.uri.to_string(), self.id.clone(), self.secret.clone()];
        parts.extend(
            self.fields
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        parts
    }

    /// The RFC has every endpoint take a basic login, but many take one only in the form.
    pub fn fetch(&self) -> Result<Issued, Failure> {
        let mut connection = Connection::new(self.transport.clone());
        let in_form = self.wants_form_login.load(Ordering::Relaxed);
        let first = self.ask(&mut connection, in_form)?;
        if in_form || !matches!(first.status.as_u16(), 400 | 401 | 403) {
            return self.read(&first);
        }
        let second = self.ask(&mut connection, true)?;
        match (self.read(&second), self.read(&first)) {
            (Err(mut failure), Err(earlier)) if failure != earlier => {
                // Either may be the one that names the real fault.
                let earlier = earlier.causes[1..].join(": ");
                let last = failure.causes.last_mut().expect("there is a cause");
                *last += &format!("; with a basic login: {earlier}");
                Err(failure)
            }
            (result, _) => {
                self.wants_form_login
                    .store(result.is_ok(), Ordering::Relaxed);
                result
            }
        }
    }

    fn ask(&self, connection: &mut Connection, is_login_in_form: bool) -> Result<Answer, Failure> {
        let mut headers = vec![
            (header::CONTENT_TYPE, HeaderValue::from_static(FORM)),
            (header::ACCEPT, HeaderValue::from_static("application/json")),
        ];
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(&self.fields);
        if is_login_in_form {
            form.append_pair("client_id", &self.id);
            form.append_pair("client_secret", &self.secret);
        } else {
            headers.push((header::AUTHORIZATION, self.basic_login.clone()));
        }
        let answer = connection.post(&self.uri, &headers, form.finish().as_bytes());
        answer.map_err(|failure| self.failure(failure))
    }

    fn read(&self, answer: &Answer) -> Result<Issued, Failure> {
        if !answer.status.is_success() {
            return Err(self.failure(answer.failure(Class::Unavailable, &self.rules)));
        }
        // The body of a success is never quoted, since there may be a token in it.
        let unusable = |why: &str| self.failure(outage("oauth2", why));
        let said: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let Some(token) = said["access_token"].as_str().filter(|it| is_token(it)) else {
            let error = said["error"].as_str().map(str::to_owned);
            return Err(unusable("the answer is not JSON with an access_token").because(error));
        };
        // `token_type` is not read. Providers have many names for a bearer token, and the endpoint refuses any other.
        Ok(Issued {
            token: token.to_owned(),
            lifetime: lifetime(&said["expires_in"]),
        })
    }

    fn failure(&self, cause: Failure) -> Failure {
        let what = format!("cannot get a token from {}", self.name);
        Failure {
            retry_after: cause.retry_after,
            ..outage("oauth2", what).because(cause.causes)
        }
    }
}

fn form_fields(settings: &Settings, secrets: &mut Secrets) -> Result<BTreeMap<String, String>> {
    let mut fields = BTreeMap::from([("grant_type".to_owned(), "client_credentials".to_owned())]);
    if let Some(scope) = settings.get(&setting::OAUTH2_SCOPE) {
        fields.insert("scope".to_owned(), scope.clone());
    }
    for (name, value) in settings.get(&setting::OAUTH2_PARAMS).into_iter().flatten() {
        let own_setting = match name.as_str() {
            "client_id" => Some("oauth2_client_id"),
            "client_secret" => Some("token_file or token_env"),
            "scope" if settings.has(&setting::OAUTH2_SCOPE) => Some("oauth2_scope"),
            _ => None,
        };
        if let Some(own_setting) = own_setting {
            let problem = format!("{name} comes from {own_setting}");
            return Err(settings.bad(&setting::OAUTH2_PARAMS, problem));
        }
        let value = settings.expand(&setting::OAUTH2_PARAMS, &value.0, secrets)?;
        if SECRET_WORDS.iter().any(|word| name.contains(word)) {
            secrets.add(&value);
        }
        fields.insert(name.clone(), value);
    }
    Ok(fields)
}

/// Some endpoints put the seconds in quotes, and some give 0 for a token that does not expire.
fn lifetime(expires_in: &Value) -> Option<Duration> {
    let quoted = || expires_in.as_str()?.parse().ok();
    let seconds = expires_in.as_f64().or_else(quoted)?;
    let lifetime = Duration::try_from_secs_f64(seconds).ok()?;
    (!lifetime.is_zero()).then_some(lifetime)
}
