//! What a seed chooses before the simulation begins.

use std::time::Duration;

use fastrand::Rng;

use super::endpoint::Manner;
use crate::proofs::model::id;

/// The queue that has `copy_to`, in the scenarios that have one.
pub const SOURCE: &str = "source";
/// The name of the output of `failover`.
pub const STANDBY: &str = "standby";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Continuous,
    Sequential,
    TwoKeys,
    SixteenKeys,
}

impl Ordering {
    pub fn is_keyed(self) -> bool {
        matches!(self, Self::TwoKeys | Self::SixteenKeys)
    }

    /// Events with the same key keep their order. `None` if this one keeps its order with no other.
    pub fn key_of(self, n: u32) -> Option<u8> {
        let last_digit = id(n).0[15] % 16;
        match self {
            Self::Continuous => None,
            Self::Sequential => Some(0),
            Self::TwoKeys => Some(u8::from(last_digit < 8)),
            Self::SixteenKeys => Some(last_digit),
        }
    }

    fn setting(self) -> &'static str {
        match self {
            Self::Continuous => "ordering = 'continuous'",
            Self::Sequential => "ordering = 'sequential'",
            Self::TwoKeys => "order_key = '.id[-1:] < \"8\"'",
            Self::SixteenKeys => "order_key = '.id[-1:]'",
        }
    }
}

#[derive(Clone, Debug)]
pub struct QueuePlan {
    pub name: String,
    pub ordering: Ordering,
    pub holds_doubt: bool,
    pub batch: usize,
    pub concurrency: usize,
    pub max_tries: u32,
    /// The longest of its growing waits.
    pub retry_delay: Duration,
    pub compresses: bool,
    pub keeps_delivered: bool,
    /// Whether it has an output to fail over to. The two are replicas, which know what each other has taken.
    pub has_standby: bool,
    pub manner: Manner,
    /// Of a hundred events, how many draw a rejection, and how many an unexplained failure.
    pub rejected_percent: u32,
    pub poison_percent: u32,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub follows: bool,
    pub budget_bytes: usize,
    /// Whether events reach the queues through `SOURCE`.
    pub copies: bool,
    pub queues: Vec<QueuePlan>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl QueuePlan {
    fn choose(number: usize, rng: &mut Rng) -> Self {
        use Ordering::{Continuous, Sequential, SixteenKeys, TwoKeys};
        let orderings = [Continuous, Continuous, Sequential, TwoKeys, SixteenKeys];
        let ordering = one_of(rng, &orderings);
        let is_sequential = ordering == Sequential;
        Self {
            name: format!("q{number}"),
            ordering,
            holds_doubt: rng.u8(..3) == 0,
            batch: one_of(rng, &[1, 3, 8]),
            concurrency: if is_sequential {
                1
            } else {
                one_of(rng, &[1, 4])
            },
            max_tries: one_of(rng, &[1, 2, 3]),
            retry_delay: Duration::from_secs(one_of(rng, &[0, 5, 120])),
            compresses: rng.u8(..4) == 0,
            keeps_delivered: rng.u8(..4) == 0,
            has_standby: rng.u8(..4) == 0,
            manner: one_of(rng, &Manner::ALL),
            rejected_percent: one_of(rng, &[0, 8]),
            // Only events that may overtake can show that poison is no outage.
            poison_percent: if matches!(ordering, Sequential | TwoKeys) {
                0
            } else {
                one_of(rng, &[0, 0, 4])
            },
        }
    }

    fn table(&self) -> String {
        let in_doubt = if self.holds_doubt { "hold" } else { "resend" };
        let delay = self.retry_delay.as_secs();
        let keeping = if self.keeps_delivered {
            "keep_delivered = '1m'"
        } else {
            ""
        };
        format!(
            "[queues.{}]\n{}\nin_doubt = '{in_doubt}'\nconcurrency = {}\nmax_tries = {}\n\
             retry_delay = ['{}s', '{delay}s']\ncompress = {}\n{keeping}\n",
            self.name,
            self.ordering.setting(),
            self.concurrency,
            self.max_tries,
            delay / 2,
            self.compresses,
        )
    }
}

impl Scenario {
    pub fn choose(rng: &mut Rng) -> Self {
        let queues = one_of(rng, &[1, 1, 2]);
        Self {
            follows: rng.bool(),
            budget_bytes: one_of(rng, &[3000, 1 << 20]),
            copies: rng.u8(..4) == 0,
            queues: (0..queues).map(|n| QueuePlan::choose(n, rng)).collect(),
        }
    }

    pub fn settings(&self) -> String {
        let mut tables: String = self.queues.iter().map(QueuePlan::table).collect();
        if self.copies {
            let targets = ["'q0'", "{ queue = 'q1', where = '.id[-1:] < \"c\"' }"];
            let targets = targets[..self.queues.len()].join(", ");
            tables += &format!("[queues.{SOURCE}]\ncopy_to = [{targets}]\n");
        }
        format!("[defaults]\nsegment_size = 2000\ndlq_segment_size = 4000\n{tables}")
    }
}

/// Whether `SOURCE` gives this event to that queue.
pub fn fits(n: u32, queue: usize) -> bool {
    queue == 0 || id(n).0[15] % 16 < 12
}
