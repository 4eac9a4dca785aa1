//! Whose fault an HTTP answer is, where only evidence or a rule can tell.

use crate::support::endpoint::{Endpoint, Reply};
use crate::support::gateways::{Ports, start_haproxy};
use crate::support::{Rig, upto};

/// Runs `forward` as cron would, until nothing is waiting.
fn forward_until_empty(rig: &Rig, most_runs: usize) {
    for _ in 0..most_runs {
        let ran = rig.run("forward");
        assert!(matches!(ran.code, Some(0 | 65 | 75)), "{}", ran.err);
        let status = rig.status();
        if status["pending"] == 0 && status["retry"] == 0 {
            return;
        }
    }
    panic!("events are still waiting: {}", rig.status());
}

#[test]
fn a_rule_that_names_a_200_reads_its_whole_body() {
    let endpoint = Endpoint::new(|request| {
        let is_ok = !request.has_any(&[2]);
        let body = format!("{{\"pad\":\"{}\",\"ok\":{is_ok}}}", "x".repeat(100_000));
        Reply::With(200, String::new(), body)
    });
    let rule = r#"rules = [{ codes = ['http:200'], message = '"ok":false', then = 'reject' }]"#;
    let rig = Rig::holding(3, &(endpoint.to() + rule));
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --code http:200"), [2]);
    assert_eq!(rig.lanes(), [0, 0, 1, 0]);
    assert_eq!(endpoint.requests().len(), 3);
}

#[test]
fn a_gateways_refusal_of_one_payload_kills_only_that_event() {
    for status in [403, 404, 409, 451] {
        let endpoint =
            Endpoint::new(move |request| if request.has_any(&[2]) { status } else { 200 });
        let rig = Rig::holding(20, &endpoint.to());
        forward_until_empty(&rig, 3);
        assert_eq!(rig.numbers("dlq inspect"), [2]);
        assert_eq!(endpoint.taken().len(), 19);
    }
}

#[test]
#[ignore = "needs haproxy"]
fn behind_a_balancer_with_one_broken_backend_of_two_only_the_bad_events_die() {
    // None is the very last: with no event after it to pass, its failures could be an outage.
    const BAD: [u64; 10] = [
        1, 2, 777, 4096, 9999, 10_000, 12_345, 15_001, 17_003, 19_990,
    ];
    for body in ["ndjson", "single"] {
        let good = Endpoint::new(|request| if request.has_any(&BAD) { 500 } else { 200 });
        let broken = Endpoint::new(|_| 500);
        let mut ports = Ports::default();
        let port = ports.take();
        let rig = Rig::holding(
            20_000,
            &format!("to = 'http://127.0.0.1:{port}/in'\nbody = '{body}'"),
        );
        let config = format!(
            "listen in\n bind 127.0.0.1:{port}\n balance roundrobin\n server good {}\n server broken {}",
            good.address, broken.address
        );
        let _haproxy = start_haproxy(&rig, port, &config);
        forward_until_empty(&rig, 30);

        let mut dead = rig.numbers("dlq inspect --code http:500");
        dead.sort_unstable();
        assert_eq!(dead, BAD, "{body}");
        let mut taken = good.taken();
        taken.sort_unstable();
        let mut expected = upto(20_000);
        expected.retain(|n| !BAD.contains(n));
        assert!(taken == expected, "{body}: {} were taken", taken.len());
        assert_eq!(rig.status()["totals"]["delivered"], 19_990);
        assert!(!broken.requests().is_empty());
    }
}
