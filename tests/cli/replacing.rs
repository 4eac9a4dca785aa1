//! Where a later event replaces an earlier one, an earlier state never comes back. And an expression that fails on every
//! event kills none.

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, events};

#[cfg(feature = "sqlite")]
mod rows {
    use super::Rig;

    const NEW_THEN_PAID: &str = r#"{"id":1,"state":"new","total":-1} {"id":2,"state":"new","total":1}
        {"id":"01","state":"paid","total":5}"#;

    fn shop(settings: &str) -> (Rig, rusqlite::Connection) {
        let rig = Rig::new();
        let columns = "{ id = '/payload/id', state = '.payload.state', total = '.payload.total' }";
        let table = format!("db_table = 't'\nupsert = 'id'\ncolumns = {columns}");
        rig.configure(&format!("to = 'sqlite:../shop.db'\n{table}\n{settings}"));
        let database = rusqlite::Connection::open(rig.path("shop.db")).unwrap();
        let create = "create table t (id integer primary key, state, total check (total > 0))";
        database.execute(create, []).unwrap();
        rig.feed("enqueue", NEW_THEN_PAID).exits(0);
        (rig, database)
    }

    #[test]
    fn whatever_keeps_the_first_event_back_the_later_state_stands() {
        let soft = "rules = [{ message = 'CHECK', then = 'soft' }]";
        let retry = "rules = [{ message = 'CHECK', then = 'retry', max_tries = 2 }]";
        let hold = "spool hold --contains '\"total\":-1'";
        for (settings, steps) in [
            ("", "spool forward".to_owned()),
            ("concurrency = 4\nbatch = 1", "spool forward".to_owned()),
            (soft, "spool forward".to_owned()),
            (retry, format!("spool forward || {hold}; spool forward")),
            ("", format!("{hold}; spool forward")),
        ] {
            let (rig, database) = shop(settings);
            rig.sh(&steps);
            rig.run("dlq edit --all --jq '.payload.total = 5'").exits(0);
            rig.run("dlq replay --all").exits(0);
            rig.run("forward").exits(0);
            let states = "select group_concat(state) from (select state from t order by id)";
            let states: String = database.query_row(states, [], |row| row.get(0)).unwrap();
            assert_eq!(states, "paid,new", "{settings}: {steps}");
        }
    }
}

#[test]
fn a_held_document_keeps_later_ones_with_its_id_waiting() {
    let rig = Rig::new();
    rig.configure("to = 'opensearch+http://localhost/i'\ndocument_id = '.payload.id'");
    rig.feed("enqueue", r#"{"n":1,"id":7} {"n":2,"id":7} {"n":3,"id":8}"#);
    rig.run("hold --where '.payload.n == 1'").exits(0);
    let shown = rig.run("forward --dry-run --limit 9").exits(0).row();
    assert_eq!(shown["ids"].as_array().unwrap().len(), 1);
    assert!(shown["body"].to_string().contains(":3"));
}

#[test]
fn an_expression_that_fails_on_every_event_is_a_fault_of_the_settings() {
    let endpoint = Endpoint::new(|_| 200);
    let url = format!("http://{}", endpoint.address);
    for slip in [
        format!("to = '{url}/{{{{ .payload.ordr }}}}'"),
        format!("to = '{url}'\nheader = 'X-Order: {{{{ .payload.ordr }}}}'"),
        format!("to = '{url}'\ntransform = '.payload.ordr'"),
        format!("to = '{url}'\norder_key = '.payload.n.ordr'"),
    ] {
        let rig = Rig::holding(50, &slip);
        rig.run("forward").exits(2).says("50 events in a row");
        assert_eq!(rig.status()["state"], "misconfigured");
        assert_eq!(rig.lanes(), [50, 0, 0, 0]);

        // One that passes shows that the others are to blame.
        rig.feed("enqueue", r#"{"ordr":1,"n":{"ordr":1}}"#).exits(0);
        rig.run("forward").exits(65);
        assert_eq!(rig.lanes(), [0, 0, 50, 0]);
    }
}

#[test]
fn from_cron_such_an_expression_kills_only_the_first_few() {
    let rig = Rig::holding(0, "to = 'file:out'\ntransform = '.payload.ordr'");
    for run in 0..5 {
        rig.feed("enqueue", events(run * 8..=run * 8 + 7)).exits(0);
        rig.run("forward").exits(if run < 2 { 65 } else { 2 });
    }
    assert_eq!(rig.lanes(), [24, 0, 16, 0]);
}
