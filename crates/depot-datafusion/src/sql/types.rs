//! SQL's type names, where Depot reads them otherwise than DataFusion.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{DataType as SqlType, TimezoneInfo};
use depot_core::{Field, FieldId, FieldIds, Type};

/// Times are in microseconds unless more digits are asked for: nanoseconds reach only from 1677 to 2262.
#[derive(Debug)]
pub(super) struct LakeTypes;

impl TypePlanner for LakeTypes {
    fn plan_type_field(&self, written: &SqlType) -> Result<Option<FieldRef>> {
        let kind = match written {
            SqlType::Timestamp(digits, zone) => {
                match (
                    digits.is_some_and(|digits| digits > 6),
                    matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone),
                ) {
                    (false, false) => Type::Timestamp,
                    (false, true) => Type::TimestampTz,
                    (true, false) => Type::TimestampNs,
                    (true, true) => Type::TimestampTzNs,
                }
            }
            SqlType::Datetime(None) => Type::Timestamp,
            SqlType::Time(None | Some(0..=6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => Type::Time,
            SqlType::Blob(None) | SqlType::Binary(None) | SqlType::Varbinary(None) => Type::Binary,
            SqlType::UTinyInt => Type::Uint8,
            SqlType::USmallInt => Type::Uint16,
            SqlType::UBigInt => Type::Uint64,
            SqlType::Uuid => Type::Uuid,
            SqlType::JSON => Type::Json,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new(FieldId(0), "", kind, true).to_arrow(FieldIds::Without))))
    }
}
