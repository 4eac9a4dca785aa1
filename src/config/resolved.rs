//! The settings that the queue and the scheduler use, with their defaults filled in.

use std::time::Duration;

use super::declaration::Setting;
use super::layer::Layer;
use super::order::order_key;
use super::rules::Rule;
use super::setting;
use super::values::{Delays, InDoubt, OnOutage, OnReject, Ordering, Period, QueueName, WhenFull};
use crate::event::{Meta, Time};

/// Which earlier events an event may not overtake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Free,
    /// Those with the same key.
    Keyed,
    Sequential,
}

/// How events are sent, and what is done when that fails.
#[derive(Clone)]
pub struct Policy {
    pub order: Order,
    /// Whether a later event replaces an earlier one at the output, and nobody has said how to keep their order. Every
    /// dead letter then blocks its key for good, since to replay it after a later event would bring an old state back.
    pub guards_replacing: bool,
    pub concurrency: usize,
    pub batch_bytes: usize,
    /// Events a second.
    pub rate: Option<f64>,
    /// 0 is unlimited.
    pub max_tries: u32,
    retry_delay: Delays,
    pub pause_after_rejects: Option<u32>,
    pub on_reject: OnReject,
    pub in_doubt: InDoubt,
    pub on_outage: OnOutage,
    pub expire_after: Option<Duration>,
    pub rules: Vec<Rule>,
}

impl Policy {
    pub(super) fn of(layer: &Layer) -> Self {
        let order = match layer.value(&setting::ORDERING) {
            Ordering::Sequential => Order::Sequential,
            Ordering::Continuous if order_key(layer).is_some() => Order::Keyed,
            Ordering::Continuous => Order::Free,
        };
        let pause_after_rejects = layer.get(&setting::PAUSE_AFTER_REJECTS).copied();
        Self {
            order,
            guards_replacing: order == Order::Keyed && !layer.has(&setting::ORDER_KEY),
            concurrency: layer.value(&setting::CONCURRENCY).get() as usize,
            batch_bytes: layer.value(&setting::BATCH_BYTES).0 as usize,
            rate: layer.get(&setting::RATE).copied(),
            max_tries: layer.value(&setting::MAX_TRIES),
            retry_delay: layer.value(&setting::RETRY_DELAY),
            pause_after_rejects: pause_after_rejects.filter(|most| *most > 0),
            on_reject: layer.value(&setting::ON_REJECT),
            in_doubt: layer.value(&setting::IN_DOUBT),
            on_outage: layer.value(&setting::ON_OUTAGE),
            expire_after: duration(layer, &setting::EXPIRE_AFTER),
            rules: layer.list(&setting::RULES).to_vec(),
        }
    }

    pub fn is_sequential(&self) -> bool {
        self.order == Order::Sequential
    }

    /// Whether some events must not overtake others.
    pub fn keeps_order(&self) -> bool {
        self.order != Order::Free
    }

    /// When a dead letter died, if it keeps later events waiting.
    pub fn blocking_death(&self, letter: &Meta) -> Option<Time> {
        let fault = letter.error.as_ref()?;
        (self.guards_replacing || letter.died_blocking()).then_some(fault.at)
    }

    /// Events that have waited since before this have expired.
    pub fn expiry_cutoff(&self, now: Time) -> Option<Time> {
        self.expire_after.map(|after| now.minus(after))
    }

    pub fn may_retry_for_ever(&self) -> bool {
        self.max_tries == 0 || self.rules.iter().any(|rule| rule.max_tries == Some(0))
    }

    /// The wait after a try that had this many before it. `rule` may have delays of its own.
    pub fn retry_delay(&self, rule: Option<&Rule>, earlier_tries: u32) -> Duration {
        let own = rule.and_then(|rule| rule.retry_delay.as_ref());
        own.unwrap_or(&self.retry_delay).after(earlier_tries)
    }
}

/// What a queue takes, and how it keeps that.
#[derive(Clone)]
pub struct Storage {
    pub max_event_bytes: usize,
    pub dedup_window: Duration,
    pub max_bytes: Option<u64>,
    pub when_full: WhenFull,
    pub compress: bool,
    pub keep_delivered: Option<Duration>,
    pub transaction_log: Option<QueueName>,
    pub segment_bytes: u64,
    pub dlq_segment_bytes: u64,
}

impl Storage {
    pub(super) fn of(layer: &Layer) -> Self {
        Self {
            max_event_bytes: layer.value(&setting::MAX_EVENT_SIZE).0 as usize,
            dedup_window: layer.value(&setting::DEDUP_WINDOW).0,
            max_bytes: layer.get(&setting::MAX_SIZE).map(|size| size.0),
            when_full: layer.value(&setting::WHEN_FULL),
            compress: layer.is_on(&setting::COMPRESS),
            keep_delivered: duration(layer, &setting::KEEP_DELIVERED),
            transaction_log: layer.get(&setting::TRANSACTION_LOG).cloned(),
            segment_bytes: layer.value(&setting::SEGMENT_SIZE).0,
            dlq_segment_bytes: layer.value(&setting::DLQ_SEGMENT_SIZE).0,
        }
    }
}

fn duration(layer: &Layer, key: &Setting<Period>) -> Option<Duration> {
    layer.get(key).map(|period| period.0)
}
