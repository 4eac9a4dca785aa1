//! syslog-ng with its reliable disk buffer, which does the same job: it stores while the endpoint is down, and then sends.

use crate::race::{race, show};
use crate::support::Rig;
use crate::support::endpoint::closed_port;
use crate::support::servers::start_nginx;
use crate::{EVENTS, FILL};

const SYSLOG_NG: &str =
    "syslog-ng -F --no-caps -f ng.conf -R $PWD/ng/persist -p $PWD/ng/pid -c $PWD/ng/control";

/// It takes each line as it is, and posts a thousand at a time.
fn settings(url: &str) -> String {
    format!(
        r#"@version: 3.38
        source events {{ stdin(flags(no-parse) log-fetch-limit(1000) log-iw-size(10000)); }};
        destination web {{
            http(url("{url}") body("$MSG") batch-lines(1000) batch-timeout(10)
                 disk-buffer(reliable(yes) disk-buf-size(4294967296) dir("ng")));
        }};
        log {{ source(events); destination(web); flags(flow-control); }};"#
    )
}

pub fn store_and_drain(rig: &Rig) {
    let (_held, port) = closed_port();
    let url = format!("http://127.0.0.1:{port}/unlogged");
    rig.write("ng.conf", settings(&url));
    // It ends with its input. It does not sync its buffer, and no sync is counted for it.
    let store = format!("cat events | {SYSLOG_NG}");
    let entrants = [
        ("rm -rf s", "cat events | spool enqueue"),
        ("rm -rf ng; mkdir ng", &store),
    ];
    let [ours, theirs] = race(rig, entrants);
    show("Store a million from a pipe", ours, "syslog-ng", theirs);

    rig.sh("rm -rf ng-full; mv ng ng-full").exits(0);
    let _nginx = start_nginx(rig, port, "", "");
    let refill = "rm -rf ng; cp -r ng-full ng; mkfifo ng/silent";
    let drain = format!(
        "{SYSLOG_NG} <> ng/silent &
         until syslog-ng-ctl stats -c ng/control 2> /dev/null | grep -q 'written;{EVENTS}$'; do sleep 0.05; done
         kill $!; wait $!"
    );
    let forward = format!("spool forward --to {url} --body ndjson");
    let [ours, theirs] = race(rig, [(FILL, &forward), (refill, &drain)]);
    show("Drain them to nginx", ours, "syslog-ng", theirs);
    rig.sh("rm -rf ng ng-full").exits(0);
}
