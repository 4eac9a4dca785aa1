//! Real proxies and balancers on loopback, and the pieces of a server that reads its own socket.

use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::process::Signal;

use super::endpoint::closed_port;
use super::servers::start_listening;
use super::{Rig, Running};

/// Free ports, which no other test is given while this is kept.
#[derive(Default)]
pub struct Ports(Vec<OwnedFd>);

impl Ports {
    pub fn take(&mut self) -> u16 {
        let (held, port) = closed_port();
        self.0.push(held);
        port
    }
}

/// `sections` are its frontends and backends, and `port` is the last that they bind.
pub fn start_haproxy(rig: &Rig, port: u16, sections: &str) -> Running {
    let defaults = "global\n maxconn 200\n nbthread 1\ndefaults\n mode http\n retries 0\n \
                    timeout connect 5m\n timeout client 5m\n timeout server 5m\n";
    rig.write("haproxy.cfg", format!("{defaults}{sections}\n"));
    let mut haproxy = rig.program("haproxy");
    haproxy.args(["-db", "-f", "haproxy.cfg"]);
    start_listening(haproxy, port)
}

/// An nginx with these `server` blocks, of which `port` is the last. It logs each path and client in `seen.log`.
pub fn start_web_server(rig: &Rig, port: u16, servers: &str) -> Running {
    let here = rig.path("").display().to_string();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {here}nginx-tmp;"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid {here}nginx.pid; events {{}}
        http {{ {folders} log_format seen '$uri $remote_addr $status'; access_log {here}seen.log seen;
          ssl_protocols TLSv1.2 TLSv1.3;
          {servers} }}"
    );
    rig.write("nginx.conf", config);
    let mut nginx = rig.program("nginx");
    nginx.arg("-e").arg(rig.path("nginx.err"));
    nginx.arg("-c").arg(rig.path("nginx.conf"));
    start_listening(nginx, port)
}

pub struct Squid(Running);

impl Squid {
    /// `rules` are its ports, of which `port` is the last, and its access lists. It knows the names in the rig's `hosts`.
    pub fn start(rig: &Rig, port: u16, rules: &str) -> Self {
        let here = rig.path("").display().to_string();
        let config = format!(
            "pid_filename none\naccess_log none\ncache_log /dev/null\ncache deny all\ncache_mem 0\n\
             netdb_filename none\npinger_enable off\nshutdown_lifetime 0 seconds\nmax_filedescriptors 256\n\
             visible_hostname localhost\ndns_nameservers 127.0.0.1\nhosts_file {here}hosts\n{rules}\n"
        );
        rig.write("squid.conf", config);
        let mut squid = rig.program("squid");
        squid.args(["-N", "-n", &format!("spool{port}"), "-f"]);
        squid.arg(rig.path("squid.conf"));
        Self(start_listening(squid, port))
    }
}

impl Drop for Squid {
    /// If it were killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.0.signal(Signal::INT);
    }
}

/// Reads a request's head and nothing more, and returns its `Content-Length`.
pub fn read_head(stream: &mut impl Read) -> usize {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(read_body(stream, 1));
    }
    let head = String::from_utf8(head).unwrap().to_lowercase();
    let mut lines = head.lines();
    let length = lines.find_map(|line| line.strip_prefix("content-length: "));
    length.map_or(0, |length| length.parse().unwrap())
}

pub fn read_body(stream: &mut impl Read, length: usize) -> Vec<u8> {
    let mut body = vec![0; length];
    stream.read_exact(&mut body).unwrap();
    body
}
