//! A real PostgreSQL and PgBouncer, private to one test.

use std::os::fd::OwnedFd;

use super::endpoint::closed_port;
use super::servers::{make_certificates, start_listening};
use super::{Ran, Rig, Running};

/// A PostgreSQL cluster. It needs root, to run as the user `postgres`.
pub struct Cluster {
    pub rig: Rig,
    pub port: (OwnedFd, u16),
}

pub struct Pooler {
    pub url: String,
    _running: Running,
    _port: OwnedFd,
}

impl Cluster {
    pub fn new() -> Self {
        let cluster = Self {
            rig: Rig::new(),
            port: closed_port(),
        };
        make_certificates(&cluster.rig);
        cluster
            .rig
            .sh("mkdir pg; echo 'hush/pw' > pg/password; cp server.* pg; chown -R postgres pg")
            .exits(0);
        cluster
            .tool("initdb --no-sync -E UTF8 -A scram-sha-256 --pwfile pg/password pg/data")
            .exits(0);
        let settings = format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\n",
            cluster.port.1
        );
        cluster.rig.write("pg/data/postgresql.auto.conf", settings);
        cluster.control("start").exits(0);
        cluster
    }

    fn tool(&self, line: &str) -> Ran {
        self.rig.sh(&format!(
            "runuser -u postgres -- $(ls -d /usr/lib/postgresql/*/bin | tail -n 1)/{line}"
        ))
    }

    pub fn control(&self, action: &str) -> Ran {
        self.tool(&format!("pg_ctl -D pg/data -l pg/log -w {action}"))
    }

    pub fn url(&self) -> String {
        format!(
            "postgres://postgres:hush%2Fpw@127.0.0.1:{}/postgres",
            self.port.1
        )
    }

    /// For a role that `add_role` made.
    pub fn url_for(&self, role: &str) -> String {
        self.url().replace("//postgres:", &format!("//{role}:"))
    }

    pub fn add_role(&self, role: &str) {
        self.query(&format!("CREATE ROLE {role} LOGIN PASSWORD 'hush/pw'"));
    }

    /// Starts a PgBouncer in transaction mode, whose clients all share one server connection.
    pub fn start_pooler(&self) -> Pooler {
        let (held, port) = closed_port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres password=hush/pw\n\
             [pgbouncer]\nuser = postgres\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n",
            self.port.1
        );
        self.rig.write("pgbouncer.ini", settings);
        let mut pgbouncer = self.rig.program("pgbouncer");
        pgbouncer.args(["-q", "pgbouncer.ini"]);
        Pooler {
            url: format!("postgres://postgres@127.0.0.1:{port}/postgres"),
            _running: start_listening(pgbouncer, port),
            _port: held,
        }
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        let mut psql = self.rig.program("psql");
        psql.args(["-qAt", "-v", "ON_ERROR_STOP=1", &self.url()]);
        Ran::of(psql, sql).exits(0).out.trim().to_owned()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.control("stop -m immediate");
    }
}
