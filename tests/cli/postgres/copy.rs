//! Large batches go by COPY, which must store just what INSERT would.

use super::rig_for;
use crate::support::Rig;
use crate::support::postgres::Cluster;

#[test]
#[ignore = "needs PostgreSQL and root"]
fn a_large_batch_is_copied_where_that_makes_no_difference() {
    let cluster = Cluster::new();
    cluster.query(
        "CREATE TABLE copied (n int, t text, raw bytea, how text DEFAULT left(current_query(), 4))",
    );
    let columns = "{ n = '/payload/0', t = '/payload/1', raw = '/payload/1' }";
    let rig = Rig::holding(
        0,
        &format!(
            "to = '{}'\ndb_table = 'copied'\ncolumns = {columns}",
            cluster.url()
        ),
    );
    let rows = r#"[1,"\\N"] [2,"a\tb\r\n\\.\n"] [3,""] [4,null] [5,"\r"]"#;
    rig.feed("enqueue", rows.repeat(900)).exits(0);
    rig.run("forward --batch 5000").exits(0);
    assert_eq!(
        cluster.query("SELECT to_json(t), t::text = convert_from(raw, 'UTF8'), how, count(*) FROM copied GROUP BY n, t, raw, how ORDER BY n"),
        [r#""\\N"|t"#, r#""a\tb\r\n\\.\n"|t"#, r#"""|t"#, "|", r#""\r"|t"#]
            .map(|row| format!("{row}|COPY|900"))
            .join("\n")
    );

    cluster.query(
        "CREATE TABLE numbered (id uuid, n int GENERATED ALWAYS AS IDENTITY);
         CREATE TABLE closed (id uuid, n int);
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER refuse BEFORE INSERT ON closed EXECUTE FUNCTION refuse();
         CREATE TABLE ruled (id uuid, n int); CREATE TABLE elsewhere (id uuid, n int);
         CREATE RULE divert AS ON INSERT TO ruled DO INSTEAD INSERT INTO elsewhere VALUES (NEW.*)",
    );
    cluster.add_role("stranger");
    let rig = rig_for(&cluster.url(), "ruled", 100);
    let stranger = format!("--db-table elsewhere --to {}", cluster.url_for("stranger"));
    let read_only = format!(
        "--db-table elsewhere --to {}?options=-cdefault_transaction_read_only%3Don",
        cluster.url()
    );
    for (flags, code) in [
        ("--db-table numbered", "sql:428C9"),
        ("--db-table closed", "sql:53100"),
        (&stranger, "sql:42501"),
        (&read_only, "sql:25006"),
    ] {
        rig.run(&format!("forward {flags}")).exits(75);
        assert_eq!(rig.status()["last_error"]["code"], code);
    }
    rig.run("forward").exits(0);
    assert_eq!(cluster.query("SELECT count(*) FROM elsewhere"), "100");
}
