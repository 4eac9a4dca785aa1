//! Calls that cannot be interrupted, such as those into a driver.

use std::sync::mpsc;
use std::time::Instant;

/// Runs `work` on a thread, which is left to finish alone if it is late. Then the result is `None`.
pub fn run_until<T: Send + 'static>(
    deadline: Instant,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<Option<T>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    let wait = deadline.saturating_duration_since(Instant::now());
    Ok(receiver.recv_timeout(wait).ok())
}
