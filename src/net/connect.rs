//! Finding a host's addresses, and connecting to one of them, by a deadline.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use url::Host;

/// A server that closes every connection would otherwise cost a look-up for each request.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(5);

type Addresses = Vec<SocketAddr>;

/// The deadline for the first of several places, so that one that never answers leaves time for the rest.
pub fn share_of(deadline: Instant, places: usize) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / places as u32
}

/// A host that is written as a name, or as an address with no brackets.
#[cfg(any(feature = "mysql", feature = "postgres"))]
pub fn host_of(name: &str) -> Host {
    match name.parse() {
        Ok(std::net::IpAddr::V4(address)) => Host::Ipv4(address),
        Ok(std::net::IpAddr::V6(address)) => Host::Ipv6(address),
        Err(_) => Host::Domain(name.to_owned()),
    }
}

/// Resolves one host, again and again.
#[derive(Default)]
pub struct Resolver {
    recent: Option<(Instant, Addresses)>,
    /// The system's look-up cannot be interrupted, so it runs on a thread. If a request gives up on it,
    /// the next waits for the same one, and so threads do not pile up.
    running: Option<Receiver<io::Result<Addresses>>>,
}

impl Resolver {
    /// Connects to the first of the host's addresses that answers.
    pub fn connect(&mut self, host: &Host, port: u16, deadline: Instant) -> io::Result<TcpStream> {
        let addresses = self.resolve(host, port, deadline)?;
        let mut first_error = None;
        for (tried, address) in addresses.iter().enumerate() {
            let deadline = share_of(deadline, addresses.len() - tried);
            let share = deadline.saturating_duration_since(Instant::now());
            if share.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
            match TcpStream::connect_timeout(address, share) {
                Ok(socket) => return Ok(socket),
                Err(why) => first_error = first_error.or(Some(why)),
            }
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("the host has no address")))
    }

    pub fn resolve(&mut self, host: &Host, port: u16, deadline: Instant) -> io::Result<Addresses> {
        let name = match host {
            Host::Ipv4(address) => return Ok(vec![(*address, port).into()]),
            Host::Ipv6(address) => return Ok(vec![(*address, port).into()]),
            Host::Domain(name) => name,
        };
        // RFC 6761 reserves these names for this machine.
        if name == "localhost" || name.ends_with(".localhost") {
            return Ok(vec![
                (Ipv4Addr::LOCALHOST, port).into(),
                (Ipv6Addr::LOCALHOST, port).into(),
            ]);
        }
        let target = (name.clone(), port);
        self.look_up(move || Ok(target.to_socket_addrs()?.collect()), deadline)
    }

    fn look_up(
        &mut self,
        ask: impl FnOnce() -> io::Result<Addresses> + Send + 'static,
        deadline: Instant,
    ) -> io::Result<Addresses> {
        if let Some((found_at, addresses)) = &self.recent
            && found_at.elapsed() < ADDRESS_LIFETIME
        {
            return Ok(addresses.clone());
        }
        let running = match self.running.take() {
            Some(running) => running,
            None => {
                let (sender, receiver) = mpsc::channel();
                thread::Builder::new().spawn(move || sender.send(ask()))?;
                receiver
            }
        };
        match running.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(found) => {
                let addresses = found?;
                self.recent = Some((Instant::now(), addresses.clone()));
                Ok(addresses)
            }
            Err(RecvTimeoutError::Timeout) => {
                self.running = Some(running);
                Err(ErrorKind::TimedOut.into())
            }
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other("the look-up failed")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_up_that_hangs_is_waited_for_again_and_not_repeated() {
        let address: SocketAddr = "127.0.0.1:80".parse().unwrap();
        let (release, released) = mpsc::channel();
        let mut resolver = Resolver::default();
        let hanging = move || Ok(vec![released.recv().unwrap()]);
        let first = resolver.look_up(hanging, Instant::now());
        assert_eq!(first.unwrap_err().kind(), ErrorKind::TimedOut);
        release.send(address).unwrap();
        let later = Instant::now() + Duration::from_secs(600);
        let second = resolver.look_up(|| Ok(Vec::new()), later);
        assert_eq!(second.unwrap(), [address]);
    }
}
