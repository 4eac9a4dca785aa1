//! Real servers and filesystems, each private to one test.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use super::{Rig, Running, wait_for};

/// Writes `ca.pem`, and `server` (for localhost) and `client` as `.pem` and `.key` signed by it. `other.pem` signs nothing.
pub fn make_certificates(rig: &Rig) {
    rig.sh(r#"
        key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        for name in ca other; do openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.pem; done
        for name in server client; do
            openssl req -x509 $key -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key \
                -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE
        done"#)
        .exits(0);
}

pub fn start_listening(mut command: Command, port: u16) -> Running {
    let running = Running(
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .spawn()
            .unwrap(),
    );
    wait_for(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
    running
}

/// An nginx that takes POSTs to `/in`, and logs each as a line of JSON in `nginx.log`. `extra` goes in its `server` block.
pub fn start_nginx(rig: &Rig, port: u16, listen: &str, extra: &str) -> Running {
    let here = rig.path("").display().to_string();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {here}nginx-tmp;"))
        .concat();
    let config = format!(
        r#"daemon off; master_process off; pid {here}nginx.pid; events {{}}
        http {{ {folders} access_log off; client_body_buffer_size 4m; client_max_body_size 4m;
          log_format seen escape=json '{{"body":"$request_body","login":"$http_authorization","client":"$ssl_client_s_dn"}}';
          keepalive_requests 1000000; server {{ listen unix:{here}nginx.sock; return 204; }}
          upstream sink {{ server unix:{here}nginx.sock; keepalive 4; }}
          proxy_http_version 1.1; proxy_pass_request_body off; proxy_set_header Content-Length ""; proxy_set_header Connection "";
          server {{ listen 127.0.0.1:{port} {listen}; {extra}
            # Only a request that is passed on has its body read.
            location /in {{ access_log {here}nginx.log seen; proxy_pass http://sink; }}
            location /unlogged {{ proxy_pass http://sink; }} }} }}"#
    );
    rig.write("nginx.conf", config);
    let mut nginx = rig.program("nginx");
    nginx.args([
        "-e",
        &format!("{here}nginx.err"),
        "-c",
        &format!("{here}nginx.conf"),
    ]);
    start_listening(nginx, port)
}

/// A small filesystem at the rig's `s`.
pub struct SmallDisk<'a>(&'a Rig);

impl<'a> SmallDisk<'a> {
    pub fn mount(rig: &'a Rig, kind: &str) -> Self {
        let mount = match kind {
            "tmpfs" => "mount -t tmpfs -o size=32m,mode=700 tmpfs s",
            _ => "truncate -s 40M image; mkfs.ext4 -q -m 0 -b 4096 image; mount -o loop image s",
        };
        rig.sh(&format!("mkdir s; {mount}")).exits(0);
        Self(rig)
    }

    /// Takes every block that is free.
    pub fn fill(&self) {
        self.0.sh("for size in 1M 4k 4k; do dd if=/dev/zero bs=$size >> s/filler || :; sync -f s; done").exits(0);
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.0.sh("umount -l s");
    }
}
