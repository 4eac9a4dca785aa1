//! The little that differs from one database to another.

use odbc_api::{ColumnDescription, DataType, Nullability};

use crate::output::sql::portable::MYSQL_SESSION;
use crate::output::sql::portable::convert::{ColumnType, Kind};
use crate::output::sql::shared::fit::{Float, Length, Precision};

/// The length that PostgreSQL's driver gives for a type that has none, such as `jsonb`.
const INVENTED_LENGTH: usize = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    SqlServer,
    Db2,
    Oracle,
    Postgres,
    Mysql,
    Unknown,
}

impl Dialect {
    /// By the name that the driver gives for the database.
    pub fn of(product_name: &str) -> Self {
        let name = product_name.to_ascii_lowercase();
        let known = [
            ("sql server", Self::SqlServer),
            ("db2", Self::Db2),
            ("oracle", Self::Oracle),
            ("postgresql", Self::Postgres),
            ("mysql", Self::Mysql),
            ("mariadb", Self::Mysql),
        ];
        let found = known.iter().find(|(word, _)| name.contains(word));
        found.map_or(Self::Unknown, |(_, dialect)| *dialect)
    }

    /// What makes a session refuse values that do not fit, read times as UTC, and wait for the disk.
    pub fn session_settings(self) -> &'static [&'static str] {
        match self {
            // With counts, a trigger's would come before an error, which would then go unread.
            Self::SqlServer => &["SET ANSI_WARNINGS, QUOTED_IDENTIFIER, NOCOUNT, XACT_ABORT ON"],
            Self::Oracle => &["ALTER SESSION SET TIME_ZONE = '+00:00'"],
            Self::Postgres => &[
                "SET TimeZone = 'UTC'",
                "SELECT set_config('synchronous_commit', 'on', false) \
                 WHERE current_setting('synchronous_commit') = 'off'",
            ],
            Self::Mysql => &[MYSQL_SESSION],
            Self::Db2 | Self::Unknown => &[],
        }
    }

    pub fn inserts_many_rows(self) -> bool {
        !matches!(self, Self::Oracle | Self::Unknown)
    }

    pub fn column_type(self, column: &ColumnDescription) -> ColumnType {
        let known = |length: Option<std::num::NonZeroUsize>| {
            let length = length.map(usize::from);
            length.filter(|length| self != Self::Postgres || *length != INVENTED_LENGTH)
        };
        let kind = match column.data_type {
            DataType::Char { length } | DataType::WChar { length } => {
                Kind::Text(known(length).map(Length::PaddedChars))
            }
            DataType::Varchar { length } | DataType::WVarchar { length } => {
                Kind::Text(known(length).map(Length::Chars))
            }
            DataType::LongVarchar { .. } | DataType::WLongVarchar { .. } => Kind::Text(None),
            DataType::Binary { length } => Kind::Bytes(length.map(usize::from)),
            DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => Kind::Bytes(None),
            DataType::Bit => Kind::Boolean,
            DataType::TinyInt | DataType::SmallInt | DataType::Integer | DataType::BigInt => {
                Kind::Integer
            }
            DataType::Numeric { precision, scale } | DataType::Decimal { precision, scale } => {
                // Oracle's NUMBER has neither a precision nor a scale of its own.
                let is_declared = precision > 0 && scale != -127;
                Kind::Numeric(is_declared.then_some(Precision {
                    digits: precision as i64,
                    scale: scale.into(),
                }))
            }
            // Its driver reports that NUMBER as a float too.
            DataType::Float { .. } | DataType::Double if self == Self::Oracle => {
                Kind::Numeric(None)
            }
            DataType::Float { .. } | DataType::Double => Kind::Float(Float::Double, None),
            DataType::Real => Kind::Float(Float::Single, None),
            DataType::Timestamp { precision } => Kind::Timestamp(precision.clamp(0, 9) as u32),
            DataType::Date => Kind::Date,
            DataType::Time { precision } => Kind::Time(precision.clamp(0, 9) as u32),
            DataType::Unknown | DataType::Other { .. } => Kind::Other,
        };
        ColumnType {
            kind,
            is_required: column.nullability == Nullability::NoNulls,
        }
    }
}
