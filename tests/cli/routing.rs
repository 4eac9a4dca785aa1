//! `copy_to` and `dlq move`: events that pass from one queue to others.

use rustix::process::Signal;
use serde_json::json;

use crate::support::endpoint::Endpoint;
use crate::support::{Rig, events, upto, wait_for};

fn routed(tables: &str) -> Rig {
    let rig = Rig::new();
    rig.configure(tables);
    rig
}

#[test]
fn each_queue_gets_the_events_that_fit_it_with_their_ids_and_labels() {
    let endpoint = Endpoint::new(|_| 200);
    let rig = routed(&format!(
        "[queues.in]\ncopy_to = ['api', {{ queue = 'large', where = '.payload.n > 3' }}]\n\
         [queues.api]\n{}[queues.large]",
        endpoint.to()
    ));
    let ids = rig.feed("enqueue -q in --print-ids --source erp", events(1..=5));
    let ids: Vec<&str> = ids.out.lines().collect();
    rig.run("forward -q in").exits(0);
    assert_eq!(endpoint.taken(), upto(5));
    let large = rig.run("dump").rows();
    let large: Vec<_> = large
        .iter()
        .map(|it| json!([it["queue"], it["id"], it["labels"]]))
        .collect();
    let expected = [3, 4].map(|n| json!(["large", ids[n], {"source": "erp"}]));
    assert_eq!(large, expected);
    assert_eq!(rig.run("status -q in").row()["totals"]["delivered"], 5);
}

#[test]
fn a_full_target_delays_only_itself_and_status_names_it() {
    let tables = "[queues.in]\ncopy_to = ['small', 'big']\n[queues.big]\n[queues.small]\n";
    let rig = routed(&format!("{tables}max_size = 1000"));
    rig.feed("enqueue -q in", events(1..=100)).exits(0);
    for _ in 0..2 {
        rig.run("forward").exits(75).says("small");
        assert_eq!(rig.numbers("dump -q big"), upto(100));
    }
    let status = rig.run("status -q in --check").exits(75).row();
    assert_eq!(status["last_error"]["code"], "route:full");
    rig.configure(tables);
    rig.run("forward").exits(0);
    for queue in ["small", "big"] {
        assert_eq!(rig.numbers(&format!("dump -q {queue}")), upto(100));
    }
    rig.run("status -q in --check").exits(0);
}

#[test]
fn an_event_that_fits_nowhere_or_breaks_a_condition_dies_alone() {
    let rig = routed(
        "[queues.in]\ncopy_to = [{ queue = 'a', where = '.payload.n + 1 > 2' }]\n[queues.a]",
    );
    rig.feed("enqueue -q in", r#"{"n":1} {"n":"x"} {"n":3}"#);
    let shown = rig.run("forward --dry-run --limit 3").exits(0).rows();
    let shown: Vec<_> = shown
        .iter()
        .map(|it| json!([it["code"], it["queues"]]))
        .collect();
    let expected = json!([["route:none", null], ["event:copy_to", null], [null, ["a"]]]);
    assert_eq!(json!(shown), expected);

    rig.run("forward").exits(65);
    let codes: Vec<_> = rig
        .letters()
        .iter()
        .map(|it| it["error"]["code"].clone())
        .collect();
    assert_eq!(codes, ["route:none", "event:copy_to"]);
    assert_eq!(rig.numbers("dump"), [3]);

    rig.configure("[queues.in]\ncopy_to = ['a']\n[queues.a]");
    rig.sh("spool dlq replay -q in --code route:none; spool forward")
        .exits(0);
    assert_eq!(rig.numbers("dump"), [3, 1]);
}

#[test]
fn bad_routes_are_refused_when_the_settings_are_read() {
    for (tables, words) in [
        ("[queues.a]\ncopy_to = ['a']", "circle"),
        (
            "[queues.a]\ncopy_to = ['b']\n[queues.b]\ncopy_to = ['a']",
            "circle",
        ),
        ("[queues.a]\ncopy_to = ['typo']", "no queue named typo"),
        ("[queues.a]\ncopy_to = []", "names no queue"),
        ("[queues.a]\ncopy_to = ['b', 'b']\n[queues.b]", "twice"),
        (
            "[queues.a]\ncopy_to = ['b']\nto = '-'\n[queues.b]",
            "does not go with to",
        ),
        (
            "[queues.a]\ncopy_to = [{ queue = 'b', where = '.[' }]\n[queues.b]",
            "copy_to",
        ),
        (
            "[queues.a]\ncopy_to = ['b', 'c']\n[queues.b]\ncopy_to = ['c']\n[queues.c]",
            "c could get each event twice",
        ),
        ("copy_to = ['b']", "belongs under"),
    ] {
        routed(tables).run("forward").exits(2).says(words);
    }
}

#[test]
fn targets_that_take_large_chunks_side_by_side_still_fail_apart() {
    let rig = routed(
        "[queues.default]
         copy_to = ['all', { queue = 'odd', where = '.payload.n % 2 == 1' }, 'small']
         [queues.all]\n[queues.odd]\n[queues.small]\nmax_size = '5MB'",
    );
    let padding = format!(",\"x\":\"{}\"}}", "x".repeat(2000));
    rig.feed("enqueue", events(1..=4000).replace('}', &padding))
        .exits(0);
    rig.run("forward").exits(75);
    let taken = rig.run("dump -q small").rows().len() as u64;
    rig.run("forward -q small --to file:out").exits(0);
    assert!((2000..2500).contains(&taken), "{taken}");
    rig.run("forward").exits(0);
    assert_eq!(rig.numbers("dump -q all"), Vec::from_iter(1..=4000));
    assert_eq!(
        rig.numbers("dump -q odd"),
        Vec::from_iter((1..4000).step_by(2))
    );
    assert_eq!(
        rig.numbers("dump -q small"),
        Vec::from_iter(taken + 1..=4000)
    );
}

#[test]
fn a_follower_copies_through_a_chain_of_queues() {
    let rig = routed(
        "[queues.in]\ncopy_to = ['half']\n[queues.half]\ncopy_to = ['end']\n[queues.end]\nto = 'file:out'",
    );
    rig.feed("enqueue -q in", events(1..=2)).exits(0);
    rig.run("forward").exits(0);
    assert_eq!(rig.read("s/out"), events(1..=2));
    let mut follower = rig.start("forward --follow");
    rig.feed("enqueue -q in", events(3..=4)).exits(0);
    wait_for(|| rig.read("s/out") == events(1..=4));
    assert_eq!(follower.signal(Signal::TERM), Some(0));
}

#[test]
fn moved_letters_keep_their_ids_and_errors() {
    let rig = Rig::holding(3, "");
    rig.run("hold --all").exits(0);
    let mut letter = rig.letters().remove(1);
    let moved = rig.run("dlq move --where '.payload.n == 2' --to-queue parked --json");
    assert_eq!(moved.exits(0).row(), json!({"moved": 1}));
    letter["queue"] = "parked".into();
    assert_eq!(rig.run("dlq inspect -q parked").rows(), [letter]);
    assert_eq!(rig.numbers("dlq inspect -q default"), [1, 3]);
    assert_eq!(rig.run("status -q default").row()["totals"]["purged"], 1);
    rig.run("dlq move -q parked --all --to-queue parked")
        .exits(2);
}

#[test]
#[cfg(feature = "sqlite")]
fn the_recipe_takes_orders_to_an_api_and_a_database() {
    use crate::support::rows;

    let page = std::fs::read_to_string(format!("{}/docs/recipes.md", crate::support::PROJECT));
    let page = page.unwrap();
    let (_, recipe) = page
        .split_once("## Orders to an API and a database")
        .unwrap();
    let settings = crate::docs::blocks(recipe, "toml")[0];
    let partner = Endpoint::rejecting(&[1]);
    let rig = Rig::new();
    rig.configure(&settings.replace(
        "https://partner.example.com",
        &format!("http://{}", partner.address),
    ));
    let database = rusqlite::Connection::open(rig.path("s/orders.db")).unwrap();
    database
        .execute_batch("CREATE TABLE orders (customer TEXT, body TEXT)")
        .unwrap();
    let orders = [(1, "ann"), (2, "bo"), (3, "ann")]
        .map(|(n, customer)| json!({"n": n, "customer": customer}).to_string());
    rig.feed("enqueue -q orders", orders.join("\n")).exits(0);

    // Only the customer whose order was refused waits, and only at the API.
    for wait in [60, 300, 3600] {
        rig.run("forward").exits(75);
        let retry = rig.run("dump --limit 1").row();
        let time =
            |value: &serde_json::Value| humantime::parse_rfc3339(value.as_str().unwrap()).unwrap();
        let waits = time(&retry["due_at"]).duration_since(time(&retry["error"]["at"]));
        assert_eq!(waits.unwrap().as_secs(), wait);
        assert_eq!(partner.taken(), [2]);
        rig.run("retry -q partner --all").exits(0);
    }
    partner.answer(|_| 200);
    rig.run("forward").exits(0);
    assert_eq!(partner.taken(), [2, 1, 3]);
    let stored = database.query_row("SELECT group_concat(body, ' ') FROM orders", [], |row| {
        row.get::<_, String>(0)
    });
    assert_eq!(rows(&stored.unwrap()), rows(&orders.join(" ")));
}

const TWO_TARGETS: &str = "[queues.default]\ncopy_to = ['a', 'b']\n[queues.a]\n[queues.b]";

#[test]
fn a_limit_is_not_spent_on_what_waits_for_a_shut_target() {
    let rig = Rig::holding(30, TWO_TARGETS);
    rig.run("mode -q b reject").exits(0);
    for copied in [10, 20, 30] {
        rig.run("forward --limit 10").exits(75);
        assert_eq!(rig.numbers("dump -q a"), upto(copied));
    }
}

#[test]
fn retry_does_not_double_an_event_that_one_target_has() {
    let rig = routed(TWO_TARGETS);
    rig.feed("enqueue --delay 1h", events(1..=1)).exits(0);
    rig.run("mode -q b reject").exits(0);
    rig.run("forward").exits(75);
    rig.run("retry -q default --all").exits(0);
    rig.sh("spool mode -q b open; spool forward").exits(0);
    assert_eq!(rig.numbers("dump"), [1, 1]);
}

#[test]
fn an_edited_letter_keeps_its_turn_in_another_queue() {
    for (passing, listing) in [
        ("replay --all; spool forward", "dump -q a"),
        ("move --all --to-queue a", "dlq inspect -q a"),
    ] {
        let rig = Rig::holding(3, TWO_TARGETS);
        rig.sh(&format!(
            "export SPOOL_QUEUE=default; spool hold --all
             spool dlq edit --where '.payload.n == 1' --jq '.payload.x = 1'; spool dlq {passing}"
        ))
        .exits(0);
        assert_eq!(rig.numbers(listing), upto(3), "{passing}");
    }
}

#[test]
fn a_target_that_drops_its_oldest_says_so_and_drops_nothing_for_a_move() {
    let dropping = format!("{TWO_TARGETS}\nmax_size = '4kB'\nwhen_full = 'drop-oldest'");
    let rig = Rig::holding(100, &dropping);
    rig.run("forward")
        .exits(0)
        .says("b: it is full, and dropped");
    let kept = rig.numbers("dump -q b");
    rig.run("hold -q a --all").exits(0);
    rig.run("dlq move -q a --all --to-queue b").exits(75);
    assert_eq!(rig.numbers("dump -q b"), kept);
}

#[test]
fn two_moves_out_of_one_queue_take_turns() {
    let rig = Rig::holding(2000, "");
    rig.sh("spool hold --all
            spool dlq move -q default --where '.payload.n % 2 == 0' --to-queue even & other=$!
            spool dlq move -q default --where '.payload.n % 2 == 1' --to-queue odd; wait $other")
        .exits(0);
    let counts = ["default", "even", "odd"]
        .map(|name| rig.run(&format!("dlq inspect -q {name}")).rows().len());
    assert_eq!(counts, [0, 1000, 1000]);
}

#[test]
fn a_source_that_is_put_back_alone_gives_every_new_event_to_every_target() {
    let rig = Rig::holding(1, TWO_TARGETS);
    // The source is put back to an earlier commit, as when it is copied before its targets.
    rig.sh(
        "spool mode -q b reject; spool forward || test $? = 75; cp -a s/queues/default earlier
            seq 2 6 | sed 's/.*/{\"n\":&}/' | spool enqueue; spool forward || test $? = 75
            rm -r s/queues/default; mv earlier s/queues/default
            spool backup copy; rm -r s; mv copy s; spool mode -q b open",
    )
    .exits(0);
    rig.feed("enqueue", events(7..=9)).exits(0);
    // The other target moves the offer on while this one cannot be reached.
    let lock = std::fs::File::open(rig.path("s/queues/a")).unwrap();
    lock.lock().unwrap();
    rig.run("forward -q default --lock-timeout 50ms").exits(75);
    drop(lock);
    rig.run("forward").exits(0);
    assert_eq!(rig.numbers("dump -q a"), upto(9));
}
