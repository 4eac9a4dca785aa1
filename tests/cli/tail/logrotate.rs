//! A real nginx's log, rotated by the real logrotate.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::support::endpoint::closed_port;
use crate::support::gateways::start_haproxy;
use crate::support::opensearch::OpenSearch;
use crate::support::servers::start_listening;
use crate::support::{PROJECT, Rig, Running, upto, wait_for};

/// Writes `logs/access.json`, in the format of the manual's recipe.
struct Nginx<'a> {
    rig: &'a Rig,
    port: u16,
    _held: std::os::fd::OwnedFd,
    _process: Running,
}

/// The recipe's block in this language, with the rig's folders in place of the system's.
fn recipe(rig: &Rig, language: &str) -> String {
    let page = std::fs::read_to_string(format!("{PROJECT}/docs/recipes.md")).unwrap();
    let (_, recipe) = page.split_once("## nginx's log").unwrap();
    let (_, block) = recipe.split_once(&format!("```{language}\n")).unwrap();
    let block = block.split_once("```").unwrap().0;
    block.replace("/var/log/nginx", &rig.path("logs").to_string_lossy())
}

impl<'a> Nginx<'a> {
    fn start(rig: &'a Rig) -> Self {
        let (held, port) = closed_port();
        let here = rig.path("").display().to_string();
        let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {here}nginx-tmp;"))
            .concat();
        let logging = recipe(rig, "nginx");
        let config = format!(
            "daemon off; master_process off; user root; pid {here}nginx.pid; events {{}}
             http {{ {folders} {logging} server {{ listen 127.0.0.1:{port}; return 204; }} }}"
        );
        rig.write("nginx.conf", config);
        rig.sh("mkdir -m 755 logs").exits(0);
        let mut nginx = rig.program("nginx");
        nginx.args([
            "-e",
            &format!("{here}nginx.err"),
            "-c",
            &format!("{here}nginx.conf"),
        ]);
        Self {
            rig,
            port,
            _held: held,
            _process: start_listening(nginx, port),
        }
    }

    /// Asks for `/N` for each number. nginx logs a request before it closes the connection.
    fn visit(&self, numbers: RangeInclusive<u64>) {
        for n in numbers {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
            stream
                .write_all(format!("GET /{n} HTTP/1.0\r\n\r\n").as_bytes())
                .unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap();
        }
    }

    fn rotate(&self, config: &str) {
        let pid_file = self.rig.path("nginx.pid").display().to_string();
        self.rig.write(
            "logrotate.conf",
            config.replace("/run/nginx.pid", &pid_file),
        );
        self.rig.chmod("logrotate.conf", 0o644);
        self.rig
            .sh("logrotate --force --state logrotate.state logrotate.conf")
            .exits(0);
    }
}

fn number_in(request: &serde_json::Value) -> u64 {
    request["path"].as_str().unwrap()[1..].parse().unwrap()
}

fn stored_numbers(rig: &Rig) -> Vec<u64> {
    let requests = rig.run("dump --payload").exits(0).rows();
    let mut numbers: Vec<_> = requests.iter().map(number_in).collect();
    numbers.sort();
    numbers
}

#[test]
#[ignore = "needs root, nginx, logrotate and zstd"]
fn each_request_is_stored_once_through_rotations_and_kills() {
    let zstd = "compresscmd /usr/bin/zstd\n compressext .zst\n daily";
    for (old, new) in [("", ""), ("daily", zstd), ("delaycompress", "copytruncate")] {
        let rig = Rig::new();
        let nginx = Nginx::start(&rig);
        let config = recipe(&rig, "logrotate").replacen(old, new, 1);
        let mut rng = fastrand::Rng::with_seed(3);
        for round in 0..10 {
            let _killed = [(); 2].map(|()| rig.start("tail --follow logs/access.json*"));
            let requests = round * 200 + 1..=round * 200 + 200;
            if new == "copytruncate" {
                // logrotate itself loses what is written between its copy and its truncation.
                nginx.visit(requests);
                nginx.rotate(&config);
            } else {
                std::thread::scope(|scope| {
                    scope.spawn(|| nginx.visit(requests));
                    nginx.rotate(&config);
                });
            }
            std::thread::sleep(Duration::from_millis(rng.u64(..150)));
        }
        let _follower = rig.start("tail --follow logs/access.json*");
        wait_for(|| rig.status()["pending"].as_u64().unwrap() >= 2000);
        assert_eq!(rig.run("tail logs/access.json*").exits(0).err, "");
        assert!(stored_numbers(&rig) == upto(2000), "{new}");
        assert!(rig.file_count("logs") > 5);
    }
}

#[test]
#[ignore = "needs root, nginx, logrotate, HAProxy and OpenSearch"]
fn the_recipe_indexes_each_request_once_across_an_outage() {
    let rig = Rig::new();
    let nginx = Nginx::start(&rig);
    let cluster = OpenSearch::shared();
    // The cluster is shared with other tests, so it is the way to it that goes down.
    let (_held, port) = closed_port();
    let address = cluster.url.trim_start_matches("http://");
    let relay = format!("listen search\n mode tcp\n bind 127.0.0.1:{port}\n server one {address}");
    let host = format!("http://127.0.0.1:{port}");
    let settings = recipe(&rig, "toml").replace("https://search.example.com:9200", &host);
    rig.configure(&settings);
    let rotate = || nginx.rotate(&recipe(&rig, "logrotate"));
    let one_minute = |code: i32| {
        let ran = rig.run("forward --quiet").exits(code);
        ran.out + &ran.err
    };

    let way = start_haproxy(&rig, port, &relay);
    nginx.visit(1..=100);
    assert_eq!(one_minute(0), "");
    assert_eq!(cluster.count("nginx-*"), 100);

    drop(way);
    nginx.visit(101..=200);
    rotate();
    nginx.visit(201..=300);
    rotate();
    nginx.visit(301..=400);
    assert!(rig.path("logs/access.json.2.gz").exists());
    assert!(one_minute(75).contains("refused"));
    // The recipe keeps fourteen files, so these rotations delete some that the cluster has not seen.
    for n in 401..=415 {
        nginx.visit(n..=n);
        rotate();
        assert_eq!(one_minute(75), "");
    }
    assert_eq!(rig.file_count("logs"), 15);
    assert_eq!(cluster.count("nginx-*"), 100);

    let _way = start_haproxy(&rig, port, &relay);
    nginx.visit(416..=500);
    one_minute(0);
    assert_eq!(one_minute(0), "");
    let hits = cluster.hits("nginx-*");
    let mut numbers: Vec<_> = hits.iter().map(|hit| number_in(&hit["_source"])).collect();
    numbers.sort();
    assert_eq!(numbers, upto(500));
    assert_eq!(rig.lanes(), [0; 4]);
}
