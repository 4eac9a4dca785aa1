//! What a seed chooses before the simulation begins.

use std::time::Duration;

use fastrand::Rng;

use super::endpoint::Manner;

#[derive(Clone, Debug)]
pub struct QueuePlan {
    pub name: String,
    pub is_sequential: bool,
    pub holds_doubt: bool,
    pub batch: usize,
    pub concurrency: usize,
    pub max_tries: u32,
    pub retry_delay: Duration,
    pub manner: Manner,
    /// Of a hundred events, how many draw a rejection, and how many an unexplained failure.
    pub rejected_percent: u32,
    pub poison_percent: u32,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub follows: bool,
    pub budget_bytes: usize,
    pub queues: Vec<QueuePlan>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl QueuePlan {
    fn choose(number: usize, rng: &mut Rng) -> Self {
        let is_sequential = rng.u8(..3) == 0;
        Self {
            name: format!("q{number}"),
            is_sequential,
            holds_doubt: rng.u8(..3) == 0,
            batch: one_of(rng, &[1, 3, 8]),
            concurrency: if is_sequential {
                1
            } else {
                one_of(rng, &[1, 4])
            },
            max_tries: one_of(rng, &[1, 2]),
            retry_delay: Duration::from_secs(one_of(rng, &[0, 5, 120])),
            manner: one_of(rng, &Manner::ALL),
            rejected_percent: one_of(rng, &[0, 8]),
            poison_percent: if is_sequential {
                0
            } else {
                one_of(rng, &[0, 0, 4])
            },
        }
    }

    fn table(&self) -> String {
        let ordering = if self.is_sequential {
            "sequential"
        } else {
            "continuous"
        };
        let in_doubt = if self.holds_doubt { "hold" } else { "resend" };
        format!(
            "[queues.{}]\nordering = '{ordering}'\nin_doubt = '{in_doubt}'\nconcurrency = {}\n\
             max_tries = {}\nretry_delay = '{}s'\n",
            self.name,
            self.concurrency,
            self.max_tries,
            self.retry_delay.as_secs()
        )
    }
}

impl Scenario {
    pub fn choose(rng: &mut Rng) -> Self {
        let queues = one_of(rng, &[1, 1, 2]);
        Self {
            follows: rng.bool(),
            budget_bytes: one_of(rng, &[3000, 1 << 20]),
            queues: (0..queues).map(|n| QueuePlan::choose(n, rng)).collect(),
        }
    }

    pub fn settings(&self) -> String {
        let tables: String = self.queues.iter().map(QueuePlan::table).collect();
        format!("[defaults]\nsegment_size = 2000\ndlq_segment_size = 4000\n{tables}")
    }
}
