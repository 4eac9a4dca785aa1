//! Which proxy a URL goes through, chosen as curl chooses it.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq_proto::http::HeaderValue;
use url::{Host, Url};

use super::headers::basic_login;
use super::server::Server;
use crate::config::{Secrets, Settings, setting};
use crate::error::{Error, Result};

const FORM: &str = "the proxy must be like http://HOST:PORT or https://HOST:PORT";

pub struct Proxy {
    pub server: Server,
    /// The value of `Proxy-Authorization`.
    pub login: Option<HeaderValue>,
}

impl Proxy {
    pub fn choose(to: &Server, settings: &Settings, secrets: &mut Secrets) -> Result<Option<Self>> {
        match settings.text(&setting::PROXY) {
            Some("none") => Ok(None),
            Some(written) => {
                let address = settings.expand(&setting::PROXY, written, secrets)?;
                let proxy = Self::parse(&address, secrets)
                    .ok_or_else(|| settings.bad(&setting::PROXY, format!("{FORM}, or none")))?;
                Ok(Some(proxy))
            }
            None => Self::from_environment(to, secrets),
        }
    }

    fn from_environment(to: &Server, secrets: &mut Secrets) -> Result<Option<Self>> {
        if let Some((_, list)) = first_set(&["no_proxy", "NO_PROXY"])
            && is_exempt(&to.host, &list)
        {
            return Ok(None);
        }
        // `HTTP_PROXY` is not read, because under CGI a request's `Proxy` header sets it.
        let names: &[&str] = if to.has_tls {
            &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"]
        } else {
            &["http_proxy", "all_proxy", "ALL_PROXY"]
        };
        let Some((name, address)) = first_set(names) else {
            return Ok(None);
        };
        let proxy = Self::parse(&address, secrets).ok_or_else(|| {
            Error::usage(format!("the environment variable {name}: {FORM}"))
                .hint("SOCKS is not supported; set proxy to none to connect directly")
        })?;
        Ok(Some(proxy))
    }

    fn parse(address: &str, secrets: &mut Secrets) -> Option<Self> {
        let url = if address.contains("://") {
            Url::parse(address)
        } else {
            Url::parse(&format!("http://{address}"))
        };
        let url = url.ok()?;
        let login = secrets
            .add_url(&url)
            .map(|(user, password)| basic_login(&user, &password, secrets));
        Some(Self {
            server: Server::of(&url)?,
            login,
        })
    }
}

/// For a direct connection that failed: a note that it may have been meant to go through `HTTP_PROXY`.
pub fn unread_variable(to: &Server) -> Option<String> {
    if to.has_tls || first_set(&["HTTP_PROXY"]).is_none() || first_set(&["http_proxy"]).is_some() {
        return None;
    }
    Some("HTTP_PROXY is not read; set http_proxy to use a proxy".to_owned())
}

/// The name and value of the first of these variables that is set and not empty.
fn first_set<'a>(names: &[&'a str]) -> Option<(&'a str, String)> {
    names.iter().find_map(|name| match std::env::var(name) {
        Ok(value) if !value.is_empty() => Some((*name, value)),
        _ => None,
    })
}

/// Whether the value of `no_proxy` covers `host`. Names are not resolved to compare them with addresses.
fn is_exempt(host: &Host, list: &str) -> bool {
    let written = host.to_string();
    let written = written.trim_end_matches('.');
    let list = list.to_ascii_lowercase();
    let mut entries = list.split([',', ' ', '\t']).filter(|it| !it.is_empty());
    entries.any(|entry| {
        // curl knows only a lone `*`. Other programs take `*.example.com` and `10.*`, so lists often have them.
        if let Some(end) = entry.strip_prefix('*') {
            return written.ends_with(end);
        }
        if let Some(start) = entry.strip_suffix('*') {
            return written.starts_with(start);
        }
        match host {
            Host::Domain(_) => covers_name(entry, written),
            Host::Ipv4(address) => covers_address(entry, IpAddr::V4(*address)),
            Host::Ipv6(address) => covers_address(entry, IpAddr::V6(*address)),
        }
    })
}

fn covers_name(entry: &str, name: &str) -> bool {
    match name.strip_suffix(entry.trim_matches('.')) {
        Some(before) => before.is_empty() || before.ends_with('.'),
        None => false,
    }
}

fn covers_address(entry: &str, address: IpAddr) -> bool {
    match entry.parse::<IpNet>() {
        Ok(network) => network.contains(&address),
        Err(_) => entry.trim_matches(['[', ']']).parse() == Ok(address),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_names_domains_addresses_and_networks() {
        for (list, host, expected) in [
            ("localhost, 127.0.0.1", "127.0.0.1", true),
            ("a b\tExample.COM", "example.com", true),
            ("example.com", "in.eu.example.com", true),
            (".example.com.", "example.com.", true),
            ("example.com", "notexample.com", false),
            ("in.example.com", "example.com", false),
            ("example.com:80", "example.com", false),
            (". , ,", "example.com", false),
            ("10.0.0.0/8", "10.2.3.4", true),
            ("10.0.0.0/16", "10.2.3.4", false),
            ("3.4", "10.2.3.4", false),
            ("localhost", "127.0.0.1", false),
            ("0:0::1", "[::1]", true),
            ("[::1]", "[::1]", true),
            ("fd00::/8", "[fd12::1]", true),
            ("fd00::/8", "10.2.3.4", false),
            ("*", "10.2.3.4", true),
            ("*.example.com", "in.example.com", true),
            ("*.example.com", "example.com", false),
            ("10.*", "10.2.3.4", true),
        ] {
            let parsed = Host::parse(host).unwrap();
            assert_eq!(is_exempt(&parsed, list), expected, "{host} in {list}");
        }
    }
}
