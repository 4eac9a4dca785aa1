//! Telling a person, once for each incident.
//!
//! The commit that records a failure also opens its incident, so no crash loses an alert. Whichever
//! process next has the role of alerter sends it, and records that it did.

mod alerter;
mod channel;
#[cfg(feature = "mail")]
mod mail;
mod message;
mod workers;

pub use alerter::Alerter;
pub use channel::{channels, check_settings};
pub use message::Alert;
