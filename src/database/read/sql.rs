//! The statements that read a table and delete from it. The table is `t` in each query.

use super::session::{Dialect, Form};
use crate::database::fit::cell::hex;
use crate::database::table::quoted;

/// A table or view, as the catalog has it now.
pub struct Relation {
    pub dialect: Dialect,
    /// Quoted.
    pub name: String,
    pub columns: Vec<Column>,
    /// The place of the key in `columns`.
    pub key: usize,
    /// It changes when the table is restored, where the database shows that. It may change at other times too.
    pub storage: String,
    /// Whether the database gives a new row the key of a deleted one that was the newest.
    pub reuses_keys: bool,
    /// Whether each row shows which transaction wrote it.
    pub has_xmin: bool,
    /// Without it MySQL may scan a small table, and wait for the lock of each row that is not committed.
    pub index_hint: String,
}

pub struct Column {
    pub name: String,
    pub expression: String,
    pub form: Form,
}

/// The transactions that may be writing in PostgreSQL: the oldest id that is open, the next to be given, and the
/// names of those with a lock for writing. Drawing from a sequence takes such a lock, but no id.
pub const POSTGRES_WRITERS: &str = "\
    SELECT txid_snapshot_xmin(s)::text, \
        (txid_snapshot_xmax(s) + age((txid_snapshot_xmax(s) % 4294967296)::text::xid))::text, \
        (SELECT string_agg(DISTINCT l.virtualtransaction, ' ') FROM pg_locks l JOIN pg_class c ON c.oid = l.relation \
         WHERE l.mode = 'RowExclusiveLock' AND c.relkind NOT IN ('i', 't') \
            AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())) \
    FROM txid_current_snapshot() s";

/// Text as a literal.
pub fn string(dialect: Dialect, text: &str) -> String {
    let text = text.replace('\'', "''");
    match dialect {
        Dialect::Postgres => format!("E'{}'", text.replace('\\', "\\\\")),
        Dialect::Mysql => format!("'{}'", text.replace('\\', "\\\\")),
        Dialect::SqlServer => format!("N'{text}'"),
        Dialect::Sqlite | Dialect::Standard => format!("'{text}'"),
    }
}

/// Bytes as a literal.
pub fn bytes(dialect: Dialect, bytes: &[u8]) -> String {
    match dialect {
        Dialect::Postgres => format!("decode('{}', 'hex')", hex(bytes)),
        Dialect::SqlServer => format!("0x{}", hex(bytes)),
        Dialect::Mysql | Dialect::Sqlite | Dialect::Standard => format!("X'{}'", hex(bytes)),
    }
}

impl Relation {
    fn key_name(&self) -> String {
        quoted(&self.columns[self.key].name)
    }

    /// The columns, and then `xmin` if it is asked for and there is one.
    fn fields(&self, with_xmin: bool) -> String {
        let columns = self.columns.iter().map(|it| it.expression.as_str());
        let xmin = (with_xmin && self.has_xmin).then_some("t.xmin::text");
        columns.chain(xmin).collect::<Vec<_>>().join(", ")
    }

    fn limit(&self, rows: usize) -> String {
        match self.dialect {
            Dialect::Postgres | Dialect::Mysql | Dialect::Sqlite => format!("LIMIT {rows}"),
            Dialect::SqlServer | Dialect::Standard => {
                format!("OFFSET 0 ROWS FETCH NEXT {rows} ROWS ONLY")
            }
        }
    }

    /// The first rows whose key meets `test`, which is such as `> 7`.
    pub fn rows(&self, test: &str, rows: usize, with_xmin: bool) -> String {
        let (fields, name, key) = (self.fields(with_xmin), &self.name, self.key_name());
        let limit = self.limit(rows);
        format!("SELECT {fields} FROM {name} t WHERE t.{key} {test} ORDER BY t.{key} {limit}")
    }

    pub fn highest_keys(&self, rows: usize) -> String {
        let (name, key, limit) = (&self.name, self.key_name(), self.limit(rows));
        format!(
            "SELECT t.{key} FROM {name} t WHERE t.{key} IS NOT NULL ORDER BY t.{key} DESC {limit}"
        )
    }

    /// Gives a row if the table has one whose key meets `test`.
    pub fn any(&self, test: &str) -> String {
        let (name, key, limit) = (&self.name, self.key_name(), self.limit(1));
        format!("SELECT t.{key} FROM {name} t WHERE t.{key} {test} ORDER BY t.{key} {limit}")
    }

    /// For each range its lowest key, or NULL. Each costs one descent of the index.
    /// Where the database can show them, rows that are not committed yet count too.
    pub fn lowest_keys(&self, ranges: &[(i64, i64)]) -> Vec<String> {
        let (name, key) = (&self.name, self.key_name());
        if self.dialect == Dialect::Postgres {
            let pairs: Vec<String> = ranges
                .iter()
                .map(|(low, high)| format!("({low},{high})"))
                .collect();
            return vec![format!(
                "SELECT (SELECT t.{key} FROM {name} t WHERE t.{key} BETWEEN r.low AND r.high ORDER BY 1 LIMIT 1) \
                 FROM (VALUES {}) r (low, high)",
                pairs.join(",")
            )];
        }
        let hint = match self.dialect {
            Dialect::SqlServer => " WITH (READUNCOMMITTED)",
            _ => "",
        };
        let lowest = |(low, high): &(i64, i64)| {
            format!(
                "SELECT min(t.{key}) FROM {name} t{hint} WHERE t.{key} BETWEEN {low} AND {high}"
            )
        };
        let union = ranges
            .iter()
            .map(lowest)
            .collect::<Vec<_>>()
            .join(" UNION ALL ");
        match self.dialect {
            Dialect::Mysql => vec![
                "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED".to_owned(),
                union,
                MYSQL_ISOLATION.to_owned(),
            ],
            _ => vec![union],
        }
    }

    /// Begins a transaction in which a row that `rows_to_delete` gave is either deleted as it was, or not at all.
    /// PostgreSQL fails the transaction if the row has changed, since a lock would take the right to update.
    pub fn begin(&self) -> &'static [&'static str] {
        match self.dialect {
            // The spool forgets the rows once they are deleted, so the commit must wait for the server's disk.
            Dialect::Postgres => &[
                "BEGIN ISOLATION LEVEL REPEATABLE READ",
                "SELECT set_config('synchronous_commit', 'on', true) \
                 WHERE current_setting('synchronous_commit') = 'off'",
            ],
            // DELETE takes no `index_hint`, and this has the same effect.
            Dialect::Mysql => &["SET SESSION sql_safe_updates = 1", "START TRANSACTION"],
            Dialect::Sqlite => &["BEGIN IMMEDIATE"],
            Dialect::SqlServer | Dialect::Standard => &[],
        }
    }

    pub fn commit(&self) -> &'static [&'static str] {
        match self.dialect {
            Dialect::Postgres | Dialect::Sqlite => &["COMMIT"],
            Dialect::Mysql => &["COMMIT AND NO CHAIN NO RELEASE"],
            Dialect::SqlServer | Dialect::Standard => &[],
        }
    }

    pub fn rows_to_delete(&self, test: &str) -> String {
        let (hint, lock) = match self.dialect {
            Dialect::Postgres | Dialect::Sqlite => ("", ""),
            Dialect::SqlServer => (" WITH (UPDLOCK)", ""),
            Dialect::Mysql | Dialect::Standard => (self.index_hint.as_str(), " FOR UPDATE"),
        };
        let (fields, name, key) = (self.fields(true), &self.name, self.key_name());
        format!("SELECT {fields} FROM {name} t{hint} WHERE t.{key} {test}{lock}")
    }

    pub fn delete(&self, test: &str) -> String {
        let (name, key) = (&self.name, self.key_name());
        let limit = match self.dialect {
            // With no limit, safe updates refuse a key that has no index.
            Dialect::Mysql => " LIMIT 1000000",
            _ => "",
        };
        format!("DELETE FROM {name} WHERE {key} {test}{limit}")
    }
}

/// Whatever the server's default is, a session of MySQL's reads only what is committed.
pub const MYSQL_ISOLATION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ";
