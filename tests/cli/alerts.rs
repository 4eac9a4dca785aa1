//! Telling a person, by command.

use rustix::process::Signal;

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, rows, wait_for};

#[test]
fn an_alert_names_the_cause_and_the_commands_that_resolve_it() {
    let rig = Rig::holding(
        1,
        &(Endpoint::rejecting(&[1]).to() + "alert_command = 'cat >> alerts'"),
    );
    rig.run("forward").exits(65);
    let alert = rows(&rig.read("alerts")).remove(0);
    assert_eq!(
        [&alert["id"], &alert["error"]["causes"][1]],
        [&rig.letters()[0]["id"], &"said 400".into()]
    );
    rig.sh(alert["resolve"][2].as_str().unwrap()).exits(0);
    assert_eq!(rig.lanes(), [0; 4]);
}

#[test]
fn an_alert_that_fails_is_tried_by_the_next_run_and_repeats_only_if_asked() {
    let settings = Endpoint::rejecting(&[1]).to() + "alert_command = 'cat >> later/alerts'\n";
    let rig = Rig::holding(2, &settings);
    rig.run("forward").exits(65).says("tried again");
    rig.run("alert test").exits(1);
    rig.sh("mkdir later; spool forward; spool forward").exits(0);
    assert_eq!(rig.read("later/alerts").lines().count(), 1);
    rig.configure(&(settings + "alert_repeat = '1ms'"));
    rig.run("forward").exits(0);
    assert!(rig.read("later/alerts").lines().count() > 1);
}

#[test]
fn the_end_of_an_incident_is_told_once_and_only_if_asked_for() {
    for (is_asked, expected) in [
        (false, "outage dead-letter"),
        (
            true,
            "outage dead-letter resolved:outage resolved:dead-letter",
        ),
    ] {
        let endpoint = Endpoint::new(|_| 503);
        let settings = format!("alert_command = 'cat >> alerts'\nalert_resolved = {is_asked}");
        let rig = Rig::holding(1, &(endpoint.to() + &settings));
        rig.run("forward").exits(75);
        rig.run("enqueue -d oops").exits(65);
        rig.run("forward").exits(75);
        endpoint.answer(|_| 200);
        rig.sh("spool forward; spool forward; spool dlq purge --all; spool forward; spool forward")
            .exits(0);
        let mut kinds = Vec::new();
        for alert in rows(&rig.read("alerts")) {
            let parts = ["kind", "incident"].map(|field| alert[field].as_str());
            kinds.push(parts.into_iter().flatten().collect::<Vec<_>>().join(":"));
        }
        assert_eq!(kinds.join(" "), expected);
    }
    let rig = Rig::holding(1, "");
    rig.configure("alert_resolved = true");
    rig.run("check").exits(2).says("needs alert_command");
}

#[test]
fn word_of_an_end_that_cannot_be_sent_stays_owed() {
    let settings = "to = 'file:out'\nalert_command = 'cat >> a/alerts'\nalert_resolved = true";
    let rig = Rig::holding(1, settings);
    rig.sh("mkdir a; spool enqueue -d oops").exits(65);
    rig.sh("mv a b; spool dlq purge --all; spool forward")
        .exits(0)
        .says("resolved alert, which will be tried again");
    rig.sh("mv b a; spool forward; spool forward").exits(0);
    let alerts = rows(&rig.read("a/alerts"));
    assert!(alerts.len() == 2 && alerts[1]["kind"] == "resolved");
}

#[test]
fn many_processes_send_one_alert_between_them() {
    let rig = Rig::holding(0, "alert_command = 'sleep 0.1; cat >> alerts'");
    rig.sh("for n in 1 2 3 4 5 6 7 8; do spool enqueue -d oops & done; wait")
        .exits(0);
    assert_eq!(
        (rig.lanes(), rig.read("alerts").lines().count()),
        ([0, 0, 8, 0], 1)
    );
}

#[test]
fn a_follower_repeats_an_alert_while_nothing_else_happens() {
    let settings = "to = 'exec:exit 65'\nalert_command = 'cat >> alerts'\nalert_repeat = '1ms'";
    let rig = Rig::holding(1, settings);
    let mut follower = rig.start("forward --follow");
    wait_for(|| rig.read("alerts").lines().count() >= 3);
    assert_eq!(follower.signal(Signal::TERM), Some(65));
}

#[test]
#[ignore = "needs faketime"]
fn an_alert_sent_under_a_clock_that_was_ahead_is_still_repeated() {
    let settings = "to = 'exec:exit 65'\nalert_command = 'cat >> alerts'\nalert_repeat = '1h'";
    let rig = Rig::holding(1, settings);
    let count_after = |command: &str, code: i32| {
        rig.sh(&format!("DONT_FAKE_MONOTONIC=1 {command}"))
            .exits(code);
        rig.read("alerts").lines().count()
    };
    assert_eq!(count_after("faketime -f +1y spool forward", 65), 1);
    assert_eq!(count_after("spool forward", 0), 2);
    assert_eq!(count_after("spool forward", 0), 2);
    assert_eq!(count_after("faketime -f +2h spool forward", 0), 3);
}

#[test]
fn many_queues_that_alert_at_once_run_a_few_commands_at_a_time() {
    let alert = "touch running/$$; ls running | wc -l >> counts; sleep 0.05; rm running/$$";
    let rig = Rig::new();
    rig.configure(&format!("to = 'exec:exit 65'\nalert_command = '{alert}'"));
    rig.sh("mkdir running; for n in $(seq 30); do spool enqueue -q q$n -d 1; done")
        .exits(0);
    rig.run("forward").exits(65);
    let counts = rows(&rig.read("counts"));
    assert_eq!(counts.len(), 30);
    assert!(counts.iter().all(|count| count.as_u64().unwrap() <= 4));
}

#[test]
fn a_fault_in_the_mail_settings_does_not_silence_the_command() {
    let mail = "alert_email = 'ops@example.com'\nsmtp_url = 'smtp://${UNSET}'";
    let rig = Rig::holding(0, &format!("{mail}\nalert_command = 'cat >> alerts'"));
    rig.run("enqueue -d oops")
        .exits(65)
        .says("alert_email failed");
    assert_eq!(rows(&rig.read("alerts"))[0]["kind"], "dead-letter");
}

#[test]
#[cfg(not(feature = "mail"))]
fn a_build_without_mail_names_the_feature() {
    let mail = "alert_email = 'ops@example.com'\nsmtp_url = 'smtp://localhost'";
    let rig = Rig::holding(0, mail);
    rig.run("alert test").exits(2).says("feature `mail`");
}

#[test]
fn the_command_tells_of_a_fault_in_the_mail_settings() {
    let mail = "alert_email = 'ops@example.com'\nsmtp_url = 'smtp://${UNSET}'";
    let settings = format!("to = 'file:out'\n{mail}\nalert_command = 'cat >> alerts'");
    let rig = Rig::holding(1, &settings);
    rig.run("forward").exits(2);
    let alerts = rig.read("alerts");
    assert_eq!(rows(&alerts).len(), 1);
    assert!(alerts.contains("spool.toml line"), "{alerts}");
}
