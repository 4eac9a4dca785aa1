//! What `forward --dry-run` shows in place of sending.

use super::Failure;
use crate::event::{Event, Id};

/// What would be done with some events of a batch.
pub struct Preview {
    pub ids: Vec<Id>,
    /// The failure is one that is known without asking the endpoint.
    pub request: Result<Request, Failure>,
}

/// The caller hides the route's secrets in it.
pub struct Request {
    /// Such as a request line and headers, or a statement.
    pub head: Vec<String>,
    pub body: Vec<u8>,
}

impl Preview {
    pub fn of(batch: &[&Event], request: Result<Request, Failure>) -> Self {
        Self {
            ids: batch.iter().map(|event| event.meta.id).collect(),
            request,
        }
    }
}
