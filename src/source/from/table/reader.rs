//! A table in a real database, as the two kinds of look need it.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::growing::GrowingTable;
use super::json::{self, Flaw};
use super::outbox::OutboxTable;
use super::position::{Range, Writers};
use super::row::{Key, Page, Row, digest};
use super::witnesses::Identity;
use crate::database::error::{DatabaseError, DatabaseResult};
use crate::database::read::columns::{Wanted, describe};
use crate::database::read::session::{Dialect, Field, Readable, Session, texts};
use crate::database::read::sql::{self, Relation};
use crate::error::{Error, Kind, Result};

/// What a page is meant to hold. At twice as much it is broken off.
const PAGE_BYTES: usize = 3 << 20;
const FIRST_PAGE_ROWS: usize = 500;
const MAX_PAGE_ROWS: usize = 20_000;
/// An outbox's page is listed in the bookmark, and locked while it is deleted.
const MAX_OUTBOX_PAGE_ROWS: usize = 5000;
/// The most keys or ranges in a statement. SQLite takes 500 parts in a union, and Oracle 1000 in a list.
const KEYS_AT_ONCE: usize = 500;
/// The codes with which PostgreSQL and MySQL roll back a transaction that met another.
const CONFLICTS: [&str; 3] = ["sql:40001", "sql:40P01", "sql:1213"];
const DELETE_TRIES: u32 = 5;

/// The connection, which is kept from one look to the next.
pub struct Link {
    database: Box<dyn Readable>,
    timeout: Duration,
    session: Option<Box<dyn Session>>,
}

/// The table for the length of one look.
pub struct Reader<'a> {
    link: &'a mut Link,
    relation: Relation,
    is_outbox: bool,
    max_event_bytes: usize,
    page_rows: usize,
    has_met_conflict: bool,
}

fn failed(why: DatabaseError) -> Error {
    let parts = [why.what].into_iter().chain(why.causes);
    Error::failed(format!(
        "{} ({})",
        parts.collect::<Vec<_>>().join(": "),
        why.code
    ))
}

impl Link {
    pub fn new(database: Box<dyn Readable>, timeout: Duration) -> Self {
        Self {
            database,
            timeout,
            session: None,
        }
    }

    /// After an error the connection is closed, which rolls back.
    fn call<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Session, Instant) -> DatabaseResult<T>,
    ) -> DatabaseResult<T> {
        let deadline = Instant::now() + self.timeout;
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.database.start_session(deadline)?,
        };
        let answer = call(session.as_mut(), deadline)?;
        self.session = Some(session);
        Ok(answer)
    }
}

impl<'a> Reader<'a> {
    pub fn open(
        link: &'a mut Link,
        wanted: &Wanted,
        is_outbox: bool,
        max_event_bytes: usize,
    ) -> Result<Self> {
        // SQLite's file may have been replaced.
        link.session.take_if(|it| it.dialect() == Dialect::Sqlite);
        let was_idle = link.session.is_some();
        let mut attempt = || link.call(|session, deadline| describe(session, wanted, deadline));
        let relation = match attempt() {
            // The server may have closed the connection meanwhile.
            Err(_) if was_idle => attempt(),
            described => described,
        };
        Ok(Self {
            relation: relation.map_err(failed)?,
            link,
            is_outbox,
            max_event_bytes,
            page_rows: FIRST_PAGE_ROWS,
            has_met_conflict: false,
        })
    }

    /// Tries each right that a look needs.
    pub fn reach(mut self) -> Result<()> {
        self.read("IS NOT NULL", 1)?;
        if self.is_outbox {
            self.begin()?;
            self.texts(&self.relation.delete("IS NULL AND 1 = 0"))?;
        }
        self.link.session = None;
        Ok(())
    }

    /// No look reads a row whose key is NULL.
    pub fn trouble_of_null_keys(&mut self) -> Result<Option<Error>> {
        let found = self.texts(&self.relation.any("IS NULL"))?;
        let trouble = Error::failed(format!(
            "a row has no {}, and so is not read",
            self.key_name()
        ));
        Ok((!found.is_empty()).then_some(trouble))
    }

    fn key_name(&self) -> &str {
        &self.relation.columns[self.relation.key].name
    }

    fn texts(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let answer = self
            .link
            .call(|session, deadline| texts(session, sql, deadline));
        answer.map_err(|why| {
            self.has_met_conflict = CONFLICTS.contains(&why.code.as_str());
            failed(why)
        })
    }

    /// The keys that a query gives, leaving out NULL.
    fn integers(&mut self, sql: &str) -> Result<Vec<i64>> {
        let texts = self.texts(sql)?.concat();
        let keys = texts.iter().filter(|text| !text.is_empty());
        keys.map(|text| text.parse().map_err(|_| unfit_key(&self.relation, false)))
            .collect()
    }

    /// Hands over each row of a query, until `each` says that it has enough.
    fn each_row(
        &mut self,
        sql: &str,
        mut each: impl FnMut(Row) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        let (relation, is_outbox, max_bytes) =
            (&self.relation, self.is_outbox, self.max_event_bytes);
        let mut scratch = Vec::new();
        let mut flow = Ok(ControlFlow::Continue(()));
        let mut take = |fields: &[Field<'_>]| {
            let key = json::key_of(relation.columns[relation.key].form, fields[relation.key]);
            let is_fit =
                |key: &Key| is_outbox || matches!(key, Key::Integer(key) if *key > i64::MIN);
            flow = match key.filter(is_fit) {
                Some(key) => Ok(each(row_of(key, relation, fields, max_bytes, &mut scratch))),
                None => Err(unfit_key(relation, is_outbox)),
            };
            *flow.as_ref().unwrap_or(&ControlFlow::Break(()))
        };
        let answer = self
            .link
            .call(|session, deadline| session.query(sql, deadline, &mut take));
        answer.map_err(failed)?;
        if !matches!(flow, Ok(ControlFlow::Continue(()))) {
            self.link.session = None;
        }
        flow
    }

    /// Up to `limit` rows, and whether those are all that meet `test`.
    fn read(&mut self, test: &str, limit: usize) -> Result<Page> {
        let mut rows = Vec::new();
        let mut bytes = 0;
        let flow = self.each_row(&self.relation.rows(test, limit, self.is_outbox), |row| {
            bytes += row.json.as_ref().map_or(0, Vec::len);
            rows.push(row);
            if bytes > 2 * PAGE_BYTES && rows.len() > 1 {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        let is_last = flow.is_continue() && rows.len() < limit;
        if limit > 1 && !is_last {
            let most = if self.is_outbox {
                MAX_OUTBOX_PAGE_ROWS
            } else {
                MAX_PAGE_ROWS
            };
            self.page_rows = (rows.len() * PAGE_BYTES / bytes.max(1)).clamp(2, most);
        }
        Ok(Page { rows, is_last })
    }

    fn read_page(&mut self, test: &str) -> Result<Page> {
        let mut page = self.read(test, self.page_rows)?;
        if let Some(pair) = page.rows.windows(2).find(|pair| pair[0].key == pair[1].key) {
            return Err(self.not_unique(&pair[0].key));
        }
        if !page.is_last {
            // It was read to see that its key is not that of the row before. The next page begins with it.
            page.rows.pop();
        }
        Ok(page)
    }

    fn not_unique(&self, key: &Key) -> Error {
        let message = format!("several rows have the {} {key}", self.key_name());
        Error::failed(message).hint("key must name a unique column")
    }

    fn literal(&self, key: &Key) -> String {
        match key {
            Key::Integer(integer) => integer.to_string(),
            Key::Text(text) => sql::string(self.relation.dialect, text),
            Key::Bytes(bytes) => sql::bytes(self.relation.dialect, bytes),
        }
    }

    fn among<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> String {
        let literals: Vec<String> = keys.map(|key| self.literal(key)).collect();
        format!("IN ({})", literals.join(","))
    }

    fn set_autocommit(&mut self, is_on: bool) -> Result<()> {
        let answer = self
            .link
            .call(|session, deadline| session.set_autocommit(is_on, deadline));
        answer.map_err(failed)
    }

    fn begin(&mut self) -> Result<()> {
        self.set_autocommit(false)?;
        let mut statements = self.relation.begin().iter();
        statements.try_for_each(|sql| self.texts(sql).map(drop))
    }

    fn delete_together(&mut self, rows: &[(Key, u64)]) -> Result<()> {
        self.begin()?;
        for some in rows.chunks(KEYS_AT_ONCE) {
            self.delete_unchanged(some)?;
        }
        for sql in self.relation.commit() {
            self.texts(sql)?;
        }
        self.set_autocommit(true)
    }

    fn delete_unchanged(&mut self, stored: &[(Key, u64)]) -> Result<()> {
        let sql = self
            .relation
            .rows_to_delete(&self.among(stored.iter().map(|(key, _)| key)));
        let mut present = Vec::new();
        let _ = self.each_row(&sql, |row| {
            present.push((row.digest(), row.key));
            ControlFlow::Continue(())
        })?;
        let mut digests: BTreeMap<&Key, u64> =
            stored.iter().map(|(key, digest)| (key, *digest)).collect();
        let mut unchanged = Vec::new();
        for (digest, key) in &present {
            // Deleting by such a key would take a row that was never read.
            let stored = digests.remove(key).ok_or_else(|| self.not_unique(key))?;
            if stored == *digest {
                unchanged.push(key);
            }
        }
        if unchanged.is_empty() {
            return Ok(());
        }
        let test = self.among(unchanged.into_iter());
        self.texts(&self.relation.delete(&test))?;
        if !self.texts(&self.relation.any(&test))?.is_empty() {
            let hint = "look for a policy, a rule or a trigger that keeps them";
            return Err(Error::failed("DELETE left rows that have been stored").hint(hint));
        }
        Ok(())
    }
}

fn row_of(
    key: Key,
    relation: &Relation,
    fields: &[Field<'_>],
    max_bytes: usize,
    scratch: &mut Vec<u8>,
) -> Row {
    scratch.clear();
    let name = &relation.columns[relation.key].name;
    let json = match json::write_object(&relation.columns, fields, max_bytes, scratch) {
        Ok(()) => Ok(scratch.clone()),
        Err(Flaw::TooLarge) => {
            let max = bytesize::ByteSize(max_bytes as u64);
            let message =
                format!("the row with the {name} {key} is larger than max_event_size ({max})");
            Err(Error::new(Kind::TooLarge, message)
                .hint("raise max_event_size, or shorten or delete the row"))
        }
        Err(Flaw::NotText(column)) => {
            let message = format!("in the row with the {name} {key}, {column} is not UTF-8");
            Err(Error::failed(message).hint("mend or delete the row"))
        }
    };
    let version = match fields.get(relation.columns.len()) {
        Some(Field::Text(xmin)) => xmin.to_vec(),
        _ => Vec::new(),
    };
    Row { key, json, version }
}

fn unfit_key(relation: &Relation, is_outbox: bool) -> Error {
    let name = &relation.columns[relation.key].name;
    if is_outbox {
        return Error::failed(format!(
            "the key {name} is not an exact number, text, a UUID, a time or bytes"
        ));
    }
    let hint = "name a column of integers that grow; with delete = true, any unique column will do";
    Error::failed(format!("the key {name} is not a signed 64-bit integer")).hint(hint)
}

fn between((first, last): Range) -> String {
    format!("BETWEEN {first} AND {last}")
}

impl GrowingTable for Reader<'_> {
    fn identity(&self) -> Identity {
        let columns = self.relation.columns.iter();
        let expressions: Vec<&[u8]> = columns.map(|it| it.expression.as_bytes()).collect();
        Identity {
            columns: digest(&expressions),
            storage: digest(&[self.relation.storage.as_bytes()]),
        }
    }

    fn reuses_keys(&self) -> bool {
        self.relation.reuses_keys
    }

    fn highest_keys(&mut self, count: usize) -> Result<Vec<i64>> {
        self.integers(&self.relation.highest_keys(count))
    }

    fn lowest_keys(&mut self, ranges: &[Range]) -> Result<Vec<i64>> {
        let mut keys = Vec::new();
        for some in ranges.chunks(KEYS_AT_ONCE) {
            for sql in self.relation.lowest_keys(some) {
                keys.extend(self.integers(&sql)?);
            }
        }
        keys.sort_unstable();
        Ok(keys)
    }

    fn first_row(&mut self, range: Range) -> Result<Option<Row>> {
        Ok(self.read(&between(range), 1)?.rows.pop())
    }

    fn page(&mut self, range: Range) -> Result<Page> {
        self.read_page(&between(range))
    }

    fn writers(&mut self) -> Result<Writers> {
        if self.relation.dialect != Dialect::Postgres {
            return Ok(Writers::default());
        }
        let row = self.texts(sql::POSTGRES_WRITERS)?.concat();
        let number = |text: &String| {
            text.parse()
                .map_err(|_| Error::failed("the server named no transaction"))
        };
        Ok(Writers {
            oldest: number(&row[0])?,
            next: number(&row[1])?,
            names: row[2].split_whitespace().map(str::to_owned).collect(),
        })
    }
}

impl OutboxTable for Reader<'_> {
    fn page_after(&mut self, key: Option<&Key>) -> Result<Page> {
        match key {
            Some(key) => self.read_page(&format!("> {}", self.literal(key))),
            None => self.read_page("IS NOT NULL"),
        }
    }

    fn delete(&mut self, rows: &[(Key, u64)]) -> Result<()> {
        let mut tries = 1;
        while let Err(error) = self.delete_together(rows) {
            self.link.session = None;
            if !std::mem::take(&mut self.has_met_conflict) || tries == DELETE_TRIES {
                return Err(error);
            }
            tries += 1;
        }
        Ok(())
    }
}
