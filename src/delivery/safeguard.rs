//! The rules of delivery that the promises rest on, each with a switch that only tests can turn.
//!
//! The simulation switches each off in turn, and must then find a broken promise.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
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
    /// Nothing is sent while the queue is paused or blocked.
    StopWhenHeldUp,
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
    HoldKeys,
}

#[cfg(not(test))]
impl Safeguard {
    pub fn is_on(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    static SWITCHED_OFF: std::cell::Cell<Option<Safeguard>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl Safeguard {
    pub const ALL: [Self; 16] = [
        Self::RecordFlights,
        Self::HoldInterrupted,
        Self::KeepMembers,
        Self::RecordAnswers,
        Self::DropRemoved,
        Self::RestartForReplays,
        Self::StopWhenHeldUp,
        Self::WaitBehindRetry,
        Self::ResendFirst,
        Self::SplitRejections,
        Self::RequireEvidence,
        Self::PassOverWitnesses,
        Self::RetryFailedQueues,
        Self::RecordOwnFaults,
        Self::OneRequestForEachKey,
        Self::HoldKeys,
    ];

    pub fn is_on(self) -> bool {
        SWITCHED_OFF.get() != Some(self)
    }

    /// Switches one off on the calling thread, and every other on.
    pub fn switch_off(safeguard: Option<Self>) {
        SWITCHED_OFF.set(safeguard);
    }
}
