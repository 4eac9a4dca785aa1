//! What must be true of each event, whatever the features do.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::inputs::Input;

/// The endpoints, by their numbers: the target of `in` that leads to each, and the queues on that way.
const WAYS: [(&str, &[&str]); 2] = [("a", &["a"]), ("mid", &["mid", "b", "b2"])];
pub const KEYS: u64 = 3;

#[derive(Clone, Default)]
pub struct Account {
    /// Every event that was acknowledged or given to an input, and whether the endpoints refuse it until it is mended.
    pub is_bad: BTreeMap<u64, bool>,
    /// What each endpoint need not get: it was purged, dropped, or left out by a condition.
    pub excused: [BTreeSet<u64>; 2],
    /// The events that a person or their own schedule has taken out of line.
    pub out_of_line: BTreeSet<u64>,
    /// The input of each event that came by one.
    pub inputs: BTreeMap<u64, Input>,
    /// Those of them that have not been seen in a queue or at an endpoint.
    pub uncollected: BTreeSet<u64>,
}

pub fn number(record: &Value) -> u64 {
    record["payload"]["n"].as_u64().unwrap()
}

/// Whether a record is an event's place on its way to this endpoint.
pub fn leads_to(record: &Value, endpoint: usize) -> bool {
    let (target, queues) = WAYS[endpoint];
    let mut copied_to = record["copied_to"].as_array().into_iter().flatten();
    match record["queue"].as_str().unwrap() {
        "in" => !copied_to.any(|name| name == target),
        queue => queues.contains(&queue),
    }
}

impl Account {
    /// The events that an endpoint is owed, and that neither it nor any queue on the way has.
    pub fn missing(&self, endpoint: usize, records: &[Value], received: &[u64]) -> Vec<u64> {
        let waiting = records
            .iter()
            .filter(|it| leads_to(it, endpoint))
            .map(number);
        let found: BTreeSet<u64> = waiting.chain(received.iter().copied()).collect();
        let all = self.is_bad.keys().copied();
        let owed = all.filter(|n| !self.uncollected.contains(n));
        owed.filter(|n| !found.contains(n) && !self.excused[endpoint].contains(n))
            .collect()
    }

    pub fn note_collected(&mut self, records: &[Value], received: &[Vec<u64>; 2]) {
        for n in records.iter().map(number).chain(received.concat()) {
            self.uncollected.remove(&n);
        }
    }

    /// `records` are the events in all the queues, and `received` what each endpoint has taken.
    pub fn check(&mut self, records: &[Value], received: &[Vec<u64>; 2]) -> Result<(), String> {
        for letter in records.iter().filter(|it| it["lane"] == "dead") {
            let is_rejected = letter["error"]["reason"] == "rejected";
            if is_rejected && !self.is_bad[&number(letter)] {
                return Err(format!("a good event died: {letter}"));
            }
            // A rejected letter keeps its place, since its key waits for it.
            if !is_rejected && leads_to(letter, 0) {
                self.out_of_line.insert(number(letter));
            }
        }
        for (endpoint, received) in received.iter().enumerate() {
            let mut times = BTreeMap::new();
            let waiting = records
                .iter()
                .filter(|it| leads_to(it, endpoint))
                .map(number);
            for n in waiting.chain(received.iter().copied()) {
                *times.entry(n).or_insert(0) += 1;
            }
            if let Some((n, times)) = times.iter().find(|(_, times)| **times > 1) {
                return Err(format!(
                    "endpoint {endpoint} has or will get event {n} {times} times"
                ));
            }
            if let Some(n) = self.missing(endpoint, records, received).first() {
                return Err(format!("event {n} is lost to endpoint {endpoint}"));
            }
        }
        self.check_order(records, &received[0])
    }

    fn check_order(&self, records: &[Value], received: &[u64]) -> Result<(), String> {
        let waiting = records.iter().filter(|it| leads_to(it, 0)).map(number);
        let waiting = BTreeSet::from_iter(waiting);
        // Each way in has an order of its own.
        let mut last = BTreeMap::new();
        let all = received.iter().chain(&waiting);
        for &n in all.filter(|n| !self.out_of_line.contains(n)) {
            let later = last.insert((self.inputs.get(&n), n % KEYS), n).unwrap_or(0);
            if later > n {
                return Err(format!(
                    "event {later} has passed event {n}, of the same key"
                ));
            }
        }
        Ok(())
    }
}
