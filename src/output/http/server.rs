//! A host and a port that speak HTTP: an output's, a proxy's or a token endpoint's.

use std::{fmt, io};

use rustls::pki_types::ServerName;
use url::{Host, Url};

#[derive(PartialEq, Eq)]
pub struct Server {
    pub host: Host,
    pub port: u16,
    pub has_tls: bool,
}

impl Server {
    /// `None` unless it is an `http://` or `https://` URL.
    pub fn of(url: &Url) -> Option<Self> {
        let has_tls = match url.scheme() {
            "http" => false,
            "https" => true,
            _ => return None,
        };
        Some(Self {
            host: url.host()?.to_owned(),
            port: url.port_or_known_default()?,
            has_tls,
        })
    }

    pub fn tls_name(&self) -> io::Result<ServerName<'static>> {
        match &self.host {
            Host::Domain(name) => ServerName::try_from(name.clone()).map_err(io::Error::other),
            Host::Ipv4(address) => Ok(ServerName::from(*address)),
            Host::Ipv6(address) => Ok(ServerName::from(*address)),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
