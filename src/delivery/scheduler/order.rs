//! What an ordering allows. The order in which events are read is the outbox's business.

use crate::config::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Other events go on past one that has failed.
    Continuous,
    /// Nothing overtakes.
    Sequential,
}

impl Order {
    pub fn of(settings: &Settings) -> Self {
        if settings.is_sequential() {
            Self::Sequential
        } else {
            Self::Continuous
        }
    }

    /// Whether an event may be sent out of turn, to see if the endpoint works.
    pub fn allows_witnesses(self) -> bool {
        self == Self::Continuous
    }

    /// Whether later events may go while an earlier one has failed and is still to be delivered.
    pub fn allows_overtaking(self) -> bool {
        self == Self::Continuous
    }
}
