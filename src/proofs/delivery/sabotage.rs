//! Each rule of delivery that the promises rest on, broken from outside. The simulation must notice every one.
//!
//! A break changes what the forwarder is told or what it finds on the disk, so that it acts as if it lacked the rule.

use super::scenario::{Ordering, QueuePlan};
use crate::delivery::testing::Next;
use crate::event::Lane;
use crate::output::{Class, Outcome, Outcomes};
use crate::queue::State;
use crate::store::Owner;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// A request is recorded as in flight before it is sent.
    RecordFlights,
    /// Under `in_doubt = "hold"`, what a killed forwarder left in flight is not sent again.
    HoldInterrupted,
    /// A batch that may have arrived is sent again with the same members.
    KeepMembers,
    /// Answers are recorded even if the pass has met an error.
    RecordAnswers,
    /// Events that somebody removed after they were read are not sent.
    DropRemoved,
    /// A pass begins again when somebody replays events.
    RestartForReplays,
    /// Nothing is sent while the queue is paused.
    StopWhenHalted,
    /// In a sequential queue, nothing passes an event that waits to be tried again.
    WaitBehindRetry,
    /// What has to be sent again goes before what was read after it.
    ResendFirst,
    /// A rejected batch is split, so that only the guilty event dies.
    SplitRejections,
    /// An unexplained failure is blamed on an event only when chance cannot account for it.
    RequireEvidence,
    /// A witness that was delivered is not sent again in its turn.
    PassOverWitnesses,
    /// A queue whose forwarder fails is taken up again.
    RetryFailedQueues,
    /// A queue that cannot be sent says so in its status.
    RecordOwnFaults,
    /// Two requests in flight never share a key.
    OneRequestForEachKey,
    /// Nothing passes a retry or a blocking letter with the same key.
    BlockKeys,
    /// An endpoint is left alone for as long as it asks.
    ObeyRetryAfter,
}

/// When a break may change the queue's state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    BeforeRequest,
    AfterVisit,
    AfterDeath,
    AfterReplay,
    /// It has the epochs of the pending and retry lanes from before.
    AfterHold([u64; 2]),
    AfterPause,
}

impl Rule {
    pub const ALL: [Self; 17] = [
        Self::RecordFlights,
        Self::HoldInterrupted,
        Self::KeepMembers,
        Self::RecordAnswers,
        Self::DropRemoved,
        Self::RestartForReplays,
        Self::StopWhenHalted,
        Self::WaitBehindRetry,
        Self::ResendFirst,
        Self::SplitRejections,
        Self::RequireEvidence,
        Self::PassOverWitnesses,
        Self::RetryFailedQueues,
        Self::RecordOwnFaults,
        Self::OneRequestForEachKey,
        Self::BlockKeys,
        Self::ObeyRetryAfter,
    ];

    /// The settings that the forwarder gets, where the promises are those of `plan`.
    pub fn break_settings(self, plan: &mut QueuePlan) {
        let forgets_order = match self {
            Self::WaitBehindRetry => plan.ordering == Ordering::Sequential && plan.max_tries > 1,
            Self::BlockKeys => plan.ordering.is_keyed() && plan.concurrency == 1,
            Self::OneRequestForEachKey => plan.concurrency > 1 && plan.rejected_percent == 0,
            _ => false,
        };
        if forgets_order {
            plan.ordering = Ordering::Continuous;
        }
    }

    pub fn break_state(self, moment: Moment, state: &mut State) {
        match (self, moment) {
            (Self::RecordFlights, Moment::BeforeRequest) => state.flights.clear(),
            (Self::HoldInterrupted, Moment::AfterDeath) => {
                for flight in &mut state.flights {
                    flight.sending = false;
                }
            }
            (Self::KeepMembers, Moment::AfterVisit) => state.flights.retain(|it| it.sending),
            (Self::DropRemoved, Moment::AfterHold([pending, retry])) => {
                state.lane_mut(Lane::Pending).epoch = pending;
                state.lane_mut(Lane::Retry).epoch = retry;
            }
            (Self::RestartForReplays, Moment::AfterReplay) => {
                state.set_record(Owner::Timetable, None)
            }
            (Self::StopWhenHalted, Moment::AfterPause) => state.paused = false,
            (Self::RecordOwnFaults, Moment::AfterVisit) => {
                state.storing &= crate::queue::is_in_outage(state);
            }
            (Self::ObeyRetryAfter, Moment::AfterVisit) => state.not_before = None,
            _ => {}
        }
    }

    /// `has_disk_fault` if one awaits the forwarder, and `is_out_of_turn` if an earlier event is waiting and not in flight.
    pub fn break_answer(
        self,
        outcomes: &mut Outcomes,
        events: usize,
        has_disk_fault: bool,
        is_out_of_turn: bool,
    ) {
        let Outcomes::All(outcome) = outcomes else {
            return;
        };
        match (self, outcome) {
            (Self::RecordAnswers, outcome @ Outcome::Delivered) if has_disk_fault => {
                *outcome = Outcome::NotAttempted;
            }
            (Self::PassOverWitnesses, outcome @ Outcome::Delivered) if is_out_of_turn => {
                *outcome = Outcome::NotAttempted;
            }
            (Self::RequireEvidence, Outcome::Failed(failure))
                if failure.class == Class::Unexplained =>
            {
                failure.class = Class::Rejected;
            }
            (Self::SplitRejections, outcome @ Outcome::Failed(_)) => {
                *outcomes = Outcomes::Runs(vec![(1, outcome.clone()); events]);
            }
            // The batch comes back in the reverse order.
            (Self::ResendFirst, outcome @ Outcome::Failed(_)) => {
                *outcomes =
                    Outcomes::Sorted((0..events).rev().collect(), vec![(events, outcome.clone())]);
            }
            _ => {}
        }
    }

    pub fn break_next(self, next: Next, has_failed: bool) -> Next {
        if self == Self::RetryFailedQueues && has_failed && next == Next::BackOff {
            return Next::Never;
        }
        next
    }
}
