//! What fits on a screen of 80 by 24, and what tables leave out or put in plain words.

use serde_json::json;

use crate::support::{Rig, events};

fn screen(rig: &Rig, line: &str) -> String {
    rig.sh(&format!("COLUMNS=80 LINES=24 spool --table {line}"))
        .out
}

fn heading(table: &str) -> String {
    let words: Vec<_> = table.lines().next().unwrap().split_whitespace().collect();
    words.join(" ")
}

/// Each of three queues has letters with each message, and most with the first. They died on different days.
fn letters_in_three_queues(messages: &[String]) -> Rig {
    let mut records = String::new();
    for queue in ["orders", "invoices", "returns"] {
        for (n, message) in messages.iter().chain([&messages[0]; 4]).enumerate() {
            let message = message.replace("WHO", ["ann", "bob", "cy"][n % 3]);
            let at = format!("2026-01-{:02}T00:00:00Z", n % 12 + 1);
            let error =
                json!({"reason": "rejected", "code": "http:422", "message": message, "at": at});
            let id = format!("019b7c6e-5f19-7cc3-8a41-{:012}", records.len());
            records +=
                &json!({"id": id, "queue": queue, "error": error, "payload": {}}).to_string();
        }
    }
    let rig = Rig::new();
    rig.feed("dlq import -", records).exits(0);
    rig
}

#[test]
fn a_summary_fits_one_screen_with_the_largest_cause_first_and_each_cause_once() {
    for (causes, padding) in [(5, 0), (5, 3), (5, 30), (40, 0), (40, 30)] {
        let message = |n: usize| {
            format!(
                "user WHO not found {}in {}",
                "as was said ".repeat(padding),
                "z".repeat(n + 1)
            )
        };
        let rig = letters_in_three_queues(&Vec::from_iter((0..causes).map(message)));
        let shown = screen(&rig, "dlq summary");
        let fits = |line| console::measure_text_width(line) <= 80;
        assert!(
            shown.lines().count() <= 22 && shown.lines().all(fits),
            "{shown}"
        );
        let first = shown.lines().nth(1).unwrap();
        assert!(
            first.starts_with("3 queues") && first.contains(" 15 ") && shown.contains("in z\n"),
            "{shown}"
        );
        assert!(
            causes > 5 || shown.matches("http:422").count() == 5,
            "{shown}"
        );
        assert_eq!(shown.contains("more rows"), causes > 5, "{shown}");
        assert_eq!(
            rig.run("dlq summary --table")
                .out
                .matches("http:422")
                .count(),
            causes
        );
        assert_eq!(rig.run("dlq summary --by cause").rows().len(), 3 * causes);

        assert!(screen(&rig, "status").ends_with("To see why:\n  spool dlq summary\n"));
        rig.sh(shown.lines().last().unwrap()).exits(0);
        assert_eq!(rig.letters().len(), 3 * (causes - 1));
    }
}

#[test]
fn tables_have_only_the_columns_that_some_row_uses() {
    let rig = Rig::holding(2, "");
    assert_eq!(
        heading(&screen(&rig, "status")),
        "QUEUE STATE PENDING DEAD SIZE OLDEST"
    );
    assert_eq!(heading(&screen(&rig, "dump")), "ID AGE PAYLOAD");
    rig.sh("spool hold --all --limit 1; spool enqueue --delay 1h -d 1; spool mode defer; spool enqueue -d 1").exits(0);
    assert_eq!(
        heading(&screen(&rig, "status")),
        "QUEUE STATE MODE PENDING RETRY DEAD DEFERRED SIZE OLDEST"
    );
    assert_eq!(heading(&screen(&rig, "dump")), "ID LANE AGE DUE PAYLOAD");
    assert_eq!(
        heading(&screen(&rig, "dlq inspect")),
        "ID AGE REASON MESSAGE PAYLOAD"
    );
}

#[test]
fn a_column_appears_when_a_late_row_uses_it() {
    let rig = Rig::holding(1001, "");
    rig.sh("spool hold --all; spool enqueue -d 1; spool forward --to 'exec:exit 65'")
        .exits(65);
    let table = screen(&rig, "dlq inspect");
    assert_eq!(
        (table.lines().count(), table.matches("exit:65").count()),
        (1004, 1)
    );
}

#[test]
fn the_state_is_in_plain_words_and_json_keeps_its_value() {
    for (settings, words, value) in [
        ("to = 'exec:exit 75'", "cannot deliver", "storing"),
        (
            "to = 'exec:exit 65'\norder_key = '.payload.n'",
            "2 keys blocked",
            "ready",
        ),
    ] {
        let rig = Rig::holding(2, settings);
        rig.run("forward");
        let table = screen(&rig, "status");
        assert!(table.lines().nth(1).unwrap().contains(words), "{table}");
        assert_eq!(rig.status()["state"], value);
    }
}

#[test]
fn a_failure_is_history_once_the_event_is_replayed_or_delivered() {
    let rig = Rig::holding(
        1,
        "to = 'exec:test -e up || exit 65'\nkeep_delivered = '1d'",
    );
    let page = || screen(&rig, "find $(spool find --all --ids)");
    rig.run("forward").exits(65);
    assert!(page().contains("\nfailed ") && page().contains("\ntries    1"));
    for step in ["spool dlq replay --all", "touch up; spool forward"] {
        rig.sh(step).exits(0);
        let page = page();
        assert!(
            !page.contains("\nfailed ") && !page.contains("\ntries "),
            "{page}"
        );
        let (_, history) = page.split_once("\nhistory ").unwrap();
        assert!(history.find("rejected (exit:65)").unwrap() < history.find("replayed by").unwrap());
    }
}

#[test]
fn a_purge_says_what_it_frees() {
    for (order, words) in [
        ("order_key = '.payload.n'", "frees 2 blocked keys"),
        ("ordering = 'sequential'", "frees 1 blocked queue"),
    ] {
        let rig = Rig::holding(2, &format!("to = 'exec:exit 65'\n{order}"));
        rig.feed("enqueue", events(1..=2)).exits(0);
        rig.run("forward").exits(69);
        rig.run("dlq purge --all --table").exits(0).says(words);
    }
}

#[test]
fn an_edit_says_why_it_skips_a_letter() {
    let rig = Rig::holding(3, "");
    rig.run("hold --all").exits(0);
    rig.run("dlq edit --all --table --jq '.payload.n = 1'")
        .exits(0)
        .says("edited 2 dead letters; skipped 1 in which the edit changes nothing");
    rig.sh("EDITOR=true spool dlq edit --table $(spool dlq inspect --ids --limit 1)")
        .exits(0)
        .says("skipped 1 in which");
}
