//! Everything that a connection needs, resolved and checked once.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;

use super::options::{Options, bad_option, choose, in_home, variable};
use super::passfile;
use super::security::Security;
use crate::config::Secrets;
use crate::database::login::Login;
use crate::error::{Error, Result};
use crate::sys::login;

const DEFAULT_PORT: &str = "5432";

/// The options that the client library acts on, by libpq's keyword and by its own.
const PASSED_ON: [(&str, &str); 11] = [
    ("application_name", "application_name"),
    ("channel_binding", "channel_binding"),
    ("dbname", "dbname"),
    ("keepalives", "keepalives"),
    ("keepalives_count", "keepalives_retries"),
    ("keepalives_idle", "keepalives_idle"),
    ("keepalives_interval", "keepalives_interval"),
    ("options", "options"),
    ("sslnegotiation", "sslnegotiation"),
    ("tcp_user_timeout", "tcp_user_timeout"),
    ("user", "user"),
];

pub struct PostgresSettings {
    /// In the order in which they were given.
    pub servers: Vec<Server>,
    pub order: ServerOrder,
    pub wanted: WantedServer,
    /// The options that all servers share. It names no host.
    pub config: Config,
    pub security: Security,
    /// For each address.
    pub connect_timeout: Option<Duration>,
    /// Why the password file was not used, to be told if a login fails.
    pub passfile_warning: Option<String>,
    /// The statements that start a transaction.
    pub begin: String,
    /// Whether `PGDATESTYLE` says in which order a date's day and month are written.
    pub knows_date_order: bool,
}

pub struct Server {
    pub place: PostgresHost,
    pub port: u16,
    pub password: Option<Vec<u8>>,
}

pub enum PostgresHost {
    SocketFolder(PathBuf),
    /// `name` is what the certificate is checked against. It is looked up if there is no `address`.
    Network {
        name: String,
        address: Option<IpAddr>,
    },
}

/// `load_balance_hosts`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerOrder {
    AsGiven,
    Random,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WantedServer {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl PostgresSettings {
    pub fn resolve(url: &str, login: &Login, secrets: &mut Secrets) -> Result<Self> {
        let options = gather_options(url, login)?;
        let (passwords, passfile_warning) = match read_passfile(&options) {
            Ok(content) => (content, None),
            Err(warning) => (Vec::new(), Some(warning)),
        };
        let servers = servers_of(&options, &passwords)?;
        for password in servers.iter().filter_map(|server| server.password.as_ref()) {
            secrets.add(&String::from_utf8_lossy(password));
        }
        let orders = [
            ("disable", ServerOrder::AsGiven),
            ("random", ServerOrder::Random),
        ];
        let wishes = [
            ("any", WantedServer::Any),
            ("read-write", WantedServer::ReadWrite),
            ("read-only", WantedServer::ReadOnly),
            ("primary", WantedServer::Primary),
            ("standby", WantedServer::Standby),
            ("prefer-standby", WantedServer::PreferStandby),
        ];
        let is_networked = servers
            .iter()
            .any(|it| matches!(it.place, PostgresHost::Network { .. }));
        Ok(Self {
            order: choose(&options, "load_balance_hosts", &orders)?,
            wanted: choose(&options, "target_session_attrs", &wishes)?,
            config: shared_config(&options)?,
            security: Security::resolve(&options, is_networked, login.credentials.clone())?,
            connect_timeout: connect_timeout(&options)?,
            servers,
            passfile_warning,
            begin: begin_statements(login.timeout),
            knows_date_order: knows_date_order(),
        })
    }
}

fn gather_options(url: &str, login: &Login) -> Result<Options> {
    let mut options = Options::from_url(url).map_err(|why| {
        let hint = "write it like postgres://USER@HOST:5432/DATABASE?sslmode=require";
        Error::usage(why).hint(hint)
    })?;
    for keyword in ["passfile", "sslcert", "sslkey", "sslrootcert"] {
        if let Some(path) = options.get(keyword).filter(|path| *path != "system") {
            let path = login.folder.join(path);
            options.set(keyword, &path.to_string_lossy());
        }
    }
    if options.get_bytes("password").is_none()
        && let Some(password) = login.password.clone()?
    {
        options.set("password", &password);
    }
    options.add_defaults().map_err(Error::usage)?;

    let user = options
        .get("user")
        .map(str::to_owned)
        .or_else(login::user_name);
    let Some(user) = user else {
        let problem = "it is not given, and this process's user has no name";
        return Err(bad_option("user", problem));
    };
    options.set("user", &user);
    if options.get("dbname").is_none() {
        options.set("dbname", &user);
    }
    let fallback = options
        .get("fallback_application_name")
        .unwrap_or("spool")
        .to_owned();
    options.set_default("application_name", &fallback);
    Ok(options)
}

fn read_passfile(options: &Options) -> std::result::Result<Vec<u8>, String> {
    let path = options
        .get("passfile")
        .map(PathBuf::from)
        .or_else(|| in_home(".pgpass"));
    match path {
        Some(path) if options.get_bytes("password").is_none() => passfile::read(&path),
        _ => Ok(Vec::new()),
    }
}

fn servers_of(options: &Options, passwords: &[u8]) -> Result<Vec<Server>> {
    let hosts = options.list("host");
    let addresses = options.list("hostaddr");
    let ports = options.list("port");
    let count = hosts.len().max(addresses.len()).max(1);
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(bad_option("hostaddr", "give one for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(bad_option("port", "give one in all, or one for each host"));
    }
    let mut servers = Vec::new();
    for index in 0..count {
        let host = hosts.get(index).copied().unwrap_or_default();
        let address = addresses.get(index).copied().unwrap_or_default();
        let port = match ports.get(index).or(ports.first()) {
            None | Some(&"") => DEFAULT_PORT,
            Some(port) => port.trim(),
        };
        let Ok(number @ 1..) = port.parse::<u16>() else {
            return Err(bad_option("port", "it must be a number from 1 to 65535"));
        };
        // In the password file, the default socket is called localhost.
        let known_as = match (host, address) {
            ("", "") => "localhost",
            ("", address) => address,
            (host, _) if host == login::default_socket_folder() => "localhost",
            (host, _) => host,
        };
        let database = options.get("dbname").unwrap_or_default();
        let user = options.get("user").unwrap_or_default();
        let password = match options.get_bytes("password") {
            Some(password) => Some(password.to_owned()),
            None => passfile::find(passwords, [known_as, port, database, user]),
        };
        let place = place_of(host, address)?;
        servers.push(Server {
            place,
            port: number,
            password,
        });
    }
    Ok(servers)
}

fn place_of(host: &str, address: &str) -> Result<PostgresHost> {
    if !address.is_empty() {
        let Ok(parsed) = address.parse() else {
            return Err(bad_option("hostaddr", "it must be an IP address"));
        };
        let name = if host.is_empty() || host.starts_with('/') {
            address
        } else {
            host
        };
        return Ok(PostgresHost::Network {
            name: name.to_owned(),
            address: Some(parsed),
        });
    }
    match host.chars().next() {
        None => Ok(PostgresHost::SocketFolder(
            login::default_socket_folder().into(),
        )),
        Some('/') => Ok(PostgresHost::SocketFolder(host.into())),
        Some('@') => {
            let problem =
                "a socket in the abstract namespace cannot be used; name a socket's folder";
            Err(bad_option("host", problem))
        }
        Some(_) => Ok(PostgresHost::Network {
            name: host.to_owned(),
            address: None,
        }),
    }
}

fn shared_config(options: &Options) -> Result<Config> {
    let mut pairs = String::new();
    let mut config = Config::new();
    for (keyword, library_keyword) in PASSED_ON {
        if let Some(value) = options.get(keyword) {
            let escaped = value.replace('\\', "\\\\").replace('\'', "\\'");
            pairs += &format!("{library_keyword}='{escaped}' ");
            // Parsing after each option shows which of them is wrong.
            config = pairs
                .parse()
                .map_err(|_| bad_option(keyword, "this is not one of its values"))?;
        }
    }
    Ok(config)
}

fn connect_timeout(options: &Options) -> Result<Option<Duration>> {
    match options
        .get("connect_timeout")
        .unwrap_or("0")
        .trim()
        .parse::<i32>()
    {
        Ok(seconds @ 1..) => Ok(Some(Duration::from_secs(seconds as u64))),
        Ok(_) => Ok(None),
        Err(_) => Err(bad_option(
            "connect_timeout",
            "it must be a whole number of seconds",
        )),
    }
}

fn knows_date_order() -> bool {
    let style = variable("PGDATESTYLE")
        .unwrap_or_default()
        .to_ascii_lowercase();
    // The last three are other names for the first two.
    let orders = ["dmy", "mdy", "ymd", "us", "euro", "german"];
    orders.iter().any(|order| style.contains(order))
}

/// Every setting lasts for one transaction, since behind a pooler the next may be someone else's.
fn begin_statements(timeout: Duration) -> String {
    // The spool forgets an event once it is committed, so the commit must wait for the server's disk.
    let mut statements = format!(
        "BEGIN; SET LOCAL statement_timeout = {}; \
         SELECT set_config('synchronous_commit', 'on', true) \
         WHERE current_setting('synchronous_commit') = 'off'",
        timeout.as_millis()
    );
    for (name, parameter) in [("PGTZ", "TimeZone"), ("PGDATESTYLE", "DateStyle")] {
        if let Some(value) = variable(name).filter(|value| !value.eq_ignore_ascii_case("default")) {
            let escaped = value.replace('\\', "\\\\").replace('\'', "''");
            statements += &format!("; SELECT set_config('{parameter}', E'{escaped}', true)");
        }
    }
    statements
}
