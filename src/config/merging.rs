//! Laying `[defaults]`, a queue's table and a command's options over each other.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::declaration::Key;
use super::layer::{Given, Layer};
use super::setting::{
    COPY_TO, DOCUMENT_ID, FAILOVER, HEADER, ORDER_KEY, ORDERING, TO, TOKEN_ENV, TOKEN_FILE, UPSERT,
};

/// The headers that only describe a request, and so may go to any host.
const DESCRIBING_HEADERS: [&str; 4] = ["accept", "content-type", "content-encoding", "user-agent"];

pub struct Merged {
    pub layer: Layer,
    /// The file's headers, if options give some as well. Headers add up.
    pub lower_headers: Option<Given>,
    /// The logins that were left out, because they were given for another host.
    pub withheld: Vec<Key>,
}

/// `layers` begin with the lowest. `output` is one of `failover` that takes the place of `to`.
pub fn merge(layers: &[Arc<Layer>], output: Option<&str>) -> Merged {
    let written = layers.iter().rev().find_map(|layer| layer.text(&TO));
    let output = output.or(written);
    let mut merged = Merged {
        layer: Layer::default(),
        lower_headers: None,
        withheld: Vec::new(),
    };
    // The outputs that the logins so far were given for. There are none until some layer names one.
    let mut outputs: Vec<String> = Vec::new();
    for upper in layers {
        let names_outputs = upper.has(&TO) || upper.has(&FAILOVER);
        if let Some(output) = output.filter(|_| names_outputs && !outputs.is_empty())
            && !outputs.iter().any(|given| may_share_login(given, output))
        {
            merged.withhold_logins();
        }
        merged.cover_with(upper);
        if let Some(to) = merged.layer.get(&TO) {
            outputs = merged.layer.list(&FAILOVER).to_vec();
            outputs.push(to.clone());
        }
    }
    merged
}

impl Merged {
    fn cover_with(&mut self, upper: &Layer) {
        let lower = &mut self.layer;
        if upper.has(&COPY_TO) || (upper.has(&TO) && lower.has(&TO)) {
            // It stands in for an output that is not used.
            lower.remove(&FAILOVER);
        }
        if upper.has(&TO) {
            lower.remove(&COPY_TO);
        }
        if upper.has(&COPY_TO) {
            lower.remove(&TO);
        }
        if upper.has(&TOKEN_FILE) || upper.has(&TOKEN_ENV) {
            lower.remove(&TOKEN_FILE);
            lower.remove(&TOKEN_ENV);
        }
        if upper.given(&HEADER).is_some_and(|it| it.line.is_none()) {
            self.lower_headers = lower.remove(&HEADER);
        }
        lower.cover_with(upper);
        if lower.has(&COPY_TO) {
            // These are for the queues that it copies to.
            let orders: [Key; 4] = [&ORDERING, &ORDER_KEY, &UPSERT, &DOCUMENT_ID];
            for key in orders {
                lower.remove(key);
            }
        }
    }

    fn withhold_logins(&mut self) {
        let headers = self.layer.list(&HEADER).iter();
        let (kept, secret): (Vec<String>, Vec<String>) =
            headers.cloned().partition(|line| only_describes(line));
        let logins: Vec<Key> = self.layer.keys().filter(|key| key.is_login).collect();
        for key in logins {
            let removed = self.layer.remove(key);
            let is_header = *key == *HEADER;
            if let Some(given) = removed.filter(|_| is_header) {
                let value = Arc::new(kept.clone());
                self.layer.insert(Given { value, ..given });
            }
            if !is_header || !secret.is_empty() {
                self.withheld.push(key);
            }
        }
    }
}

fn only_describes(header_line: &str) -> bool {
    let name = header_line.split(':').next().unwrap_or_default();
    DESCRIBING_HEADERS.contains(&name.trim().to_ascii_lowercase().as_str())
}

/// Whether a login that was given for one output may go to another: it has no other host, and is not in the clear
/// where the first was encrypted.
fn may_share_login(given_for: &str, other: &str) -> bool {
    match (Address::of(given_for), Address::of(other)) {
        (Some(first), Some(second)) => {
            second.hosts.is_subset(&first.hosts) && (second.has_tls || !first.has_tls)
        }
        _ => given_for == other,
    }
}

struct Address {
    hosts: BTreeSet<String>,
    has_tls: bool,
}

impl Address {
    /// An output may list several hosts, and have a `${VAR}` for one, so it is not parsed as a URL.
    fn of(output: &str) -> Option<Self> {
        let (scheme, rest) = output.split_once("://")?;
        let authority = rest.split(['/', '\\', '?', '#']).next()?;
        let hosts = authority.rsplit('@').next()?;
        if hosts.is_empty() || scheme.contains(':') {
            return None;
        }
        let without_port = |host: &str| match host.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => name.to_ascii_lowercase(),
            _ => host.to_ascii_lowercase(),
        };
        Some(Self {
            hosts: hosts.split(',').map(without_port).collect(),
            has_tls: scheme.ends_with("https") || scheme == "amqps",
        })
    }
}
