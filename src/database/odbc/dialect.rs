//! The little that differs from one database to another.

use odbc_api::{ColumnDescription, DataType, Nullability};

use crate::database::fit::number::{Float, Precision};
use crate::database::fit::text::Length;
use crate::database::fit::{ColumnType, Type};
use crate::database::statement::MYSQL_SESSION;

/// The length that PostgreSQL's driver gives for a type that has none, such as `jsonb`.
const INVENTED_LENGTH: usize = 255;
/// Beyond what any of these databases keeps in an exact number.
const WIDEST: Precision = Precision {
    digits: 260,
    scale: 130,
};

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
        let of = match column.data_type {
            DataType::Char { length } | DataType::WChar { length } => {
                Type::Text(known(length).map(Length::PaddedChars))
            }
            DataType::Varchar { length } | DataType::WVarchar { length } => {
                Type::Text(known(length).map(Length::Chars))
            }
            DataType::LongVarchar { .. } | DataType::WLongVarchar { .. } => Type::Text(None),
            DataType::Binary { length } => Type::Bytes(length.map(usize::from)),
            DataType::Varbinary { .. } | DataType::LongVarbinary { .. } => Type::Bytes(None),
            DataType::Bit => Type::Boolean,
            DataType::TinyInt | DataType::SmallInt | DataType::Integer | DataType::BigInt => {
                Type::ANY_INTEGER
            }
            DataType::Numeric { precision, scale } | DataType::Decimal { precision, scale } => {
                // Oracle's NUMBER has neither a precision nor a scale of its own.
                let is_declared = precision > 0 && scale != -127;
                let declared = Precision {
                    digits: precision as i64,
                    scale: scale.into(),
                };
                Type::Numeric(Some(if is_declared { declared } else { WIDEST }))
            }
            // Its driver reports that NUMBER as a float too.
            DataType::Float { .. } | DataType::Double if self == Self::Oracle => {
                Type::Numeric(Some(WIDEST))
            }
            DataType::Float { .. } | DataType::Double => Type::Float(Float::Double, None),
            DataType::Real => Type::Float(Float::Single, None),
            DataType::Timestamp { precision } => Type::Timestamp(precision.clamp(0, 9) as u32),
            DataType::Date => Type::Date,
            DataType::Time { precision } => Type::Time(precision.clamp(0, 9) as u32),
            DataType::Unknown | DataType::Other { .. } => Type::Other,
        };
        ColumnType {
            of,
            is_required: column.nullability == Nullability::NoNulls,
        }
    }
}
