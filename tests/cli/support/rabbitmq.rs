//! Real RabbitMQ nodes on loopback, and a client that looks at their queues.

use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use async_rs::traits::Executor;
use async_rs::{Runtime, TokioRuntime};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ConnectionProperties};

use super::endpoint::closed_port;
use super::servers::start_listening;
use super::{Ran, Rig, Running, wait_for};

const PROGRAMS: &str = "/usr/lib/rabbitmq/bin";
const ERLANG_FLAGS: &str =
    "-kernel inet_dist_use_interface {127,0,0,1} +S 2 +sbwt none +sbwtdcpu none +sbwtdio none";

type Port = (OwnedFd, u16);

struct Node {
    running: Option<Running>,
    clients: Port,
    peers: Port,
}

pub struct Cluster {
    nodes: Vec<Node>,
    /// Erlang's name server. A node that found none would start one on every address, and leave it running.
    epmd: (Running, Port),
    pub rig: Rig,
}

impl Cluster {
    /// `settings` are lines for each node's rabbitmq.conf.
    pub fn start(rig: Rig, size: usize, settings: &str) -> Self {
        let port = closed_port();
        let mut epmd = rig.program("epmd");
        epmd.args(["-address", "127.0.0.1", "-port", &port.1.to_string()]);
        epmd.stderr(Stdio::null());
        let mut cluster = Self {
            nodes: Vec::new(),
            epmd: (start_listening(epmd, port.1), port),
            rig,
        };
        cluster.rig.write("plugins", "[].");
        for n in 0..size {
            let (clients, peers) = (closed_port(), closed_port());
            let mut config = format!("listeners.tcp.1 = 127.0.0.1:{}\n{settings}\n", clients.1);
            if n > 0 {
                config += "cluster_formation.peer_discovery_backend = classic_config\n\
                           cluster_formation.classic_config.nodes.1 = n0@localhost\n";
            }
            cluster.rig.write(&format!("n{n}.conf"), config);
            cluster.nodes.push(Node {
                running: None,
                clients,
                peers,
            });
            cluster.start_nodes(&[n]);
        }
        cluster
    }

    fn command(&self, n: usize, program: &str) -> Command {
        let mut command = self.rig.program(format!("{PROGRAMS}/{program}"));
        command
            .env("LANG", "C.UTF-8")
            .env("ERL_FLAGS", ERLANG_FLAGS)
            .env("ERL_EPMD_ADDRESS", "127.0.0.1")
            .env("ERL_EPMD_PORT", self.epmd.1.1.to_string())
            .env("RABBITMQ_NODENAME", format!("n{n}@localhost"))
            .env("RABBITMQ_DIST_PORT", self.nodes[n].peers.1.to_string())
            .env("RABBITMQ_CONFIG_FILE", self.rig.path(&format!("n{n}.conf")))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", self.rig.path("plugins"))
            .env("RABBITMQ_MNESIA_BASE", self.rig.path("data"))
            .env("RABBITMQ_LOG_BASE", self.rig.path("log"))
            // The script then becomes the node, so that killing it kills the node.
            .env("RUNNING_UNDER_SYSTEMD", "true");
        command
    }

    pub fn start_nodes(&mut self, numbers: &[usize]) {
        for &n in numbers {
            let mut command = self.command(n, "rabbitmq-server");
            command.stdin(Stdio::null()).stdout(Stdio::null());
            self.nodes[n].running = Some(Running(command.spawn().unwrap()));
        }
        for &n in numbers {
            let node = &mut self.nodes[n];
            wait_for(|| {
                let ended = node.running.as_mut().unwrap().0.try_wait().unwrap();
                assert_eq!(ended, None, "node {n} did not start");
                std::net::TcpStream::connect(("127.0.0.1", node.clients.1)).is_ok()
            });
        }
    }

    pub fn kill(&mut self, n: usize) {
        self.nodes[n].running = None;
    }

    /// Runs one of RabbitMQ's own tools, such as `rabbitmqctl`, on the first node.
    pub fn tool(&self, program: &str, line: &str) -> Ran {
        let mut command = self.command(0, program);
        command.args(shlex::split(line).unwrap());
        Ran::of(command, "").exits(0)
    }

    pub fn port(&self, n: usize) -> u16 {
        self.nodes[n].clients.1
    }

    pub fn url(&self, n: usize) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2f", self.port(n))
    }

    pub fn client(&self, n: usize) -> Client {
        let runtime = Runtime::tokio().unwrap();
        let (url, properties) = (self.url(n), ConnectionProperties::default());
        let connecting = Connection::connect_with_runtime(&url, properties, runtime.clone());
        let connection = runtime.block_on(connecting).unwrap();
        Client {
            channel: runtime.block_on(connection.create_channel()).unwrap(),
            runtime,
        }
    }
}

pub struct Client {
    pub channel: Channel,
    runtime: TokioRuntime,
}

impl Client {
    pub fn run<T>(&self, request: impl Future<Output = lapin::Result<T>>) -> T {
        self.runtime.block_on(request).unwrap()
    }

    pub fn declare(&self, queue: &str, arguments: &[(&str, AMQPValue)]) {
        let mut table = FieldTable::default();
        for (name, value) in arguments {
            table.insert((*name).into(), value.clone());
        }
        let options = QueueDeclareOptions::durable();
        self.run(self.channel.queue_declare(queue.into(), options, table));
    }

    pub fn declare_quorum(&self, queue: &str) {
        let kind = AMQPValue::LongString("quorum".into());
        self.declare(queue, &[("x-queue-type", kind)]);
    }

    /// Routes all that a topic exchange gets to the queue.
    pub fn bind(&self, queue: &str, exchange: &str) {
        let (queue, exchange) = (queue.into(), exchange.into());
        let (options, table) = (QueueBindOptions::default(), FieldTable::default());
        self.run(
            self.channel
                .queue_bind(queue, exchange, "#".into(), options, table),
        );
    }

    /// Removes all that the queue holds, and returns it in order.
    pub fn take(&self, queue: &str) -> Vec<Delivery> {
        let channel = &self.channel;
        self.run(async {
            let passive = QueueDeclareOptions {
                passive: true,
                ..QueueDeclareOptions::default()
            };
            let found = channel.queue_declare(queue.into(), passive, FieldTable::default());
            let count = found.await?.message_count() as usize;
            let options = BasicConsumeOptions {
                no_ack: true,
                ..BasicConsumeOptions::default()
            };
            let consuming =
                channel.basic_consume(queue.into(), "".into(), options, FieldTable::default());
            let mut consumer = consuming.await?;
            let taken = (&mut consumer).take(count).map(Result::unwrap);
            let taken = taken.collect().await;
            channel
                .basic_cancel(consumer.tag(), Default::default())
                .await?;
            Ok(taken)
        })
    }
}
