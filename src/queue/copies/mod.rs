//! `copy_to`: giving each event to every queue that it fits, exactly once and in order.
//!
//! An event that every target has taken is delivered. One that some target lacks waits in the retry lane, with the names
//! of those that have it in its metadata. So a target that refuses holds up no other, and whatever then happens to the
//! event or the settings, no target gets it twice.

mod backlog;
mod pass;
mod recipient;
mod routes;

pub use pass::CopyPass;
pub use recipient::{Patience, ShutTarget};
pub use routes::{Copier, Stray};
