//! A real MariaDB, shared by the tests that run at the same time. Each uses tables of its own.
//!
//! `MYSQLD` names a MySQL server program to run in its place.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::endpoint::closed_port;
use super::servers::{make_certificates, start_listening};
use super::{Ran, Rig, Running, wait_for};

/// Its `sql_mode` is empty, in which it would cut and convert values without complaint. It needs
/// root, to run as the user `mysql`.
pub struct MariaDb {
    _running: Running,
    pub rig: Rig,
    pub port: (OwnedFd, u16),
}

impl MariaDb {
    pub fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<MariaDb>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let server = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&server);
        server
    }

    fn start() -> Self {
        let (rig, port) = (Rig::new(), closed_port());
        make_certificates(&rig);
        let home = rig.path("my").display().to_string();
        let common = format!("--no-defaults --user=mysql --datadir={home}/data --tmpdir={home}");
        let (install, server) = match std::env::var("MYSQLD") {
            Ok(mysqld) => (
                format!("{mysqld} {common} --initialize-insecure"),
                format!("{mysqld} {common} --mysqlx=OFF --skip-log-bin"),
            ),
            Err(_) => (
                format!("mariadb-install-db {common} --skip-test-db"),
                format!("mariadbd {common}"),
            ),
        };
        rig.sh(&format!(
            "mkdir my; cp server.* ca.pem my; chown -R mysql my; {install}"
        ))
        .exits(0);
        let mut command = rig.program("/bin/sh");
        command.arg("-c").arg(format!(
            "exec {server} --port={} --bind-address=127.0.0.1 --socket={home}/socket --sql-mode= \
             --max-allowed-packet=4M --default-time-zone=+09:00 --log-error={home}/log \
             --ssl-cert={home}/server.pem --ssl-key={home}/server.key --ssl-ca={home}/ca.pem",
            port.1
        ));
        let server = Self {
            _running: start_listening(command, port.1),
            rig,
            port,
        };
        wait_for(|| {
            server
                .run("", "CREATE DATABASE shop CHARACTER SET utf8mb4")
                .code
                == Some(0)
        });
        server.add_user("app", "ALL ON shop.*");
        server
    }

    /// The start of a command line for the server's own client, as root.
    pub fn client(&self) -> String {
        let socket = self.rig.path("my/socket");
        format!(
            "mariadb --no-defaults --socket={} --default-character-set=utf8mb4 -NBr",
            socket.display()
        )
    }

    fn run(&self, database: &str, sql: &str) -> Ran {
        let mut client = self.rig.program("/bin/sh");
        client.args(["-c", &format!("{} {database}", self.client())]);
        Ran::of(client, sql)
    }

    /// With `|` between columns, as psql has it.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.run("shop", sql).exits(0).out.trim().replace('\t', "|")
    }

    pub fn add_user(&self, user: &str, rights: &str) {
        self.query(&format!(
            "CREATE USER {user}@localhost IDENTIFIED BY 'hush/pw'; GRANT {rights} TO {user}@localhost"
        ));
    }

    pub fn url(&self) -> String {
        format!("mysql://app:hush%2Fpw@127.0.0.1:{}/shop", self.port.1)
    }
}
