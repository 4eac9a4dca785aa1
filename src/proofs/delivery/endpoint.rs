//! Simulated endpoints.

use std::time::Duration;

use fastrand::Rng;

use crate::output::{Class, Failure, Outcome, Outcomes};

/// How an event fares at an endpoint that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    Good,
    Rejected,
    /// It always draws an unexplained failure.
    Poison,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    Healthy,
    Slow,
    /// A third of the requests fail at random.
    Flaky,
    /// Every second request fails, as behind a balancer with one bad backend.
    HalfDown,
    /// It gives each event its own outcome.
    PerItem,
    /// Now and then it hangs up, having taken the request or not.
    HangsUp,
    /// Now and then its gateway loses the backend.
    BehindGateway,
}

impl Manner {
    pub const ALL: [Self; 7] = [
        Self::Healthy,
        Self::Slow,
        Self::Flaky,
        Self::HalfDown,
        Self::PerItem,
        Self::HangsUp,
        Self::BehindGateway,
    ];
}

pub const RETRY_AFTER: Duration = Duration::from_secs(20);

pub struct Endpoint {
    pub manner: Manner,
    /// In an outage, what every request meets, and until when by the steady clock.
    pub outage: Option<(Class, Duration)>,
    /// Whether that outage is of the standby too.
    pub is_standby_down: bool,
    pub keeps_order: bool,
    /// Under `in_doubt = "hold"`, a gateway's failure during an outage is taken not to have arrived.
    pub may_take_behind_gateway: bool,
    pub requests: u64,
}

pub struct Reply {
    pub outcomes: Outcomes,
    /// Which of the events the endpoint took.
    pub taken: Vec<bool>,
    pub delay: Duration,
}

fn failure(class: Class) -> Failure {
    Failure::new(class, format!("test:{class:?}"), "no")
}

fn outcome_of(nature: Nature) -> Outcome {
    match nature {
        Nature::Good => Outcome::Delivered,
        Nature::Rejected => Outcome::Failed(failure(Class::Rejected)),
        Nature::Poison => Outcome::Failed(failure(Class::Unexplained)),
    }
}

impl Endpoint {
    pub fn answer(
        &mut self,
        events: &[Nature],
        is_standby: bool,
        now: Duration,
        rng: &mut Rng,
    ) -> Reply {
        self.requests += 1;
        let longest = if self.manner == Manner::Slow {
            3000
        } else {
            30
        };
        let delay = Duration::from_millis(rng.u64(1..longest));
        let bad = events
            .iter()
            .copied()
            .find(|nature| *nature != Nature::Good);
        let whole = |outcomes: Outcomes, is_taken: bool| Reply {
            outcomes,
            taken: vec![is_taken; events.len()],
            delay,
        };
        if let Some((class, _)) = self.outage.filter(|(_, until)| now < *until)
            && (!is_standby || self.is_standby_down)
        {
            let mut failure = failure(class);
            if class == Class::Unavailable && rng.u8(..4) == 0 {
                failure.retry_after = Some(RETRY_AFTER);
            }
            return whole(failure.into(), false);
        }
        match self.manner {
            Manner::Flaky if rng.u8(..3) == 0 => whole(failure(Class::Unexplained).into(), false),
            Manner::HalfDown if self.requests % 2 == 1 => {
                whole(failure(Class::Unexplained).into(), false)
            }
            Manner::HangsUp if rng.u8(..8) == 0 => {
                whole(failure(Class::InDoubt).into(), bad.is_none() && rng.bool())
            }
            Manner::BehindGateway if rng.u8(..6) == 0 => {
                let is_taken = self.may_take_behind_gateway && bad.is_none() && rng.bool();
                whole(failure(Class::BadGateway).into(), is_taken)
            }
            Manner::PerItem => self.answer_each(events, delay),
            _ => whole(
                outcome_of(bad.unwrap_or(Nature::Good)).into(),
                bad.is_none(),
            ),
        }
    }

    fn answer_each(&self, events: &[Nature], delay: Duration) -> Reply {
        let mut outcomes: Vec<Outcome> = events.iter().copied().map(outcome_of).collect();
        if self.keeps_order
            && let Some(first_bad) = events.iter().position(|nature| *nature != Nature::Good)
        {
            outcomes[first_bad + 1..].fill(Outcome::NotAttempted);
        }
        let runs = outcomes.chunk_by(|a, b| a == b);
        Reply {
            outcomes: Outcomes::Runs(runs.map(|run| (run.len(), run[0].clone())).collect()),
            taken: outcomes
                .iter()
                .map(|it| *it == Outcome::Delivered)
                .collect(),
            delay,
        }
    }
}
