//! Listing, selecting and grouping dead letters.

use std::fmt::Write;

use crate::race::{race, show, show_memory};
use crate::support::Rig;
use crate::{FILL, SQLITE_IMPORT};

pub fn letters(rig: &Rig) {
    rig.sh(&format!(
        "{FILL}; spool hold --all; rm -f db*; {SQLITE_IMPORT}"
    ))
    .exits(0);
    let scripts = [
        "spool dlq inspect --payload > /dev/null",
        "sqlite3 db 'SELECT body FROM q' > /dev/null",
        "spool dlq inspect --payload --contains failed > contains",
        "grep -F failed events > grep",
        "spool dlq inspect --payload --where '.payload.state == \"failed\"' > where",
        "jq -c 'select(.state == \"failed\")' events > jq",
        "spool dlq inspect --payload --where '.payload.order % 20 == 0' > /dev/null",
    ];
    let [list, sqlite, contains, grep, filter, jq, unique] =
        race(rig, scripts.map(|script| ("", script)));
    rig.sh("cmp contains grep; cmp where jq").exits(0);
    show(
        "List a million dead letters' payloads",
        list,
        "sqlite3 SELECT",
        sqlite,
    );
    show("`--contains`", contains, "grep -F", grep);
    show("`--where`, on a field with few values", filter, "jq", jq);
    show("`--where`, on a field that never repeats", unique, "jq", jq);
    show_memory(rig, "List a million dead letters", "dlq inspect");
    show_memory(
        rig,
        "Purge 50,000 scattered letters",
        "dlq purge --contains failed",
    );
}

/// A million letters with three causes, of which no two have the same message.
pub fn causes(rig: &Rig) {
    let mut records = String::new();
    for (n, payload) in rig.read("events").lines().enumerate() {
        let why = match n % 3 {
            0 => format!("customer C-{n} not found"),
            1 => format!("currency 'X{n}' is not supported"),
            _ => format!("total -{n}.50 is negative"),
        };
        let id = format!("019b7c6e-5f19-7cc3-8a41-{n:012}");
        let answer = serde_json::json!({"error": why, "request_id": id});
        let error = serde_json::json!({
            "reason": "rejected",
            "code": "http:400",
            "message": format!("HTTP 400 Bad Request: {answer}"),
            "at": "2026-01-01T00:00:00Z",
        });
        let _ = writeln!(
            records,
            r#"{{"id":"{id}","error":{error},"payload":{payload}}}"#
        );
    }
    rig.write("records", records);
    rig.sh("rm -rf s").exits(0);
    show_memory(rig, "Import a million letters", "dlq import records");
    let scripts = [
        "spool dlq summary --by cause > /dev/null",
        "spool dlq inspect > /dev/null",
    ];
    let [summary, list] = race(rig, scripts.map(|script| ("", script)));
    show("Group them by cause", summary, "listing them", list);
    show_memory(rig, "Group them by cause", "dlq summary --by cause");
    show_memory(rig, "Group them by id", "dlq summary --by .id");
}
