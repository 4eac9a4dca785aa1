//! `kafka://BROKERS/TOPIC`: an idempotent producer, and delivery only on the broker's word.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, bindings};

use super::{Class, Failure, Output, Sent};
use crate::config::{Secrets, Settings};
use crate::error::Result;
use crate::event::Event;

/// With other values for these, a delivery report would not come, or would not mean that the broker has the message.
const FIXED: [&str; 5] = [
    "enable.idempotence",
    "acks",
    "request.required.acks",
    "transactional.id",
    "delivery.report.only.error",
];
const POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Heard {
    /// For each message of the batch, once it is known.
    outcomes: Vec<Option<Sent>>,
    outstanding: usize,
    /// What the client last said of its connections. A message only ever says that it timed out.
    trouble: Option<String>,
}

#[derive(Default)]
struct Reports(Mutex<Heard>);

impl Reports {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.heard().trouble = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, place: usize) {
        let outcome = result.as_ref().map_or_else(
            |(error, message)| {
                // SAFETY: the message is alive for as long as this callback, and the call only reads it.
                let status = unsafe { bindings::rd_kafka_message_status(message.ptr()) };
                Sent::Failed(failure(
                    error,
                    status != bindings::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED,
                ))
            },
            |_| Sent::Delivered,
        );
        let mut heard = self.heard();
        heard.outcomes[place] = Some(outcome);
        heard.outstanding -= 1;
    }
}

fn failure(error: &KafkaError, may_be_stored: bool) -> Failure {
    use RDKafkaErrorCode::{InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge};
    let code = error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail);
    let class = match code {
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord => Class::Rejected,
        _ if may_be_stored => Class::InDoubt,
        _ => Class::Unavailable,
    };
    Failure::new(class, format!("kafka:{code:?}"), error.to_string())
}

pub struct Kafka {
    config: ClientConfig,
    topic: String,
    key_label: Option<String>,
    /// The key of an event without that label. In a sequential queue there is one, as order holds only within a partition.
    default_key: Option<String>,
    producer: Option<BaseProducer<Reports>>,
}

impl Kafka {
    pub fn new(address: &str, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        let is_topic = |topic: &str| {
            !topic.is_empty()
                && topic
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let parts = address
            .strip_prefix("//")
            .and_then(|rest| rest.split_once('/'));
        let (brokers, topic) = parts
            .filter(|(brokers, topic)| {
                !brokers.is_empty() && !brokers.contains('@') && is_topic(topic)
            })
            .ok_or_else(|| {
                settings
                    .bad("to", "write it like kafka://HOST:9092,HOST:9092/TOPIC")
                    .hint("a login goes in kafka_properties")
            })?;
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", brokers)
            .set("enable.idempotence", "true")
            .set("client.id", "spool");
        config.set(
            "message.timeout.ms",
            settings
                .timeout()
                .as_millis()
                .clamp(2, i32::MAX as u128)
                .to_string(),
        );
        // The batch is whole before the first message is given to the client, so waiting for more gains nothing.
        config.set("linger.ms", "1");
        for (name, value) in settings.kafka_properties.iter().flatten() {
            if FIXED.contains(&name.trim_start_matches("topic.")) {
                return Err(settings.bad(
                    "kafka_properties",
                    format!("{name} cannot be changed, or events could be lost"),
                ));
            }
            let value = settings.expand("kafka_properties", &value.0, secrets)?;
            if ["password", "secret", "key.pem", "oauthbearer.config"]
                .iter()
                .any(|word| name.contains(word))
            {
                secrets.add(&value);
            }
            config.set(name, value);
        }
        config.create_native_config().map_err(|why| match why {
            KafkaError::ClientConfig(_, problem, ..) => {
                settings.bad("kafka_properties", secrets.hide(&problem))
            }
            _ => settings.bad("kafka_properties", "a name or a value has a NUL in it"),
        })?;
        let default_key = settings.is_sequential().then(|| settings.queue.to_string());
        Ok(Self {
            config,
            topic: topic.to_owned(),
            key_label: settings.kafka_key.clone(),
            default_key,
            producer: None,
        })
    }

    fn produce(&self, producer: &BaseProducer<Reports>, batch: &[&Event]) -> Heard {
        let reports = producer.context();
        *reports.heard() = Heard {
            outcomes: vec![None; batch.len()],
            ..Heard::default()
        };
        for (place, event) in batch.iter().enumerate() {
            let headers = OwnedHeaders::new().insert(Header {
                key: "spool_id",
                value: Some(&event.meta.id.to_string()),
            });
            let mut record = BaseRecord::with_opaque_to(&self.topic, place)
                .payload(&event.payload[..])
                .headers(headers);
            record.key = self
                .key_label
                .as_ref()
                .and_then(|label| event.meta.labels.get(label))
                .or(self.default_key.as_ref());
            match producer.send(record) {
                Ok(()) => reports.heard().outstanding += 1,
                // The rest go in the next request.
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _))
                    if place > 0 =>
                {
                    break;
                }
                Err((error, _)) => {
                    reports.heard().outcomes[place] = Some(Sent::Failed(failure(&error, false)))
                }
            }
        }
        // Each message is reported by `message.timeout.ms` at the latest.
        while reports.heard().outstanding > 0 {
            producer.poll(POLL);
        }
        std::mem::take(&mut reports.heard())
    }
}

impl Output for Kafka {
    fn send(&mut self, batch: &[&Event]) -> Sent {
        let producer = match self
            .producer
            .take()
            .map_or_else(|| self.config.create_with_context(Reports::default()), Ok)
        {
            Ok(producer) => producer,
            Err(why) => {
                return Sent::Failed(Failure::new(
                    Class::Unavailable,
                    "kafka:client",
                    why.to_string(),
                ));
            }
        };
        let Heard {
            outcomes, trouble, ..
        } = self.produce(&producer, batch);
        // After a fatal error a producer refuses everything.
        self.producer = producer
            .client()
            .fatal_error()
            .is_none()
            .then_some(producer);
        let part = |run: &[Option<Sent>]| match run[0].clone() {
            Some(Sent::Failed(failure)) if failure.class != Class::Rejected => (
                run.len(),
                Some(Sent::Failed(failure.because(trouble.clone()))),
            ),
            // A broker refuses a partition's messages together, so one is blamed only when it has been sent alone.
            Some(Sent::Failed(_)) if run.len() == 1 && batch.len() > 1 => (1, None),
            other => (run.len(), other),
        };
        Sent::Parts(outcomes.chunk_by(|a, b| a == b).map(part).collect())
    }
}

pub fn open(address: &str, settings: &Settings, secrets: &mut Secrets) -> Result<super::NewOutput> {
    let address = address.to_owned();
    super::rebuilt_each_time(settings, secrets, move |settings, secrets| {
        Kafka::new(&address, settings, secrets)
    })
}
