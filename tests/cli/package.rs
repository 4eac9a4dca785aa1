//! The Debian package, installed by dpkg. The system's folders are overlaid, so the machine stays as it was.

use crate::support::endpoint::Endpoint;
use crate::support::{BINARY, PROJECT, Ran, Rig, rows};

/// An empty `/run` keeps the package's scripts away from this machine's systemd.
const ENTER: &str = r#"
    for folder in etc usr var; do
        mkdir -p upper/$folder work/$folder
        mount -t overlay -o "lowerdir=/$folder,upperdir=$PWD/upper/$folder,workdir=$PWD/work/$folder" overlay /$folder
    done
    mount -t tmpfs tmpfs /run
    export PATH=/usr/bin:/usr/sbin:/bin:/sbin SPOOL_DIR=/var/spool/events
    as() { user=$1; shift; setpriv --reuid $user --regid $(id -g $user) --init-groups "$@"; }
    run_unit() { as $(sed -n 's/^User=//p' /lib/systemd/system/$1) $(sed -n 's/^ExecStart=//p' /lib/systemd/system/$1); }
"#;
/// Some systems tell dpkg to leave out documentation.
const INSTALL: &str = "dpkg --no-triggers --path-include '*' --install dist/spool_*.deb >&2";

struct Machine(Rig);

impl Machine {
    /// `$SPOOL_PACKAGED` names another binary to package, such as the static one.
    fn with_package_built() -> Self {
        let rig = Rig::new();
        let binary = std::env::var("SPOOL_PACKAGED").unwrap_or(BINARY.to_owned());
        let mut build = rig.program(format!("{PROJECT}/packaging/build"));
        build.arg(binary).env("CARGO_TARGET_DIR", rig.path(""));
        build.env("DPKG_DEB_COMPRESSOR_TYPE", "none");
        Ran::of(build, "").exits(0);
        Self(rig)
    }

    fn sh(&self, script: &str) -> Ran {
        let mut command = self.0.program("unshare");
        command.args(["--mount", "sh", "-ec", &format!("{ENTER}{script}")]);
        Ran::of(command, "")
    }
}

#[test]
#[ignore = "needs root, dpkg, overlayfs and systemd-analyze"]
fn a_new_installation_runs_the_main_job_and_its_removal_keeps_the_spool() {
    let machine = Machine::with_package_built();
    machine.sh(INSTALL).exits(0);
    let files = machine.sh("dpkg --listfiles spool").exits(0).out;
    for name in [
        "man1/spool.1.gz",
        "man1/spool-dlq-replay.1.gz",
        "bash-completion/completions/spool",
        "spool.fish",
        "_spool",
        "docs/changelog.md",
    ] {
        assert!(files.contains(&format!("/{name}\n")), "{name}");
    }
    let verify = "dpkg --verify spool; systemd-analyze verify --man=no /lib/systemd/system/spool-*";
    let verified = machine.sh(verify).exits(0);
    assert_eq!(verified.out + &verified.err, "");

    // Only members of the group may store events.
    let denied = machine.sh("as nobody spool enqueue -d 0");
    assert!(denied.err.contains("ermission denied"), "{denied:?}");
    let endpoint = Endpoint::rejecting(&[2]);
    let to = endpoint.to();
    let to = to.trim_end();
    let job = format!(
        r#"echo "{to}" >> $SPOOL_DIR/spool.toml
        usermod --append --groups spool nobody
        seq 3 | sed 's/.*/{{"n":&}}/' | as nobody spool enqueue
        run_unit spool-forward.service"#
    );
    machine.sh(&job).exits(65);
    assert_eq!(endpoint.taken(), [1, 3]);

    machine.sh("dpkg --no-triggers --purge spool").exits(0);
    machine.sh("test -e /usr/bin/spool").exits(1);
    machine.sh(INSTALL).exits(0);
    let letters = machine.sh("as spool spool dlq inspect --payload").exits(0);
    assert_eq!(letters.out, "{\"n\":2}\n");
    machine
        .sh(&format!("grep -Fx \"{to}\" $SPOOL_DIR/spool.toml"))
        .exits(0);
}

#[test]
#[ignore = "needs root, dpkg and overlayfs"]
fn the_package_takes_over_a_spool_of_version_1_and_its_user() {
    let machine = Machine::with_package_built();
    let by_hand = format!(
        r#"groupadd --system events; useradd --system --gid events spool
        cp -r '{PROJECT}/fixtures/v1/spool' $SPOOL_DIR
        chgrp -R events $SPOOL_DIR; chmod -R g+rwX,o= $SPOOL_DIR; chmod g+s $SPOOL_DIR
        printf '[defaults]\nto = "file:sent"\n' > $SPOOL_DIR/spool.toml; chmod 644 $SPOOL_DIR/spool.toml"#
    );
    machine.sh(&by_hand).exits(0);
    let describe =
        "id spool; find $SPOOL_DIR -printf '%p %u %g %m\\n' -type f -exec md5sum {} + | sort";
    let before = machine.sh(describe).exits(0).out;
    machine.sh(&format!("{INSTALL}; {INSTALL}")).exits(0);
    assert_eq!(machine.sh(describe).exits(0).out, before);

    let job = "as spool spool enqueue -d 1; as spool spool dlq replay --all --force; as spool spool defer replay
        run_unit spool-forward.service; as spool spool verify";
    machine.sh(job).exits(0);
    let records = std::fs::read_to_string(format!("{PROJECT}/fixtures/v1/records.jsonl")).unwrap();
    let sent = machine.sh("dpkg --no-triggers --remove spool >&2; cat $SPOOL_DIR/sent");
    assert_eq!(sent.exits(0).out.lines().count(), rows(&records).len() + 1);
}
