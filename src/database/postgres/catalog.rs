//! What the server's catalog says about the table.
//!
//! Every query uses the unnamed statement and returns only built-in types. For any other type the
//! library would prepare a named statement, which a pooler may hand on to another client.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio_postgres::error::DbError;
use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Error};

use super::types::{ColumnType, Types};
use crate::database::blame::ValueSource;
use crate::database::table::Table;

/// The server cuts a longer name to this length.
const MAX_NAME_BYTES: usize = 63;

/// How long a description may be used to judge rows. Finding a bad row takes a run of failures, and
/// reading the catalog for each would cost more than the rows do.
const RECENT: Duration = Duration::from_secs(1);

const LAYOUT: &str = "
    SELECT coalesce(string_agg(concat_ws(' ', attrelid, attname, atttypid, atttypmod), ',' ORDER BY attnum), '')
    FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0";

/// The trigger type 7 is BEFORE INSERT FOR EACH ROW, and 6 is BEFORE INSERT FOR EACH STATEMENT.
const RELATION: &str = "
    SELECT relkind IN ('r', 'p') AND NOT relhasrules, relkind = 'v', row_security_active(oid),
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgtype & 7 = 7),
        EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgtype & 7 = 6)
    FROM pg_class WHERE oid = $1::regclass";

const COLUMNS: &str = "
    SELECT attname::text, atttypid, atttypmod, attgenerated <> '', atthasdef,
        attidentity <> '' OR coalesce(pg_get_expr(adbin, adrelid) LIKE 'nextval(%', false),
        has_column_privilege(attrelid, attnum, 'SELECT'),
        has_column_privilege(attrelid, attnum, 'INSERT') AND attgenerated = '' AND attidentity <> 'a'
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped";

/// The unique keys that ON CONFLICT can name by their columns, smallest first.
const KEYS: &str = "
    SELECT array(SELECT attname::text FROM pg_attribute
        WHERE attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1]))
    FROM pg_index
    WHERE indrelid = $1::regclass AND indisunique AND indisvalid AND indimmediate
        AND indpred IS NULL AND indexprs IS NULL
    ORDER BY indnkeyatts";

/// The columns of the constraint or index `$3` on the table `$1.$2`. With no `$3`, those of the
/// partition key. A whole row or an expression has no name.
const CONSTRAINT_COLUMNS: &str = "
    SELECT attname::text, is_in_unique_key
    FROM pg_class t JOIN pg_namespace n ON n.oid = t.relnamespace
    LEFT JOIN (pg_index i JOIN pg_class c ON c.oid = i.indexrelid AND c.relname = $3) ON i.indrelid = t.oid
    CROSS JOIN LATERAL (
        SELECT unnest(conkey), false FROM pg_constraint
            WHERE conrelid = t.oid AND conname = $3 AND contype IN ('c', 'f')
        UNION SELECT unnest(array_remove((i.indkey::int2[])[0:i.indnkeyatts - 1], 0::int2)), i.indisunique
        UNION SELECT refobjsubid::int2, false FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjid = t.oid
                AND refobjsubid > 0 AND i.indexprs IS NOT NULL
        UNION SELECT unnest(partattrs::int2[]), false FROM pg_partitioned_table
            WHERE partrelid = t.oid AND $3 IS NULL
    ) AS used (number, is_in_unique_key)
    LEFT JOIN pg_attribute ON attrelid = t.oid AND attnum = number
    WHERE n.nspname = $1 AND t.relname = $2";

pub struct Description {
    /// Differs after the table is replaced, or a column is added, dropped or given another type.
    pub layout: String,
    /// Whether a row goes into this very table, and not through a view, a rule or a foreign server.
    pub is_direct: bool,
    /// Whether COPY would do just what INSERT does, and nothing would stop it before the first row.
    pub may_copy: bool,
    /// For each column of the mapping.
    pub types: Vec<ColumnType>,
    /// For each column of the mapping, if all their types can be named.
    pub cast_names: Option<Vec<String>>,
    /// The key for ON CONFLICT, if one includes the event's id and the role may name it.
    pub id_key: Option<Vec<String>>,
    columns: BTreeMap<String, ColumnInfo>,
    read_at: Instant,
}

pub struct ColumnInfo {
    pub source: ValueSource,
    pub is_id: bool,
    pub is_from_sequence: bool,
    pub is_readable: bool,
    is_writable: bool,
    type_oid: Oid,
    type_modifier: i32,
}

pub struct ConstraintColumn<'a> {
    /// `None` for an expression or a whole row.
    pub info: Option<&'a ColumnInfo>,
    pub is_in_unique_key: bool,
}

fn stored_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

pub async fn exists(client: &Client, table: &Table) -> Result<bool, Error> {
    let name = table.quoted_name();
    let sql = "SELECT to_regclass($1) IS NOT NULL";
    client
        .query_typed_one(sql, &[(&name, Type::TEXT)])
        .await?
        .try_get(0)
}

pub async fn layout(client: &Client, table: &Table) -> Result<String, Error> {
    let name = table.quoted_name();
    client
        .query_typed_one(LAYOUT, &[(&name, Type::TEXT)])
        .await?
        .try_get(0)
}

impl Description {
    /// Runs inside a transaction. A column that does not exist is left for the INSERT to report.
    pub async fn read(
        client: &Client,
        table: &Table,
        knows_date_order: bool,
    ) -> Result<Self, Error> {
        // For a wide table, the planner would spend far longer compiling these queries than running them.
        client.batch_execute("SET LOCAL jit = off").await?;
        let name = table.quoted_name();
        let layout = layout(client, table).await?;
        let relation = client
            .query_typed_one(RELATION, &[(&name, Type::TEXT)])
            .await?;
        let is_direct: bool = relation.try_get(0)?;
        let is_view: bool = relation.try_get(1)?;
        let has_row_security: bool = relation.try_get(2)?;
        let unfilled = if relation.try_get(3)? {
            ValueSource::Derived
        } else {
            ValueSource::Default
        };
        let has_statement_trigger: bool = relation.try_get(4)?;
        let columns = read_columns(client, table, unfilled).await?;

        let mapped: Vec<(Oid, i32)> = table
            .columns
            .iter()
            .map(|column| {
                let info = columns.get(stored_name(&column.name));
                info.map_or((0, -1), |info| (info.type_oid, info.type_modifier))
            })
            .collect();
        let oids: Vec<Oid> = mapped.iter().map(|(oid, _)| *oid).collect();
        let types = Types::read(client, &oids, knows_date_order).await?;

        let mut keys: Vec<Vec<String>> = Vec::new();
        if is_view {
            // The keys are on the table behind it. The server says so if there is no such key.
            keys.extend(
                table
                    .id_index()
                    .map(|id| vec![stored_name(&table.columns[id].name).to_owned()]),
            );
        } else if is_direct && !has_row_security {
            // Under row-level security, ON CONFLICT would hold each row to the SELECT policies too.
            for row in client.query_typed(KEYS, &[(&name, Type::TEXT)]).await? {
                keys.push(row.try_get(0)?);
            }
        }
        let is_id = |name: &String| columns.get(name).is_some_and(|info| info.is_id);
        let is_readable = |name: &String| columns.get(name).is_some_and(|info| info.is_readable);
        let id_key = keys
            .into_iter()
            .find(|key| key.iter().any(is_id) && key.iter().all(is_readable));
        let are_writable = table.columns.iter().all(|column| {
            let info = columns.get(stored_name(&column.name));
            info.is_some_and(|info| info.is_writable)
        });
        Ok(Self {
            layout,
            is_direct,
            may_copy: is_direct && !has_row_security && !has_statement_trigger && are_writable,
            types: mapped
                .iter()
                .map(|(oid, modifier)| types.column_type(*oid, *modifier))
                .collect(),
            cast_names: oids.iter().map(|oid| types.cast_name(*oid)).collect(),
            id_key,
            columns,
            read_at: Instant::now(),
        })
    }

    pub async fn is_current(&self, client: &Client, table: &Table) -> Result<bool, Error> {
        Ok(self.read_at.elapsed() < RECENT && layout(client, table).await? == self.layout)
    }

    pub fn column(&self, name: &str) -> Option<&ColumnInfo> {
        self.columns.get(stored_name(name))
    }

    /// Whether a generated column or a trigger may carry an event's values into other columns.
    pub fn has_derived_columns(&self) -> bool {
        self.columns
            .values()
            .any(|info| info.source == ValueSource::Derived)
    }

    /// The columns of the constraint that an error names. It may be on a partition of the table.
    pub async fn constraint_columns(
        &self,
        client: &Client,
        said: &DbError,
    ) -> Result<Vec<ConstraintColumn<'_>>, Error> {
        let (schema, table, constraint) = (said.schema(), said.table(), said.constraint());
        let rows = client
            .query_typed(
                CONSTRAINT_COLUMNS,
                &[
                    (&schema, Type::NAME),
                    (&table, Type::NAME),
                    (&constraint, Type::NAME),
                ],
            )
            .await?;
        let mut columns = Vec::new();
        for row in rows {
            let name: Option<&str> = row.try_get(0)?;
            columns.push(ConstraintColumn {
                info: name.and_then(|name| self.column(name)),
                is_in_unique_key: row.try_get(1)?,
            });
        }
        Ok(columns)
    }
}

/// `unfilled` is the source of a column that is not in the mapping and has no default.
async fn read_columns(
    client: &Client,
    table: &Table,
    unfilled: ValueSource,
) -> Result<BTreeMap<String, ColumnInfo>, Error> {
    let name = table.quoted_name();
    let mut columns = BTreeMap::new();
    for row in client.query_typed(COLUMNS, &[(&name, Type::TEXT)]).await? {
        let name: String = row.try_get(0)?;
        let is_generated: bool = row.try_get(3)?;
        let has_default: bool = row.try_get(4)?;
        let has_sequence: bool = row.try_get(5)?;
        let mapped = table
            .columns
            .iter()
            .find(|column| stored_name(&column.name) == name);
        let source = match mapped {
            Some(column) => column.source,
            None if is_generated => ValueSource::Derived,
            None if has_default || has_sequence => ValueSource::Default,
            None => unfilled,
        };
        let info = ColumnInfo {
            source,
            is_id: mapped.is_some_and(|column| column.is_id),
            is_from_sequence: has_sequence && mapped.is_none(),
            is_readable: row.try_get(6)?,
            is_writable: row.try_get(7)?,
            type_oid: row.try_get(1)?,
            type_modifier: row.try_get(2)?,
        };
        columns.insert(name, info);
    }
    Ok(columns)
}
