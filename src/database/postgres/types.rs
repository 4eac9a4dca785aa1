//! A column's type, as far as it decides how a value is written for it.

use tokio_postgres::types::{Oid, Type};
use tokio_postgres::{Client, Error};

use crate::database::fit;
use crate::database::fit::number::{Float, Precision};
use crate::database::fit::text::Length;
use crate::database::fit::time::FINEST_DIGITS;
use crate::database::fit::written_time::{Parts, WrittenTime};

/// A type modifier counts the four bytes of a value's header too.
const HEADER_BYTES: i32 = 4;
const ALL_INTERVAL_FIELDS: i32 = 0x7fff;

/// The types in `$1`, and every type that they are made of: one row for each part of each.
const TYPES: &str = "
    WITH RECURSIVE part (owner, position, name, type, modifier) AS (
        SELECT 0::oid, 0::int2, ''::name, unnest($1), -1
        UNION
        SELECT t.oid, inside.* FROM part JOIN pg_type t ON t.oid = part.type, LATERAL (
            SELECT 0::int2, ''::name, t.typbasetype, t.typtypmod WHERE t.typtype = 'd'
            UNION ALL SELECT 0::int2, '', t.typelem, -1 WHERE t.typtype = 'b' AND t.typcategory = 'A'
            UNION ALL SELECT 0::int2, '', rngsubtype, -1 FROM pg_range WHERE rngtypid = t.oid
            UNION ALL SELECT attnum, attname, atttypid, atttypmod FROM pg_attribute
                WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        ) AS inside
    )
    SELECT owner, name::text, type, modifier, t.typtype::text, t.typname::text, t.typdelim::text,
        CASE WHEN has_schema_privilege(t.typnamespace, 'USAGE')
            THEN t.typnamespace::regnamespace || '.' || quote_ident(t.typname) END
    FROM part JOIN pg_type t ON t.oid = part.type
    ORDER BY owner, position";

#[derive(Debug, PartialEq)]
pub enum ColumnType {
    /// One that other databases have too.
    Common(fit::Type),
    /// A type of numbers that also takes NaN and the infinities.
    WithNan(fit::Type),
    /// With the fewest and the most bits that it takes.
    Bits(usize, usize),
    /// An interval that keeps only some fields, such as `interval day`.
    PartialInterval,
    Point,
    Hstore,
    /// With the character between elements.
    Array(Box<ColumnType>, u8),
    Range(Box<ColumnType>),
    Composite(Vec<(String, ColumnType)>),
}

/// A type, as it is used inside the type `owner`.
struct Part {
    owner: Oid,
    field_name: String,
    oid: Oid,
    modifier: i32,
    /// `pg_type.typtype`.
    kind: String,
    type_name: String,
    delimiter: String,
    /// `None` if the role may not use the type's schema, and so may not name it.
    sql_name: Option<String>,
}

/// What the server says about some types.
pub struct Types {
    parts: Vec<Part>,
    knows_date_order: bool,
}

impl Types {
    pub async fn read(
        client: &Client,
        oids: &[Oid],
        knows_date_order: bool,
    ) -> Result<Self, Error> {
        let mut parts = Vec::new();
        for row in client
            .query_typed(TYPES, &[(&oids, Type::OID_ARRAY)])
            .await?
        {
            parts.push(Part {
                owner: row.try_get(0)?,
                field_name: row.try_get(1)?,
                oid: row.try_get(2)?,
                modifier: row.try_get(3)?,
                kind: row.try_get(4)?,
                type_name: row.try_get(5)?,
                delimiter: row.try_get(6)?,
                sql_name: row.try_get(7)?,
            });
        }
        Ok(Self {
            parts,
            knows_date_order,
        })
    }

    /// The type under any domains, its modifier, and its own parts.
    fn base(&self, oid: Oid, modifier: i32) -> Option<(&Part, i32, Vec<&Part>)> {
        let this = self.parts.iter().find(|part| part.oid == oid)?;
        let parts: Vec<&Part> = self.parts.iter().filter(|part| part.owner == oid).collect();
        match (this.kind.as_str(), parts.first()) {
            ("d", Some(base)) => self.base(base.oid, base.modifier),
            _ => Some((this, modifier, parts)),
        }
    }

    /// The name for a CAST. It has no length and no domain, since a CAST cuts text to fit.
    pub fn cast_name(&self, oid: Oid) -> Option<String> {
        self.base(oid, -1)?.0.sql_name.clone()
    }

    pub fn column_type(&self, oid: Oid, modifier: i32) -> ColumnType {
        let Some((this, modifier, parts)) = self.base(oid, modifier) else {
            return ColumnType::Common(fit::Type::Other);
        };
        match (this.kind.as_str(), parts.first()) {
            ("c", _) => {
                let field = |part: &&Part| {
                    (
                        part.field_name.clone(),
                        self.column_type(part.oid, part.modifier),
                    )
                };
                ColumnType::Composite(parts.iter().map(field).collect())
            }
            ("r", Some(bound)) => ColumnType::Range(self.column_type(bound.oid, -1).into()),
            ("b", Some(element)) => {
                let delimiter = element.delimiter.bytes().next().unwrap_or(b',');
                ColumnType::Array(self.column_type(element.oid, modifier).into(), delimiter)
            }
            ("b", None) if this.type_name == "hstore" => ColumnType::Hstore,
            ("b", None) if this.type_name == "citext" => ColumnType::Common(fit::Type::Text(None)),
            _ => Type::from_oid(this.oid).map_or(ColumnType::Common(fit::Type::Other), |known| {
                built_in(&known, modifier, self.knows_date_order)
            }),
        }
    }
}

fn built_in(known: &Type, modifier: i32, knows_date_order: bool) -> ColumnType {
    let size = usize::try_from(modifier - HEADER_BYTES).ok();
    let time = |parts: Parts, drops_zone: bool| {
        fit::Type::WrittenTime(WrittenTime {
            parts,
            digits: u32::try_from(modifier).unwrap_or(FINEST_DIGITS),
            drops_zone,
            knows_date_order,
        })
    };
    let common = match *known {
        Type::JSON | Type::JSONB => fit::Type::Json,
        Type::BYTEA => fit::Type::Bytes(None),
        Type::TEXT => fit::Type::Text(None),
        Type::VARCHAR => fit::Type::Text(size.map(Length::Chars)),
        Type::BPCHAR => fit::Type::Text(size.map(Length::PaddedChars)),
        // The server cuts these two short without a word.
        Type::NAME => fit::Type::Text(Some(Length::Bytes(63))),
        Type::CHAR => fit::Type::Text(Some(Length::Bytes(1))),
        Type::BOOL => fit::Type::Boolean,
        Type::INT2 => fit::Type::signed(16),
        Type::INT4 => fit::Type::signed(32),
        Type::INT8 => fit::Type::signed(64),
        Type::MONEY => fit::Type::Numeric(Some(Precision {
            digits: 19,
            scale: 2,
        })),
        Type::DATE => time(Parts::Date, false),
        Type::TIMESTAMPTZ => time(Parts::Both, false),
        Type::TIMESTAMP => time(Parts::Both, true),
        Type::TIMETZ => time(Parts::TimeOfDay, false),
        Type::TIME => time(Parts::TimeOfDay, true),
        Type::NUMERIC => {
            return ColumnType::WithNan(fit::Type::Numeric(size.map(numeric_precision)));
        }
        Type::FLOAT4 => return ColumnType::WithNan(fit::Type::Float(Float::Single, None)),
        Type::FLOAT8 => return ColumnType::WithNan(fit::Type::Float(Float::Double, None)),
        Type::BIT if modifier > 0 => return ColumnType::Bits(modifier as usize, modifier as usize),
        Type::VARBIT if modifier > 0 => return ColumnType::Bits(0, modifier as usize),
        Type::INTERVAL if modifier >= 0 && modifier >> 16 != ALL_INTERVAL_FIELDS => {
            return ColumnType::PartialInterval;
        }
        Type::POINT => return ColumnType::Point,
        _ => fit::Type::Other,
    };
    ColumnType::Common(common)
}

/// The precision is in the upper 16 bits, and the scale is a signed number in the lowest 11.
fn numeric_precision(packed: usize) -> Precision {
    let packed = packed as i64;
    Precision {
        digits: packed >> 16,
        scale: ((packed & 0x7ff) ^ 0x400) - 0x400,
    }
}
