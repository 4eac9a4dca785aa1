//! What `find` says of events that have left a queue.

use std::collections::BTreeMap;

use super::lister::Lister;
use crate::cli::console::{Console, Exit};
use crate::config::QueueName;
use crate::error::Result;
use crate::event::Id;
use crate::queue::{IdSet, LoggedStep, Reporter, Spool};

/// How an event left a queue without being delivered.
struct Departure {
    /// Like "purged from orders by ann".
    words: String,
    moved_to: Option<String>,
}

impl Departure {
    fn of(step: &LoggedStep) -> Option<Self> {
        let queue = &step.queue;
        let mut words = match (step.action.as_str(), &step.moved_to) {
            (_, Some(target)) => format!("moved from {queue} to {target}"),
            (action @ ("purged" | "discarded"), None) => format!("{action} from {queue}"),
            _ => return None,
        };
        if let Some(person) = &step.by {
            words += &format!(" by {person}");
        }
        let moved_to = step.moved_to.clone();
        Some(Self { words, moved_to })
    }
}

/// The departures that are an event's last step in a queue, by its short id and then by the queue.
#[derive(Default)]
struct Departures(BTreeMap<Id, BTreeMap<String, Departure>>);

impl Departures {
    fn note(&mut self, step: &LoggedStep) {
        let id = step.id.short();
        if let Some(departure) = Departure::of(step) {
            let queues = self.0.entry(id).or_default();
            queues.insert(step.queue.clone(), departure);
        } else if let Some(queues) = self.0.get_mut(&id) {
            queues.remove(&step.queue);
        }
    }

    fn of(&self, id: Id) -> impl Iterator<Item = &Departure> {
        self.0
            .get(&id.short())
            .into_iter()
            .flat_map(BTreeMap::values)
    }
}

/// Lists what the transaction logs have on each of the ids that `sought` did not find, and warns of each. Of an id
/// that it found, it warns if a copy has left its queue undelivered.
pub fn report(
    sought: &IdSet,
    spool: &Spool,
    names: &[QueueName],
    lister: &mut Lister<'_>,
    console: &Console,
) -> Result<()> {
    // The ids of a set are in order.
    let missing: Vec<Id> = sought.missing().map(|(id, _)| id).collect();
    let is_missing = |id: Id| missing.binary_search(&id).is_ok();
    if !missing.is_empty() {
        console.raise(Exit::WithLosses);
    }
    let mut in_logs = IdSet::new(sought.ids().collect());
    let mut departures = Departures::default();
    let search = spool.logged_steps(names, &mut in_logs, |step, json| {
        departures.note(step);
        if !is_missing(step.id) && !is_missing(step.id.short()) {
            return Ok(());
        }
        lister.logged_step(step, json);
        lister.flush_if_full()
    });
    match search {
        Err(error) if missing.is_empty() => {
            console.warn(&format!("the transaction log was not searched: {error}"));
        }
        search => search?,
    }
    for id in in_logs.ids().filter(|id| !is_missing(*id)) {
        for departure in departures.of(id) {
            console.warn(&format!("the event {id} was {}", departure.words));
        }
    }

    let unknown: Vec<Id> = in_logs.missing().map(|(id, _)| id).collect();
    let explanation = if spool.logs_of(names).is_empty() {
        "; if it was delivered or purged, only a transaction_log would say so"
    } else {
        ", and the transaction log has nothing on it"
    };
    let steps = if lister.shows_steps() {
        "the transaction log has its steps"
    } else {
        "to see its steps in the transaction log, leave out --csv, --select, --payload, --ids and --count"
    };
    for (id, queue) in sought.missing() {
        if unknown.binary_search(&id).is_ok() {
            let place = queue.map_or(String::new(), |name| format!(" in {name}"));
            console.warn(&format!(
                "there is no event with the id {id}{place}{explanation}"
            ));
            continue;
        }
        let searched = queue.map_or(names, std::slice::from_ref);
        let is_elsewhere = |target: &String| !searched.iter().any(|name| name.as_str() == target);
        let mut departures = departures.of(id);
        let fate = match departures.find(|it| it.moved_to.as_ref().is_some_and(is_elsewhere)) {
            Some(moved) => format!("was {}, so look for it there", moved.words),
            None => "is gone".to_owned(),
        };
        console.warn(&format!("the event {id} {fate}; {steps}"));
    }
    Ok(())
}

/// For a search by content that found nothing.
pub fn suggest_log(spool: &Spool, names: &[QueueName], console: &Console) {
    let logs = spool.logs_of(names);
    if let Some(log) = logs.iter().find(|log| names != std::slice::from_ref(*log)) {
        console.hint(&format!(
            "the transaction log has the ids and labels of events that are gone, but no payloads. Take the id \
             from a purge's --archive, or search for a label's value with `spool -q {log} find --contains TEXT`"
        ));
    }
}
