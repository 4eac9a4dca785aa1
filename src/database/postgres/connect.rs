//! Finding a server and logging in to it, in the order in which libpq tries things.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::time::{Instant, timeout_at};
use tokio_postgres::config::SslMode as Encryption;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, Error, SimpleQueryMessage, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::security::SslMode;
use super::settings::{PostgresHost, PostgresSettings, Server, ServerOrder, WantedServer};
use crate::database::error::{DatabaseError, DatabaseResult, Kind, Verdict};
use crate::error;
use crate::net::connect::{Resolver, host_of, share_of};
use crate::net::tls;

/// What to do after an address has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    OtherAddress,
    GiveUp,
}

struct Search<'a> {
    settings: &'a PostgresSettings,
    /// The code and the kind of the last failure.
    code: String,
    kind: Kind,
    /// What went wrong at each attempt.
    reasons: Vec<String>,
}

pub async fn connect(settings: &PostgresSettings, deadline: Instant) -> DatabaseResult<Client> {
    let mut search = Search {
        settings,
        code: String::new(),
        kind: Kind::Other,
        reasons: Vec::new(),
    };
    let mut servers: Vec<&Server> = settings.servers.iter().collect();
    if settings.order == ServerOrder::Random {
        fastrand::shuffle(&mut servers);
    }
    let rounds = match settings.wanted {
        WantedServer::PreferStandby => vec![WantedServer::Standby, WantedServer::Any],
        wanted => vec![wanted],
    };
    'rounds: for wanted in rounds {
        for (index, server) in servers.iter().enumerate() {
            let deadline = search.share_of(deadline, servers.len() - index);
            match search.try_server(server, wanted, deadline).await {
                Ok(client) => return Ok(client),
                Err(Next::OtherAddress) => {}
                Err(Next::GiveUp) => break 'rounds,
            }
        }
    }
    search.reasons.dedup();
    let reasons = search.reasons.join("; ");
    let failure = DatabaseError::new(Verdict::Unavailable, search.code, "cannot connect");
    Err(failure.of_kind(search.kind).because([reasons]))
}

impl Search<'_> {
    /// The deadline for the first of several places. With `connect_timeout`, each has its own limit instead.
    fn share_of(&self, deadline: Instant, places: usize) -> Instant {
        if self.settings.connect_timeout.is_some() {
            return deadline;
        }
        share_of(deadline.into(), places).into()
    }

    fn note(&mut self, code: &str, place: &str, reason: &str) {
        self.code = code.to_owned();
        self.kind = Kind::Other;
        self.reasons.push(format!("{place}: {reason}"));
    }

    fn note_timeout(&mut self, place: &str, reason: &str) {
        self.note("net:timeout", place, reason);
        self.kind = Kind::Timeout;
    }

    async fn try_server(
        &mut self,
        server: &Server,
        wanted: WantedServer,
        deadline: Instant,
    ) -> Result<Client, Next> {
        let targets = self.targets_of(server, deadline);
        for (index, target) in targets.iter().enumerate() {
            let mut deadline = self.share_of(deadline, targets.len() - index);
            if let Some(limit) = self.settings.connect_timeout {
                deadline = deadline.min(Instant::now() + limit);
            }
            match timeout_at(deadline, self.try_target(target, wanted)).await {
                Ok(Err(Next::OtherAddress)) => {}
                Ok(result) => return result,
                Err(_) => self.note_timeout(&target.label, "no answer came in time"),
            }
        }
        Err(Next::OtherAddress)
    }

    fn targets_of(&mut self, server: &Server, deadline: Instant) -> Vec<Candidate> {
        let port = server.port;
        let mut config = self.settings.config.clone();
        config.port(port);
        if let Some(password) = &server.password {
            config.password(password);
        }
        let (name, address) = match &server.place {
            PostgresHost::Network { name, address } => (name, address),
            PostgresHost::SocketFolder(folder) => {
                config.host(folder.to_string_lossy());
                let label = format!("{}/.s.PGSQL.{port}", folder.display());
                // libpq never uses TLS on a socket, whatever the mode.
                return vec![Candidate {
                    config,
                    mode: SslMode::Disable,
                    label,
                }];
            }
        };
        let mut addresses = Vec::from_iter(*address);
        if addresses.is_empty() {
            match Resolver::default().resolve(&host_of(name), port, deadline.into()) {
                Ok(found) => addresses = found.iter().map(SocketAddr::ip).collect(),
                Err(why) if why.kind() == io::ErrorKind::TimedOut => {
                    self.note_timeout(name, "its address was not found in time");
                }
                Err(why) => self.note("net:connect", name, &why.to_string()),
            }
        }
        if self.settings.order == ServerOrder::Random {
            fastrand::shuffle(&mut addresses);
        }
        let mut targets = Vec::new();
        for address in addresses {
            let mut config = config.clone();
            config.host(name).hostaddr(address);
            let label = format!("{name} port {port}");
            targets.push(Candidate {
                config,
                mode: self.settings.security.mode,
                label,
            });
        }
        targets
    }

    async fn try_target(
        &mut self,
        target: &Candidate,
        wanted: WantedServer,
    ) -> Result<Client, Next> {
        let client = self.log_in(target).await?;
        let reason = match unsuitability(&client, wanted).await {
            Ok(None) => return Ok(client),
            Ok(Some(state)) => {
                format!("the server is {state}, which target_session_attrs rules out")
            }
            Err(why) => error::causes(&why).join(": "),
        };
        self.note("net:connect", &target.label, &reason);
        Err(Next::OtherAddress)
    }

    async fn log_in(&mut self, target: &Candidate) -> Result<Client, Next> {
        let first = match target.mode {
            SslMode::Disable | SslMode::Allow => Encryption::Disable,
            SslMode::Prefer => Encryption::Prefer,
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => Encryption::Require,
        };
        let refusal = match self.attempt(target, first).await {
            Ok(client) => return Ok(client),
            Err(refusal) => refusal,
        };
        let second = match target.mode {
            SslMode::Allow if refusal.may_depend_on_tls() => Encryption::Prefer,
            SslMode::Prefer if refusal.began_tls && refusal.may_depend_on_tls() => {
                Encryption::Disable
            }
            _ => return Err(refusal.next()),
        };
        self.attempt(target, second)
            .await
            .map_err(|refusal| refusal.next())
    }

    async fn attempt(
        &mut self,
        target: &Candidate,
        encryption: Encryption,
    ) -> Result<Client, ConnectFailure> {
        let began_tls = Arc::new(AtomicBool::new(false));
        let connector = Watched {
            inner: self.settings.security.connector.clone(),
            began: began_tls.clone(),
        };
        let mut config = target.config.clone();
        config.ssl_mode(encryption);
        let why = match config.connect(connector).await {
            Ok((client, socket)) => {
                // This task reads and writes the socket, until the client or the runtime is dropped.
                tokio::spawn(socket);
                return Ok(client);
            }
            Err(why) => why,
        };
        let code = why.code().map_or("net:connect".to_owned(), |code| {
            format!("sql:{}", code.code())
        });
        self.note(&code, &target.label, &explain(&why, self.settings));
        Err(ConnectFailure {
            why,
            began_tls: began_tls.load(Ordering::Relaxed),
        })
    }
}

/// One address of a server.
struct Candidate {
    config: Config,
    mode: SslMode,
    /// What messages call it.
    label: String,
}

struct ConnectFailure {
    why: Error,
    began_tls: bool,
}

impl ConnectFailure {
    fn is_from_network(&self) -> bool {
        let source = std::error::Error::source(&self.why);
        self.why.is_closed() || source.is_some_and(|source| source.is::<io::Error>())
    }

    /// Whether the handshake or the login failed. `pg_hba.conf` can have other rules with TLS
    /// than without.
    fn may_depend_on_tls(&self) -> bool {
        match self.why.code() {
            // PgBouncer gives 08P01 for everything.
            Some(code) => code.code().starts_with("28") || code.code() == "08P01",
            None => self.began_tls && self.is_from_network(),
        }
    }

    /// As in libpq, a server that is running and says no ends the search.
    fn next(&self) -> Next {
        match self.why.code() {
            Some(code) if code.code() == "57P03" => Next::OtherAddress,
            None if self.is_from_network() && !self.began_tls => Next::OtherAddress,
            _ => Next::GiveUp,
        }
    }
}

fn explain(why: &Error, settings: &PostgresSettings) -> String {
    if let Some(said) = why.as_db_error() {
        return said.message().to_owned();
    }
    if let Some(explanation) = tls::explain(why, "ca_file or sslrootcert") {
        return explanation;
    }
    // The library tells its own errors apart only by their words.
    let cause = error::causes(why).pop().unwrap_or_default();
    match cause.as_str() {
        "password missing" => match &settings.passfile_warning {
            Some(warning) => format!("the server wants a password, and {warning}"),
            None => "the server wants a password; give it in token_file, PGPASSWORD or ~/.pgpass".to_owned(),
        },
        "server does not support TLS" => "the server does not offer TLS, which sslmode asks for".to_owned(),
        "unsupported authentication method" => {
            "the server wants GSSAPI or SSPI, which are not supported; use a password or a certificate".to_owned()
        }
        _ => cause,
    }
}

/// What the server is, if that is not what is wanted.
async fn unsuitability(
    client: &Client,
    wanted: WantedServer,
) -> Result<Option<&'static str>, Error> {
    let (question, if_true, if_false) = match wanted {
        WantedServer::Any | WantedServer::PreferStandby => return Ok(None),
        WantedServer::ReadWrite => (IS_READ_ONLY, Some("read-only"), None),
        WantedServer::ReadOnly => (IS_READ_ONLY, None, Some("writable")),
        WantedServer::Primary => (IS_STANDBY, Some("a standby"), None),
        WantedServer::Standby => (IS_STANDBY, None, Some("a primary")),
    };
    let answer = client.simple_query(question).await?;
    let is_true = |message: &SimpleQueryMessage| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("t"));
    Ok(if answer.iter().any(is_true) {
        if_true
    } else {
        if_false
    })
}

const IS_READ_ONLY: &str = "SELECT current_setting('transaction_read_only') = 'on'";
const IS_STANDBY: &str = "SELECT pg_is_in_recovery()";

/// A TLS connector that records whether a handshake began, which the library's errors do not tell.
struct Watched<T> {
    inner: T,
    began: Arc<AtomicBool>,
}

impl MakeTlsConnect<Socket> for Watched<MakeRustlsConnect> {
    type Stream = <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream;
    type TlsConnect = Watched<<MakeRustlsConnect as MakeTlsConnect<Socket>>::TlsConnect>;
    type Error = Infallible;

    fn make_tls_connect(&mut self, name: &str) -> Result<Self::TlsConnect, Infallible> {
        let inner = MakeTlsConnect::<Socket>::make_tls_connect(&mut self.inner, name)?;
        Ok(Watched {
            inner,
            began: self.began.clone(),
        })
    }
}

impl<T: TlsConnect<Socket>> TlsConnect<Socket> for Watched<T> {
    type Stream = T::Stream;
    type Error = T::Error;
    type Future = T::Future;

    fn connect(self, socket: Socket) -> T::Future {
        self.began.store(true, Ordering::Relaxed);
        self.inner.connect(socket)
    }
}
