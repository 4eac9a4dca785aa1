//! What the system lets this process have.

use rustix::process::{Resource, getrlimit};

/// How many descriptors may be open at once.
pub fn max_descriptors() -> usize {
    match getrlimit(Resource::Nofile).current {
        Some(limit) => usize::try_from(limit).unwrap_or(usize::MAX),
        None => usize::MAX,
    }
}

/// Has large blocks of memory go back to the system as soon as they are freed.
///
/// Left to itself, glibc keeps blocks of up to 32 MiB for reuse, and does so for each thread.
pub fn return_large_blocks() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set two of the allocator's numbers, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
