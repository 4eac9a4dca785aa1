//! A persistent message for each event, which is delivered once a queue has it and the broker has confirmed that.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::{AMQPError, AMQPErrorKind, AMQPSoftError};
use lapin::types::{FieldTable, ShortString};
use lapin::{Channel, ExchangeKind};

use super::broker::Broker;
use super::link::{Fate, Link};
use super::message::Message;
use crate::config::{InDoubt, Key, Settings, setting};
use crate::error::Result;
use crate::event::Event;
use crate::expr::{Escape, Template};
use crate::net::connect::Resolver;
use crate::net::tls;
use crate::output::{
    Class, Failure, NewOutput, Opening, Outcome, Outcomes, Output, Preview, Request,
    SettingTemplate,
};

/// A longer `timeout` could overflow the clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

pub fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let settings = opening.settings;
    let exchange = settings.text(&setting::AMQP_EXCHANGE).unwrap_or_default();
    if !Template::parse(exchange).is_ok_and(|it| it.is_literal()) {
        let problem = "it cannot have a template, as amqp_routing_key can";
        return Err(settings.bad(&setting::AMQP_EXCHANGE, problem));
    }
    let target = Arc::new(Target {
        broker: Broker::new(opening.to, settings, &mut opening.secrets)?,
        exchange: short(exchange, &setting::AMQP_EXCHANGE, settings)?,
        routing_key: RoutingKey::of(settings)?,
        timeout: settings.timeout().min(MAX_TIMEOUT),
        holds_doubt: settings.policy.in_doubt == InDoubt::Hold,
    });
    Ok(Box::new(move || {
        Box::new(Publisher {
            target: target.clone(),
            resolver: Resolver::default(),
            link: None,
        })
    }))
}

fn short(text: &str, key: Key, settings: &Settings) -> Result<ShortString> {
    ShortString::try_new(text).map_err(|_| settings.bad(key, "it may be at most 255 bytes"))
}

enum RoutingKey {
    Fixed(ShortString),
    OfEvent(SettingTemplate),
}

impl RoutingKey {
    fn of(settings: &Settings) -> Result<Self> {
        let key: Key = &setting::AMQP_ROUTING_KEY;
        let text = settings.text(&setting::AMQP_ROUTING_KEY);
        let template = Template::parse(text.unwrap_or(settings.queue.as_str()))
            .map_err(|error| settings.locate(key, error))?;
        if template.is_literal() {
            return Ok(Self::Fixed(short(template.prefix(), key, settings)?));
        }
        let template = SettingTemplate::new(key, template, Escape::Verbatim, settings);
        Ok(Self::OfEvent(template))
    }
}

struct Target {
    broker: Broker,
    /// Empty for the default exchange, which takes a routing key as a queue's name.
    exchange: ShortString,
    routing_key: RoutingKey,
    timeout: Duration,
    holds_doubt: bool,
}

impl Target {
    fn message<'a>(&self, event: &'a Event, stored: &Event) -> Result<Message<'a>, Failure> {
        let routing_key = match &self.routing_key {
            RoutingKey::Fixed(key) => key.to_string(),
            RoutingKey::OfEvent(template) => template.render(stored)?,
        };
        Message::of(event, routing_key)
    }

    /// The one queue that every message goes to, if the settings say so.
    fn only_queue(&self) -> Option<&ShortString> {
        match &self.routing_key {
            RoutingKey::Fixed(name) if self.exchange.as_str().is_empty() => Some(name),
            _ => None,
        }
    }

    fn outcome_of(&self, fate: &Fate) -> Outcome {
        Outcome::Failed(match fate {
            Fate::Confirmed => return Outcome::Delivered,
            Fate::Returned => match self.only_queue() {
                Some(name) => {
                    let what = format!("the broker has no queue named {name}");
                    Failure::new(Class::Unavailable, "amqp:312", what)
                }
                None => Failure::new(Class::Unexplained, "amqp:312", "no queue takes the message"),
            },
            Fate::Nacked => {
                let what =
                    "the broker refused the message, as it does when a queue is full or down";
                Failure::new(Class::Unavailable, "amqp:nack", what)
            }
            // The broker may store what it has been sent once it reads again.
            Fate::Blocked if self.holds_doubt => blocked(Class::BadGateway),
            Fate::Blocked => blocked(Class::Unavailable),
            Fate::TimedOut => {
                Failure::timed_out(Class::InDoubt, "the broker did not confirm in time")
            }
            Fate::Refused(error) => refusal(self.class_of(error), error),
            Fate::Broken(error) => match error.kind() {
                lapin::ErrorKind::ProtocolError(error) => refusal(Class::InDoubt, error),
                _ => Failure::new(Class::InDoubt, "net:closed", "the connection ended")
                    .because([error.to_string()]),
            },
        })
    }

    /// Of the reason that the broker gave for closing the channel over one message.
    fn class_of(&self, error: &AMQPError) -> Class {
        let has_own_keys = matches!(self.routing_key, RoutingKey::OfEvent(_));
        match error.kind() {
            // A message is over `max_message_size`.
            AMQPErrorKind::Soft(AMQPSoftError::PRECONDITIONFAILED) => Class::Rejected,
            // A user may be allowed some topics and not others.
            AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED) if has_own_keys => Class::Unexplained,
            _ => Class::Unavailable,
        }
    }

    /// `fates` are for the first of the events that have no `rejections`.
    fn outcomes(&self, rejections: Vec<Option<Failure>>, fates: &[Fate]) -> Outcomes {
        let have_any_passed = fates.iter().any(|fate| matches!(fate, Fate::Confirmed));
        let mut fates = fates.iter();
        let mut runs: Vec<(usize, Outcome)> = Vec::new();
        let mut is_last_shared = false;
        for rejection in rejections {
            // Events that share a run share a failure, and are sent apart to find whose it is.
            let (outcome, is_shared) = match rejection {
                Some(failure) => (Outcome::Failed(failure), false),
                None => match fates.next() {
                    Some(fate @ Fate::Returned) => (self.outcome_of(fate), !have_any_passed),
                    Some(fate) => (self.outcome_of(fate), true),
                    None => (Outcome::NotAttempted, true),
                },
            };
            match runs.last_mut() {
                Some((count, last)) if is_shared && is_last_shared && *last == outcome => {
                    *count += 1
                }
                _ => runs.push((1, outcome)),
            }
            is_last_shared = is_shared;
        }
        Outcomes::Runs(runs)
    }
}

fn blocked(class: Class) -> Failure {
    let what = "the broker blocks publishers, as it does when it is short of memory or disk";
    Failure::new(class, "amqp:blocked", what)
}

fn refusal(class: Class, error: &AMQPError) -> Failure {
    let code = format!("amqp:{}", error.get_id());
    Failure::new(class, code, error.get_message().as_str())
}

/// Every such failure is an outage, since no message has been sent.
fn unreachable(error: &lapin::Error) -> Failure {
    let failure = |code, what| Failure::new(Class::Unavailable, code, what);
    let why = match error.kind() {
        lapin::ErrorKind::ProtocolError(error) => return refusal(Class::Unavailable, error),
        lapin::ErrorKind::ParsingError(_) => {
            let what = "what the server sent is not AMQP; is that the right port and scheme?";
            return failure("net:connect", what);
        }
        lapin::ErrorKind::IOError(why) => why,
        _ => return failure("net:connect", "cannot connect").because([error.to_string()]),
    };
    match tls::explain(&**why, "ca_file") {
        Some(words) => failure("net:tls", "TLS failed").because([words]),
        None if why.kind() == ErrorKind::TimedOut => {
            Failure::timed_out(Class::Unavailable, "cannot connect in time")
        }
        None => failure("net:connect", "cannot connect").because([why.to_string()]),
    }
}

struct Publisher {
    target: Arc<Target>,
    resolver: Resolver,
    link: Option<Link>,
}

impl Publisher {
    fn connect(&mut self, deadline: Instant) -> Result<Link, Failure> {
        Link::open(&self.target.broker, &mut self.resolver, deadline)
            .map_err(|error| unreachable(&error))
    }

    /// The fates of the first of the messages, if not of all.
    fn publish(&mut self, mut messages: Vec<Message<'_>>) -> Result<Vec<Fate>, Failure> {
        let target = self.target.clone();
        let deadline = Instant::now() + target.timeout;
        let mut fates = Vec::new();
        let mut link = match self.link.take().filter(Link::is_usable) {
            Some(link) if link.is_blocked() => {
                self.link = Some(link);
                return Err(blocked(Class::Unavailable));
            }
            Some(link) => link,
            None => self.connect(deadline)?,
        };
        let mut round_deadline = deadline;
        loop {
            fates.extend(link.publish_next(&target.exchange, &mut messages, round_deadline));
            let now = Instant::now();
            if messages.is_empty() || !link.is_usable() || now >= deadline {
                break;
            }
            // No message is left in doubt because earlier ones have used up its time.
            round_deadline = now + target.timeout;
        }
        self.link = Some(link).filter(Link::is_usable);
        Ok(fates)
    }
}

impl Output for Publisher {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        let mut messages = Vec::with_capacity(batch.len());
        let mut rejections = Vec::with_capacity(batch.len());
        for (event, stored) in batch.iter().zip(stored) {
            match self.target.message(event, stored) {
                Ok(message) => {
                    messages.push(message);
                    rejections.push(None);
                }
                // It goes with the next batch, so that it cannot part the events that the broker fails together.
                Err(_) if !messages.is_empty() => break,
                Err(failure) => rejections.push(Some(failure)),
            }
        }
        if messages.is_empty() {
            return self.target.outcomes(rejections, &[]);
        }
        match self.publish(messages) {
            Ok(fates) => self.target.outcomes(rejections, &fates),
            Err(failure) => failure.into(),
        }
    }

    fn preview(&mut self, batch: &[&Event], stored: &[&Event]) -> Vec<Preview> {
        let exchange = self.target.exchange.as_str();
        let describe = |message: Message<'_>| Request {
            head: vec![format!(
                "publish to the exchange {exchange:?} with the routing key {:?}",
                message.routing_key.as_str()
            )],
            body: message.payload.to_vec(),
        };
        let preview = |(event, stored): (&&Event, &&Event)| {
            Preview::of(&[event], self.target.message(event, stored).map(describe))
        };
        batch.iter().zip(stored).map(preview).collect()
    }

    /// A passive declaration only asks whether the exchange or the queue exists.
    fn reach(&mut self) -> Result<(), Failure> {
        let deadline = Instant::now() + self.target.timeout;
        let link = self.connect(deadline)?;
        let (exchange, queue) = (self.target.exchange.clone(), self.target.only_queue());
        let asked = link.ask(deadline, async |channel: &Channel| {
            let arguments = FieldTable::default();
            if let Some(queue) = queue {
                let options = QueueDeclareOptions {
                    passive: true,
                    ..QueueDeclareOptions::default()
                };
                channel
                    .queue_declare(queue.clone(), options, arguments)
                    .await?;
            } else if !exchange.as_str().is_empty() {
                let options = ExchangeDeclareOptions {
                    passive: true,
                    ..ExchangeDeclareOptions::default()
                };
                let kind = ExchangeKind::Direct;
                channel
                    .exchange_declare(exchange, kind, options, arguments)
                    .await?;
            }
            Ok(())
        });
        match asked {
            // A user who may publish need not be allowed to ask.
            Err(error) if !is_access_refused(&error) => Err(unreachable(&error)),
            _ => Ok(()),
        }
    }
}

fn is_access_refused(error: &lapin::Error) -> bool {
    matches!(error.kind(), lapin::ErrorKind::ProtocolError(error)
        if *error.kind() == AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED))
}
