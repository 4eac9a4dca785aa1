//! The log, the folder and the two tables that the queue `in` collects from. They are all in the folder `from`.

use std::fs::File;
use std::io::Write;

use serde_json::Value;

use crate::support::Rig;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Input {
    Log,
    Folder,
    #[cfg(feature = "sqlite")]
    Growing,
    #[cfg(feature = "sqlite")]
    Outbox,
}

pub const INPUTS: &[Input] = &[
    Input::Log,
    Input::Folder,
    #[cfg(feature = "sqlite")]
    Input::Growing,
    #[cfg(feature = "sqlite")]
    Input::Outbox,
];

const EVENTS_IN_A_FILE: usize = 4;

impl Input {
    /// Its entry of `from`. Its events have no dedup key, which would hide an event that was collected twice.
    pub fn toml(self, is_respelled: bool, empties_all: bool) -> String {
        #[cfg_attr(not(feature = "sqlite"), allow(unused))]
        let table = |name: &str, deletes: bool| {
            let name = if is_respelled {
                format!("MAIN.{name}")
            } else {
                name.to_owned()
            };
            format!(
                "database = 'sqlite:../from/db'\ntable = '{name}'\nkey = 'n'\ndelete = {deletes}"
            )
        };
        let removal = if empties_all {
            "delete = true"
        } else {
            "move_to = '../from/done'"
        };
        let own = match self {
            Self::Log => "tail = '../from/log*'".to_owned(),
            Self::Folder => {
                format!("folder = '../from/drop'\nformat = 'json'\nsettle = '0s'\n{removal}")
            }
            #[cfg(feature = "sqlite")]
            Self::Growing => table("growing", empties_all),
            #[cfg(feature = "sqlite")]
            Self::Outbox => table("outbox", true),
        };
        format!("[[queues.in.from]]\n{own}\ndedup_key = '.payload.none'\n")
    }

    /// Whether it is left empty, whatever the settings.
    pub fn is_emptied(self) -> bool {
        match self {
            Self::Folder => true,
            #[cfg(feature = "sqlite")]
            Self::Outbox => true,
            _ => false,
        }
    }

    pub fn supply(self, rig: &Rig, events: &[Value]) {
        for folder in ["from/drop", "from/done"] {
            std::fs::create_dir_all(rig.path(folder)).unwrap();
        }
        let lines =
            |events: &[Value]| -> String { events.iter().map(|it| format!("{it}\n")).collect() };
        match self {
            Self::Log => {
                let log = File::options()
                    .create(true)
                    .append(true)
                    .open(rig.path("from/log"));
                log.unwrap().write_all(lines(events).as_bytes()).unwrap();
            }
            Self::Folder => {
                for some in events.chunks(EVENTS_IN_A_FILE) {
                    let first = some[0]["n"].as_u64().unwrap();
                    rig.write(&format!("from/drop/{first:06}"), lines(some));
                }
            }
            #[cfg(feature = "sqlite")]
            Self::Growing | Self::Outbox => {
                let insert = format!(
                    "INSERT INTO {self:?} SELECT value ->> 'n', value ->> 'k', value ->> 'bad', value ->> 'pad' FROM json_each(?)"
                );
                let events = Value::from(events).to_string();
                database(rig).execute(&insert, [events]).unwrap();
            }
        }
    }

    /// The events that it has, if it is one from which they can be removed.
    pub fn holds(self, rig: &Rig) -> Option<Vec<u64>> {
        match self {
            Self::Log => None,
            Self::Folder => {
                let files = rig.files("from/drop").into_iter();
                let text: String = files
                    .map(|(_, it)| String::from_utf8(it).unwrap())
                    .collect();
                let events = crate::support::rows(&text);
                Some(events.iter().map(|it| it["n"].as_u64().unwrap()).collect())
            }
            #[cfg(feature = "sqlite")]
            Self::Growing | Self::Outbox => {
                let file = database(rig);
                let mut query = file.prepare(&format!("SELECT n FROM {self:?}")).unwrap();
                let keys = query.query_map([], |row| row.get::<_, u32>(0)).unwrap();
                Some(keys.map(|key| key.unwrap().into()).collect())
            }
        }
    }
}

#[cfg(feature = "sqlite")]
fn database(rig: &Rig) -> rusqlite::Connection {
    let file = rusqlite::Connection::open(rig.path("from/db")).unwrap();
    let columns = "(n integer PRIMARY KEY, k, bad boolean, pad)";
    file.execute_batch(&format!(
        "PRAGMA synchronous = OFF;
         CREATE TABLE IF NOT EXISTS growing {columns}; CREATE TABLE IF NOT EXISTS outbox {columns}"
    ))
    .unwrap();
    file
}

/// The log gets a name with the number of the events so far, and a new one is begun.
pub fn rotate_log(rig: &Rig, events: usize) {
    if !rig.read("from/log").is_empty() {
        let rotated = rig.path(&format!("from/log-{events:06}"));
        std::fs::rename(rig.path("from/log"), rotated).unwrap();
        rig.write("from/log", "");
    }
}

/// A dropped file is known by its inode, so those are kept by links, and so is their folder.
pub const BACK_UP: &str = "
    mkdir -p from/drop from/done; rm -rf saved; cp -a from saved
    rm -r saved/drop; mkdir saved/drop; find from/drop -type f -exec ln {} saved/drop ';'";
pub const RESTORE: &str = "
    find from -type f -delete
    find saved -maxdepth 1 -type f -exec cp -p {} from ';'
    cp -a saved/done from; find saved/drop -type f -exec ln {} from/drop ';'";
