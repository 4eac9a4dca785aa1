//! A real PostgreSQL, private to one test.

use std::os::fd::OwnedFd;

use super::endpoint::closed_port;
use super::servers::make_certificates;
use super::{Ran, Rig};

/// A PostgreSQL cluster. It needs root, to run as the user `postgres`.
pub struct Cluster {
    pub rig: Rig,
    pub port: (OwnedFd, u16),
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
