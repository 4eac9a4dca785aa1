//! Opening a connection to a server: directly or through a proxy, with TLS or without.

use std::io::{self, ErrorKind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rustls::{ClientConfig, ClientConnection};
use ureq_proto::http::{self, header};

use super::exchange::{Request, TargetForm, exchange};
use super::headers::USER_AGENT;
use super::proxy::{self, Proxy};
use super::server::Server;
use super::stream::Stream;
use crate::config::{Secrets, Settings, setting};
use crate::error::Result;
use crate::net::connect::Resolver;
use crate::net::tls::{self, Chain, Credentials};
use crate::output::{Class, Failure};

/// The way to one server.
pub struct Connector {
    server: Server,
    proxy: Option<Proxy>,
    credentials: Credentials,
    /// The certificates of `pin_cert`.
    pins: Chain,
    /// Whether the server must show one of those. A proxy or a token endpoint only may.
    is_pinned: bool,
    /// Made at the first handshake. Sharing one lets later connections resume the TLS session.
    tls_config: OnceLock<Arc<ClientConfig>>,
    pinned_config: OnceLock<Arc<ClientConfig>>,
}

impl Connector {
    /// For the output's own server.
    pub fn new(server: Server, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        if settings.has(&setting::PIN_CERT)
            && !server.has_tls
            && !settings.is_below_output(&setting::PIN_CERT)
        {
            return Err(settings.bad(&setting::PIN_CERT, "it has no effect without https"));
        }
        Self::open(server, true, settings, secrets)
    }

    /// For a server that the output needs besides its own, which is `main`.
    pub fn beside(
        server: Server,
        main: &Server,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let is_main = server == *main;
        Self::open(server, is_main, settings, secrets)
    }

    fn open(
        server: Server,
        is_main: bool,
        settings: &Settings,
        secrets: &mut Secrets,
    ) -> Result<Self> {
        let pins = match settings.get(&setting::PIN_CERT) {
            Some(path) => tls::certificates(settings, &setting::PIN_CERT, path)?,
            None => Chain::new(),
        };
        Ok(Self {
            proxy: Proxy::choose(&server, settings, secrets)?,
            server,
            credentials: Credentials::read(settings)?,
            is_pinned: is_main && !pins.is_empty(),
            pins,
            tls_config: OnceLock::new(),
            pinned_config: OnceLock::new(),
        })
    }

    /// The proxy, if it is given the requests themselves rather than asked for a tunnel.
    pub fn plain_proxy(&self) -> Option<&Proxy> {
        self.proxy.as_ref().filter(|_| !self.server.has_tls)
    }

    /// Every failure is an outage, since no part of a request has been sent.
    pub fn connect(
        &self,
        resolver: &mut Resolver,
        deadline: Instant,
    ) -> std::result::Result<Stream, Failure> {
        let Some(proxy) = &self.proxy else {
            let stream = open(&self.server, resolver, deadline)
                .map_err(|failure| failure.because(proxy::unread_variable(&self.server)))?;
            return self.secure(stream, &self.server, deadline);
        };
        let stream = open(&proxy.server, resolver, deadline)
            .and_then(|stream| self.secure(stream, &proxy.server, deadline));
        let mut stream = stream.map_err(|mut failure| {
            failure.causes[0] += &format!(" (to the proxy {})", proxy.server);
            failure
        })?;
        if self.server.has_tls {
            self.tunnel(&mut stream, proxy, deadline)?;
        }
        self.secure(stream, &self.server, deadline)
    }

    /// Adds TLS if `server` speaks it.
    fn secure(
        &self,
        stream: Stream,
        server: &Server,
        deadline: Instant,
    ) -> std::result::Result<Stream, Failure> {
        if !server.has_tls {
            return Ok(stream);
        }
        let config = if self.is_pinned && *server == self.server {
            let make = || Arc::new(self.credentials.pinned_config(&self.pins));
            self.pinned_config.get_or_init(make)
        } else {
            let make = || Arc::new(self.credentials.config_with_pins(&self.pins));
            self.tls_config.get_or_init(make)
        };
        let handshake = || {
            let session = ClientConnection::new(config.clone(), server.tls_name()?)
                .map_err(io::Error::other)?;
            stream.secure(session, deadline)
        };
        handshake().map_err(|why| match tls::explain(&why, "ca_file") {
            Some(words) => {
                Failure::new(Class::Unavailable, "net:tls", "TLS failed").because([words])
            }
            None => cannot_connect(why),
        })
    }

    fn tunnel(
        &self,
        stream: &mut Stream,
        proxy: &Proxy,
        deadline: Instant,
    ) -> std::result::Result<(), Failure> {
        let mut head = http::Request::connect(self.server.to_string());
        head = head.header(header::USER_AGENT, USER_AGENT);
        if let Some(login) = &proxy.login {
            head = head.header(header::PROXY_AUTHORIZATION, login);
        }
        let head = head.body(()).expect("the URL was checked");
        let request = Request::new(head, TargetForm::Path, &[]).expect("the headers are valid");
        match exchange(stream, request, deadline).answer {
            Ok(answer) if answer.status.is_success() => Ok(()),
            Ok(answer) => Err(answer.proxy_refusal(proxy)),
            Err(why) => {
                let mut failure = cannot_connect(why);
                failure.causes[0] += &format!(" (through the proxy {})", proxy.server);
                Err(failure)
            }
        }
    }
}

fn open(
    server: &Server,
    resolver: &mut Resolver,
    deadline: Instant,
) -> std::result::Result<Stream, Failure> {
    resolver
        .connect(&server.host, server.port, deadline)
        .and_then(Stream::new)
        .map_err(cannot_connect)
}

fn cannot_connect(why: io::Error) -> Failure {
    if why.kind() == ErrorKind::TimedOut {
        return Failure::timed_out(Class::Unavailable, "cannot connect in time");
    }
    Failure::new(Class::Unavailable, "net:connect", "cannot connect").because([why.to_string()])
}
