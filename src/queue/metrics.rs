//! Status lines in Prometheus's text format.

use std::fmt::Write;

use super::{Health, Status};
use crate::event::{Mode, Time};

/// A metric's samples for one queue: any label besides `queue`, and the value.
type Samples = fn(&Status) -> Vec<(String, f64)>;

fn one(value: u64) -> Vec<(String, f64)> {
    vec![(String::new(), value as f64)]
}

fn by(label: &str, values: impl IntoIterator<Item = (&'static str, u64)>) -> Vec<(String, f64)> {
    values
        .into_iter()
        .map(|(name, value)| (format!(",{label}=\"{name}\""), value as f64))
        .collect()
}

/// A name that ends in `_total` is a counter, and any other a gauge.
const METRICS: [(&str, &str, Samples); 11] = [
    ("events", "Events in each lane.", |s| {
        by(
            "lane",
            [
                ("pending", s.pending),
                ("retry", s.retry),
                ("dead", s.dead),
                ("deferred", s.deferred),
            ],
        )
    }),
    ("size_bytes", "Size of the events in all lanes.", |s| {
        one(s.bytes)
    }),
    (
        "oldest_pending_age_seconds",
        "How long the oldest event that is to be sent has waited; 0 if there is none.",
        |s| {
            vec![(
                String::new(),
                s.oldest_pending_at
                    .map_or(0.0, |oldest| Time::now().since(oldest).as_secs_f64()),
            )]
        },
    ),
    ("state", "1 for the state that the queue is in.", |s| {
        by(
            "state",
            Health::ALL.map(|state| (state.name(), u64::from(state == s.state))),
        )
    }),
    ("mode", "1 for the mode that the queue is in.", |s| {
        by(
            "mode",
            Mode::ALL.map(|mode| (mode.name(), u64::from(mode == s.mode))),
        )
    }),
    ("accepted_total", "Events accepted.", |s| {
        one(s.totals.accepted)
    }),
    ("delivered_total", "Events delivered.", |s| {
        one(s.totals.delivered)
    }),
    ("purged_total", "Events purged.", |s| one(s.totals.purged)),
    ("discarded_total", "Events discarded.", |s| {
        one(s.totals.discarded)
    }),
    ("damaged_total", "Events lost to damaged files.", |s| {
        one(s.totals.damaged)
    }),
    (
        "unlogged_total",
        "Entries that the transaction log could not take.",
        |s| one(s.totals.unlogged),
    ),
];

impl Status {
    pub fn prometheus(statuses: &[Self]) -> String {
        let mut text = String::new();
        for (name, help, samples) in METRICS {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let _ = writeln!(
                text,
                "# HELP spool_{name} {help}\n# TYPE spool_{name} {kind}"
            );
            for status in statuses {
                // A queue's name has nothing in it that needs escaping.
                for (label, value) in samples(status) {
                    let _ = writeln!(
                        text,
                        "spool_{name}{{queue=\"{}\"{label}}} {value}",
                        status.queue
                    );
                }
            }
        }
        text
    }
}
