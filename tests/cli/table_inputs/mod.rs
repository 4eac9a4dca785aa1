//! `from` with `database`: what must hold for every database.

#[cfg(all(feature = "mysql", feature = "postgres"))]
mod servers;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

use rustix::process::Signal;

use crate::support::{Rig, upto};

pub struct Source<'a> {
    pub url: String,
    /// Runs statements, in which a name may be in double quotes.
    pub query: &'a dyn Fn(&str) -> String,
}

/// The numbers 1 to `count` as the column `n`, in any database. There may be up to 100,000.
fn series(count: u64) -> String {
    let digits: Vec<String> = (0..10)
        .map(|digit| format!("SELECT {digit} AS d"))
        .collect();
    let digits = digits.join(" UNION ALL ");
    format!(
        "(SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d + 10000 * f.d AS n \
         FROM ({digits}) a, ({digits}) b, ({digits}) c, ({digits}) e, ({digits}) f) s WHERE n <= {count}"
    )
}

fn stored(rig: &Rig) -> Vec<u64> {
    let mut numbers = rig.numbers("dump");
    numbers.sort_unstable();
    numbers
}

fn kill_often(rig: &Rig) {
    for round in 0..8 {
        let mut runs = [rig.start("forward"), rig.start("forward")];
        std::thread::sleep(Duration::from_millis(20 + 25 * round));
        for run in &mut runs {
            run.send(Signal::KILL);
            run.wait();
        }
    }
}

impl Source<'_> {
    fn settings(&self, table: &str, key: &str, more: &str) -> String {
        let url = &self.url;
        format!(
            "max_event_size = '100KB'\n[[queues.default.from]]\n\
             database = '{url}'\ntable = '''{table}'''\nkey = '''{key}'''\n{more}"
        )
    }

    pub fn rig(&self, table: &str, key: &str, more: &str) -> Rig {
        let rig = Rig::new();
        rig.configure(&self.settings(table, key, more));
        rig
    }

    /// `text` is a type that holds a megabyte.
    pub fn check_all(&self, text: &str) {
        self.check_kills();
        self.check_odd_names();
        self.check_large_rows(text);
        self.check_keys();
        self.check_closed_queue();
        self.check_becoming_an_outbox();
    }

    fn check_kills(&self) {
        (self.query)(&format!(
            "CREATE TABLE killed (n bigint PRIMARY KEY); INSERT INTO killed SELECT n FROM {}",
            series(12_000)
        ));
        for (more, left) in [("", "12000"), ("delete = true", "0")] {
            let rig = self.rig("killed", "n", more);
            kill_often(&rig);
            rig.run("forward").exits(0);
            assert!(stored(&rig) == upto(12_000), "{more}");
            assert_eq!((self.query)("SELECT count(*) FROM killed"), left);
        }
    }

    fn check_odd_names(&self) {
        let table = r#""a""; drop 'b\ c""#;
        (self.query)(&format!(
            r#"CREATE TABLE {table} ("k"" ?" varchar(20) PRIMARY KEY, n int);
               INSERT INTO {table} VALUES ('x'') OR (1=1', 1), ('y\\', 2), ('é😀', 3)"#
        ));
        let rig = self.rig(r#"a"; drop 'b\ c"#, r#"k" ?"#, "delete = true");
        rig.run("check --connect").exits(0);
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [1, 2, 3]);
        assert_eq!(
            rig.run("dump --payload").rows()[0]
                .as_object()
                .unwrap()
                .len(),
            2
        );
        assert_eq!((self.query)(&format!("SELECT count(*) FROM {table}")), "0");
    }

    fn check_large_rows(&self, text: &str) {
        let (large, huge) = ("x".repeat(150_000), "x".repeat(900_000));
        (self.query)(&format!(
            "CREATE TABLE sized (n int PRIMARY KEY, note {text})"
        ));
        for (more, left) in [("", "4"), ("delete = true", "2")] {
            (self.query)(&format!(
                "DELETE FROM sized; INSERT INTO sized VALUES (1, 'a'), (2, '{large}'), (3, 'c'), (4, '{huge}')"
            ));
            let rig = self.rig("sized", "n", more);
            for _ in 0..2 {
                rig.run("forward")
                    .exits(75)
                    .says("n 2 is larger than max_event_size");
                assert_eq!(stored(&rig), [1, 3]);
            }
            assert_eq!((self.query)("SELECT count(*) FROM sized"), left);
            (self.query)("UPDATE sized SET note = 'short' WHERE n IN (2, 4)");
            rig.run("forward").exits(0);
            assert_eq!(stored(&rig), upto(4));
        }
    }

    fn check_keys(&self) {
        let query = self.query;
        query(
            "CREATE TABLE keyed (n int, note varchar(9)); INSERT INTO keyed VALUES (1, 'a'), (2, 'a')",
        );
        let rig = self.rig("keyed", "n", "start = 'end'");
        rig.run("forward").exits(0);
        query("INSERT INTO keyed VALUES (3, 'a'); UPDATE keyed SET note = 'b' WHERE n = 2");
        rig.run("forward").exits(0);
        query("DELETE FROM keyed; INSERT INTO keyed VALUES (1, 'new')");
        rig.run("forward").exits(75).says("keys went back");
        query("UPDATE keyed SET n = 4");
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [3, 4]);

        query("INSERT INTO keyed VALUES (NULL, 'none')");
        rig.run("forward").exits(75).says("has no n");
        query("INSERT INTO keyed VALUES (5, 'one'), (5, 'two')");
        for (key, more, words) in [
            ("n", "", "several rows have the n 5"),
            ("n", "delete = true", "several rows have the n 5"),
            ("note", "", "not a signed 64-bit integer"),
            ("missing", "", "no column missing"),
        ] {
            self.rig("keyed", key, more)
                .run("forward")
                .exits(75)
                .says(words);
        }
        assert_eq!(query("SELECT count(*) FROM keyed"), "4");
    }

    fn check_closed_queue(&self) {
        (self.query)("CREATE TABLE kept (n int PRIMARY KEY); INSERT INTO kept VALUES (1), (2)");
        let rig = self.rig("kept", "n", "delete = true");
        rig.run("mode reject").exits(0);
        rig.run("forward");
        assert_eq!((self.query)("SELECT count(*) FROM kept"), "2");
        rig.run("mode open").exits(0);
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [1, 2]);
    }

    fn check_becoming_an_outbox(&self) {
        let query = self.query;
        query("CREATE TABLE turned (n int PRIMARY KEY)");
        let rig = self.rig("turned", "n", "");
        query(&format!(
            "INSERT INTO turned SELECT n FROM {} AND n <> 7",
            series(1200)
        ));
        rig.run("forward").exits(0);
        query("INSERT INTO turned VALUES (7), (1201)");
        rig.configure(&self.settings("turned", "n", "delete = true"));
        rig.run("forward").exits(0);
        assert!(stored(&rig) == upto(1201));
        assert_eq!(query("SELECT count(*) FROM turned"), "0");
        query("INSERT INTO turned VALUES (1)");
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig)[..3], [1, 1, 2]);

        // A row that was passed over has never been stored.
        query("INSERT INTO turned VALUES (1)");
        let rig = self.rig("turned", "n", "start = 'end'");
        rig.run("forward").exits(0);
        query("INSERT INTO turned VALUES (2)");
        rig.run("forward").exits(0);
        query("INSERT INTO turned VALUES (3)");
        rig.configure(&self.settings("turned", "n", "delete = true"));
        rig.run("forward")
            .exits(75)
            .says("rows up to the key 1 stay");
        assert_eq!(query("SELECT sum(n) FROM turned"), "1");
        query("UPDATE turned SET n = 4");
        rig.run("forward").exits(0);
        assert_eq!(stored(&rig), [2, 3, 4]);
    }

    /// The text of the only row of a table, whose key is `n`.
    pub fn only_row(&self, table: &str) -> String {
        let rig = self.rig(table, "n", "");
        rig.sh("TZ=Asia/Tokyo PGTZ=Asia/Tokyo spool forward")
            .exits(0);
        rig.run("dump --payload").exits(0).out.trim().to_owned()
    }
}
