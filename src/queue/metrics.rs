//! Status lines in Prometheus's text format.

use super::{Age, Health, Status};
use crate::event::Mode;

struct Metric {
    /// A name that ends in `_total` is a counter, and any other is a gauge.
    name: &'static str,
    help: &'static str,
    samples: fn(&Status) -> Vec<Sample>,
}

struct Sample {
    /// The name and value of a label besides `queue`.
    label: Option<(&'static str, &'static str)>,
    value: f64,
}

impl Sample {
    fn single(value: f64) -> Vec<Self> {
        vec![Self { label: None, value }]
    }

    fn labelled(name: &'static str, label: &'static str, value: u64) -> Self {
        Self {
            label: Some((name, label)),
            value: value as f64,
        }
    }
}

const METRICS: [Metric; 14] = [
    Metric {
        name: "events",
        help: "Events in each lane.",
        samples: lanes,
    },
    Metric {
        name: "size_bytes",
        help: "Size of the events in all lanes.",
        samples: |status| Sample::single(status.bytes as f64),
    },
    Metric {
        name: "oldest_pending_age_seconds",
        help: "How long the oldest event that is to be sent has waited; 0 if there is none.",
        samples: oldest_age,
    },
    Metric {
        name: "tail_behind_bytes",
        help: "About how much of the files that tail follows is not stored yet.",
        samples: |status| {
            let bytes = status.tail_behind_bytes;
            bytes.map_or_else(Vec::new, |bytes| Sample::single(bytes as f64))
        },
    },
    Metric {
        name: "state",
        help: "1 for the state that the queue is in.",
        samples: states,
    },
    Metric {
        name: "mode",
        help: "1 for the mode that the queue is in.",
        samples: modes,
    },
    Metric {
        name: "accepted_total",
        help: "Events accepted.",
        samples: |status| Sample::single(status.totals.accepted as f64),
    },
    Metric {
        name: "delivered_total",
        help: "Events delivered.",
        samples: |status| Sample::single(status.totals.delivered as f64),
    },
    Metric {
        name: "purged_total",
        help: "Events purged.",
        samples: |status| Sample::single(status.totals.purged as f64),
    },
    Metric {
        name: "discarded_total",
        help: "Events discarded.",
        samples: |status| Sample::single(status.totals.discarded as f64),
    },
    Metric {
        name: "damaged_total",
        help: "Events lost to damaged files.",
        samples: |status| Sample::single(status.totals.damaged as f64),
    },
    Metric {
        name: "duplicates_total",
        help: "Events dropped as duplicates.",
        samples: |status| Sample::single(status.totals.duplicates as f64),
    },
    Metric {
        name: "filtered_total",
        help: "Events dropped by prepare.",
        samples: |status| Sample::single(status.totals.filtered as f64),
    },
    Metric {
        name: "unlogged_total",
        help: "Entries that the transaction log could not take.",
        samples: |status| Sample::single(status.totals.unlogged as f64),
    },
];

fn lanes(status: &Status) -> Vec<Sample> {
    vec![
        Sample::labelled("lane", "pending", status.pending),
        Sample::labelled("lane", "retry", status.retry),
        Sample::labelled("lane", "dead", status.dead),
        Sample::labelled("lane", "deferred", status.deferred),
    ]
}

fn oldest_age(status: &Status) -> Vec<Sample> {
    let age = status.oldest_age.map(Age::distance);
    Sample::single(age.unwrap_or_default().as_secs_f64())
}

fn states(status: &Status) -> Vec<Sample> {
    let sample =
        |state: Health| Sample::labelled("state", state.name(), u64::from(state == status.state));
    Health::ALL.map(sample).into()
}

fn modes(status: &Status) -> Vec<Sample> {
    let sample = |mode: Mode| Sample::labelled("mode", mode.name(), u64::from(mode == status.mode));
    Mode::ALL.map(sample).into()
}

impl Status {
    pub fn prometheus(statuses: &[Self]) -> String {
        let mut text = String::new();
        for metric in METRICS {
            let name = metric.name;
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            text += &format!("# HELP spool_{name} {}\n", metric.help);
            text += &format!("# TYPE spool_{name} {kind}\n");
            for status in statuses {
                for sample in (metric.samples)(status) {
                    // A queue's name has nothing in it that needs escaping.
                    let mut labels = format!("queue=\"{}\"", status.queue);
                    if let Some((label, value)) = sample.label {
                        labels += &format!(",{label}=\"{value}\"");
                    }
                    text += &format!("spool_{name}{{{labels}}} {}\n", sample.value);
                }
            }
        }
        text
    }
}
