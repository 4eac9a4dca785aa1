//! `transform` and `prepare`, beside jq.

use crate::race::{race, show};
use crate::support::Rig;

/// One that picks a few fields, and one that needs the whole event.
const PROGRAMS: [(&str, &str); 2] = [
    ("three fields", "{order, state, next: (.order + 1)}"),
    ("the whole event", "del(.trace) | .gift = true"),
];

pub fn expressions(rig: &Rig) {
    rig.sh("head -n 300000 events > some").exits(0);
    for (what, program) in PROGRAMS {
        let transform = format!("spool forward --to file:sent --transform '.payload | {program}'");
        let prepare = format!("spool enqueue --prepare '.payload | {program}' some");
        let entrants = [
            ("rm -rf s sent; spool enqueue some", transform.as_str()),
            ("rm -rf s", &prepare),
            ("", &format!("jq -c '{program}' some > expected")),
        ];
        let [transform, prepare, jq] = race(rig, entrants);
        rig.sh("cmp sent expected; spool dump --payload | cmp - expected")
            .exits(0);
        show(&format!("`transform` 300,000, {what}"), transform, "jq", jq);
        show(&format!("`prepare` 300,000, {what}"), prepare, "jq", jq);
    }
}
