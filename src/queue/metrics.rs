//! Status lines in Prometheus's text format.

use super::{Age, Health, Spool, Status};
use crate::config::QueueName;
use crate::event::{AlertKind, Mode};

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

const METRICS: [Metric; 22] = [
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
        name: "tail_troubles",
        help: "Files that tail could not store at its last look.",
        samples: |status| match status.tail_behind_bytes {
            Some(_) => Sample::single(status.tail_troubles.len() as f64),
            None => Vec::new(),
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
        name: "blocked_keys",
        help: "Keys that dead letters block.",
        samples: |status| Sample::single(status.blocked_keys as f64),
    },
    Metric {
        name: "last_forward_timestamp_seconds",
        help: "When a forwarder last looked at the queue; 0 if none has.",
        samples: |status| {
            Sample::single((status.last_forward_at.unwrap_or_default().0 / 1000) as f64)
        },
    },
    Metric {
        name: "failing_inputs",
        help: "Inputs whose last collecting failed, in whole or in part.",
        samples: |status| Sample::single(status.failing_inputs().count() as f64),
    },
    Metric {
        name: "stranded",
        help: "1 if events are waiting that nothing will send.",
        samples: |status| Sample::single(status.stranded.into()),
    },
    Metric {
        name: "locked",
        help: "1 if events are waiting and another process kept the queue locked for a second.",
        samples: |status| Sample::single(status.is_locked.into()),
    },
    Metric {
        name: "unrepaired",
        help: "1 if the queue has damage that has not been repaired.",
        samples: |status| Sample::single(status.is_damaged().into()),
    },
    Metric {
        name: "incident",
        help: "1 for each kind of incident that is open.",
        samples: incidents,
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

fn incidents(status: &Status) -> Vec<Sample> {
    let is_open = |kind: AlertKind| u64::from(status.incidents.contains(&kind));
    let sample = |kind: AlertKind| Sample::labelled("kind", kind.name(), is_open(kind));
    AlertKind::ALL.map(sample).into()
}

/// The one metric that a queue without a status has too.
fn readable(statuses: &[Status], unreadable: &[&QueueName]) -> String {
    let mut text = "# HELP spool_readable 1 if the queue could be opened and read.\n".to_owned();
    text += "# TYPE spool_readable gauge\n";
    let read = statuses.iter().map(|status| (status.queue.as_str(), 1));
    for (queue, value) in read.chain(unreadable.iter().map(|name| (name.as_str(), 0))) {
        text += &format!("spool_readable{{queue=\"{queue}\"}} {value}\n");
    }
    text
}

impl Spool {
    fn stays_locked(&self, status: &Status) -> bool {
        let name = status.queue.parse().ok();
        let queue = name.and_then(|name| self.queue(&name).ok()?);
        queue.is_some_and(|queue| queue.stays_locked())
    }

    pub fn metrics(&self, statuses: &mut [Status], unreadable: &[&QueueName]) -> String {
        for status in statuses.iter_mut().filter(|status| status.has_work()) {
            status.is_locked = self.stays_locked(status);
        }
        let statuses = &*statuses;
        let mut text = readable(statuses, unreadable);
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
