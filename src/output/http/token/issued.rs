//! What the sources of tokens give.

use std::time::Duration;

use crate::output::{Cause, Class, Failure};

/// A token as its source gives it.
pub struct Issued {
    pub token: String,
    pub lifetime: Option<Duration>,
}

pub fn is_token(text: &str) -> bool {
    !text.is_empty() && !text.contains(char::is_control)
}

/// No event has been sent, so whatever went wrong is an outage.
pub fn outage(source: &str, what: impl Into<String>) -> Failure {
    Failure::new(Class::Unavailable, format!("token:{source}"), what).with_cause(Cause::Login)
}
