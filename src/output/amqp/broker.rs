//! Where a broker is and how to log in to it, from the URL and the settings.

use std::sync::Arc;

use lapin::uri::{AMQPAuthority, AMQPUri, AMQPUserInfo, SASLMechanism};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use url::{Host, Url};

use crate::config::{Key, Secrets, Settings, setting};
use crate::error::Result;
use crate::net::tls::{Chain, Credentials};

const PLAIN_PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

pub struct Broker {
    pub host: Host,
    pub port: u16,
    pub tls: Option<Arc<ClientConfig>>,
    /// The login and the virtual host. The client library does not use it to connect.
    pub uri: AMQPUri,
}

impl Broker {
    pub fn new(to: &str, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        let malformed = || {
            settings
                .bad(&setting::TO, "write it like amqps://USER@HOST:5671/VHOST")
                .hint("a password goes in token_file, and the other nodes go in failover")
        };
        let url = Url::parse(to).map_err(|_| malformed())?;
        let host = url.host_str().filter(|host| !host.contains(','));
        let host = host.and_then(|host| Host::parse(host).ok());
        let host = host.ok_or_else(malformed)?;
        let vhost = vhost_of(&url).ok_or_else(malformed)?;
        let has_tls = url.scheme() == "amqps";
        let mut uri = AMQPUri {
            vhost,
            ..AMQPUri::default()
        };
        match login_of(&url, settings, secrets)? {
            Login::Password(userinfo) => {
                uri.authority = AMQPAuthority {
                    userinfo,
                    ..uri.authority
                }
            }
            Login::Certificate => uri.query.auth_mechanism = Some(SASLMechanism::External),
            Login::Guest => {}
        }
        Ok(Self {
            host,
            port: url
                .port()
                .unwrap_or(if has_tls { TLS_PORT } else { PLAIN_PORT }),
            tls: tls_of(has_tls, settings)?,
            uri,
        })
    }
}

/// `None` if more than a virtual host follows the port. That is often the rest of a password with a `/`, `?` or `#`.
fn vhost_of(url: &Url) -> Option<String> {
    let name = url.path().strip_prefix('/').unwrap_or_default();
    if name.contains(['/', '@']) || url.query().is_some() || url.fragment().is_some() {
        return None;
    }
    let name = percent_decode_str(name).decode_utf8().ok()?;
    match name.len() {
        0 => Some("/".to_owned()),
        1..=255 => Some(name.into_owned()),
        _ => None,
    }
}

enum Login {
    Password(AMQPUserInfo),
    /// The broker takes the user's name from `client_cert`.
    Certificate,
    /// The account that a new RabbitMQ has, for its own machine.
    Guest,
}

fn login_of(url: &Url, settings: &Settings, secrets: &mut Secrets) -> Result<Login> {
    let username = percent_decode_str(url.username()).decode_utf8_lossy();
    let password = match url.password() {
        Some(_) => secrets.add_login(url).map(|(_, password)| password),
        None => settings.token(secrets)?,
    };
    match (username.is_empty(), password) {
        (false, Some(password)) => Ok(Login::Password(AMQPUserInfo {
            username: username.into_owned(),
            password,
        })),
        (true, Some(_)) => Err(settings.bad(&setting::TO, "there is a password, and no USER@")),
        (_, None) if url.scheme() == "amqps" && settings.has(&setting::CLIENT_CERT) => {
            Ok(Login::Certificate)
        }
        (false, None) => Err(settings.lacks(
            &setting::TO,
            "its user needs token_file or token_env for the password",
        )),
        (true, None) => Ok(Login::Guest),
    }
}

fn tls_of(has_tls: bool, settings: &Settings) -> Result<Option<Arc<ClientConfig>>> {
    if has_tls {
        let config = Credentials::read(settings)?.config_with_pins(&Chain::new());
        return Ok(Some(Arc::new(config)));
    }
    let keys: [Key; 3] = [
        &setting::CA_FILE,
        &setting::CLIENT_CERT,
        &setting::CLIENT_KEY,
    ];
    let is_meant = |key: &Key| settings.has(key) && !settings.is_below_output(key);
    match keys.into_iter().find(is_meant) {
        Some(key) => Err(settings.bad(key, "it has no effect without amqps")),
        None => Ok(None),
    }
}
