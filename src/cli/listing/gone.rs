//! What `find` says of the ids that no queue has.

use super::lister::Lister;
use crate::cli::console::{Console, Exit};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::Id;
use crate::queue::{IdSet, Reporter, Spool};

/// Lists what the transaction logs have on each of the ids that `sought` did not find, and warns of each.
pub fn report(
    sought: &IdSet,
    spool: &Spool,
    names: &[QueueName],
    lister: &mut Lister<'_>,
    console: &Console,
) -> Result<()> {
    let missing: Vec<Id> = sought.missing().map(|(id, _)| id).collect();
    if missing.is_empty() {
        return Ok(());
    }
    console.raise(Exit::WithLosses);
    let mut in_logs = IdSet::new(missing);
    spool.logged_steps(names, &mut in_logs, |step, json| {
        lister.logged_step(step, json);
        lister.flush_if_full()
    })?;
    let unknown: Vec<Id> = in_logs.missing().map(|(id, _)| id).collect();
    let has_log = |name| {
        spool
            .config
            .settings(name)
            .storage
            .transaction_log
            .is_some()
    };
    let explanation = if names.iter().any(has_log) {
        ", and the transaction log has nothing on it"
    } else {
        "; if it was delivered or purged, only a transaction_log would say so"
    };
    for (id, queue) in sought.missing() {
        let place = queue.map_or(String::new(), |name| format!(" in {name}"));
        // The ids of a set are in order.
        console.warn(&match unknown.binary_search(&id) {
            Ok(_) => format!("there is no event with the id {id}{place}{explanation}"),
            Err(_) => format!("the event {id} is gone; the transaction log has its steps"),
        });
    }
    Ok(())
}
