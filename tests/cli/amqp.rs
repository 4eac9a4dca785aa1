//! Publishing to RabbitMQ.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use lapin::message::Delivery;
use lapin::types::AMQPValue;
use serde_json::{Value, json};

use crate::support::endpoint::closed_port;
use crate::support::rabbitmq::Cluster;
use crate::support::servers::make_certificates;
use crate::support::{Rig, events, upto, wait_for};

/// One node for the tests that run at the same time. Each uses queues of its own.
struct Shared {
    node: Cluster,
    tls_port: (OwnedFd, u16),
}

fn shared() -> Arc<Shared> {
    static RUNNING: Mutex<Weak<Shared>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
    let shared = running.upgrade().unwrap_or_else(|| {
        let (rig, tls_port) = (Rig::new(), closed_port());
        make_certificates(&rig);
        let (port, here) = (tls_port.1, rig.path("").display().to_string());
        let settings = format!(
            "max_message_size = 10000\nlisteners.ssl.1 = 127.0.0.1:{port}\n\
             ssl_options.certfile = {here}server.pem\nssl_options.keyfile = {here}server.key\n\
             ssl_options.cacertfile = {here}ca.pem\nssl_options.verify = verify_peer\n\
             ssl_options.fail_if_no_peer_cert = true"
        );
        let node = Cluster::start(rig, 1, &settings);
        Arc::new(Shared { node, tls_port })
    });
    *running = Arc::downgrade(&shared);
    shared
}

fn sending(count: u64, url: &str, routing_key: &str) -> Rig {
    let settings = format!("to = '{url}'\namqp_routing_key = '{routing_key}'");
    Rig::holding(count, &settings)
}

fn numbers(messages: &[Delivery]) -> Vec<u64> {
    let number = |it: &Delivery| serde_json::from_slice::<Value>(&it.data).unwrap()["n"].as_u64();
    messages.iter().map(|it| number(it).unwrap()).collect()
}

/// Without the repeats, which a resend may cause.
fn distinct(messages: &[Delivery]) -> Vec<u64> {
    Vec::from_iter(BTreeSet::from_iter(numbers(messages)))
}

fn id_of(message: &Delivery) -> String {
    let id = message.properties.message_id().as_ref();
    id.unwrap().to_string()
}

#[test]
fn settings_that_cannot_work_are_refused_without_showing_a_password() {
    let long = "x".repeat(256);
    for (flags, problem) in [
        ("amqp://me:hun/ter2@127.0.0.1:1/", "write it like"),
        ("amqp://me:1/ter2@127.0.0.1:1", "write it like"),
        ("amqp://me:hunter2@127.0.0.1:1,127.0.0.1:2", "failover"),
        (
            "amqp://me:hunter2@127.0.0.1:1/?heartbeat=1",
            "write it like",
        ),
        ("amqp://me@127.0.0.1:1", "token_file"),
        ("amqp://127.0.0.1:1 --ca-file ca.pem", "without amqps"),
        ("amqp://127.0.0.1:1 --amqp-exchange '{{ .id }}'", "template"),
        (
            &format!("amqp://127.0.0.1:1 --amqp-routing-key {long}"),
            "255",
        ),
    ] {
        let ran = Rig::holding(1, "").run(&format!("forward --to {flags}"));
        assert!(!ran.exits(2).says(problem).err.contains("ter2"));
    }
}

#[test]
fn a_broker_that_is_down_or_silent_is_an_outage() {
    let (_held, closed) = closed_port();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for port in [closed, silent.local_addr().unwrap().port()] {
        let rig = sending(3, &format!("amqp://me:hunter2@127.0.0.1:{port}"), "q");
        let ran = rig.run("forward -v --timeout 200ms --in-doubt hold");
        assert!(!ran.exits(75).says("cannot connect").err.contains("hunter2"));
        assert_eq!(rig.lanes(), [3, 0, 0, 0]);
        assert!(!rig.stores("hunter2"));
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn events_become_persistent_messages_over_tls_with_a_login() {
    let Shared { node, tls_port } = &*shared();
    let client = node.client(0);
    client.declare_quorum("default");
    let rig = Rig::holding(1500, "");
    let enqueue = "enqueue --format raw --label content-type=image/png --source camera";
    rig.feed(enqueue, b"\xff\0".as_slice()).exits(0);
    let ids = rig.run("dump --ids").out;
    let file = |name: &str| node.rig.path(name);
    let configure = |ca: &str, password: &str| {
        rig.write("s/password", password);
        rig.configure(&format!(
            "to = 'amqps://guest@localhost:{}'\ntoken_file = 'password'\n\
             ca_file = {:?}\nclient_cert = {:?}\nclient_key = {:?}",
            tls_port.1,
            file(ca),
            file("client.pem"),
            file("client.key"),
        ));
    };
    configure("other.pem", "guest");
    rig.run("forward").exits(75).says("TLS failed");
    configure("ca.pem", "not-the-password");
    rig.run("forward").exits(75).says("ACCESS_REFUSED");
    assert!(!rig.stores("not-the-password"));
    configure("ca.pem", "guest");
    rig.sh("spool check --connect; spool forward").exits(0);

    let mut messages = client.take("default");
    assert!(messages.iter().map(id_of).eq(ids.lines()));
    assert!(
        messages
            .iter()
            .all(|it| *it.properties.delivery_mode() == Some(2))
    );
    let last = messages.pop().unwrap();
    assert_eq!(numbers(&messages), upto(1500));
    assert_eq!(last.data, b"\xff\0");
    assert_eq!(*last.properties.content_type(), Some("image/png".into()));
    let headers = last.properties.headers().as_ref().unwrap().inner();
    assert_eq!(headers["source"], AMQPValue::LongString("camera".into()));
}

#[test]
#[ignore = "needs RabbitMQ"]
fn what_the_broker_takes_from_no_event_kills_none() {
    let node = &shared().node;
    let client = node.client(0);
    let rig = sending(30, &node.url(0), "later");
    for (flags, problem) in [
        ("", "no queue named later"),
        ("--amqp-exchange missing", "NOT_FOUND"),
        ("--amqp-exchange amq.direct", "no queue takes"),
        ("--amqp-routing-key 'to-{{ .payload.n }}'", "no queue takes"),
    ] {
        rig.run(&format!("forward {flags}")).exits(75).says(problem);
        assert_eq!(rig.lanes(), [30, 0, 0, 0]);
    }
    assert_ne!(rig.run("check --connect").code, Some(0));

    let overflow = AMQPValue::LongString("reject-publish".into());
    let limit = [
        ("x-max-length", AMQPValue::LongInt(20)),
        ("x-overflow", overflow),
    ];
    client.declare("later", &limit);
    rig.run("forward").exits(75).says("full");
    assert_eq!(rig.lanes(), [10, 0, 0, 0]);
    let mut messages = client.take("later");
    rig.run("forward").exits(0);
    messages.extend(client.take("later"));
    assert_eq!(numbers(&messages), upto(30));
}

/// The client library gives a returned message to the next confirm, which is often a good message's.
#[test]
#[ignore = "needs RabbitMQ"]
fn only_the_events_that_the_broker_cannot_take_die() {
    let node = &shared().node;
    let client = node.client(0);
    client.declare_quorum("routed");
    let rig = sending(0, &node.url(0), "{{ .payload.to }}");
    let event = |n: u64| match n {
        40 | 90 => json!({ "n": n, "to": "nowhere" }),
        150 => json!({ "n": n, "to": "x".repeat(256) }),
        200 => json!({ "n": n, "to": "routed", "text": "x".repeat(20_000) }),
        _ => json!({ "n": n, "to": "routed" }),
    };
    let input: String = (1..=400).map(|n| format!("{}\n", event(n))).collect();
    rig.feed("enqueue", input).exits(0);
    let enqueue = r#"enqueue --label CC=boss -d '{"n":401,"to":"routed"}'"#;
    rig.run(enqueue).exits(0);
    rig.run("forward --batch 50").exits(65);
    let cause = |it: &Value| (it["payload"]["n"].to_string(), it["error"]["code"].clone());
    let causes: serde_json::Map<_, _> = rig.letters().iter().map(cause).collect();
    assert_eq!(
        Value::from(causes),
        json!({ "40": "amqp:312", "90": "amqp:312", "150": "event:amqp_routing_key",
                "200": "amqp:406", "401": "event:labels" })
    );
    let mut good = upto(400);
    good.retain(|n| ![40, 90, 150, 200].contains(n));
    assert_eq!(distinct(&client.take("routed")), good);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_message_that_is_too_large_dies_alone_and_doubles_no_other() {
    let node = &shared().node;
    let client = node.client(0);
    client.declare_quorum("sized");
    let event = |n: u64| {
        let bytes = match n {
            100 => 9_900,
            201 | 205 => 10_100,
            _ => 0,
        };
        format!("{}\n", json!({ "n": n, "text": "x".repeat(bytes) }))
    };
    let mut good = upto(211);
    good.retain(|n| ![201, 205].contains(n));
    for flags in ["", "--in-doubt hold"] {
        let rig = sending(0, &node.url(0), "sized");
        rig.feed("enqueue", String::from_iter((1..=211).map(event)))
            .exits(0);
        rig.run(&format!("forward {flags}"))
            .exits(65)
            .says("PRECONDITION_FAILED");
        assert_eq!(rig.numbers("dlq inspect"), [201, 205]);
        assert_eq!(numbers(&client.take("sized")), good);
    }
}

#[test]
#[ignore = "needs RabbitMQ"]
fn the_unconfirmed_messages_before_a_forbidden_topic_are_in_doubt() {
    let node = &shared().node;
    let client = node.client(0);
    client.declare_quorum("topics");
    client.bind("topics", "amq.topic");
    node.tool(
        "rabbitmqctl",
        "set_topic_permissions guest amq.topic ^open ^open",
    );
    let rig = sending(0, &node.url(0), "{{ .payload.to }}");
    let input = events(101..=160).replace('}', r#","to":"open"}"#);
    let input = input.replace(r#"150,"to":"open""#, r#"150,"to":"shut""#);
    rig.feed("enqueue", input).exits(0);
    let forward = "forward --force --amqp-exchange amq.topic --in-doubt hold";
    // The first run stops if it has messages in doubt.
    rig.run(forward).exits(65).says("topic 'shut'");
    rig.run(forward);
    assert_eq!(rig.lanes()[..2], [0, 0]);
    for letter in rig.letters() {
        let (n, reason) = (
            letter["payload"]["n"].as_u64().unwrap(),
            &letter["error"]["reason"],
        );
        assert!(n <= 150 && (n < 150) == (reason == "in-doubt"), "{letter}");
    }
    let stored = numbers(&client.take("topics"));
    assert!(stored.is_sorted_by(|a, b| a < b), "{stored:?}");
    assert!(stored.ends_with(&Vec::from_iter(151..=160)), "{stored:?}");
}

#[test]
#[ignore = "needs RabbitMQ"]
fn a_blocked_broker_is_an_outage_and_is_sent_one_message_a_try() {
    let node = Cluster::start(Rig::new(), 1, "disk_free_limit.absolute = 100000GB");
    let client = node.client(0);
    client.declare("held", &[]);
    let rig = sending(200, &node.url(0), "held");
    for _ in 0..5 {
        rig.run("forward").exits(75).says("blocks publishers");
    }
    assert_eq!(rig.lanes()[1..], [0, 0, 0]);
    node.tool("rabbitmqctl", "set_disk_free_limit 1MB");
    wait_for(|| rig.run("forward").code == Some(0));
    let messages = client.take("held");
    assert_eq!(distinct(&messages), upto(200));
    let repeated = numbers(&messages).into_iter().filter(|n| *n > 10);
    assert_eq!(repeated.count(), 190);
}

#[test]
#[ignore = "needs RabbitMQ"]
fn three_spools_lose_nothing_to_the_death_of_a_leader_and_then_of_a_majority() {
    const WAVE: u64 = 1000;
    let mut cluster = Cluster::start(Rig::new(), 3, "queue_leader_locator = client-local");
    cluster.client(0).declare_quorum("default");
    let listing = "list_queues leader members --formatter json";
    let queue = cluster.tool("rabbitmqctl", listing).row()[0].clone();
    assert_eq!(queue["leader"], "n0@localhost");
    assert_eq!(queue["members"].as_array().unwrap().len(), 3);

    let spools = [0, 1, 2].map(|n| {
        let [own, others @ ..] = [n, n + 1, n + 2].map(|node| cluster.url(node % 3));
        let pace = "batch = 20\nrate = 500\ntimeout = '3s'";
        Rig::holding(0, &format!("to = '{own}'\nfailover = {others:?}\n{pace}"))
    });
    let _forwarders = spools.each_ref().map(|it| it.start("forward --follow"));
    let mut ids = BTreeSet::new();
    let mut send_wave = || {
        for spool in &spools {
            let ran = spool.feed("enqueue --print-ids", events(1..=WAVE)).exits(0);
            ids.extend(ran.out.lines().map(str::to_owned));
        }
    };
    let wait_for_all = |holds: &dyn Fn(&Value) -> bool| {
        for spool in &spools {
            wait_for(|| {
                std::thread::sleep(std::time::Duration::from_millis(100));
                let status = spool.status();
                assert_eq!(status["dead"], 0, "{status}");
                holds(&status)
            });
        }
    };
    let delivered = |status: &Value| status["totals"]["delivered"].as_u64().unwrap();

    send_wave();
    wait_for_all(&|status| delivered(status) > 0);
    cluster.kill(0);
    send_wave();
    wait_for_all(&|status| delivered(status) > WAVE);
    cluster.kill(1);
    send_wave();
    wait_for_all(&|status| status["state"] == "storing");
    assert!(spools.iter().all(|it| delivered(&it.status()) <= 2 * WAVE));
    cluster.start_nodes(&[0, 1]);
    wait_for_all(&|status| delivered(status) == 3 * WAVE);

    assert!(spools.iter().all(|spool| spool.lanes() == [0; 4]));
    let messages = cluster.client(0).take("default");
    assert!(messages.iter().map(id_of).collect::<BTreeSet<_>>() == ids);
}
