//! Publishing to a quorum queue of RabbitMQ.
//!
//! The peer runs in this harness, so this group is fair only if the harness is optimised as the binary is:
//! `cargo bench --features amqp -- rabbitmq`.

use std::time::Instant;

use futures_util::future::try_join_all;
use lapin::BasicProperties;
use lapin::options::BasicPublishOptions;

use crate::race::show;
use crate::support::Rig;
use crate::support::rabbitmq::{Client, Cluster};

const MESSAGES: usize = 100_000;
/// As many as spool has unconfirmed by default.
const WINDOW: usize = 1000;
const ROUNDS: usize = 5;
const QUEUE: &str = "default";

pub fn rabbitmq(rig: &Rig) {
    let node = Cluster::start(Rig::new(), 1, "");
    let client = node.client(0);
    let channel = &client.channel;
    client.run(channel.confirm_select(Default::default()));
    let events = rig.read("events");
    let payloads: Vec<&str> = events.lines().take(MESSAGES).collect();
    let fill = format!("rm -rf s; head -n {MESSAGES} events | spool enqueue; sync -f .");
    let forward = format!("forward --to {}", node.url(0));
    let time = |work: &dyn Fn()| {
        client.declare_quorum(QUEUE);
        let began = Instant::now();
        work();
        let seconds = began.elapsed().as_secs_f64();
        let stored = client.run(channel.queue_delete(QUEUE.into(), Default::default()));
        assert_eq!(stored as usize, MESSAGES);
        seconds
    };
    let rounds: [[f64; 2]; ROUNDS] = std::array::from_fn(|_| {
        rig.sh(&fill).exits(0);
        let ours = time(&|| drop(rig.run(&forward).exits(0)));
        [ours, time(&|| publish(&client, &payloads))]
    });
    let [ours, theirs] = [0, 1].map(|entrant| {
        let mut seconds = rounds.map(|round| round[entrant]);
        seconds.sort_by(f64::total_cmp);
        seconds[ROUNDS / 2]
    });
    let work = "Publish 100,000 to a quorum queue, 1000 a batch";
    show(work, ours, "lapin with confirms", theirs);
}

/// Persistent messages from memory, with no id or other property.
fn publish(client: &Client, payloads: &[&str]) {
    let publish_one = async |payload: &&str| {
        let (exchange, options) = ("".into(), BasicPublishOptions::default());
        let properties = BasicProperties::default().with_delivery_mode(2);
        let channel = &client.channel;
        let written = channel.basic_publish(
            exchange,
            QUEUE.into(),
            options,
            payload.as_bytes(),
            properties,
        );
        written.await?.await
    };
    for window in payloads.chunks(WINDOW) {
        let confirms = client.run(try_join_all(window.iter().map(publish_one)));
        assert!(confirms.iter().all(|confirm| confirm.is_ack()));
    }
}
