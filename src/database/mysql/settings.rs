//! The URL, the password and the certificates, resolved and checked once.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

use crate::config::Secrets;
use crate::database::login::Login;
use crate::database::url::split_login;
use crate::error::{Error, Result};
use crate::net::tls::{Credentials, Scrutiny};
use crate::sys::login;

const DEFAULT_PORT: u16 = 3306;
const OPTIONS: [&str; 5] = ["sslmode", "ssl-mode", "socket", "user", "password"];

pub struct MysqlSettings {
    pub place: MySqlHost,
    pub user: String,
    pub password: Vec<u8>,
    pub database: String,
    /// `None` if TLS is not to be used.
    pub tls: Option<Tls>,
    pub timeout: Duration,
}

pub enum MySqlHost {
    Socket(PathBuf),
    Network(String, u16),
}

pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub server_name: ServerName<'static>,
    /// Whether a server that does not offer it is refused.
    pub is_required: bool,
    /// Whether an impostor is refused.
    pub is_verified: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum SslMode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Default)]
struct Url {
    user: String,
    password: Option<Vec<u8>>,
    host: String,
    port: Option<u16>,
    database: String,
    socket: Option<PathBuf>,
    ssl_mode: SslMode,
}

pub fn is_option(name: &str) -> bool {
    OPTIONS.contains(&name)
}

/// The host, port and database of a URL, however it spells them.
pub fn locate(url: &str) -> Option<[String; 3]> {
    let url = Url::parse(url).ok()?;
    let host = url
        .socket
        .map_or(url.host, |path| path.display().to_string());
    let port = url.port.unwrap_or(DEFAULT_PORT);
    Some([host, port.to_string(), url.database])
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

impl Url {
    /// No error quotes the URL, any part of which may be a piece of a password.
    fn parse(url: &str) -> std::result::Result<Self, &'static str> {
        let (_, rest) = url.split_once("://").ok_or("it is not a URL")?;
        let (login, rest) = split_login(rest, is_option);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (address, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (
                host,
                Some(port.parse().map_err(|_| "its port is no number")?),
            ),
            _ => (address, None),
        };
        let password_of =
            |text: &str| (!text.is_empty()).then(|| percent_decode_str(text).collect());
        let mut parsed = Self {
            user: decode(user),
            password: password_of(password),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            database: decode(database),
            ..Self::default()
        };
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=').unwrap_or_default() {
                ("sslmode" | "ssl-mode", mode) => parsed.ssl_mode = ssl_mode(mode)?,
                ("socket", path) => parsed.socket = Some(decode(path).into()),
                ("user", user) => parsed.user = decode(user),
                ("password", password) => parsed.password = password_of(password),
                _ => return Err("its options can be sslmode, socket, user and password"),
            }
        }
        if database.contains(['@', '/']) {
            return Err("it is not clear where its password ends; write @ as %40, and / as %2F");
        }
        if parsed.host.contains(',') {
            return Err("it can name one host; list the others in failover");
        }
        if parsed.host.is_empty() && parsed.socket.is_none() {
            return Err("it names neither a host nor a socket");
        }
        if parsed.database.is_empty() {
            return Err("it names no database");
        }
        Ok(parsed)
    }
}

/// PostgreSQL's spellings, and MySQL's.
fn ssl_mode(name: &str) -> std::result::Result<SslMode, &'static str> {
    match name.to_ascii_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" => Ok(SslMode::Disable),
        "prefer" | "preferred" => Ok(SslMode::Prefer),
        "require" | "required" => Ok(SslMode::Require),
        "verify-ca" => Ok(SslMode::VerifyCa),
        "verify-full" | "verify-identity" => Ok(SslMode::VerifyFull),
        _ => Err("sslmode must be one of disable, prefer, require, verify-ca, verify-full"),
    }
}

fn bad_url(why: &str) -> Error {
    let hint = "write it like mysql://USER@HOST:3306/DATABASE?sslmode=verify-full";
    Error::usage(why).hint(hint)
}

impl MysqlSettings {
    pub fn resolve(url: &str, login: &Login, secrets: &mut Secrets) -> Result<Self> {
        let url = Url::parse(url).map_err(bad_url)?;
        let password = match &url.password {
            Some(password) => password.clone(),
            None => {
                let given = login.password.clone()?;
                let password = given.or_else(|| std::env::var("MYSQL_PWD").ok());
                password.unwrap_or_default().into_bytes()
            }
        };
        secrets.add(&String::from_utf8_lossy(&password));
        let user = if url.user.is_empty() {
            login::user_name().ok_or_else(|| bad_url("it names no user"))?
        } else {
            url.user.clone()
        };
        let place = match &url.socket {
            Some(path) => MySqlHost::Socket(login.folder.join(path)),
            None => MySqlHost::Network(url.host.clone(), url.port.unwrap_or(DEFAULT_PORT)),
        };
        Ok(Self {
            tls: tls_of(&url, &login.credentials)?,
            place,
            user,
            password,
            database: url.database,
            timeout: login.timeout,
        })
    }
}

fn tls_of(url: &Url, credentials: &Credentials) -> Result<Option<Tls>> {
    let has_own_roots = !credentials.trust.is_system();
    let scrutiny = match url.ssl_mode {
        _ if url.socket.is_some() => return Ok(None),
        SslMode::Disable => return Ok(None),
        SslMode::VerifyFull => Scrutiny::IssuerAndName,
        SslMode::VerifyCa => Scrutiny::Issuer,
        _ if has_own_roots => Scrutiny::Issuer,
        _ => Scrutiny::None,
    };
    let server_name = ServerName::try_from(url.host.clone())
        .map_err(|_| bad_url("its host is neither a name nor an address"))?;
    Ok(Some(Tls {
        config: Arc::new(credentials.client_config(scrutiny)),
        server_name,
        is_required: url.ssl_mode != SslMode::Prefer,
        // A public authority issues certificates to anybody, for their own names.
        is_verified: scrutiny == Scrutiny::IssuerAndName || has_own_roots,
    }))
}
