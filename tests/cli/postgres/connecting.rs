//! Each set-up is given to psql and to spool, and both must arrive at the same place.
//!
//! A set-up is a shell command that ends in `go URL`. `$A` is the port of a server with TLS, `$B`
//! that of one without, and `$SHUT` a port on which nothing listens. `$SOCKETS` is A's own folder.

use std::os::fd::OwnedFd;

use crate::support::endpoint::closed_port;
use crate::support::postgres::Cluster;
use crate::support::{Ran, wait_for};

const REFUSED: &str = "refused";

const ADDRESSES: &[(&str, &str)] = &[
    ("PGPORT=$A go postgres://", "A root root socket"),
    (
        "PGPORT=$A PGDATABASE=shop go postgres://127.0.0.1",
        "A root shop tls",
    ),
    (
        "PGPORT=$B PGHOST=127.0.0.1 PGUSER=plain go postgres:///shop",
        "B plain shop clear",
    ),
    (
        "PGPORT=$B PGUSER=plain PGDATABASE=root go postgres://root@127.0.0.1:$A/shop",
        "A root shop tls",
    ),
    ("PGHOST=$SOCKETS go postgres://:$A", "A root root socket"),
    (
        "go \"postgres://127.0.0.1:$A/root?port=$B&dbname=shop&user=plain\"",
        "B plain shop clear",
    ),
    (
        "go \"postgres:///?host=$SOCKETS&port=$A&sslmode=require\"",
        "A root root socket",
    ),
    (
        "go \"postgres:///?host=$SOCKETS&port=$A&sslmode=verify-full\"",
        "A root root socket",
    ),
    (
        "go \"postgres:///?hostaddr=127.0.0.1&port=$A\"",
        "A root root tls",
    ),
    (
        "PGHOSTADDR=127.0.0.1 PGSSLMODE=require go postgres://:$A",
        "A root root tls",
    ),
    ("go postgres://127.0.0.1:$A/missing", REFUSED),
    (
        "go postgres://127.0.0.1:$SHUT,127.0.0.1:$B",
        "B root root clear",
    ),
    (
        "PGHOST=127.0.0.1,$SOCKETS PGPORT=$SHUT,$A go postgres://",
        "A root root socket",
    ),
    (
        "go postgres://app:no@127.0.0.1:$A,127.0.0.1:$B/shop",
        REFUSED,
    ),
    (
        "PGSERVICE=shop PGPORT=$A go postgres://",
        "B plain shop clear",
    ),
    ("go 'postgres:///root?service=shop'", "B plain root clear"),
    (
        "PGOPTIONS='-c role=plain' go postgres://127.0.0.1:$B",
        "B plain root clear",
    ),
];

const PASSWORDS: &[(&str, &str)] = &[
    ("go postgres://app@127.0.0.1:$A/shop", REFUSED),
    (
        "go postgres://app:hush%3Apw@127.0.0.1:$A/shop",
        "A app shop tls",
    ),
    (
        "PGPASSWORD=hush:pw go postgres://app@127.0.0.1:$A/shop",
        "A app shop tls",
    ),
    (
        "PGPASSWORD=hush:pw go postgres://app:hush@127.0.0.1:$A/shop",
        REFUSED,
    ),
    (
        "HOME=$PWD/passwords go postgres://app@localhost:$A/shop",
        "A app shop tls",
    ),
    (
        "HOME=$PWD/passwords go postgres://app@127.0.0.1:$A/shop",
        REFUSED,
    ),
    (
        "HOME=$PWD/passwords go postgres://app@localhost:$A/root",
        REFUSED,
    ),
    (
        "HOME=$PWD/passwords go postgres://app@:$A/shop",
        "A app shop socket",
    ),
    (
        "HOME=$PWD/passwords PGHOST=$SOCKETS go postgres://app@:$A/shop",
        REFUSED,
    ),
    (
        "HOME=$PWD/passwords PGPASSWORD=hush go postgres://app@localhost:$A/shop",
        REFUSED,
    ),
    (
        "PGPASSFILE=passwords/.pgpass go postgres://app@localhost:$A/shop",
        "A app shop tls",
    ),
    (
        "PGPASSFILE=passwords/readable go postgres://app@localhost:$A/shop",
        REFUSED,
    ),
    (
        "PGCHANNELBINDING=require go postgres://app:hush:pw@127.0.0.1:$A/shop",
        "A app shop tls",
    ),
    (
        "PGCHANNELBINDING=require go postgres://127.0.0.1:$A",
        REFUSED,
    ),
];

const TLS: &[(&str, &str)] = &[
    (
        "PGSSLMODE=disable go postgres://127.0.0.1:$A",
        "A root root clear",
    ),
    (
        "PGSSLMODE=allow go postgres://127.0.0.1:$A",
        "A root root clear",
    ),
    (
        "PGSSLMODE=allow go postgres://secure@127.0.0.1:$A/shop",
        "A secure shop tls",
    ),
    (
        "PGSSLMODE=disable go postgres://secure@127.0.0.1:$A/shop",
        REFUSED,
    ),
    (
        "go postgres://plain@127.0.0.1:$A/shop",
        "A plain shop clear",
    ),
    (
        "PGSSLMODE=require go postgres://plain@127.0.0.1:$A/shop",
        REFUSED,
    ),
    ("PGSSLMODE=require go postgres://127.0.0.1:$B", REFUSED),
    (
        "PGSSLMODE=require go postgres://127.0.0.1:$B?sslmode=prefer",
        "B root root clear",
    ),
    (
        "PGSSLROOTCERT=other.pem go postgres://127.0.0.1:$A",
        "A root root clear",
    ),
    (
        "PGSSLROOTCERT=other.pem go postgres://127.0.0.1:$A?sslmode=require",
        REFUSED,
    ),
    (
        "PGSSLROOTCERT=none.pem go postgres://127.0.0.1:$A?sslmode=require",
        "A root root tls",
    ),
    (
        "PGSSLMODE=verify-ca go postgres://127.0.0.1:$A?sslrootcert=ca.pem",
        "A root root tls",
    ),
    (
        "PGSSLMODE=verify-ca go postgres://127.0.0.1:$A?sslrootcert=other.pem",
        REFUSED,
    ),
    ("PGSSLMODE=verify-full go postgres://localhost:$A", REFUSED),
    (
        "PGSSLMODE=verify-full go postgres://localhost:$A?sslrootcert=ca.pem",
        "A root root tls",
    ),
    (
        "PGSSLMODE=verify-full go postgres://127.0.0.1:$A?sslrootcert=ca.pem",
        REFUSED,
    ),
    (
        "HOME=$PWD/keys PGSSLMODE=verify-full go postgres://localhost:$A?hostaddr=127.0.0.1",
        "A root root tls",
    ),
    (
        "HOME=$PWD/keys PGSSLMODE=verify-full go postgres://:$A?hostaddr=127.0.0.1",
        REFUSED,
    ),
    ("go postgres://client@127.0.0.1:$A/shop", REFUSED),
    (
        "HOME=$PWD/keys go postgres://client@127.0.0.1:$A/shop",
        "A client shop tls",
    ),
    (
        "PGSSLKEY=client.key go postgres://client@127.0.0.1:$A/shop?sslcert=client.pem",
        "A client shop tls",
    ),
    (
        "PGSSLKEY=other.key go postgres://client@127.0.0.1:$A/shop?sslcert=client.pem",
        REFUSED,
    ),
    (
        "PGSSLKEY=old-client.key PGSSLCERT=old-client.pem go postgres://client@127.0.0.1:$A/shop",
        "A client shop tls",
    ),
];

/// A's certificate is of X.509 version 1, and names its host only as the common name.
const OLD_CERTIFICATE: &[(&str, &str)] = &[
    ("go postgres://127.0.0.1:$A", "A root root tls"),
    (
        "PGSSLMODE=require go postgres://app:hush:pw@127.0.0.1:$A/shop",
        "A app shop tls",
    ),
    (
        "PGSSLMODE=verify-full go postgres://localhost:$A?sslrootcert=ca.pem",
        "A root root tls",
    ),
    (
        "PGSSLMODE=verify-ca go postgres://localhost:$A?sslrootcert=other.pem",
        REFUSED,
    ),
];

/// A's certificate comes from a plain `openssl req -x509`.
const SELF_SIGNED: &[(&str, &str)] = &[
    (
        "PGSSLMODE=verify-full go postgres://localhost:$A?sslrootcert=own.pem",
        "A root root tls",
    ),
    (
        "PGSSLMODE=verify-full go postgres://127.0.0.1:$A?sslrootcert=own.pem",
        REFUSED,
    ),
    (
        "PGSSLMODE=verify-ca go postgres://localhost:$A?sslrootcert=ca.pem",
        REFUSED,
    ),
];

/// B is a standby.
const STANDBY: &[(&str, &str)] = &[
    ("go postgres://127.0.0.1:$B,127.0.0.1:$A", "standby"),
    (
        "go postgres://127.0.0.1:$B,127.0.0.1:$A?target_session_attrs=read-write",
        "A root root tls",
    ),
    (
        "PGTARGETSESSIONATTRS=primary go postgres://127.0.0.1:$B,127.0.0.1:$A",
        "A root root tls",
    ),
    (
        "PGTARGETSESSIONATTRS=primary go postgres://127.0.0.1:$B",
        REFUSED,
    ),
    (
        "PGTARGETSESSIONATTRS=standby go postgres://127.0.0.1:$A,127.0.0.1:$B",
        "standby",
    ),
    (
        "PGTARGETSESSIONATTRS=read-only go postgres://127.0.0.1:$A",
        REFUSED,
    ),
    (
        "PGTARGETSESSIONATTRS=prefer-standby go postgres://127.0.0.1:$A,127.0.0.1:$B",
        "standby",
    ),
    (
        "PGTARGETSESSIONATTRS=prefer-standby go postgres://127.0.0.1:$A",
        "A root root tls",
    ),
];

const ACCESS_RULES: &str = "
    local all app scram-sha-256
    local all root trust
    host all app,postgres 127.0.0.1/32 scram-sha-256
    host all root 127.0.0.1/32 trust
    hostnossl all plain 127.0.0.1/32 trust
    hostssl all secure 127.0.0.1/32 trust
    hostssl all client 127.0.0.1/32 cert
";

const CLIENT_FILES: &str = r#"
    mkdir -p passwords keys/.postgresql
    printf '%s\n' '#*:*:*:*:no' '*:1:*:*:no' 'localhost:*:shop:app:hush\:pw' '*:*:*:*:hush' > passwords/readable
    install -m 600 passwords/readable passwords/.pgpass
    printf '%s\n' '[other]' 'port=1' '[shop]' '# B' host=127.0.0.1 port=$B user=plain dbname=shop > .pg_service.conf
    cp ca.pem keys/.postgresql/root.crt
    cp client.pem keys/.postgresql/postgresql.crt
    cp -p client.key keys/.postgresql/postgresql.key
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -subj /CN=localhost -keyout own.key -out own.pem
    for pair in old:localhost old-client:client; do
        openssl req -new $key -subj /CN=${pair#*:} -keyout ${pair%:*}.key |
            openssl x509 -req -CA ca.pem -CAkey ca.key -out ${pair%:*}.pem
    done"#;

struct Servers {
    a: Cluster,
    b: Cluster,
    shut: (OwnedFd, u16),
}

/// Gives a cluster the roles and databases, and tables that answer an INSERT by saying who sent it.
fn furnish(cluster: &Cluster, name: &str) {
    cluster.query(&format!(
        r"CREATE ROLE root LOGIN SUPERUSER; CREATE ROLE app LOGIN PASSWORD 'hush:pw';
          CREATE ROLE plain LOGIN; CREATE ROLE secure LOGIN; CREATE ROLE client LOGIN;
          CREATE TABLE events (id uuid, enqueued_at timestamptz, payload jsonb);
          GRANT INSERT ON events TO PUBLIC;
          CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
              RAISE operator_intervention USING MESSAGE = format('<{name} %s %s %s>', current_user, current_database(),
                  (SELECT CASE WHEN inet_client_addr() IS NULL THEN 'socket' WHEN ssl THEN 'tls' ELSE 'clear' END
                   FROM pg_stat_ssl WHERE pid = pg_backend_pid() UNION ALL SELECT 'clear' LIMIT 1));
          END $$;
          CREATE TRIGGER tell BEFORE INSERT ON events EXECUTE FUNCTION tell();
          CREATE DATABASE root TEMPLATE postgres STRATEGY file_copy;
          CREATE DATABASE shop TEMPLATE postgres STRATEGY file_copy"
    ));
}

fn destination(ran: &Ran) -> &str {
    if ran.err.contains("read-only transaction") {
        return "standby";
    }
    let told = ran
        .err
        .split_once('<')
        .and_then(|(_, rest)| rest.split_once('>'));
    told.map_or(REFUSED, |(place, _)| place)
}

impl Servers {
    fn start() -> Self {
        let servers = Self {
            a: Cluster::new(),
            b: Cluster::new(),
            shut: closed_port(),
        };
        let (a, b) = (&servers.a, &servers.b);
        furnish(a, "A");
        furnish(b, "B");
        a.query(&format!(
            "ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_ca_file = '{}';
             ALTER SYSTEM SET unix_socket_directories = '/var/run/postgresql', '{}'",
            a.rig.path("ca.pem").display(),
            a.rig.path("pg").display()
        ));
        a.rig.write("pg/data/pg_hba.conf", ACCESS_RULES);
        b.rig
            .write("pg/data/pg_hba.conf", "host all all 127.0.0.1/32 trust");
        a.control("restart").exits(0);
        b.control("restart").exits(0);
        servers.sh(CLIENT_FILES).exits(0);
        a.rig.run("enqueue -d 1").exits(0);
        servers
    }

    fn sh(&self, script: &str) -> Ran {
        let (a, b, shut) = (self.a.port.1, self.b.port.1, self.shut.1);
        self.a.rig.sh(&format!(
            "set -f; A={a} B={b} SHUT={shut} SOCKETS=$PWD/pg; {script}"
        ))
    }

    fn present(&self, certificate: &str) {
        let files =
            format!("cp {certificate}.pem pg/server.pem; cp {certificate}.key pg/server.key");
        self.sh(&files).exits(0);
        self.a.control("restart").exits(0);
    }

    /// The set-ups in which psql or spool does not do what is expected.
    fn surprises(&self, setups: &[(&str, &str)]) -> Vec<String> {
        // Debian's wrapper around psql would choose a cluster and a port of its own.
        let psql = r#"set +f; psql=$(ls /usr/lib/postgresql/*/bin/psql | tail -n 1); set -f
            go() { $psql -Xw "$1" -c 'INSERT INTO events DEFAULT VALUES'; }"#;
        let spool = r#"go() { spool forward --to "$1"; }"#;
        let mut surprises = Vec::new();
        for (setup, expected) in setups {
            for (program, definition) in [("psql", psql), ("spool", spool)] {
                let ran = self.sh(&format!("{definition}; {setup}"));
                if destination(&ran) != *expected || ran.err.contains("hush") {
                    surprises.push(format!(
                        "{setup}\n  expected {expected}, but {program} said: {}",
                        ran.err
                    ));
                }
            }
        }
        surprises
    }
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn spool_connects_where_psql_does_and_is_let_in_when_psql_is() {
    let servers = Servers::start();
    let mut surprises = servers.surprises(&[ADDRESSES, PASSWORDS, TLS].concat());
    for (setup, words) in [
        (
            "PGPASSFILE=passwords/readable spool forward --to postgres://app@localhost:$A",
            "chmod it to 0600",
        ),
        (
            "PGSSLMODE=require spool forward --to postgres://127.0.0.1:$B",
            "does not offer TLS",
        ),
        (
            "PGSSLMODE=verify-full spool forward --to postgres://localhost:$A",
            "ca_file or sslrootcert",
        ),
    ] {
        servers.sh(setup).exits(75).says(words);
    }
    servers.present("old");
    surprises.extend(servers.surprises(OLD_CERTIFICATE));
    servers.present("own");
    surprises.extend(servers.surprises(SELF_SIGNED));
    servers.b.rig.write("pg/data/standby.signal", "");
    servers.b.control("restart").exits(0);
    wait_for(|| servers.b.query("SELECT pg_is_in_recovery()") == "t");
    surprises.extend(servers.surprises(STANDBY));
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    assert!(!servers.a.rig.stores("hush"));
}

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_silent_host_leaves_time_for_the_next() {
    let cluster = Cluster::new();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = cluster
        .url()
        .replace('@', &format!("@{},", silent.local_addr().unwrap()));
    let rig = &cluster.rig;
    for flags in ["?connect_timeout=1", " --timeout 2s"] {
        rig.run("enqueue -d 1").exits(0);
        // A busy machine may need more than one run.
        wait_for(|| {
            rig.run(&format!("forward --create-table --to {url}{flags}"))
                .code
                == Some(0)
        });
    }
    assert_eq!(cluster.query("SELECT count(*) FROM events"), "2");
}
