//! Loading real servers, beside their own loaders.

use crate::race::{race, show, show_memory};
use crate::support::Rig;
use crate::support::mariadb::MariaDb;
use crate::support::opensearch::OpenSearch;
use crate::support::postgres::Cluster;
use crate::{FILL, repeated};

/// Writes the waiting events to `rows`, as a database's loader reads them.
const TABULATE: &str = r#"spool dump | sed -E 's/^\{"id":"([^"]*)".*"enqueued_at":"([^"]*)Z".*"payload":(.*)\}$/\1\t\2\t\3/' > rows"#;

/// A thousand rows that are too precise for their column, beside a thousand that fit. The mark is 10.
fn misfits(rig: &Rig, name: &str, to: &str, query: impl Fn(&str) -> String) {
    query("CREATE TABLE priced (total decimal(10,2))");
    rig.write(
        "priced.toml",
        "[defaults]\ndb_table = 'priced'\ncolumns = { total = '.payload' }",
    );
    let fill = |fraction: &str| format!("rm -rf s; seq -f %g.{fraction} 1000 | spool enqueue");
    let forward = format!("spool forward --config priced.toml --to {to}");
    let [bad, good] = race(
        rig,
        [
            (&fill("239"), &format!("{forward} || test $? = 65")),
            (&fill("25"), &forward),
        ],
    );
    show(
        &format!("Reject 1,000 rows that do not fit, in {name}"),
        bad,
        "1,000 that fit",
        good,
    );
}

/// The mark is 1.25 times `\copy`.
pub fn postgres(rig: &Rig) {
    let cluster = Cluster::new();
    let psql = format!("psql -q {} -c", cluster.url());
    let forward = format!("spool forward --to {}", cluster.url());
    rig.sh(&format!(
        "{FILL}; {TABULATE}; {forward} --create-table --limit 1"
    ))
    .exits(0);
    cluster.query("CREATE TABLE wider (LIKE events INCLUDING ALL, customer int)");
    let columns = "id = '/id', enqueued_at = '/enqueued_at', payload = '/payload', customer = '.payload.customer.id'";
    rig.write(
        "wider.toml",
        format!("[defaults]\ndb_table = 'wider'\ncolumns = {{ {columns} }}"),
    );
    let empty = format!("{psql} 'TRUNCATE events, wider' -c CHECKPOINT");
    let refill = format!("{FILL}; {empty}");
    let [ours, wider, copy] = race(
        rig,
        [
            (&refill, &forward),
            (&refill, &format!("{forward} --config wider.toml")),
            (&empty, &format!("{psql} '\\copy events from rows'")),
        ],
    );
    show("Load a million into PostgreSQL", ours, "psql \\copy", copy);
    show(
        "The same, with a field of the event in a column",
        wider,
        "without it",
        ours,
    );
    misfits(rig, "PostgreSQL", &cluster.url(), |sql| cluster.query(sql));
}

/// Taking rows out of PostgreSQL.
pub fn table(rig: &Rig) {
    let cluster = Cluster::new();
    let url = cluster.url();
    cluster.query(
        "CREATE TABLE ten (id bigint PRIMARY KEY, at timestamptz, state text, trace uuid, total numeric, note text);
         CREATE TABLE one (LIKE ten INCLUDING ALL); CREATE TABLE empty (LIKE ten INCLUDING ALL);
         INSERT INTO ten SELECT n, now(), 'paid', md5(n::text)::uuid, n % 100000 * 0.01, 'left at the side door, please'
             FROM generate_series(1, 10000000) n;
         INSERT INTO one SELECT * FROM ten WHERE id <= 1000000; VACUUM ANALYZE; CHECKPOINT",
    );
    let [empty, one, ten] = ["empty", "one", "ten"].map(|table| {
        let config =
            format!("[[queues.{table}.from]]\ndatabase = '{url}'\ntable = '{table}'\nkey = 'id'");
        rig.write(&format!("{table}.toml"), config);
        format!("forward -q {table} --config {table}.toml")
    });
    let copy = format!("psql -q {url} -c '\\copy (select to_jsonb(t) from one t) to rows'");
    let [ours, copy] = race(
        rig,
        [
            ("rm -rf s; spool init", &format!("spool {one}")),
            ("rm -f rows", &copy),
        ],
    );
    show(
        "Take a million rows from PostgreSQL",
        ours,
        "psql \\copy",
        copy,
    );
    rig.sh("rm -rf s; spool init").exits(0);
    show_memory(rig, "Take a million rows", &one);
    show_memory(rig, "Take ten million rows", &ten);
    let [empty, ten] = [empty, ten].map(|forward| repeated(&format!("spool {forward}"), 50));
    let [ours, empty] = race(rig, [("", &ten), ("", &empty)]);
    show(
        "50 runs with nothing new, on ten million rows",
        ours,
        "an empty table",
        empty,
    );
}

pub fn mariadb(rig: &Rig) {
    let server = MariaDb::shared();
    let client = format!("{} --local-infile shop -e", server.client());
    let forward = format!("spool forward --to {}?sslmode=disable", server.url());
    rig.sh(&format!(
        "{FILL}; {TABULATE}; {forward} --create-table --limit 1"
    ))
    .exits(0);
    let empty = format!("{client} 'TRUNCATE events'");
    let load = format!(r#"{client} 'LOAD DATA LOCAL INFILE "rows" INTO TABLE events'"#);
    let [ours, load] = race(
        rig,
        [(&format!("{FILL}; {empty}"), &forward), (&empty, &load)],
    );
    show("Load a million into MariaDB", ours, "LOAD DATA", load);
    misfits(rig, "MariaDB", &server.url(), |sql| server.query(sql));
}

/// Both use `create` with the same kind of id, and ask for the same short answer.
pub fn opensearch(rig: &Rig) {
    let cluster = OpenSearch::start("-Xms2g -Xmx2g");
    let index = format!("{}/orders", cluster.url);
    let fill = "rm -rf s; head -n 200000 events | spool enqueue";
    let pairs = r#"jq -c '{create: {_id: .id}}, .payload'"#;
    rig.sh(&format!(
        "{fill}; rm -rf parts; mkdir parts; spool dump | {pairs} | split -l 2000 -a 3 -d - parts/"
    ))
    .exits(0);
    let empty = format!("curl -sS -X DELETE {index}; curl -fsS -X PUT {index}");
    let curl = format!(
        "curl -fsS -H Expect: -H 'Content-Type: application/x-ndjson' -X POST -T 'parts/[000-199]' \
         '{index}/_bulk?filter_path=errors,items.*.status,items.*.error' > /dev/null"
    );
    let forward = format!("spool forward --to {}", cluster.to("orders"));
    // Java is slow until it has compiled what it runs.
    rig.sh(&format!("{empty}; {curl}")).exits(0);
    assert_eq!(cluster.count("orders"), 200_000);
    let refill = format!("{fill}; {empty}");
    let [ours, curl] = race(rig, [(&refill, &forward), (&empty, &curl)]);
    show(
        "Index 200,000 in OpenSearch, 1000 a request",
        ours,
        "curl",
        curl,
    );
}
