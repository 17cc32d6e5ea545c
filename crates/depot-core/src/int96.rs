//! The INT96 timestamps of Spark, Hive and Impala.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type;
use parquet::errors::Result;

/// Has a file's INT96 columns read as microseconds, in `zone` unless they have one. As nanoseconds, they wrap around
/// outside the years 1677 to 2262.
pub fn int96_as_micros(footer: ArrowReaderMetadata, zone: Option<&str>) -> Result<ArrowReaderMetadata> {
    let leaves: Vec<bool> =
        footer.parquet_schema().columns().iter().map(|it| it.physical_type() == Type::INT96).collect();
    if !leaves.contains(&true) {
        return Ok(footer);
    }
    let mut leaves = leaves.into_iter();
    let fields: Fields = footer.schema().fields().iter().map(|it| retyped(it, &mut leaves, zone)).collect();
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(footer.metadata().clone(), options)
}

fn retyped(field: &FieldRef, leaves: &mut std::vec::IntoIter<bool>, zone: Option<&str>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(parts) => DataType::Struct(parts.iter().map(|it| retyped(it, leaves, zone)).collect()),
        DataType::List(item) => DataType::List(retyped(item, leaves, zone)),
        DataType::LargeList(item) => DataType::LargeList(retyped(item, leaves, zone)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(retyped(item, leaves, zone), *size),
        DataType::Map(pair, is_sorted) => DataType::Map(retyped(pair, leaves, zone), *is_sorted),
        plain => match (leaves.next(), plain) {
            (Some(true), DataType::Timestamp(_, own)) => {
                DataType::Timestamp(TimeUnit::Microsecond, own.clone().or_else(|| zone.map(Into::into)))
            }
            _ => plain.clone(),
        },
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}
