//! The signals that ask a long-running command to stop, or to read its settings again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use crate::error::{Error, Result};

static STOP: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Becomes true on SIGINT or SIGTERM. A second one ends the process at once.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    for signal in [SIGINT, SIGTERM] {
        // Handlers run in this order, so the first signal finds the flag still false.
        flag::register_conditional_default(signal, STOP.clone()).map_err(cannot_handle)?;
        flag::register(signal, STOP.clone()).map_err(cannot_handle)?;
    }
    Ok(STOP.clone())
}

/// Whether the flag of [`stop_flag`] is set. A long wait checks this, so that it can end early.
pub fn is_stopping() -> bool {
    STOP.load(Ordering::Relaxed)
}

/// Becomes true on SIGHUP. The caller clears it.
pub fn reload_flag() -> Result<Arc<AtomicBool>> {
    let reload = Arc::new(AtomicBool::new(false));
    flag::register(SIGHUP, reload.clone()).map_err(cannot_handle)?;
    Ok(reload)
}

fn cannot_handle(cause: std::io::Error) -> Error {
    Error::failed(format!("cannot handle signals: {cause}")).caused_by(cause)
}
