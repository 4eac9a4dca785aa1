//! Finding a host's addresses within a deadline.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use url::Host;

/// A server that closes every connection would otherwise cost a look-up for each request.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(5);

type Addresses = Vec<SocketAddr>;

/// Resolves one host, again and again.
#[derive(Default)]
pub struct Resolver {
    recent: Option<(Instant, Addresses)>,
    /// The system's look-up cannot be interrupted, so it runs on a thread. If a request gives up on it,
    /// the next waits for the same one, and so threads do not pile up.
    running: Option<Receiver<io::Result<Addresses>>>,
}

impl Resolver {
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
