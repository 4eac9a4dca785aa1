//! Who did what to an event: `by` in its history and in the transaction log, and `find` of an event that is gone.

use serde_json::{Value, json};

use crate::support::Rig;

/// Each action, with whether it names the person.
fn actions(steps: &[Value]) -> Value {
    let is_named = |step: &Value| {
        step["by"]
            .as_str()
            .is_some_and(|by| by.starts_with("op as "))
    };
    steps
        .iter()
        .map(|step| json!([step["action"], is_named(step)]))
        .collect()
}

#[test]
fn holds_edits_and_replays_name_the_person_also_after_an_archive() {
    let rig = Rig::holding(1, "");
    rig.sh(
        "export SUDO_USER=op; spool hold --all; spool dlq edit --all --jq '.payload.n = 2'
            spool dlq replay --all; spool hold --all",
    )
    .exits(0);
    let history = || rig.letters()[0]["history"].as_array().unwrap().clone();
    let before = history();
    let expected = json!([
        ["failed", false],
        ["held", true],
        ["edited", true],
        ["replayed", true],
        ["held", true]
    ]);
    assert_eq!(actions(&before), expected);
    let page = rig
        .sh("spool dlq inspect --table $(spool dlq inspect --ids)")
        .out;
    assert_eq!(page.matches(" by op as ").count(), 4, "{page}");
    rig.sh("spool dlq purge --all --archive kept; spool dlq import kept")
        .exits(0);
    assert_eq!(history(), before);
}

#[test]
fn find_gives_the_logged_steps_of_an_event_that_is_gone() {
    let rig = Rig::holding(
        2,
        "transaction_log = 'log'\n[queues.default]\nto = 'exec:exit 65'\n[queues.b]\n[queues.log]",
    );
    let id = rig
        .run("dump -q default --ids --limit 1")
        .out
        .trim()
        .to_owned();
    rig.run("forward").exits(65);
    rig.sh(&format!(
        "export SUDO_USER=op; spool dlq replay {id}; spool hold {id}; spool dlq move -q default --to-queue b {id}
         spool dlq purge {id}"
    )).exits(0);
    let expected = json!([
        ["enqueued", false],
        ["dead", false],
        ["replayed", true],
        ["dead", true],
        ["dead", true],
        ["purged", true],
        ["purged", true],
    ]);
    for given in [&id[..], &id[24..]] {
        let ran = rig.run(&format!("find {given}")).exits(65).says("is gone");
        assert_eq!(actions(&ran.rows()), expected);
    }
    assert_eq!(rig.run(&format!("find -q b {id}")).rows().len(), 2);
    let table = rig.run(&format!("find --table {id}")).out;
    assert!(
        table.lines().last().unwrap().contains("purged    op as "),
        "{table}"
    );
    // These are about events, and there is none.
    for (option, printed) in [("--count", "0\n"), ("--ids", ""), ("--payload", "")] {
        assert_eq!(
            rig.run(&format!("find {option} {id}")).exits(65).out,
            printed
        );
    }
    let ran = rig.run("find 0123456789ab").exits(65);
    assert_eq!(ran.says("the transaction log has nothing on it").out, "");
}

#[test]
fn without_a_log_find_does_not_claim_that_there_never_was_such_an_event() {
    let rig = Rig::holding(1, "");
    rig.sh("id=$(spool dump --ids); spool hold $id; spool dlq purge $id; spool find $id")
        .exits(65)
        .says("if it was delivered or purged");
}
