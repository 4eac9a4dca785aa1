//! A real OpenSearch. It needs root and curl, and `$OPENSEARCH` to name a prefix that
//! `micromamba create -p PREFIX -c conda-forge opensearch` has made.

use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::endpoint::closed_port;
use super::{Ran, Rig, wait_for};

/// The server starts much sooner with only Java's quick compiler.
const QUICK_START: &str = "-Xms384m -Xmx384m -XX:TieredStopAtLevel=1";

/// Runs the server until its own stdin is closed, which happens however the tests end.
const KEEPER: &str = r#"
    home=$PWD package=$OPENSEARCH/libexec/opensearch
    # The package lacks this folder, and the server's user may not make it.
    mkdir -p "$package/plugins" tmp
    cp -r "$package/config" config
    cp opensearch.yml config
    grep -v -e '^-Xm[sx]' -e logs/ "$package/config/jvm.options" > config/jvm.options
    chown -R nobody .
    export OPENSEARCH_JAVA_HOME="$OPENSEARCH/lib/jvm" OPENSEARCH_PATH_CONF="$home/config" OPENSEARCH_TMPDIR="$home/tmp"
    setpriv --reuid nobody --regid nogroup --clear-groups "$package/bin/opensearch" > log 2>&1 &
    echo $! > pid
    read -r _
    kill -9 $!
    wait
    rm -rf "$home"
"#;

pub struct OpenSearch {
    /// `http://127.0.0.1:PORT`
    pub url: String,
    rig: Rig,
    _keeper: Child,
    _port: OwnedFd,
}

impl OpenSearch {
    /// The one server that all tests share. Each uses indexes of its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<OpenSearch> = LazyLock::new(|| OpenSearch::start(QUICK_START));
        &SHARED
    }

    /// The server stops when this is dropped, or when the process ends.
    pub fn start(java_options: &str) -> Self {
        let prefix = std::env::var("OPENSEARCH").expect("OPENSEARCH names where it is installed");
        let rig = Rig::new();
        let (held, port) = closed_port();
        let home = rig.path("").display().to_string();
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: 0\n\
             path.data: {home}data\npath.logs: {home}logs\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n"
        );
        rig.write("opensearch.yml", settings);
        let mut keeper = rig.program("/bin/sh");
        keeper.args(["-c", KEEPER]);
        keeper.env("OPENSEARCH", prefix);
        keeper.env("OPENSEARCH_JAVA_OPTS", java_options);
        keeper.stdin(Stdio::piped());
        keeper.stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C must not end the keeper before it has stopped the server.
        keeper.process_group(0);
        let server = Self {
            url: format!("http://127.0.0.1:{port}"),
            _keeper: keeper.spawn().unwrap(),
            _port: held,
            rig,
        };
        server.wait_until_ready(port);
        server
    }

    fn wait_until_ready(&self, port: u16) {
        wait_for(|| self.rig.read("pid").ends_with('\n'));
        let status_file = format!("/proc/{}/status", self.rig.read("pid").trim());
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            let status = std::fs::read_to_string(&status_file);
            let is_running = status.is_ok_and(|status| !status.contains("zombie"));
            assert!(is_running, "it did not start: {}", self.rig.read("log"));
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        let health = "/_cluster/health?wait_for_status=yellow&timeout=300s";
        self.call("GET", health, Value::Null);
    }

    /// The `to` that sends to this index.
    pub fn to(&self, index: &str) -> String {
        format!("opensearch+{}/{index}", self.url)
    }

    /// Makes a request that must succeed. A null `body` is none.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let mut curl = self.rig.program("curl");
        curl.args(["-sS", "--fail-with-body", "-X", method]);
        curl.arg(format!("{}{path}", self.url));
        if !body.is_null() {
            curl.args(["--json", &body.to_string()]);
        }
        Ran::of(curl, "").exits(0).row()
    }

    /// Makes an index in which `n` must be an integer.
    #[track_caller]
    pub fn create(&self, index: &str) {
        let body = json!({
            "settings": { "number_of_replicas": 0 },
            "mappings": { "properties": { "n": { "type": "integer" } } },
        });
        self.call("PUT", &format!("/{index}"), body);
    }

    #[track_caller]
    pub fn count(&self, index: &str) -> u64 {
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let answer = self.call("GET", &format!("/{index}/_count"), Value::Null);
        answer["count"].as_u64().unwrap()
    }

    /// Up to 10,000 documents, each with its `_index`, `_id` and `_source`.
    #[track_caller]
    pub fn hits(&self, index: &str) -> Vec<Value> {
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let answer = self.call("GET", &format!("/{index}/_search?size=10000"), Value::Null);
        answer["hits"]["hits"].as_array().unwrap().clone()
    }
}
