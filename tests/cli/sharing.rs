//! Several users on one spool, and things in it that are not to be trusted.

use std::os::unix::fs::MetadataExt;

use crate::support::{BINARY, Ran, Rig, events, wait_for};

#[test]
fn a_new_spool_is_private_whatever_the_umask() {
    let rig = Rig::new();
    rig.sh("umask 000; spool enqueue -d 1; spool init").exits(0);
    assert!(
        walkdir::WalkDir::new(rig.path("s"))
            .into_iter()
            .all(|entry| entry.unwrap().metadata().unwrap().mode() & 0o077 == 0)
    );
}

/// The permissions that anything in this folder gives to its group and to others.
fn access_in(rig: &Rig, folder: &str) -> u32 {
    let entries = walkdir::WalkDir::new(rig.path(folder)).min_depth(1);
    let modes = entries
        .into_iter()
        .map(|entry| entry.unwrap().metadata().unwrap().mode());
    modes.fold(0, |all, mode| all | mode & 0o077)
}

#[test]
fn a_new_spool_in_a_folder_that_exists_gives_others_nothing() {
    for (mode, access) in [
        ("755", 0),
        ("1777", 0),
        ("750", 0o050),
        ("775", 0o070),
        ("2777", 0o070),
    ] {
        for first in ["init", "enqueue -d 1"] {
            let rig = Rig::new();
            rig.sh(&format!(
                "umask 000; mkdir -m {mode} s; spool {first}; spool enqueue -q new -d 2; spool init"
            ))
            .exits(0);
            assert_eq!(access_in(&rig, "s"), access, "{mode}, {first}");
        }
    }
}

#[test]
fn sharing_with_a_group_gives_others_nothing() {
    let rig = Rig::new();
    rig.sh("mkdir -m 755 s; spool enqueue -d 1; spool init --group $(id -g); spool enqueue -q new -d 2")
        .exits(0);
    assert_eq!(access_in(&rig, "s"), 0o070);
}

#[test]
fn a_spool_that_was_opened_to_everyone_stays_open() {
    let rig = Rig::holding(1, "");
    rig.sh("chmod -R a+rwX s/queues; chmod 777 s; spool enqueue -q new -d 2")
        .exits(0);
    assert_eq!(access_in(&rig, "s/queues/new"), 0o077);
}

#[test]
fn backups_archives_and_drafts_are_private() {
    let rig = Rig::holding(1, "");
    rig.write("editor", "#!/bin/sh\ncp -p \"$1\" kept/draft\n");
    rig.chmod("editor", 0o755);
    let id = rig.run("dump").row()["id"].to_string();
    rig.sh(&format!(
        "umask 000; mkdir kept kept/backup; spool hold --all; spool backup kept/backup
         EDITOR=./editor spool dlq edit {id}
         spool dlq purge --all --archive kept/archive",
    ))
    .exits(0);
    assert!(rig.path("kept/draft").exists());
    assert_eq!(access_in(&rig, "kept"), 0);
}

#[test]
fn a_planted_link_is_never_followed() {
    for name in [
        "reserve",
        "queues/default/state",
        "queues/default/write.lock",
        "queues/default/pending/0000000000000001.seg",
        "spool.toml",
    ] {
        let rig = Rig::holding(1, "");
        rig.write("victim", "precious");
        let ran = rig
            .sh(&format!(
                "ln -sf \"$PWD/victim\" s/{name}; spool enqueue -d 1"
            ))
            .says("link");
        assert!(
            matches!(ran.code, Some(1 | 2)) && rig.read("victim") == "precious",
            "{name}"
        );
    }
}

#[test]
fn commands_in_a_file_that_others_can_write_are_obeyed_only_if_it_is_named() {
    let rig = Rig::holding(1, "to = 'exec:touch ran'\nalert_command = 'touch ran'");
    rig.chmod("s/spool.toml", 0o664);
    rig.run("forward").exits(2).says("other users can write");
    rig.run("enqueue -d oops").exits(65);
    assert!(!rig.path("ran").exists());
    rig.run("forward --config s/spool.toml").exits(0);
    assert!(rig.path("ran").exists());
}

#[test]
fn a_lock_dies_with_its_process_even_if_a_child_lives_on() {
    let rig = Rig::holding(1, "");
    let forwarder =
        rig.start("forward --to 'exec:touch began; while [ -e began ]; do sleep 0.1; done'");
    wait_for(|| rig.path("began").exists());
    rig.run("forward --to -")
        .exits(75)
        .says("another forwarder");
    drop(forwarder);
    assert_eq!(rig.run("forward --to -").exits(0).out, events(1..=1));
}

#[test]
fn a_busy_lock_is_a_reason_to_try_later_and_stops_no_listing() {
    let rig = Rig::holding(1, "");
    let lock = std::fs::File::open(rig.path("s/queues/default")).unwrap();
    lock.lock().unwrap();
    rig.run("enqueue -d 1 --lock-timeout 50ms")
        .exits(75)
        .says("locked");
    assert_eq!((rig.numbers("dump"), rig.lanes()), (vec![1], [1, 0, 0, 0]));
}

/// Runs a script as a user who is in these groups besides their own. The ids need no account.
fn as_user(rig: &Rig, uid: u32, groups: &str, script: &str) -> Ran {
    if !rig.path("spool").exists() {
        std::fs::copy(BINARY, rig.path("spool")).unwrap();
    }
    let script = shlex::try_quote(script).unwrap();
    rig.sh(&format!(
        "PATH=$PWD:$PATH setpriv --reuid {uid} --regid {uid} --groups {groups} sh -ec {script}"
    ))
}

#[test]
#[ignore = "needs root"]
fn two_users_and_root_share_a_spool_under_any_umask() {
    let rig = Rig::new();
    rig.sh(
        "umask 077; spool enqueue -d 0; spool init; spool init --group 5000; echo 'segment_size = 100' >> s/spool.toml",
    )
    .exits(0);
    as_user(
        &rig,
        5001,
        "5000",
        "umask 077; spool enqueue -d 1 -d 2; spool mode defer --source erp; spool enqueue -q new -d 9",
    )
    .exits(0);
    rig.sh("umask 077; spool enqueue -d 3; spool hold -q default --contains 2")
        .exits(0);
    let script = "umask 027; spool dlq replay -q default --all; spool forward -q default --to -; spool forward -q new --to -";
    assert_eq!(
        as_user(&rig, 5002, "5000", script).exits(0).out,
        "2\n0\n1\n3\n9\n"
    );
    let outsider = as_user(&rig, 5003, "5003", "spool enqueue -d 1")
        .exits(1)
        .says("Permission denied");
    assert!(!outsider.err.contains("lock"));
}

#[test]
#[ignore = "needs root"]
fn a_run_as_root_neither_locks_the_owner_out_nor_obeys_the_owners_commands() {
    let rig = Rig::new();
    rig.sh("mkdir -m 700 s; chown 5001:5001 s; umask 077; spool init; spool enqueue -d 1")
        .exits(0);
    as_user(
        &rig,
        5001,
        "5001",
        "spool enqueue -d 2; printf \"[defaults]\\nto = 'exec:cat'\" > s/spool.toml",
    )
    .exits(0);
    rig.run("forward").exits(2).says("another user");
    assert_eq!(
        as_user(&rig, 5001, "5001", "spool forward").exits(0).out,
        "1\n2\n"
    );
}

#[test]
#[ignore = "needs root"]
fn a_read_only_copy_can_be_listed_and_verified() {
    let rig = Rig::holding(3, "");
    rig.sh("spool hold --limit 1 --all; chmod -R a=rX s")
        .exits(0);
    let before = rig.files("s");
    let listed = as_user(
        &rig,
        5001,
        "5001",
        "spool verify; spool status; spool dump; spool dlq inspect; spool dlq summary; spool mode",
    );
    assert_eq!(listed.exits(0).rows().len(), 6);
    assert!(
        !as_user(&rig, 5001, "5001", "spool dlq purge --all")
            .exits(1)
            .says("Permission denied")
            .err
            .contains("locked")
    );
    assert!(rig.files("s") == before);
}
