//! Kafka, as librdkafka's mock cluster.

use std::time::Duration;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::{Rig, events};

type Cluster = MockCluster<'static, DefaultProducerContext>;

fn cluster_and_rig(count: u64, settings: &str) -> (Cluster, Rig) {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("events", 1, 1).unwrap();
    let rig = Rig::holding(
        count,
        &format!(
            "to = 'kafka://{}/events'\n{settings}",
            cluster.bootstrap_servers()
        ),
    );
    (cluster, rig)
}

#[test]
#[ignore = "needs kcat"]
fn kcat_reads_back_every_event_in_order_with_its_key_and_id() {
    let (cluster, rig) = cluster_and_rig(
        0,
        "kafka_key = 'customer'\nkafka_properties = { 'compression.type' = 'gzip', 'linger.ms' = 2 }",
    );
    let ids = rig
        .feed("enqueue --label customer=c7 --print-ids", events(1..=2500))
        .exits(0)
        .out;
    rig.run("forward").exits(0);
    let read = rig
        .sh(&format!(
            "kcat -b {} -C -t events -e -q -f '%k %h %s\\n'",
            cluster.bootstrap_servers()
        ))
        .exits(0)
        .out;
    assert_eq!(
        read,
        ids.lines()
            .zip(events(1..=2500).lines())
            .map(|(id, event)| format!("c7 spool_id={id} {event}\n"))
            .collect::<String>()
    );
}

#[test]
fn a_broker_that_is_down_or_denies_the_topic_kills_nothing() {
    let (cluster, rig) = cluster_and_rig(5, "");
    cluster.broker_down(1).unwrap();
    rig.run("forward --timeout 1s --in-doubt hold").exits(75);
    cluster.broker_up(1).unwrap();
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED],
    );
    rig.run("forward").exits(75).says("uthorization");
    assert_eq!(rig.lanes()[2], 0);
    rig.run("forward").exits(0);
}

#[test]
fn a_message_that_is_too_large_dies_alone() {
    let (cluster, rig) = cluster_and_rig(2, "kafka_properties = { 'message.max.bytes' = 1000 }");
    rig.feed(
        "enqueue",
        format!(
            "{{\"n\":3,\"x\":\"{}\"}}\n{}",
            "x".repeat(2000),
            events(4..=5)
        ),
    )
    .exits(0);
    rig.run("forward").exits(65);
    rig.feed("enqueue", events(6..=7)).exits(0);
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE],
    );
    rig.run("forward --batch 1").exits(65);
    assert_eq!(
        (
            rig.numbers("dlq inspect --code kafka:MessageSizeTooLarge"),
            rig.lanes()
        ),
        (vec![3, 6], [0, 0, 2, 0])
    );
}

#[test]
#[ignore = "needs kcat"]
fn the_order_key_of_the_stored_event_is_the_messages_key() {
    let settings = "order_key = '.payload.n % 2'\ntransform = '{m: .payload.n}'";
    let (cluster, rig) = cluster_and_rig(3, settings);
    rig.run("forward").exits(0);
    let brokers = cluster.bootstrap_servers();
    let read = rig.sh(&format!("kcat -b {brokers} -C -t events -e -q -f '%k %s,'"));
    assert_eq!(read.out, r#"1 {"m":1},0 {"m":2},1 {"m":3},"#);
}

#[test]
fn the_limit_on_a_messages_size_is_the_brokers() {
    let (_cluster, rig) = cluster_and_rig(0, "");
    rig.feed("enqueue --format raw", vec![b'x'; 2_000_000])
        .exits(0);
    rig.run("forward").exits(0);
}

#[test]
fn an_unknown_error_for_every_message_kills_nothing_and_for_one_stops_nothing() {
    let (cluster, rig) = cluster_and_rig(20, "batch = 1");
    let unlisted = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP;
    cluster.request_errors(RDKafkaApiKey::Produce, &[unlisted; 1000]);
    rig.run("forward").exits(75);
    assert_eq!(rig.lanes(), [20, 0, 0, 0]);

    // An outage would end the run at the first error.
    cluster.clear_request_errors(RDKafkaApiKey::Produce);
    cluster.request_errors(RDKafkaApiKey::Produce, &[unlisted]);
    rig.run("forward").exits(0);
}

#[test]
fn a_lost_acknowledgement_is_doubt() {
    let (cluster, rig) = cluster_and_rig(1, "in_doubt = 'hold'\ntimeout = '3s'");
    let _follower = rig.start("forward --follow");
    crate::support::wait_for(|| rig.status()["pending"] == 0);
    cluster
        .broker_round_trip_time(1, Duration::from_secs(60))
        .unwrap();
    rig.feed("enqueue", events(2..=2)).exits(0);
    crate::support::wait_for(|| rig.status()["pending"] == 0);
    assert_eq!(rig.numbers("dlq inspect --reason in-doubt"), [2]);
}

#[test]
fn properties_are_checked_first_and_never_quoted() {
    for properties in [
        "acks = 0",
        "'no.such' = 'hush'",
        "sasl.password = 'hush'",
        "'sasl.password' = '${UNSET}'",
    ] {
        let (_cluster, rig) = cluster_and_rig(0, "");
        rig.configure(&format!(
            "to = 'kafka://localhost:9092/events'\nkafka_properties = {{ {properties} }}"
        ));
        assert!(
            !rig.run("forward")
                .exits(2)
                .says("line 3")
                .err
                .contains("hush")
        );
    }
}

/// A compacted topic answers INVALID_RECORD to every message that has no key.
#[test]
fn a_topic_that_refuses_every_message_without_a_key_kills_nothing() {
    let (cluster, rig) = cluster_and_rig(20, "kafka_key = 'customer'");
    let invalid = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD;
    cluster.request_errors(RDKafkaApiKey::Produce, &[invalid; 1000]);
    rig.run("forward").exits(75).says("compacted topic");
    assert_eq!(rig.lanes(), [20, 0, 0, 0]);

    cluster.clear_request_errors(RDKafkaApiKey::Produce);
    rig.run("forward").exits(0);
    rig.feed("enqueue --label customer=c7", events(21..=21))
        .exits(0);
    cluster.request_errors(RDKafkaApiKey::Produce, &[invalid]);
    rig.run("forward").exits(65);
    assert_eq!(rig.numbers("dlq inspect --code kafka:InvalidRecord"), [21]);
}
