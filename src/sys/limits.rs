//! What the system lets this process have.

use rustix::process::{Resource, getrlimit};

/// How many descriptors may be open at once.
pub fn max_descriptors() -> usize {
    match getrlimit(Resource::Nofile).current {
        Some(limit) => usize::try_from(limit).unwrap_or(usize::MAX),
        None => usize::MAX,
    }
}
