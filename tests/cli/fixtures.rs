//! A spool of each released format version opens, whole, in this one.

use crate::support::{PROJECT, Rig, rows};

#[test]
fn a_spool_of_version_1_opens_whole() {
    let rig = Rig::new();
    rig.sh(&format!("cp -r '{PROJECT}/fixtures/v1' .; mv v1/spool s"))
        .exits(0);
    let listed = rig
        .sh("spool dump; spool dlq inspect; spool defer inspect")
        .exits(0)
        .rows();
    let expected = rows(&rig.read("v1/records.jsonl"));
    assert_eq!(listed.len(), expected.len());
    // A later release may add fields.
    for (now, then) in listed.iter().zip(&expected) {
        assert!(
            then.as_object()
                .unwrap()
                .iter()
                .all(|(field, value)| now[field] == *value),
            "{now}"
        );
    }
    assert_eq!(
        (rig.lanes(), &rig.run("mode").row()["sources"]["late"]),
        ([3, 1, 5, 1], &"defer".into())
    );
    assert_eq!(
        rig.run("logstash import v1/main --json").exits(0).row()["imported"],
        0
    );
    rig.sh("spool enqueue -d 1; spool dlq replay --all --force; spool defer replay; spool forward --to file:out")
        .exits(0);
    assert_eq!(
        (rig.lanes(), rig.read("out").lines().count()),
        ([0; 4], expected.len() + 1)
    );
}
