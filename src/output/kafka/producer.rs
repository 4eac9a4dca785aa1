//! An idempotent producer. An event is delivered once the broker has acknowledged it.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Message, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, bindings};

use crate::config::{Secrets, Settings, setting};
use crate::error::Result;
use crate::event::{Event, Record};
use crate::expr::Expression;
use crate::output::{Class, Failure, NewOutput, Opening, Outcome, Outcomes, Output};

/// With other values for these, a delivery report would not come, or would not mean that the
/// broker has the message.
const FIXED_PROPERTIES: [&str; 5] = [
    "enable.idempotence",
    "acks",
    "request.required.acks",
    "transactional.id",
    "delivery.report.only.error",
];
/// A property with one of these in its name holds a secret.
const SECRET_WORDS: [&str; 4] = ["password", "secret", "key.pem", "oauthbearer.config"];
/// The most that the client allows. Its default would refuse messages that the broker takes.
const MAX_MESSAGE_BYTES: &str = "1000000000";
/// The broker's errors that no one message can cause.
const BROKER_FAULTS: [RDKafkaErrorCode; 16] = [
    RDKafkaErrorCode::BrokerNotAvailable,
    RDKafkaErrorCode::ClusterAuthorizationFailed,
    RDKafkaErrorCode::InvalidProducerEpoch,
    RDKafkaErrorCode::InvalidTopic,
    RDKafkaErrorCode::KafkaStorageError,
    RDKafkaErrorCode::LeaderNotAvailable,
    RDKafkaErrorCode::NetworkException,
    RDKafkaErrorCode::NotEnoughReplicas,
    RDKafkaErrorCode::NotLeaderForPartition,
    RDKafkaErrorCode::OutOfOrderSequenceNumber,
    RDKafkaErrorCode::SaslAuthenticationFailed,
    RDKafkaErrorCode::TopicAuthorizationFailed,
    RDKafkaErrorCode::UnknownProducerId,
    RDKafkaErrorCode::UnknownTopicOrPartition,
    RDKafkaErrorCode::UnsupportedCompressionType,
    RDKafkaErrorCode::UnsupportedVersion,
];
const POLL: Duration = Duration::from_millis(2);

pub fn open(opening: &mut Opening<'_>) -> Result<NewOutput> {
    let settings = Arc::new(KafkaSettings::new(
        opening.address,
        opening.settings,
        &mut opening.secrets,
    )?);
    Ok(Box::new(move || {
        Box::new(Kafka {
            settings: settings.clone(),
            producer: None,
        })
    }))
}

struct KafkaSettings {
    client: ClientConfig,
    topic: String,
    timeout: Duration,
    key_label: Option<String>,
    queue: String,
    /// The key of an event without that label, because Kafka keeps order only within a partition.
    order_key: Option<Expression>,
    /// The key of an event that has neither. A queue that keeps any order has one.
    default_key: Option<String>,
}

impl KafkaSettings {
    fn new(address: &str, settings: &Settings, secrets: &mut Secrets) -> Result<Self> {
        let Some((brokers, topic)) = split_address(address) else {
            return Err(settings
                .bad(
                    &setting::TO,
                    "write it like kafka://HOST:9092,HOST:9092/TOPIC",
                )
                .hint("a login goes in kafka_properties"));
        };
        let mut default_key = None;
        if settings.policy.is_sequential() || settings.has(&setting::ORDER_KEY) {
            default_key = Some(settings.queue.to_string());
        }
        Ok(Self {
            client: client_config(brokers, settings, secrets)?,
            topic: topic.to_owned(),
            timeout: settings
                .timeout()
                .min(Duration::from_millis(i32::MAX as u64)),
            key_label: settings.get(&setting::KAFKA_KEY).cloned(),
            queue: settings.queue.to_string(),
            order_key: settings.expression(&setting::ORDER_KEY)?,
            default_key,
        })
    }

    /// An event on which `order_key` fails never reaches an output.
    fn key_of<'a>(&'a self, event: &'a Event) -> Option<Cow<'a, str>> {
        let label = self.key_label.as_ref();
        if let Some(value) = label.and_then(|label| event.meta.labels.get(label)) {
            return Some(value.into());
        }
        if let Some(order_key) = &self.order_key
            && let Ok(Some(key)) = order_key.borrowed_text(Record::of(&self.queue, event))
        {
            return Some(key);
        }
        self.default_key.as_ref().map(Cow::from)
    }
}

/// The brokers and the topic of `//BROKERS/TOPIC`.
fn split_address(address: &str) -> Option<(&str, &str)> {
    let (brokers, topic) = address.strip_prefix("//")?.split_once('/')?;
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let is_topic = !topic.is_empty() && topic.chars().all(is_allowed);
    if brokers.is_empty() || brokers.contains('@') || !is_topic {
        return None;
    }
    Some((brokers, topic))
}

fn client_config(
    brokers: &str,
    settings: &Settings,
    secrets: &mut Secrets,
) -> Result<ClientConfig> {
    let timeout_ms = settings.timeout().as_millis().clamp(2, i32::MAX as u128);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers);
    config.set("enable.idempotence", "true");
    config.set("client.id", "spool");
    config.set("message.timeout.ms", timeout_ms.to_string());
    // The client is given a whole batch at once, so waiting for more messages gains nothing.
    config.set("linger.ms", "1");
    config.set("message.max.bytes", MAX_MESSAGE_BYTES);
    for (name, value) in settings
        .get(&setting::KAFKA_PROPERTIES)
        .into_iter()
        .flatten()
    {
        if FIXED_PROPERTIES.contains(&name.trim_start_matches("topic.")) {
            let problem = format!("{name} cannot be changed, or events could be lost");
            return Err(settings.bad(&setting::KAFKA_PROPERTIES, problem));
        }
        let value = settings.expand(&setting::KAFKA_PROPERTIES, &value.0, secrets)?;
        if SECRET_WORDS.iter().any(|word| name.contains(word)) {
            secrets.add(&value);
        }
        config.set(name, value);
    }
    match config.create_native_config() {
        Ok(_) => Ok(config),
        Err(KafkaError::ClientConfig(_, problem, ..)) => {
            Err(settings.bad(&setting::KAFKA_PROPERTIES, secrets.hide(&problem)))
        }
        Err(_) => Err(settings.bad(
            &setting::KAFKA_PROPERTIES,
            "a name or a value has a NUL in it",
        )),
    }
}

/// What the client has reported about one batch.
#[derive(Default)]
struct Reports {
    /// One for each event of the batch.
    outcomes: Vec<Outcome>,
    outstanding: usize,
    /// The last error of any connection. A message's own report says only that it timed out.
    connection_error: Option<String>,
}

/// Receives the client's callbacks.
#[derive(Default)]
struct Callbacks(Mutex<Reports>);

impl Callbacks {
    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.reports().connection_error = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Callbacks {
    /// The event's index in its batch.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, index: usize) {
        let outcome = match result {
            Ok(_) => Outcome::Delivered,
            Err((error, message)) => Outcome::Failed(failure(error, Some(message))),
        };
        let mut reports = self.reports();
        reports.outcomes[index] = outcome;
        reports.outstanding -= 1;
    }
}

/// `message` is `None` if the client did not accept it.
fn failure(error: &KafkaError, message: Option<&BorrowedMessage<'_>>) -> Failure {
    use RDKafkaErrorCode::{
        Fail, InvalidDifferentRecord, InvalidRecord, MessageBatchTooLarge, MessageSizeTooLarge,
    };
    let code = error.rdkafka_error_code().unwrap_or(Fail);
    let failure = |class| Failure::new(class, format!("kafka:{code:?}"), error.to_string());
    match code {
        // The topic may be refusing every message.
        InvalidRecord if message.is_some_and(|message| message.key().is_none()) => {
            let cure = "the message has no key, which a compacted topic needs; see kafka_key";
            failure(Class::Unexplained).because([cure.to_owned()])
        }
        MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord => failure(Class::Rejected),
        // It was refused together with another message, which is the invalid one.
        InvalidDifferentRecord => failure(Class::Unexplained),
        _ if message.is_some_and(may_be_stored) => failure(Class::InDoubt),
        _ if is_clients_own(code) || BROKER_FAULTS.contains(&code) => failure(Class::Unavailable),
        _ => failure(Class::Unexplained),
    }
}

/// The client numbers its own errors, such as a timeout or a failed login, below those of the protocol.
fn is_clients_own(code: RDKafkaErrorCode) -> bool {
    (code as i32) < (RDKafkaErrorCode::Unknown as i32)
}

fn may_be_stored(message: &BorrowedMessage<'_>) -> bool {
    // SAFETY: the message is alive while it is borrowed, and the call only reads it.
    let status = unsafe { bindings::rd_kafka_message_status(message.ptr()) };
    status != bindings::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED
}

struct Kafka {
    settings: Arc<KafkaSettings>,
    producer: Option<BaseProducer<Callbacks>>,
}

impl Kafka {
    fn take_producer(&mut self) -> Result<BaseProducer<Callbacks>, Failure> {
        if let Some(producer) = self.producer.take() {
            return Ok(producer);
        }
        let created = self
            .settings
            .client
            .create_with_context(Callbacks::default());
        created.map_err(|why| Failure::new(Class::Unavailable, "kafka:client", why.to_string()))
    }

    fn produce(
        &self,
        producer: &BaseProducer<Callbacks>,
        batch: &[&Event],
        stored: &[&Event],
    ) -> Reports {
        let callbacks = producer.context();
        *callbacks.reports() = Reports {
            outcomes: vec![Outcome::NotAttempted; batch.len()],
            ..Reports::default()
        };
        for (index, event) in batch.iter().enumerate() {
            let headers = OwnedHeaders::new().insert(Header {
                key: "spool_id",
                value: Some(&event.meta.id.to_string()),
            });
            let key = self.settings.key_of(stored[index]);
            let mut record = BaseRecord::with_opaque_to(&self.settings.topic, index)
                .payload(&event.payload[..])
                .headers(headers);
            record.key = key.as_deref();
            match producer.send(record) {
                Ok(()) => callbacks.reports().outstanding += 1,
                // The rest go in the next request.
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _))
                    if index > 0 =>
                {
                    break;
                }
                Err((error, _)) => {
                    callbacks.reports().outcomes[index] = Outcome::Failed(failure(&error, None));
                }
            }
        }
        // Each message is reported by `message.timeout.ms` at the latest.
        while callbacks.reports().outstanding > 0 {
            producer.poll(POLL);
        }
        std::mem::take(&mut callbacks.reports())
    }
}

impl Output for Kafka {
    fn send(&mut self, batch: &[&Event]) -> Outcomes {
        self.send_transformed(batch, batch)
    }

    fn send_transformed(&mut self, batch: &[&Event], stored: &[&Event]) -> Outcomes {
        let producer = match self.take_producer() {
            Ok(producer) => producer,
            Err(failure) => return failure.into(),
        };
        let reports = self.produce(&producer, batch, stored);
        // After a fatal error a producer refuses everything.
        if producer.client().fatal_error().is_none() {
            self.producer = Some(producer);
        }
        reports.into_outcomes()
    }

    /// The topic is not asked for by name, since a broker may then create it.
    fn reach(&mut self) -> Result<(), Failure> {
        let producer = self.take_producer()?;
        let Err(error) = producer
            .client()
            .fetch_metadata(None, self.settings.timeout)
        else {
            return Ok(());
        };
        producer.poll(POLL);
        let cause = producer.context().reports().connection_error.take();
        Err(failure(&error, None).because(cause))
    }
}

/// Whether the failure may be the fault of one message.
fn is_refusal(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Failed(failure)
        if matches!(failure.class, Class::Rejected | Class::Unexplained))
}

impl Reports {
    /// A broker refuses a partition's messages together, and they need not be neighbours in the
    /// batch. So a refusal is reported for a single event only if no other was refused.
    fn into_outcomes(self) -> Outcomes {
        let refused = self.outcomes.iter().filter(|outcome| is_refusal(outcome));
        let are_several_refused = refused.count() > 1;
        let mut runs = Vec::new();
        for run in self
            .outcomes
            .chunk_by(|a, b| a == b || (is_refusal(a) && is_refusal(b)))
        {
            let outcome = match run[0].clone() {
                outcome if is_refusal(&outcome) && run.len() == 1 && are_several_refused => {
                    Outcome::NotAttempted
                }
                Outcome::Failed(failure) if !is_refusal(&run[0]) => {
                    Outcome::Failed(failure.because(self.connection_error.clone()))
                }
                outcome => outcome,
            };
            runs.push((run.len(), outcome));
        }
        Outcomes::Runs(runs)
    }
}
