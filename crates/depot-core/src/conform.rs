//! Fitting Arrow data to a schema. Columns go by name, and a value that would change is refused.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryBuilder, ListArray, MapArray, RecordBatch, RecordBatchOptions,
    StringArray, StructArray, UInt32Array, new_null_array,
};
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{can_cast_types, cast, is_null, nullif, take};
use arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Fields, Float32Type, Float64Type, SchemaRef, Time64MicrosecondType, TimeUnit,
};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use depot_format::{Field, FieldIds, Schema, Type};

use crate::error::Cause;
use crate::{Error, Result};

/// Where the data comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// From a user. A column that the schema lacks is an error.
    Write,
    /// From a file of an earlier schema. Such a column has been dropped, and one that the file lacks was added later.
    Read,
}

/// Gives `batch` the Arrow form `arrow` of `schema`.
pub(crate) fn conform(
    batch: &RecordBatch,
    schema: &Schema,
    arrow: &SchemaRef,
    purpose: Purpose,
) -> Result<RecordBatch> {
    let fields: Vec<&Field> = schema.fields.iter().collect();
    let given = Given { fields: batch.schema_ref().fields(), columns: batch.columns(), rows: batch.num_rows() };
    let columns = by_name(&given, &fields, arrow.fields(), "", purpose)?;
    if let Some((field, _)) = fields.iter().zip(&columns).find(|(field, it)| !field.nullable && it.null_count() > 0) {
        return Err(problem(&field.name, "is NOT NULL, so it cannot hold a NULL".into()));
    }
    Ok(RecordBatch::try_new_with_options(
        arrow.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(given.rows)),
    )?)
}

/// Converts rows to `arrow`, the Arrow form of `schema`, as a write does.
#[doc(hidden)]
pub fn fit_rows(batch: &RecordBatch, schema: &Schema, arrow: &SchemaRef) -> Result<RecordBatch> {
    conform(batch, schema, arrow, Purpose::Write)
}

/// Converts values to the type of a column, as a write does: without loss, or not at all.
pub fn convert(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    fit(values, column, column.to_arrow(FieldIds::Without).data_type(), "", Purpose::Write)
}

/// Gives values that were stored under an earlier schema, and read with a column's present names, the
/// column's present type.
pub fn evolve(values: &ArrayRef, column: &Field) -> Result<ArrayRef> {
    fit(values, column, column.to_arrow(FieldIds::Without).data_type(), "", Purpose::Read)
}

struct Given<'a> {
    fields: &'a Fields,
    columns: &'a [ArrayRef],
    rows: usize,
}

fn problem(column: &str, problem: String) -> Error {
    Cause::Column { column: column.to_owned(), problem }.into()
}

fn by_name(
    given: &Given<'_>,
    fields: &[&Field],
    targets: &Fields,
    prefix: &str,
    purpose: Purpose,
) -> Result<Vec<ArrayRef>> {
    let mut sources: Vec<Option<&ArrayRef>> = vec![None; fields.len()];
    for (index, (field, column)) in given.fields.iter().zip(given.columns).enumerate() {
        let place = match fields.get(index) {
            Some(same) if same.name == *field.name() => Some(index),
            _ if purpose == Purpose::Read => fields.iter().position(|it| it.name == *field.name()),
            _ => Schema::position_among(fields.iter().map(|it| it.name.as_str()), field.name()),
        };
        match place {
            Some(place) if sources[place].replace(column).is_none() => {}
            Some(_) => return Err(problem(&format!("{prefix}{}", field.name()), "is given twice".into())),
            None if purpose == Purpose::Read => {}
            None => return Err(problem(&format!("{prefix}{}", field.name()), "is not in the table".into())),
        }
    }
    let fit_one = |((field, target), source): ((&&Field, &Arc<arrow::datatypes::Field>), Option<&ArrayRef>)| {
        // A field inside a struct has one default, for old rows and new.
        let default = field.initial_default.as_ref().filter(|_| purpose == Purpose::Read || !prefix.is_empty());
        match (source, default.and_then(|default| default.to_array(target.data_type()))) {
            (Some(source), _) => fit(source, field, target.data_type(), prefix, purpose),
            (None, Some(default)) => Ok(take(&default, &UInt32Array::from(vec![0; given.rows]), None)?),
            (None, None) => Ok(new_null_array(target.data_type(), given.rows)),
        }
    };
    fields.iter().zip(targets).zip(sources).map(fit_one).collect()
}

fn fit(array: &ArrayRef, field: &Field, target: &DataType, prefix: &str, purpose: Purpose) -> Result<ArrayRef> {
    let found = array.data_type();
    if purpose == Purpose::Write
        && let Some(value) = past_its_precision(array)
    {
        let path = format!("{prefix}{}", field.name);
        return Err(problem(&path, format!("was given {value}, which has too many digits for {}", type_name(found))));
    }
    if found == target
        && !(purpose == Purpose::Write && (matches!(field.kind, Type::Json | Type::Time) || field.kind.is_nested()))
    {
        return Ok(array.clone());
    }
    let path = format!("{prefix}{}", field.name);
    let inner = format!("{path}.");
    let mismatch = || problem(&path, format!("has type {}, and was given {}", field.kind, type_name(found)));
    let invalid = |error: arrow::error::ArrowError| problem(&path, format!("cannot hold a value: {error}"));
    let again = |plain: &DataType| fit(&cast(array, plain)?, field, target, prefix, purpose);
    Ok(match (found, &field.kind, target) {
        _ if array.logical_null_count() == array.len() => new_null_array(target, array.len()),
        (DataType::Dictionary(_, values), ..) => again(values)?,
        (DataType::RunEndEncoded(_, values), ..) => again(values.data_type())?,
        (DataType::Float32 | DataType::Float64, Type::Decimal { .. }, _) => {
            fit(&float_digits(array), field, target, prefix, purpose)?
        }
        (DataType::Struct(given), Type::Struct(fields), DataType::Struct(targets)) => {
            let (array, fields) = (array.as_struct(), fields.iter().collect::<Vec<_>>());
            // SQL's `(1, 'a')` has no names of its own.
            let is_tuple = given.len() == targets.len()
                && given
                    .iter()
                    .enumerate()
                    .all(|(index, it)| *it.name() == format!("c{index}") && targets.find(it.name()).is_none());
            let given =
                Given { fields: if is_tuple { targets } else { given }, columns: array.columns(), rows: array.len() };
            let mut children = by_name(&given, &fields, targets, &inner, purpose)?;
            // A field of a NULL is NULL, default or not, and engines read it without a look at the struct.
            for (child, _) in children
                .iter_mut()
                .zip(&fields)
                .filter(|(_, it)| it.initial_default.is_some() && array.null_count() > 0)
            {
                *child = nullif(child, &is_null(array)?)?;
            }
            Arc::new(StructArray::try_new(targets.clone(), children, array.nulls().cloned()).map_err(invalid)?)
        }
        (DataType::List(_), Type::List(element), DataType::List(item)) => {
            let list = array.as_list::<i32>();
            let values = fit(list.values(), element, item.data_type(), &inner, purpose)?;
            Arc::new(
                ListArray::try_new(item.clone(), list.offsets().clone(), values, list.nulls().cloned())
                    .map_err(invalid)?,
            )
        }
        (
            DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item),
            Type::List(_),
            _,
        ) => again(&DataType::List(item.clone()))?,
        (DataType::Map(..), Type::Map { key, value }, DataType::Map(pair, _)) => {
            let (map, DataType::Struct(parts)) = (array.as_map(), pair.data_type()) else { return Err(mismatch()) };
            let keys = fit(map.keys(), key, parts[0].data_type(), &inner, purpose)?;
            if purpose == Purpose::Write && repeats_a_key(map, &keys)? {
                return Err(problem(&path, "cannot hold a map that has a key twice".into()));
            }
            let values = fit(map.values(), value, parts[1].data_type(), &inner, purpose)?;
            let entries = StructArray::try_new(parts.clone(), vec![keys, values], None).map_err(invalid)?;
            Arc::new(
                MapArray::try_new(pair.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)
                    .map_err(invalid)?,
            )
        }
        _ if found.is_nested() || field.kind.is_nested() => return Err(mismatch()),
        _ => {
            let converted = match field.kind {
                Type::Uuid if found.is_string() => parse_uuids(&cast(array, &DataType::Utf8)?)?,
                Type::Text if *found == DataType::FixedSizeBinary(16) => {
                    let texts: StringArray = array.as_fixed_size_binary().iter().map(|it| it.map(uuid_text)).collect();
                    cast(&texts, target)?
                }
                _ if is_convertible(found, target) => cast(array, target)?,
                _ => return Err(mismatch()),
            };
            if let Some(row) = (purpose == Purpose::Write)
                .then(|| first_changed(array, &converted, &field.kind))
                .transpose()?
                .flatten()
            {
                let value = array_value_to_string(array, row).unwrap_or_else(|_| "a value out of its range".into());
                let value: String = value.chars().take(80).collect();
                let value =
                    if found.is_string() && value.parse::<f64>().is_err() { format!("{value:?}") } else { value };
                return Err(problem(&path, format!("has type {}, which cannot hold {value} without loss", field.kind)));
            }
            converted
        }
    })
}

/// Arithmetic can give a decimal more digits than its type has, and readers would disagree about such a value.
fn past_its_precision(array: &ArrayRef) -> Option<String> {
    let decimals = array.as_primitive_opt::<Decimal128Type>()?;
    let is_wide = |value: &i128| !Decimal128Type::is_valid_decimal_precision(*value, decimals.precision());
    let value = decimals.iter().flatten().find(is_wide)?;
    Some(Decimal128Type::format_decimal(value, u8::MAX, decimals.scale()))
}

fn repeats_a_key(maps: &MapArray, keys: &ArrayRef) -> Result<bool> {
    let keys = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
        .convert_columns(std::slice::from_ref(keys))?;
    let (mut seen, offsets) = (HashSet::new(), maps.value_offsets());
    Ok((0..maps.len()).filter(|row| maps.is_valid(*row)).any(|row| {
        seen.clear();
        (offsets[row]..offsets[row + 1]).any(|entry| !seen.insert(keys.row(entry as usize)))
    }))
}

fn type_name(found: &DataType) -> String {
    let field = Field::from_arrow(&arrow::datatypes::Field::new("", found.clone(), true));
    field.map_or_else(|_| found.to_string(), |field| field.kind.to_string())
}

/// Whether a cast keeps the meaning of a value. One from a number to a date, for example, does not.
fn is_convertible(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Date64, Time32, Time64, Timestamp};
    let family = |kind: &DataType| match kind {
        _ if kind.is_numeric() => 0,
        Date32 | Date64 | Timestamp(..) => 1,
        Time32(_) | Time64(_) => 2,
        DataType::Boolean => 3,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => 4,
        _ => 5,
    };
    can_cast_types(from, to) && (from.is_string() || to.is_string() || family(from) == family(to))
}

/// The first row whose value the conversion lost or changed.
fn first_changed(before: &ArrayRef, after: &ArrayRef, kind: &Type) -> Result<Option<usize>> {
    let (from, to) = (before.data_type(), after.data_type());
    let first =
        |is_changed: &dyn Fn(usize) -> bool| (0..before.len()).find(|row| before.is_valid(*row) && is_changed(*row));
    if after.null_count() > before.null_count() {
        return Ok(first(&|row| after.is_null(row)));
    }
    if let Some(times) = after.as_primitive_opt::<Time64MicrosecondType>()
        && let Some(row) = first(&|row| !(0..86_400_000_000).contains(&times.value(row)))
    {
        return Ok(Some(row));
    }
    // Text is parsed again into a finer type, to see whether digits were cut off.
    let finer = match to {
        _ if *kind == Type::Json => {
            let text = cast(after, &DataType::Utf8View)?;
            let text = text.as_string_view();
            return Ok(first(&|row| serde_json::from_str::<serde::de::IgnoredAny>(text.value(row)).is_err()));
        }
        // Floats are inexact by nature, so rounding is no loss. Overflow is.
        DataType::Float32 | DataType::Float64 if from.is_string() => {
            let (text, wide) = (cast(before, &DataType::Utf8View)?, cast(after, &DataType::Float64)?);
            let (text, wide) = (text.as_string_view(), wide.as_primitive::<Float64Type>());
            return Ok(first(&|row| wide.value(row).is_infinite() && !text.value(row).contains(['i', 'I'])));
        }
        DataType::Float32 if !from.is_integer() => {
            let wide = cast(before, &DataType::Float64)?;
            let (wide, narrow) = (wide.as_primitive::<Float64Type>(), after.as_primitive::<Float32Type>());
            return Ok(first(&|row| narrow.value(row).is_infinite() && wide.value(row).is_finite()));
        }
        DataType::Float64 if !from.is_integer() => return Ok(None),
        _ if to.is_string() => return Ok(None),
        DataType::Decimal128(..) if from.is_string() => DataType::Decimal256(76, 38),
        DataType::Date32 if from.is_string() => DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Timestamp(_, zone) if from.is_string() => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
        DataType::Time64(_) if from.is_string() => DataType::Time64(TimeUnit::Nanosecond),
        _ if from.is_string() || !(from.is_numeric() || from.is_temporal()) => return Ok(None),
        // An instant is the same in any zone, and a cast back would shift it.
        _ => match from {
            DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("UTC".into())),
            _ => from.clone(),
        },
    };
    let (mut given, mut kept) = (cast(before, &finer)?, cast(after, &finer)?);
    if from.is_floating() {
        // Adding zero turns -0.0 into 0.0, which is the same number.
        let plain = |array: &ArrayRef| -> Result<ArrayRef> {
            Ok(Arc::new(
                cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(|it| it + 0.0),
            ))
        };
        (given, kept) = (plain(&given)?, plain(&kept)?);
    }
    let differs = distinct(&given, &kept)?;
    Ok(first(&|row| given.is_valid(row) && differs.value(row)))
}

/// Floats as the fewest digits that tell each from its neighbours, with no exponent.
pub fn float_digits(floats: &ArrayRef) -> ArrayRef {
    Arc::new(match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.iter().map(|it| it.map(|it| it.to_string())).collect::<StringArray>(),
        None => {
            let wide =
                cast(floats, &DataType::Float64).unwrap_or_else(|_| new_null_array(&DataType::Float64, floats.len()));
            wide.as_primitive::<Float64Type>().iter().map(|it| it.map(|it| it.to_string())).collect()
        }
    })
}

/// The usual text of the 16 bytes of a UUID.
pub fn uuid_text(bytes: &[u8]) -> String {
    uuid::Uuid::from_slice(bytes).map_or_else(|_| hex::encode(bytes), |it| it.to_string())
}

/// Text that is no UUID becomes NULL, which the caller reports.
fn parse_uuids(text: &ArrayRef) -> Result<ArrayRef> {
    let mut uuids = FixedSizeBinaryBuilder::with_capacity(text.len(), 16);
    for text in text.as_string::<i32>() {
        match text.and_then(|text| uuid::Uuid::try_parse(text).ok()) {
            Some(uuid) => uuids.append_value(uuid.as_bytes())?,
            None => uuids.append_null(),
        }
    }
    Ok(Arc::new(uuids.finish()))
}
