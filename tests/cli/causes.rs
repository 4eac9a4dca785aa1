//! Grouping dead letters by cause, or by any value.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Rig, rows};

/// A line for each of several events that met one fault: the fault, the code and the message.
/// They are what PostgreSQL 15, MariaDB 10.11, OpenSearch and nginx said when given those events.
const REAL_MESSAGES: &str = include_str!("causes.jsonl");

/// A dead letter for each code and message, whose `n` is its place among them.
fn letters<'a>(failures: impl IntoIterator<Item = (&'a str, &'a str)>) -> Rig {
    let mut records = String::new();
    for (n, (code, message)) in failures.into_iter().enumerate() {
        let at = "2026-01-01T00:00:00Z";
        let error = json!({"reason": "rejected", "code": code, "message": message, "at": at});
        let id = format!("019b7c6e-5f19-7cc3-8a41-{n:012}");
        records += &json!({"id": id, "error": error, "payload": {"n": n}}).to_string();
    }
    let rig = Rig::new();
    rig.feed("dlq import -", records).exits(0);
    rig
}

/// Checks that the letters of each fault are one row, and that its name selects just those.
#[track_caller]
fn assert_one_row_for_each_fault(cases: &[[String; 3]]) {
    let rig = letters(cases.iter().map(|[_, code, message]| (&**code, &**message)));
    let mut expected: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    for (n, [fault, ..]) in cases.iter().enumerate() {
        expected.entry(fault).or_default().push(n as u64);
    }
    let expected: BTreeSet<_> = expected.into_values().collect();
    let groups = rig.run("dlq summary --by cause").exits(0).rows();
    let mut wrong = Vec::new();
    for group in &groups {
        let cause = group["cause"].as_str().unwrap();
        let selected = rig.numbers(&format!("dlq inspect --cause {cause}"));
        assert_eq!(group["count"], selected.len());
        if !expected.contains(&selected) {
            wrong.push(format!("{selected:?} {}", group["pattern"]));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
    assert_eq!(groups.len(), expected.len());
}

#[test]
fn real_servers_faults_are_each_one_row() {
    let case = |line: Value| serde_json::from_value(line).unwrap();
    let cases: Vec<_> = rows(REAL_MESSAGES).into_iter().map(case).collect();
    assert!(cases.len() > 60);
    assert_one_row_for_each_fault(&cases);
}

#[test]
fn an_applications_faults_are_each_one_row() {
    let trace = "at shop.Order.place ".repeat(300);
    let long = |value: &str| format!("{:.4000}…", format!("no stock of {value}: {trace}"));
    #[rustfmt::skip]
    let faults: &[&[&str]] = &[
        &["customer 7 not found", "customer C-1041 not found", "customer cus_9sKq2 not found", "customer ann@example.com not found", "customer user3 not found", "customer bob not found"],
        &["customer 7 is closed", "customer bob is closed", "customer Zoë Müller is closed"],
        &["customer address not found"],
        &["customer account not found"],
        &["customer blocked"],
        &["customer suspended"],
        &["unknown currency: eur", "unknown currency: XYZ"],
        &["unknown currency code"],
        &["no such user ann.", "no such user Bob."],
        &[r#"{"error":"courier DHL is not supported"}"#, r#"{"error":"courier Hermes is not supported"}"#],
        &["table Orders does not exist"],
        &["table Lines does not exist"],
        &["shipping method not found"],
        &["shipping zone not found"],
        &["currency 'XYZ' is not supported", "currency 'eur' is not supported", "currency '' is not supported"],
        &["total -3.50 is negative", "total -1,200 is negative", "total -1e+21 is negative"],
        &["too late: 2026-01-01T00:00:00+02:00", "too late: Tue, 04 Mar 2031 10:01:30"],
        &["no order 9b1c03d7-abcd-4cc3-8a41-9b1c03d7e2f4", "no order deadbeefcafe", "no order 01JH8ZQ4X0"],
        &["'email' is a required property"],
        &["'phone' is a required property"],
        &["'soon' is not of type 'integer'", "'a few of them' is not of type 'integer'"],
        &["addr1 is required"],
        &["addr2 is required"],
        &["field 'items[3].line10' is empty", "field 'items[12].line10' is empty"],
        &["field 'items[3].line11' is empty"],
        &["missing fields: ['name', 'city']"],
        &["missing fields: ['name', 'street']"],
        &["\"bad currency\""],
        &["\"bad country\""],
        &["level=error msg=\"bad currency\" trace_id=qwerty", "level=error msg=\"bad currency\" trace_id=a1"],
        &["level=error msg=\"bad country\" trace_id=qwerty"],
        &["OrderError.BAD_CURRENCY in req_kQzXwPaLmNvBcT", "OrderError.BAD_CURRENCY in req_7hG2kLp0QsXa1B"],
        &["OrderError.BAD_COUNTRY in req_7hG2kLp0QsXa1B"],
        &["error 1062"],
        &["error 1048"],
        &["客户17不存在", "客户2041不存在"],
        &["客户17已停用"],
        &[r#"{"code":21211,"requestId":"abc"}"#, "{\n  \"code\": 21211,\n  \"requestId\": \"xyz\"\n}"],
        &[r#"{"code":21212,"requestId":"abc"}"#],
        &[r#"{"errors":{"customer_id":["is blank"]}}"#],
        &[r#"{"errors":{"customer_id":["is unknown"]}}"#],
        &[r#"{"errors":{"order_id":["is blank"]}}"#],
        &[r#"{"message":{"lang":"en","value":"Plant is locked"}}"#],
        &[r#"{"message":{"lang":"en","value":"Period is closed"}}"#],
        &[
            r#"{"detail":[{"loc":["items",0,"qty"],"msg":"not a number","input":"few"}]}"#,
            r#"{"detail":[{"loc":["items",1,"qty"],"msg":"not a number","input":{"a":"b"}},{"loc":["items",4,"qty"],"msg":"not a number","input":"a lot"}]}"#,
        ],
        &[r#"{"detail":[{"loc":["items",0,"price"],"msg":"not a number","input":"few"}]}"#],
        &[r#"the column who cannot hold "a long…": too long"#, r#"the column who cannot hold "b": too long"#],
        &[&long("7"), &long("123456789")],
    ];
    let mut cases = Vec::new();
    for (fault, messages) in faults.iter().enumerate() {
        for message in *messages {
            let message = format!("HTTP 400 Bad Request: {message}");
            cases.push([fault.to_string(), "http:400".to_owned(), message]);
        }
    }
    assert_one_row_for_each_fault(&cases);
}

#[test]
fn a_cause_keeps_its_name_and_its_pattern_is_readable() {
    let message = r#"HTTP 400 Bad Request: {"error":"customer 37 not found","request_id":"a"}"#;
    let rig = letters([("http:400", message)]);
    let group = rig.run("dlq summary --by cause").row();
    assert_eq!(
        group["pattern"],
        "{error: customer * not found, request_id: *}"
    );
    assert_eq!(group["cause"], "f085bb11");
    assert!(rig.run("dlq summary").row().get("cause").is_none());
}

#[test]
fn any_message_has_a_cause() {
    let pieces = [
        "{",
        "}",
        "[",
        "]",
        "{\"",
        "\"",
        "'",
        "`",
        "\\",
        ":",
        ",",
        " ",
        "\n",
        "(",
        ")=(",
        ")",
        "-",
        "7",
        "a",
        "é",
        "…",
        "*",
        ".",
        "@",
        "=",
        "<html>",
        "<",
        "id",
        "value ",
        "field ",
        "user ",
        "É",
        " not found",
        "\"input\":",
    ];
    let mut random = fastrand::Rng::with_seed(17);
    let mut messages: Vec<String> = ["[{\"a\":", "['", "{\"a\":\"", " '"]
        .map(|piece| piece.repeat(3000))
        .into();
    for _ in 0..5000 {
        let length = random.usize(..24);
        messages.push(
            (0..length)
                .map(|_| random.choice(pieces).unwrap())
                .collect(),
        );
    }
    let rig = letters(messages.iter().map(|message| ("exit:65", &**message)));
    let groups = rig.run("dlq summary --by cause").exits(0).rows();
    assert_eq!(total(&groups), 5004);
}

fn total(groups: &[Value]) -> u64 {
    let count = |group: &Value| group["count"].as_u64().unwrap();
    groups.iter().map(count).sum()
}

#[test]
fn past_ten_thousand_groups_the_rest_are_counted_together() {
    let word = |n: u32| {
        n.to_string()
            .bytes()
            .map(|digit| char::from(digit + 64))
            .collect()
    };
    let messages: Vec<String> = (0..10_500).map(word).collect();
    let rig = letters(messages.iter().map(|message| ("exit:65", &**message)));
    for by in ["cause", ".payload.n"] {
        let ran = rig.run(&format!("dlq summary --by {by}")).exits(0);
        let groups = ran.says("500 letters are counted together").rows();
        assert_eq!((groups.len(), total(&groups)), (10_001, 10_500));
        assert!(groups[0]["overflow"] == true && groups[0].get("cause").is_none());
    }
    let table = rig.sh("LINES=24 spool dlq summary --table").out;
    assert!(
        table.contains("9,981 more rows") && !table.contains("dlq purge"),
        "{table}"
    );
}

#[test]
fn letters_are_grouped_by_any_value() {
    let rig = Rig::new();
    let input = r#"{"k":"a"} {"k":"a"} {"k":"a"} {"k":1.10} {} [1]"#;
    rig.feed("enqueue", input).exits(0);
    rig.run("hold --all").exits(0);
    let ran = rig.run("dlq summary --by .payload.k").exits(0);
    let ran = ran.says("--by failed on 1 record");
    let row = |group: Value| json!([group["group"], group["count"]]);
    let groups: Vec<_> = ran.rows().into_iter().map(row).collect();
    assert_eq!(json!(groups), json!([["a", 3], [null, 2], [1.1, 1]]));
    assert!(ran.out.contains("\"group\":1.10,"));
    rig.run("dlq summary --by reason")
        .exits(2)
        .says("write cause, code, or");
}
