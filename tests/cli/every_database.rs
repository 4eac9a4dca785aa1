//! What must hold for every database. Each one's tests call these.

use crate::support::{PROJECT, Rig, events};

/// A `to`, and a way to run SQL there that gives a line for each row, with `|` between columns.
pub struct Database<'a> {
    pub to: String,
    pub query: &'a dyn Fn(&str) -> String,
    /// The type for a date and time with milliseconds.
    pub time_type: &'a str,
}

impl Database<'_> {
    pub fn rig(&self, table: &str, settings: &str) -> Rig {
        let to = &self.to;
        Rig::holding(0, &format!("to = '{to}'\ndb_table = '{table}'\n{settings}"))
    }

    pub fn check_all(&self, prefix: &str) {
        self.check_jq(&format!("{prefix}_jq"));
        self.check_resend(&format!("{prefix}_resend"));
        self.check_upsert(&format!("{prefix}_upsert"));
        self.check_upsert_by_time(&format!("{prefix}_timed"));
        self.check_upsert_beside_another_key(&format!("{prefix}_keys"));
        self.check_upsert_by_version(&format!("{prefix}_versions"), "");
        self.check_upsert_by_version(&format!("{prefix}_versions_keys"), ", code int UNIQUE");
        self.check_causes(&format!("{prefix}_causes"));
        self.check_numbers(&format!("{prefix}_numbers"));
        self.check_misfits(&format!("{prefix}_misfits"));
    }

    /// For a table `(n int, code varchar(20))` whose trigger answers a row that has a `code` with that error.
    /// One such event among good ones dies alone, unless the answer is surely an outage. If all draw it, none dies.
    #[allow(dead_code, reason = "SQLite's triggers cannot choose their error")]
    pub fn check_answer(&self, table: &str, code: &str, is_outage: bool) {
        let columns = "columns = { n = '.payload.n', code = '.payload.code' }";
        let bad = format!(r#"{{"n":3,"code":"{code}"}}"#);
        let rig = self.rig(table, columns);
        rig.feed("enqueue", events(1..=2) + &bad + &events(4..=40))
            .exits(0);
        let said = rig.run("forward").err;
        if is_outage {
            assert_eq!(rig.lanes(), [40, 0, 0, 0], "{code}: {said}");
            return;
        }
        assert_eq!(
            (rig.lanes(), rig.numbers("dlq inspect")),
            ([0, 0, 1, 0], vec![3]),
            "{code}: {said}"
        );
        let stored = (self.query)(&format!(
            "SELECT count(*) FROM {table}; DELETE FROM {table}"
        ));
        assert_eq!(stored, "39", "{code}");

        let rig = self.rig(table, columns);
        rig.feed("enqueue", bad.repeat(8)).exits(0);
        rig.run("forward").exits(75);
        rig.run("forward").exits(75);
        assert_eq!(rig.lanes(), [8, 0, 0, 0], "{code}");
    }

    fn check_numbers(&self, table: &str) {
        let time_type = self.time_type.replace("TEXT", "datetime");
        (self.query)(&format!(
            "CREATE TABLE {table} (n int PRIMARY KEY, qty int, total decimal(10,2), at {time_type} NULL, note varchar(9))"
        ));
        let columns =
            ["n", "qty", "total", "at", "note"].map(|name| format!("{name} = '.payload.{name}'"));
        let rig = self.rig(
            table,
            &format!("upsert = 'n'\ncolumns = {{ {} }}", columns.join(", ")),
        );
        let input = "n,qty,total,at,note\n1,,,,\n2,7,\"12,50\",,\n3,n/a,1,,\n,1,1,,\n";
        rig.feed("enqueue --format csv", input).exits(0);
        rig.run("forward").exits(69).says("it takes only numbers");
        assert_eq!(rig.lanes(), [0, 0, 3, 0]);
        assert_eq!(rig.letters()[2]["error"]["code"], "event:upsert");
        let empty = "qty IS NULL AND total IS NULL AND at IS NULL AND note = ''";
        assert_eq!(
            (self.query)(&format!("SELECT n FROM {table} WHERE {empty}")),
            "1"
        );
    }

    /// Rows that do not fit are named in one request, and none is passed where order counts.
    fn check_misfits(&self, table: &str) {
        (self.query)(&format!("CREATE TABLE {table} (n int)"));
        let input = events(1..=2) + &r#"{"n":"many"} {"n":3} "#.repeat(5);
        let sum = || (self.query)(&format!("SELECT count(*), sum(n) FROM {table}"));
        let rig = self.rig(table, "columns = { n = '.payload.n' }");
        rig.feed("enqueue", input).exits(0);
        rig.sh("cp -a s copy").exits(0);
        rig.run("--dir copy forward --ordering sequential");
        assert_eq!(sum(), "2|3");
        let said = rig.run("forward -v").exits(65).err;
        assert_eq!((sum().as_str(), rig.lanes()), ("9|21", [0, 0, 5, 0]));
        assert_eq!(said.matches(" ms: ").count(), 1, "{said}");
    }

    fn check_jq(&self, table: &str) {
        (self.query)(&format!(
            "CREATE TABLE {table} (n bigint, who varchar(40), cents int)"
        ));
        let columns = r#"columns = { n = '.payload.n', who = '.payload.who // "nobody"', cents = '.payload.euros * 100' }"#;
        let rig = self.rig(table, columns);
        let input = r#"{"n":9007199254740993,"who":"Zoë😀 \\'); -- ?","euros":2} {"n":2,"euros":[]} {"n":3,"euros":1}"#;
        rig.feed("enqueue", input).exits(0);
        rig.run("forward").exits(65).says("columns: cents: ");
        assert_eq!(rig.numbers("dlq inspect --code event:columns"), [2]);
        assert_eq!(
            (self.query)(&format!("SELECT * FROM {table} ORDER BY n")),
            "3|nobody|100\n9007199254740993|Zoë😀 \\'); -- ?|200"
        );
    }

    /// The copy is the spool as a forwarder that was killed just after COMMIT leaves it.
    fn check_resend(&self, table: &str) {
        (self.query)(&format!(
            "CREATE TABLE {table} (n int UNIQUE, id char(36) PRIMARY KEY)"
        ));
        let rig = self.rig(table, "columns = { id = '.id', n = '/payload/n' }");
        let input = events(1..=60) + &events(7..=7) + &events(61..=90);
        rig.feed("enqueue", input).exits(0);
        rig.sh("cp -a s copy; spool forward --limit 55").exits(0);
        rig.run("--dir copy forward").exits(65);
        assert_eq!(rig.numbers("--dir copy dlq inspect"), [7]);
        let counted = (self.query)(&format!("SELECT count(*), sum(n) FROM {table}"));
        assert_eq!(counted, "90|4095");
    }

    fn check_upsert(&self, table: &str) {
        (self.query)(&format!(
            "CREATE TABLE {table} (shop varchar(9), n int, state varchar(9), PRIMARY KEY (shop, n))"
        ));
        let rig = self.rig(
            table,
            "upsert = ['shop', 'n']\n\
             columns = { shop = '/queue', n = '/payload/n', state = '/payload/state' }",
        );
        let rows = || (self.query)(&format!("SELECT n, state FROM {table} ORDER BY n"));
        let first = r#"{"n":1,"state":"new"} {"n":2,"state":"new"} {"n":1,"state":"paid"} {"n":3,"state":"new"}
                       {"n":"03","state":"paid"} {"n":1,"state":"sent"}"#;
        rig.feed("enqueue", first).exits(0);
        rig.sh("cp -a s copy; spool forward; spool --dir copy forward")
            .exits(0);
        assert_eq!(rows(), "1|sent\n2|new\n3|paid");
        rig.feed("enqueue", r#"{"state":"lost"} {"n":2,"state":"paid"}"#)
            .exits(0);
        rig.run("forward").exits(65);
        assert_eq!(rig.letters()[0]["error"]["code"], "event:upsert");
        assert_eq!(rows(), "1|sent\n2|paid\n3|paid");
    }

    fn check_upsert_by_time(&self, table: &str) {
        let time_type = self.time_type;
        (self.query)(&format!(
            "CREATE TABLE {table} (n int PRIMARY KEY, at {time_type} NULL, state varchar(9));
             INSERT INTO {table} VALUES (2, NULL, 'by hand')"
        ));
        let rig = self.rig(
            table,
            "upsert = 'n'\norder_key = '.id'\ncolumns = { n = '/payload/n', at = '/enqueued_at', state = '/payload/state' }",
        );
        rig.sh(r#"
            spool enqueue -d '{"n":1,"state":"old"}' -d '{"n":2,"state":"old"}'
            spool hold --all
            sleep 0.01
            spool enqueue -d '{"n":1,"state":"newer"}' -d '{"n":1,"state":"newest"}'
            spool forward || test $? = 69
            spool dlq replay --all
            spool forward"#)
            .exits(0);
        assert_eq!(
            (self.query)(&format!("SELECT n, state FROM {table} ORDER BY n")),
            "1|newest\n2|old"
        );
    }

    /// A stale event changes nothing, a tie goes to the later one, and a dead letter holds nothing up.
    fn check_upsert_by_version(&self, table: &str, more_columns: &str) {
        (self.query)(&format!(
            "CREATE TABLE {table} (n int PRIMARY KEY, a varchar(9), v int, z varchar(9){more_columns})"
        ));
        let rig = self.rig(
            table,
            "upsert = 'n'\nupsert_version = 'v'\n\
             columns = { n = '/payload/0', v = '/payload/1', a = '/payload/2', z = '/payload/2' }",
        );
        let input =
            r#"[1,10,"paid"] [1,9,"new"] [2,null,"lost"] [2,1,"new"] [2,2,"paid"] [2,2,"sent"]"#;
        rig.feed("enqueue", input).exits(0);
        rig.run("forward").exits(65);
        assert_eq!(rig.letters()[0]["error"]["code"], "event:upsert");
        rig.feed("enqueue", r#"[2,1,"late"]"#).exits(0);
        rig.run("forward").exits(0);
        assert_eq!(
            (self.query)(&format!("SELECT n, a, v, z FROM {table} ORDER BY n")),
            "1|paid|10|paid\n2|sent|2|sent"
        );
    }

    /// MySQL's own upsert would give row 1 the values of event 2.
    fn check_upsert_beside_another_key(&self, table: &str) {
        (self.query)(&format!(
            "CREATE TABLE {table} (n int PRIMARY KEY, code int UNIQUE, id char(36) UNIQUE, state varchar(9))"
        ));
        let rig = self.rig(
            table,
            "upsert = 'n'\n\
             columns = { id = '/id', n = '/payload/n', code = '/payload/code', state = '/payload/state' }\n\
             rules = [{ codes = ['sql:23505', 'sql:23000'], then = 'reject' }]",
        );
        let input = r#"{"n":1,"code":1,"state":"new"} {"n":1,"code":1,"state":"paid"}
                       {"n":2,"code":1,"state":"clash"} {"n":3,"code":3,"state":"new"}"#;
        rig.feed("enqueue", input).exits(0);
        rig.run("forward").exits(69);
        assert_eq!(rig.numbers("dlq inspect"), [2]);
        assert_eq!(
            (self.query)(&format!("SELECT n, state FROM {table} ORDER BY n")),
            "1|paid\n3|new"
        );
    }

    /// Each fault is met by several values, and must be one row of `dlq summary`.
    fn check_causes(&self, table: &str) {
        // SQLite has no lengths, scales or times, and checks types only in a STRICT table.
        let is_sqlite = self.to.starts_with("sqlite:");
        let [name, total, time, options] = match is_sqlite {
            true => ["text", "real", "text", "STRICT"],
            false => ["varchar(9)", "decimal(6,2)", self.time_type, ""],
        };
        (self.query)(&format!(
            "CREATE TABLE {table} (addr1 {name} NOT NULL, addr2 {name} NOT NULL, mail {name} UNIQUE, code {name} UNIQUE,
                 qty1 int CHECK (qty1 > 0), qty2 int CHECK (qty2 > 0), total {total}, at {time}) {options};
             INSERT INTO {table} (addr1, addr2, mail, code) VALUES ('', '', 'bob', 'a'), ('', '', 'o''n (x)', 'B 2')"
        ));
        let faults: [(&str, &[&str]); 13] = [
            ("addr1", &["null", "null"]),
            ("addr2", &["null", "null"]),
            ("mail", &[r#""bob""#, r#""o'n (x)""#]),
            ("code", &[r#""a""#, r#""B 2""#]),
            ("qty1", &["0", "-17"]),
            ("qty2", &["0", "-17"]),
            (
                "qty1",
                &[
                    r#""many""#,
                    r#""it's a \"few\"""#,
                    r#""12 or so, or as many as you have left in stock""#,
                ],
            ),
            ("qty2", &[r#""many""#, r#""n/a""#]),
            ("qty1", &["1.5", "-0.25", "1e-3"]),
            ("qty1", &["3000000000", "9000000000000"]),
            (
                "mail",
                &[
                    r#""far too long""#,
                    r#""a much longer text: one that is cut in the message""#,
                    r#"{"user":"ann"}"#,
                    r#"["ann","bob"]"#,
                ],
            ),
            ("total", &["1.239", "0.00001"]),
            ("at", &[r#""soon""#, r#""next week""#]),
        ];
        let mut input = String::new();
        let mut expected = Vec::new();
        let mut n = 0;
        for (column, values) in &faults[..if is_sqlite { 8 } else { 13 }] {
            expected.push((n..n + values.len() as u64).collect::<Vec<_>>());
            for value in *values {
                input += &format!(r#"{{"n":{n},"addr1":"x{n}","addr2":"y","{column}":{value}}}"#);
                n += 1;
            }
        }
        let names = [
            "addr1", "addr2", "mail", "code", "qty1", "qty2", "total", "at",
        ];
        let columns = names.map(|name| format!("{name} = '.payload.{name}'"));
        let rule = "rules = [{ codes = ['sql:22003', 'sql:23000', 'sql:23505', 'sql:23514'], then = 'reject' }]";
        let rig = self.rig(
            table,
            &format!("columns = {{ {} }}\n{rule}", columns.join(", ")),
        );
        rig.feed("enqueue", input).exits(0);
        rig.run("forward").exits(65);
        let summary = rig.run("dlq summary --by cause").exits(0);
        let mut groups = Vec::new();
        for row in summary.rows() {
            let cause = row["cause"].as_str().unwrap();
            groups.push(rig.numbers(&format!("dlq inspect --cause {cause}")));
        }
        groups.sort();
        assert_eq!(groups, expected, "{}", summary.out);
    }

    /// Runs the table and the configuration under this heading of the manual, with only `to` changed.
    pub fn check_manual(&self, heading: &str, password: &str) {
        let page = std::fs::read_to_string(format!("{PROJECT}/docs/databases.md")).unwrap();
        let (_, section) = page.split_once(&format!("\n## {heading}\n")).unwrap();
        let block = |language: &str| {
            let (_, rest) = section.split_once(&format!("```{language}\n")).unwrap();
            rest.split_once("```").unwrap().0
        };
        (self.query)(block("sql"));
        let written = block("toml").lines().find(|line| line.starts_with("to = "));
        let config = block("toml").replace(written.unwrap(), &format!("to = '{}'", self.to));
        let config = match password {
            "" => config.replace("token_file = \"token\"\n", ""),
            _ => config,
        };
        let rig = Rig::new();
        rig.write("s/given.toml", config);
        rig.write("s/token", password);
        rig.sh(r#"
            spool --config s/given.toml enqueue -q orders -d '{"order":{"id":7,"total":12.5},"state":"new"}'
            spool --config s/given.toml forward"#)
            .exits(0);
        let row = (self.query)(
            "SELECT order_id, state FROM orders WHERE total = 12.5; DROP TABLE orders",
        );
        assert_eq!(row, "7|new");
    }
}
