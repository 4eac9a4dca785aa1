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
    for option in ["--csv", "--select .id"] {
        let ran = rig.run(&format!("find {option} {id}"));
        ran.exits(65).says("leave out --csv, --select");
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

/// One event, which `api` has rejected and `arch` has delivered and kept, and its id.
fn rejected_by_one_of_two() -> (Rig, String) {
    let rig = Rig::new();
    rig.configure(
        "transaction_log = 'log'\n[queues.o]\ncopy_to = ['api', 'arch']\n\
         [queues.api]\nto = 'exec:exit 65'\n[queues.arch]\nto = 'file:out'\nkeep_delivered = '1d'\n[queues.parked]",
    );
    rig.run(r#"enqueue -q o -d '{"n":1}'"#).exits(0);
    let id = rig.run("dump -q o --ids").out.trim().to_owned();
    rig.run("forward").exits(65);
    (rig, id)
}

#[test]
fn a_delivered_copy_does_not_hide_a_purge() {
    let (rig, id) = rejected_by_one_of_two();
    rig.run("dlq purge -q api --all --archive kept").exits(0);
    for given in [&id[..], &id[24..]] {
        let ran = rig.run(&format!("find {given}")).exits(0);
        assert_eq!(ran.says("was purged from api by ").row()["queue"], "arch");
    }
    assert_eq!(rig.run(&format!("find -q arch {id}")).exits(0).err, "");
    rig.run("dlq import -q api kept").exits(0);
    assert_eq!(rig.run(&format!("find {id}")).exits(0).err, "");
}

#[test]
fn a_moved_letter_is_not_called_gone() {
    let (rig, id) = rejected_by_one_of_two();
    rig.run("dlq move -q api --all --to-queue parked").exits(0);
    let ran = rig.run(&format!("find -q api {id}")).exits(65);
    assert!(!ran.err.contains("gone"), "{}", ran.err);
    let last = ran
        .says("was moved from api to parked")
        .rows()
        .pop()
        .unwrap();
    assert_eq!([&last["action"], &last["moved_to"]], ["purged", "parked"]);
    let table = rig.run(&format!("find -q api --table {id}")).out;
    assert!(
        table.contains("moved") && !table.contains("purged"),
        "{table}"
    );
}

#[test]
fn a_search_that_finds_nothing_points_to_the_log_if_there_is_one() {
    let (rig, _) = rejected_by_one_of_two();
    let search = |rig: &Rig, n: u64| {
        rig.run(&format!("find --where '.payload.n == {n}'"))
            .exits(0)
    };
    assert_eq!(
        search(&rig, 2).says("--archive").says("-q log find").out,
        ""
    );
    assert_eq!(search(&rig, 1).err, "");
    assert_eq!(search(&Rig::holding(1, ""), 2).err, "");
}

#[test]
fn a_record_selects_only_its_own_copy_even_in_all_queues() {
    let rig = Rig::new();
    rig.configure("[queues.o]\ncopy_to = ['a', 'b']\n[queues.a]\nto = 'exec:exit 65'\n[queues.b]\nto = 'exec:exit 65'");
    rig.run("enqueue -q o -d 1").exits(0);
    rig.run("forward").exits(65);
    let replay = "spool dlq inspect -q a | spool dlq replay -";
    rig.sh(replay).exits(2).says("--all-queues");
    rig.sh(&format!("{replay} --all-queues")).exits(0);
    assert_eq!(rig.run("dlq inspect").row()["queue"], "b");
}

#[test]
fn a_label_in_the_settings_cannot_be_a_template() {
    let rig = Rig::new();
    let inputs = [
        "folder = 'in'\ndelete = true",
        "tail = 'app.log'",
        "database = 'sqlite:shop.db'\ntable = 'orders'\nkey = 'id'",
    ];
    for input in inputs {
        for label in [
            "labels = { order = '{{ .payload.n }}' }",
            "source = '{{ .payload.n }}'",
        ] {
            rig.configure(&format!("[[queues.o.from]]\n{input}\n{label}"));
            rig.run("check").exits(2).says("cannot be a template");
        }
    }
    rig.configure("");
    rig.run("enqueue --label 'a={{b}}' -d 1").exits(0);
    assert_eq!(rig.run("dump").row()["labels"]["a"], "{{b}}");
}
