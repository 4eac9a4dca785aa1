//! How much processor time, memory and stack this process uses and may use.

use std::time::Duration;

use rustix::process::Resource;

/// The processor time that the calling thread has used.
pub fn thread_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a `timespec` that outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The memory that the process holds now. `None` if the system does not say.
pub fn resident_bytes() -> Option<usize> {
    super::os::resident_bytes()
}

/// How large the main thread's stack may grow. `None` if there is no limit.
pub fn stack_limit_bytes() -> Option<u64> {
    rustix::process::getrlimit(Resource::Stack).current
}
