//! A table's columns, and how to select each so that nothing of its value is lost.

use std::time::Instant;

use super::session::{Dialect, Form, Session, texts};
use super::sql::{Column, Relation, string};
use crate::database::error::{DatabaseError, DatabaseResult, Verdict};
use crate::database::table::quoted;

pub struct Wanted {
    /// The table's name, after its schema's if that is given.
    pub name_parts: Vec<String>,
    pub key: String,
    /// The server is asked to cut a longer value short, but to leave it longer than this.
    pub max_field_bytes: usize,
}

pub fn describe(
    session: &mut dyn Session,
    wanted: &Wanted,
    deadline: Instant,
) -> DatabaseResult<Relation> {
    let parts: Vec<String> = wanted.name_parts.iter().map(|it| quoted(it)).collect();
    let mut relation = Relation {
        dialect: session.dialect(),
        name: parts.join("."),
        key: 0,
        columns: Vec::new(),
        storage: String::new(),
        reuses_keys: false,
        has_xmin: false,
        index_hint: String::new(),
    };
    match relation.dialect {
        Dialect::Postgres => describe_postgres(session, wanted, &mut relation, deadline)?,
        Dialect::Mysql => describe_mysql(session, wanted, &mut relation, deadline)?,
        Dialect::Sqlite => describe_sqlite(session, wanted, &mut relation, deadline)?,
        Dialect::SqlServer | Dialect::Standard => {
            let sql = format!("SELECT * FROM {} WHERE 1 = 0", relation.name);
            for (name, form) in session.describe(&sql, deadline)? {
                relation.add(&name, |column| (column.to_owned(), form));
            }
        }
    }
    let mut columns = relation.columns.iter();
    let Some(key) = columns.position(|column| column.name == wanted.key) else {
        let what = format!("the table has no column {}", wanted.key);
        return Err(DatabaseError::new(Verdict::Unavailable, "sql:42703", what));
    };
    Ok(Relation { key, ..relation })
}

impl Relation {
    /// `select` is given the column's name as SQL.
    fn add(&mut self, name: &str, select: impl FnOnce(&str) -> (String, Form)) {
        let (expression, form) = select(&format!("t.{}", quoted(name)));
        self.columns.push(Column {
            name: name.to_owned(),
            expression,
            form,
        });
    }
}

/// Everything is cast to text, which an ODBC driver then leaves alone.
fn describe_postgres(
    session: &mut dyn Session,
    wanted: &Wanted,
    relation: &mut Relation,
    deadline: Instant,
) -> DatabaseResult<()> {
    let table = format!("{}::regclass", string(Dialect::Postgres, &relation.name));
    // A domain has the output function of the type beneath it.
    let sql = format!(
        "SELECT a.attname::text, y.typoutput::text, c.relkind::text, \
             concat(pg_relation_filenode(c.oid), ' ', pg_postmaster_start_time()) \
         FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid JOIN pg_class c ON c.oid = a.attrelid \
         WHERE a.attrelid = {table} AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
    );
    let cut = wanted.max_field_bytes + 1;
    for row in texts(session, &sql, deadline)? {
        relation.has_xmin = ["r", "p"].contains(&row[2].as_str());
        relation.storage.clone_from(&row[3]);
        relation.add(&row[0], |column| match row[1].as_str() {
            "int2out" | "int4out" | "int8out" | "numeric_out" => {
                (format!("{column}::text"), Form::Exact)
            }
            "cash_out" => (format!("{column}::numeric::text"), Form::Exact),
            "float4out" | "float8out" => (format!("{column}::text"), Form::Double),
            "boolout" => (format!("{column}::text"), Form::Boolean),
            "timestamp_out" | "timestamptz_out" => (format!("{column}::text"), Form::Time),
            "uuid_out" | "date_out" | "enum_out" => (format!("{column}::text"), Form::Text),
            "byteaout" => (
                format!("encode(substr({column}, 1, {cut}), 'hex')"),
                Form::Hex,
            ),
            "json_out" | "jsonb_out" => (format!("substr({column}::text, 1, {cut})"), Form::Json),
            "textout" | "varcharout" | "bpcharout" | "citextout" => {
                (format!("substr({column}::text, 1, {cut})"), Form::Text)
            }
            _ => (
                format!("substr(to_json({column})::text, 1, {cut})"),
                Form::Json,
            ),
        });
    }
    Ok(())
}

fn describe_mysql(
    session: &mut dyn Session,
    wanted: &Wanted,
    relation: &mut Relation,
    deadline: Instant,
) -> DatabaseResult<()> {
    let name = relation.name.clone();
    let cut = wanted.max_field_bytes + 1;
    for row in texts(session, &format!("SHOW COLUMNS FROM {name}"), deadline)? {
        let kind = row[1].split(['(', ' ']).next().unwrap_or_default();
        relation.add(&row[0], |column| match kind {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "year" => {
                (format!("concat({column})"), Form::Exact)
            }
            "bit" => (format!("concat({column} + 0)"), Form::Exact),
            // The server prints only six digits of a float.
            "float" => (format!("concat({column} + 0e0)"), Form::Single),
            "double" => (format!("concat({column})"), Form::Double),
            "datetime" | "timestamp" => (format!("concat({column})"), Form::Time),
            "json" => (format!("left({column}, {cut})"), Form::Json),
            // MariaDB's JSON is a longtext, and its JSON functions know which those are.
            "longtext" => {
                let array = format!("if(length({column}) >= {cut}, NULL, json_array({column}))");
                (array, Form::InArray)
            }
            // An answer of NULL from hex() means that it outgrew max_allowed_packet.
            _ if is_binary_in_mysql(kind) => {
                let hex = format!("coalesce(hex(left({column}, {cut})), '?')");
                (format!("if({column} IS NULL, NULL, {hex})"), Form::Hex)
            }
            _ => (format!("left({column}, {cut})"), Form::Text),
        });
    }
    let keys = texts(session, &format!("SHOW KEYS FROM {name}"), deadline)?;
    let begins_with_key = |row: &&Vec<String>| row[3] == "1" && row[4] == wanted.key;
    if let Some(index) = keys.iter().find(begins_with_key) {
        relation.index_hint = format!(" FORCE INDEX ({})", quoted(&index[2]));
    }
    let (table, schemas) = wanted.name_parts.split_last().expect("a name has a part");
    let schema = schemas.last().map(|it| string(Dialect::Mysql, it));
    let sql = format!(
        "SELECT create_time, version() FROM information_schema.tables WHERE table_schema = {} AND table_name = {}",
        schema.as_deref().unwrap_or("database()"),
        string(Dialect::Mysql, table)
    );
    if let [created, version] = &texts(session, &sql, deadline)?.concat()[..] {
        relation.storage.clone_from(created);
        // These work the counter out from the highest key whenever they start.
        let old_versions = ["5.", "10.0.", "10.1."];
        relation.reuses_keys = old_versions.iter().any(|it| version.starts_with(it));
    }
    Ok(())
}

fn is_binary_in_mysql(kind: &str) -> bool {
    let endings = [
        "binary",
        "blob",
        "geometry",
        "point",
        "linestring",
        "polygon",
        "collection",
        "vector",
    ];
    endings.iter().any(|ending| kind.ends_with(ending))
}

/// A value has its own type in SQLite. That of its column only says what text and integers stand for.
fn describe_sqlite(
    session: &mut dyn Session,
    wanted: &Wanted,
    relation: &mut Relation,
    deadline: Instant,
) -> DatabaseResult<()> {
    // The catalog gives no error for a table that is not there.
    texts(
        session,
        &format!("SELECT 1 FROM {} WHERE 0", relation.name),
        deadline,
    )?;
    let table = wanted.name_parts.last().expect("a name has a part");
    let sql = format!(
        "SELECT name, upper(type) FROM pragma_table_xinfo({}) WHERE hidden <> 1",
        string(Dialect::Sqlite, table)
    );
    let cut = wanted.max_field_bytes + 1;
    for row in texts(session, &sql, deadline)? {
        let form = match row[1].as_str() {
            kind if kind.starts_with("JSON") => Form::Json,
            kind if kind.starts_with("BOOL") => Form::Boolean,
            kind if kind.starts_with("DATETIME") || kind.starts_with("TIMESTAMP") => Form::Time,
            _ => Form::Text,
        };
        relation.add(&row[0], |column| {
            let value = format!("iif(octet_length({column}) >= {cut}, zeroblob({cut}), {column})");
            (value, form)
        });
    }
    relation.reuses_keys = reuses_keys_in_sqlite(session, table, &wanted.key, deadline)?;
    Ok(())
}

/// An `INTEGER PRIMARY KEY` without `AUTOINCREMENT` does. A view may have its key from any table.
fn reuses_keys_in_sqlite(
    session: &mut dyn Session,
    table: &str,
    key: &str,
    deadline: Instant,
) -> DatabaseResult<bool> {
    let [table, key] = [table, key].map(|name| string(Dialect::Sqlite, name));
    let mut sql = format!(
        "SELECT 1 FROM sqlite_schema s, sqlite_schema t \
         WHERE s.name = {table} COLLATE NOCASE AND t.type = 'table' AND t.rootpage > 0 \
             AND (s.type = 'view' OR s.name = t.name) \
             AND EXISTS (SELECT 1 FROM pragma_table_info(t.name) c \
                 WHERE c.pk = 1 AND upper(c.type) = 'INTEGER' AND (s.type = 'view' OR c.name = {key}))"
    );
    let counters = "SELECT 1 FROM sqlite_schema WHERE name = 'sqlite_sequence'";
    if !texts(session, counters, deadline)?.is_empty() {
        sql += " AND t.name NOT IN (SELECT name FROM sqlite_sequence)";
    }
    Ok(!texts(session, &sql, deadline)?.is_empty())
}
