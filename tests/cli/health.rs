//! If `status --check` passes and the endpoints are healthy, the next runs deliver everything that is due.

use serde_json::json;

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, events, rows, upto, wait_for};

const ALERTS: &str = "alert_command = 'cat >> alerts'\n";

#[track_caller]
fn assert_metric(rig: &Rig, line: &str) {
    let metrics = rig.run("status --prometheus").out;
    assert!(metrics.lines().any(|it| it == line), "{metrics}");
}

fn alert_kinds(rig: &Rig) -> Vec<String> {
    let alerts = rows(&rig.read("alerts"));
    let kinds = alerts.iter().map(|alert| alert["kind"].as_str().unwrap());
    kinds.map(str::to_owned).collect()
}

#[test]
#[ignore = "needs faketime"]
fn an_event_that_is_due_may_wait_two_days() {
    let old = "faketime -f -3d spool enqueue -d 1";
    let sent = "to = 'file:../out'";
    let replayed = format!("{old}; spool hold --all; spool dlq replay --all");
    for (settings, script, flags, code) in [
        (sent, old, "", 69),
        ("", old, "", 69),
        (sent, old, "--max-age off", 0),
        (sent, old, "--max-age 4d", 0),
        (sent, "faketime -f -1d spool enqueue -d 1", "", 0),
        (sent, &format!("{old} --delay 30d"), "", 0),
        (sent, &format!("{old}; spool hold --all"), "", 65),
        (sent, &replayed, "", 0),
        ("[queues.default]", old, "", 0),
        ("[queues.default]", old, "--max-age 2d", 69),
    ] {
        let rig = Rig::holding(0, settings);
        rig.sh(script).exits(0);
        rig.run(&format!("status --check {flags}")).exits(code);
    }
}

#[test]
fn events_that_nothing_will_send_fail_the_check() {
    let old = "[queues.default]\nto = 'file:../out'";
    for (first, script, then) in [
        (old, ":", "[queues.new]\nto = 'file:../out'"),
        (old, "spool forward; spool enqueue -d 2", "[queues.default]"),
        (
            "to = 'file:../out'",
            "spool forward; spool enqueue -d 2",
            "",
        ),
    ] {
        let rig = Rig::holding(1, first);
        rig.sh(script).exits(0);
        rig.run("status --check").exits(0);
        rig.configure(then);
        rig.run("status --check")
            .exits(69)
            .says("nothing will send");
        assert_metric(&rig, "spool_stranded{queue=\"default\"} 1");
        rig.run("forward -q default --to -").exits(0);
        rig.run("status --check").exits(0);
    }
}

#[test]
fn a_queue_that_is_forwarded_with_options_needs_no_table() {
    for options in ["--to -", "--config other.toml"] {
        let rig = Rig::holding(1, "");
        rig.run("status --check").exits(0);
        rig.configure("[queues.other]");
        rig.write("other.toml", "[defaults]\nto = '-'");
        rig.run(&format!("forward -q default {options}")).exits(0);
        rig.run("enqueue -d 2").exits(0);
        rig.run("status --check").exits(0);
    }
}

#[test]
fn settings_that_no_forwarder_could_use_fail_the_check_before_one_has_tried() {
    for settings in [
        "to = 'htp://localhost/'",
        "to = '-'\ntransform = '.payload |'",
        "[queues.default]\ncopy_to = [{ queue = 'a', where = '.payload >' }]\n[queues.a]",
    ] {
        let rig = Rig::holding(1, "");
        rig.configure(settings);
        let status = rig.run("status -q default --check").exits(69).row();
        assert_eq!(status["state"], "misconfigured");
    }
}

#[test]
fn the_check_fails_until_a_follower_has_taken_up_new_settings() {
    let endpoint = Endpoint::rejecting(&[]);
    let good = endpoint.to() + ALERTS;
    let rig = Rig::holding(1, &good);
    let _follower = rig.start("forward --follow");
    wait_for(|| endpoint.taken() == [1]);
    let has_incident = || rig.status()["incidents"] == json!(["reload"]);
    for slip in ["token_file = 'missing'", "max_trys = 3"] {
        rig.configure(&format!("{good}{slip}"));
        wait_for(has_incident);
        rig.run("status --check").exits(69).says("old settings");
        assert_metric(&rig, "spool_incident{queue=\"default\",kind=\"reload\"} 1");
        wait_for(|| rig.read("alerts").contains(&slip[..8]));
        rig.configure(&good);
        wait_for(|| rig.run("status --check").code == Some(0));
    }
}

#[test]
fn a_failover_shows_and_alerts_once_until_the_first_output_is_back() {
    let (first, second) = (Endpoint::new(|_| 503), Endpoint::new(|_| 200));
    let failover = format!(
        "failover = 'http://{}/'\nalert_resolved = true",
        second.address
    );
    let rig = Rig::holding(1, &(first.to() + ALERTS + &failover));
    rig.sh("spool forward; spool enqueue -d 2; spool forward")
        .exits(0);
    let status = rig.run("status --check").exits(0).row();
    assert!(
        status["failover"]
            .to_string()
            .contains(&second.address.to_string())
    );
    assert_eq!(alert_kinds(&rig), ["failover"]);
    first.answer(|_| 200);
    rig.sh("spool enqueue -d 3; spool forward").exits(0);
    assert!(rig.status()["failover"].is_null());
    assert_eq!(alert_kinds(&rig), ["failover", "resolved"]);
}

#[test]
fn an_outage_alerts_only_once_it_has_been_seen_to_last() {
    for (later_answer, code, kinds) in [(200, 0, &[][..]), (503, 75, &["outage"])] {
        let endpoint = Endpoint::new(|_| 503);
        let rig = Rig::holding(1, &(endpoint.to() + ALERTS + "alert_after = '100ms'"));
        rig.sh("spool forward || sleep 0.2").exits(0);
        assert_eq!(rig.read("alerts"), "");
        endpoint.answer(move |_| later_answer);
        rig.run("forward").exits(code);
        assert_eq!(alert_kinds(&rig), kinds);
    }
}

#[test]
fn a_run_with_nothing_to_send_counts_as_the_last_forward() {
    let rig = Rig::holding(1, "to = '-'");
    assert!(rig.status()["last_forward_at"].is_null());
    rig.run("forward").exits(0);
    let last_run = || rig.status()["last_forward_at"].as_str().unwrap().to_owned();
    let first = last_run();
    rig.sh("sleep 0.05; spool forward").exits(0);
    assert!(last_run() > first);
}

#[test]
fn a_key_is_free_once_its_letter_has_expired() {
    let settings = Endpoint::rejecting(&[1]).to() + "order_key = '.payload.n'\n";
    let rig = Rig::holding(1, &settings);
    rig.run("forward").exits(69);
    assert_metric(&rig, "spool_blocked_keys{queue=\"default\"} 1");
    rig.configure(&(settings + "expire_after = '1ms'"));
    rig.sh("sleep 0.01; spool forward").exits(0);
    assert_eq!(rig.status()["blocked_keys"], 0);
}

#[test]
fn a_queue_that_cannot_be_read_has_a_metric() {
    let rig = Rig::holding(1, "");
    assert_metric(&rig, "spool_readable{queue=\"default\"} 1");
    rig.sh("cd s/queues/default; rm -r pending; touch pending");
    assert_metric(&rig, "spool_readable{queue=\"default\"} 0");
}

#[test]
fn a_deleted_segment_of_keys_is_damage_until_it_is_repaired() {
    for nth in 1..=3 {
        let rig = Rig::holding(0, "dedup_key = '.payload'\nsegment_size = 100");
        rig.sh("for n in 1 2 3; do spool enqueue -d $n; done")
            .exits(0);
        rig.sh(&format!("rm s/queues/default/keys/*{nth}.seg"))
            .exits(0);
        rig.run("enqueue -d 4")
            .exits(65)
            .says("dedup keys are forgotten");
        rig.run("status --check").exits(65);
        rig.run("repair");
        rig.sh("spool enqueue -d 5; spool status --check").exits(0);
    }
}

#[test]
fn whatever_is_derived_is_made_again_if_something_else_has_its_name() {
    let endpoint = Endpoint::rejecting(&[1]);
    let keys = "dedup_key = '.payload.n'\norder_key = '.payload.n'\nbody = 'ndjson'";
    let rig = Rig::holding(2, &(endpoint.to() + keys));
    rig.sh("cd s/queues/default; rm -rf key-index; touch key-index
        for name in order order.new write.lock forwarded ../../reserve; do rm -f $name; mkdir -p $name/mine; done")
        .exits(0);
    rig.sh("spool verify; spool forward --dry-run; spool backup copy")
        .exits(0);
    rig.feed("enqueue", events(1..=9)).exits(0);
    rig.run("forward").exits(69);
    assert_eq!(endpoint.taken(), upto(9)[1..]);
    assert!(rig.path("s/queues/default/order").is_file());
    assert_eq!(rig.sh("find s -name mine | wc -l").out.trim(), "5");
}

#[test]
#[ignore = "needs faketime"]
fn what_was_stored_under_a_clock_that_was_ahead_keeps_nothing_later() {
    let periods = "keep_delivered = '1h'\ndedup_window = '1h'\nsegment_size = 100";
    let rig = Rig::holding(0, &format!("to = '-'\ndedup_key = '.payload'\n{periods}"));
    for (offset, n) in [("+1y", 1), ("+0", 2), ("+2h", 3), ("+4h", 4)] {
        let spool = format!("faketime -f {offset} spool");
        rig.sh(&format!(
            "{spool} enqueue -d '{{\"n\":{n}}}'; {spool} forward"
        ))
        .exits(0);
    }
    let mut kept = rig.numbers("find --all");
    kept.sort_unstable();
    assert_eq!(kept, [1, 4]);
    assert_eq!(rig.file_count("s/queues/default/keys"), 2);
    rig.feed("enqueue", events(1..=1)).exits(0);
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
fn letters_that_share_an_id_each_come_back_once() {
    let rig = Rig::holding(
        1,
        "[queues.default]\ncopy_to = ['a', 'b']\n[queues.a]\n[queues.b]\n[queues.parked]",
    );
    rig.sh("spool forward
        for q in a b; do spool hold -q $q --all; spool dlq move -q $q --all --to-queue parked; done
        spool dlq purge -q parked --all --limit 1 --archive old; spool dlq import old
        spool dlq edit -q parked --all --jq '.payload.n = 2'
        spool dlq purge -q parked --all --archive old")
        .exits(0);
    for imported in [2, 0] {
        let ran = rig.run("dlq import old old --json").exits(0);
        assert_eq!(ran.row()["imported"], imported);
        assert_eq!(rig.numbers("dlq inspect"), [2, 2]);
    }
}

#[test]
#[ignore = "slow without optimisation"]
fn a_record_with_no_end_is_refused_in_bounded_memory() {
    let rig = Rig::holding(1, "");
    for command in ["import", "edit"] {
        let record = r#"printf '{"payload":"'; yes x | tr -d '\n'"#;
        rig.sh(&format!(
            "({record}) | (ulimit -v 250000; spool dlq {command} -)"
        ))
        .exits(2)
        .says("too long");
    }
}
