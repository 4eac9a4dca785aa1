//! A connection to a broker, with one channel on which it confirms each message.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpStream};
use std::pin::pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_compat::Compat;
use async_rs::traits::Executor;
use futures_util::FutureExt;
use futures_util::future::maybe_done;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::{AMQPError, AMQPErrorKind};
use lapin::types::ShortString;
use lapin::{AsyncTcpStream, Channel, Confirmation, Connection, ConnectionProperties};
use rustls::pki_types::ServerName;
use tokio::time::timeout_at;
use tokio_rustls::TlsConnector;
use url::Host;

use super::broker::Broker;
use super::message::Message;
use super::runtime::{self, Duplex, Runtime};
use crate::net::connect::Resolver;

/// How often a wait looks whether the broker has blocked the connection.
const BLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long a broker has to answer a goodbye.
const CLOSING_TIME: Duration = Duration::from_secs(1);
const REPLY_SUCCESS: u16 = 200;
/// Without `mandatory`, a broker drops a message that no queue takes, and confirms it.
const MANDATORY: BasicPublishOptions = BasicPublishOptions {
    mandatory: true,
    immediate: false,
};

/// What became of one message.
#[derive(Clone)]
pub enum Fate {
    Confirmed,
    /// No queue took it.
    Returned,
    /// A queue is full, or could not store it.
    Nacked,
    /// The broker has stopped reading, for lack of memory or disk.
    Blocked,
    TimedOut,
    /// The broker closed the channel over this message, and read none after it.
    Refused(AMQPError),
    /// The channel or the connection ended, and the message may have been stored.
    Broken(lapin::Error),
}

/// What a wait does when the broker blocks the connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenBlocked {
    GiveUp,
    /// Until the deadline, since the broker may yet store all that it has been sent.
    Wait,
}

/// Ends the connection when it is dropped, whatever the broker or lapin's thread is doing.
struct Socket(TcpStream);

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub struct Link {
    _socket: Socket,
    runtime: Runtime,
    connection: Connection,
    channel: Channel,
    /// Whether every message so far has had its answer.
    is_settled: bool,
    /// The size of the largest payload so far. While the link is usable, the broker allows that much.
    largest_bytes: Option<usize>,
}

impl Link {
    pub fn open(
        broker: &Broker,
        resolver: &mut Resolver,
        deadline: Instant,
    ) -> lapin::Result<Self> {
        let runtime = runtime::shared()?;
        let tcp = resolver.connect(&broker.host, broker.port, deadline)?;
        let socket = Socket(tcp.try_clone()?);
        let (connection, channel) = run_until(&runtime, deadline, async {
            let stream = Mutex::new(Some(secure(tcp, broker).await?));
            let take_stream = async move |_, _| {
                let stream = stream.lock().ok().and_then(|mut stream| stream.take());
                let stream = stream.ok_or(io::Error::from(ErrorKind::ConnectionAborted))?;
                Ok(AsyncTcpStream::Plain(Compat::new(stream)))
            };
            let properties = ConnectionProperties::default().with_connection_name("spool".into());
            let uri = broker.uri.clone();
            let connection =
                Connection::connector(uri, runtime.clone(), take_stream, properties).await?;
            let channel = connection.create_channel().await?;
            channel
                .confirm_select(ConfirmSelectOptions::default())
                .await?;
            Ok((connection, channel))
        })?;
        Ok(Self {
            _socket: socket,
            runtime,
            connection,
            channel,
            is_settled: true,
            largest_bytes: None,
        })
    }

    pub fn is_usable(&self) -> bool {
        self.is_settled && self.connection.status().connected() && self.channel.status().connected()
    }

    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// Makes a request other than a publish.
    pub fn ask<T>(
        &self,
        deadline: Instant,
        request: impl AsyncFnOnce(&Channel) -> lapin::Result<T>,
    ) -> lapin::Result<T> {
        run_until(&self.runtime, deadline, request(&self.channel))
    }

    /// Takes the first of `waiting`, as many as may go together, and returns their fates. It has none for those that
    /// the broker never read.
    ///
    /// A message goes alone if it is the largest yet. A broker closes the channel over one that is too large, and
    /// then confirms no earlier one, though it may have stored them.
    pub fn publish_next(
        &mut self,
        exchange: &ShortString,
        waiting: &mut Vec<Message<'_>>,
        deadline: Instant,
    ) -> Vec<Fate> {
        // Only a message shows that a broker is blocked, or that a queue has lost its majority. Either may store it
        // later, so each try in an outage risks one duplicate rather than a batch of them.
        let when_blocked = match self.largest_bytes {
            None => WhenBlocked::GiveUp,
            Some(_) => WhenBlocked::Wait,
        };
        let bytes_of = |message: &Message<'_>| Some(message.payload.len());
        let allowed = waiting
            .iter()
            .take_while(|it| bytes_of(it) <= self.largest_bytes);
        let count = allowed.count().max(1);
        let messages: Vec<_> = waiting.drain(..count).collect();
        self.largest_bytes = self.largest_bytes.max(bytes_of(&messages[0]));
        let keys: Vec<_> = messages.iter().map(|it| it.routing_key.clone()).collect();
        let mut fates = self.publish(exchange, messages, deadline, when_blocked);
        end_at_refusal(&mut fates, &keys);
        fates
    }

    /// Sends all the messages in order, and then waits for the broker's answers.
    fn publish(
        &mut self,
        exchange: &ShortString,
        messages: Vec<Message<'_>>,
        deadline: Instant,
        when_blocked: WhenBlocked,
    ) -> Vec<Fate> {
        let id_of = |message: &Message<'_>| message.properties.message_id().clone();
        let ids: Vec<_> = messages.iter().map(id_of).collect();
        let answers = self.runtime.block_on(async {
            let mut publishes = Vec::with_capacity(messages.len());
            for message in messages {
                let mut publish = Box::pin(maybe_done(self.publish_one(exchange, message)));
                // The first poll is what puts a message in line.
                publish.as_mut().now_or_never();
                publishes.push(publish);
            }
            let all = async {
                for publish in &mut publishes {
                    publish.await;
                }
            };
            self.wait(all, deadline, when_blocked).await;
            let answers = publishes.iter_mut().map(|publish| {
                publish.as_mut().now_or_never();
                publish.as_mut().take_output()
            });
            answers.collect()
        });
        self.fates_of(&ids, answers)
    }

    async fn publish_one(
        &self,
        exchange: &ShortString,
        message: Message<'_>,
    ) -> lapin::Result<Confirmation> {
        let (key, payload, properties) = (message.routing_key, message.payload, message.properties);
        let channel = &self.channel;
        let written = channel.basic_publish(exchange.clone(), key, MANDATORY, payload, properties);
        written.await?.await
    }

    async fn wait(&self, work: impl Future, deadline: Instant, when_blocked: WhenBlocked) {
        let mut work = pin!(work);
        loop {
            let next_look = deadline.min(Instant::now() + BLOCK_CHECK_INTERVAL);
            let is_done = timeout_at(next_look.into(), &mut work).await.is_ok();
            let gives_up = when_blocked == WhenBlocked::GiveUp && self.is_blocked();
            if is_done || gives_up || next_look == deadline {
                return;
            }
        }
    }

    /// lapin hands each returned message to whichever confirm comes next, which is often another message's. So
    /// returns are matched by id. If there are returns and some confirm is missing, a return may be missing with it,
    /// and then no confirm proves that a queue has the message.
    fn fates_of(
        &mut self,
        ids: &[Option<ShortString>],
        answers: Vec<Option<lapin::Result<Confirmation>>>,
    ) -> Vec<Fate> {
        let mut returned = HashSet::new();
        let mut unanswered = None;
        let mut fates = Vec::with_capacity(answers.len());
        for answer in answers {
            let missing = match answer {
                Some(Ok(confirmation)) => {
                    fates.push(match confirmation.is_ack() {
                        true => Fate::Confirmed,
                        false => Fate::Nacked,
                    });
                    let message = confirmation.take_message();
                    returned.extend(message.map(|it| it.properties.message_id().clone()));
                    continue;
                }
                Some(Err(error)) => Fate::Broken(error),
                None if self.is_blocked() => Fate::Blocked,
                None => Fate::TimedOut,
            };
            // The first error is the cause. The later ones may say only that the channel is closed.
            fates.push(unanswered.get_or_insert(missing).clone());
        }
        self.is_settled &= unanswered.is_none();
        if returned.is_empty() {
            return fates;
        }
        for (fate, id) in fates.iter_mut().zip(ids) {
            match &unanswered {
                Some(missing) => *fate = missing.clone(),
                None if returned.contains(id) => *fate = Fate::Returned,
                None => {}
            }
        }
        fates
    }
}

impl Drop for Link {
    /// A broker logs a warning for a connection that ends with no goodbye.
    fn drop(&mut self) {
        if self.is_settled && !self.is_blocked() {
            let goodbye = self.connection.close(REPLY_SUCCESS, "done".into());
            let _ = run_until(&self.runtime, Instant::now() + CLOSING_TIME, goodbye);
        }
    }
}

/// Marks the message that the broker closed the channel over, if it is sure which, and leaves out those after it.
/// That is the only one without an answer, or the first whose topic the broker names.
fn end_at_refusal(fates: &mut Vec<Fate>, routing_keys: &[ShortString]) {
    let broken = fates.iter().enumerate().filter_map(|(n, fate)| match fate {
        Fate::Broken(error) => Some((n, error)),
        _ => None,
    });
    let is_sole = broken.clone().count() == 1;
    let mut refusals = broken.filter_map(|(n, error)| match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => Some((n, error)),
        _ => None,
    });
    let refusal = refusals.find(|(n, error)| {
        let topic = format!("access to topic '{}' in exchange", routing_keys[*n]);
        matches!(error.kind(), AMQPErrorKind::Soft(_))
            && (is_sole || error.get_message().as_str().contains(&topic))
    });
    if let Some((n, error)) = refusal {
        fates[n] = Fate::Refused(error.clone());
        fates.truncate(n + 1);
    }
}

fn run_until<T>(
    runtime: &Runtime,
    deadline: Instant,
    work: impl Future<Output = lapin::Result<T>>,
) -> lapin::Result<T> {
    let finished = runtime.block_on(async { timeout_at(deadline.into(), work).await });
    finished.map_err(io::Error::from)?
}

/// Adds TLS if the broker speaks it.
async fn secure(tcp: TcpStream, broker: &Broker) -> io::Result<Box<dyn Duplex>> {
    tcp.set_nodelay(true)?;
    tcp.set_nonblocking(true)?;
    let tcp = tokio::net::TcpStream::from_std(tcp)?;
    let Some(config) = &broker.tls else {
        return Ok(Box::new(tcp));
    };
    let name = match &broker.host {
        Host::Domain(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
        Host::Ipv4(address) => (*address).into(),
        Host::Ipv6(address) => (*address).into(),
    };
    let connector = TlsConnector::from(config.clone());
    Ok(Box::new(connector.connect(name, tcp).await?))
}
