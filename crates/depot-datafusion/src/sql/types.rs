//! SQL's type names, where Depot reads them otherwise than DataFusion.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{ColumnDef, DataType as SqlType, TimezoneInfo};
use depot_core::{Field, FieldId, FieldIds, Type};

use super::plan::Planner;
use crate::error::InLake;

/// The type that stores a SQL type.
pub(crate) fn lake_type(written: &SqlType) -> Result<Type> {
    let column =
        ColumnDef { name: written.to_string().as_str().into(), data_type: written.clone(), options: Vec::new() };
    let schema = Planner::standard().sql_to_rel().build_schema(vec![column])?;
    Ok(Field::from_arrow(schema.field(0)).in_lake()?.kind)
}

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
            SqlType::Map(key, value) => {
                let part = |name, kind, nullable| {
                    Ok::<_, DataFusionError>(Box::new(Field::new(FieldId(0), name, lake_type(kind)?, nullable)))
                };
                Type::Map { key: part("key", key, false)?, value: part("value", value, true)? }
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new(FieldId(0), "", kind, true).to_arrow(FieldIds::Without))))
    }
}
