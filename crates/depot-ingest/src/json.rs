//! JSON: an array of objects, or one object after another.
//!
//! Numbers stay text until their column's type is known, so none is rounded on the way.

use std::borrow::Cow;
use std::fmt;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, RecordBatch, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use depot_core::{BoxError, Field, FieldId, Schema, Type};
use serde::de::{Deserialize, Deserializer, Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::guess::Candidates;
use crate::source::{BATCH_BYTES, BATCH_ROWS, Sink, Source};

/// Below this depth a value is kept as JSON.
const DEEPEST: usize = 16;
/// An object with more keys than this across the file is a map of data, and is kept as JSON.
const WIDEST: usize = 4096;

/// What the values at one place in the records have in common.
#[derive(Debug, Clone, Default)]
pub(crate) enum Shape {
    #[default]
    Unknown,
    Scalar(Candidates),
    List(Box<Shape>),
    Object(Vec<(String, Shape)>),
    Mixed,
}

/// The members of an object, in order.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect;
        impl<'de> Visitor<'de> for Collect {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Members)
            }
        }
        deserializer.deserialize_map(Collect)
    }
}

fn members(value: &RawValue) -> Result<Vec<(String, &RawValue)>, BoxError> {
    match value.get().starts_with('{') {
        true => Ok(serde_json::from_str::<Members<'_>>(value.get())?.0),
        false => Err(format!("expected an object, and found {:.40}", value.get()).into()),
    }
}

fn items(value: &RawValue) -> Result<Vec<&RawValue>, BoxError> {
    match value.get().starts_with('[') {
        true => Ok(serde_json::from_str(value.get())?),
        false => Err(format!("expected an array, and found {:.40}", value.get()).into()),
    }
}

/// The content of a string, and any other value as it is written.
fn text(value: &RawValue) -> Result<Cow<'_, str>, BoxError> {
    Ok(match value.get().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if inside.contains('\\') => Cow::Owned(serde_json::from_str(value.get())?),
        inside => Cow::Borrowed(inside.unwrap_or(value.get())),
    })
}

/// Calls `each` with each record, until it returns false.
fn records(source: &Source, mut each: impl FnMut(Box<RawValue>) -> Result<bool, BoxError>) -> Result<(), BoxError> {
    struct Elements<F>(F);
    impl<'de, F: FnMut(Box<RawValue>) -> Result<(), BoxError>> Visitor<'de> for Elements<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<(), A::Error> {
            std::iter::from_fn(|| elements.next_element().transpose())
                .try_for_each(|it| (self.0)(it?).map_err(A::Error::custom))
        }
    }
    let (bytes, length) = source.open_text()?;
    let mut bytes = BufReader::with_capacity(256 << 10, bytes);
    // The first fill may hold only the few bytes that were read to look for a byte order mark.
    let is_array = loop {
        let buffer = bytes.fill_buf()?;
        match buffer.trim_ascii_start().first() {
            None if !buffer.is_empty() => {}
            first => break first == Some(&b'['),
        }
        let blank = buffer.len();
        bytes.consume(blank);
    };
    let mut count = 0_u64;
    let mut take = |record| -> Result<(), BoxError> {
        length.reset();
        count += 1;
        each(record).map_err(|error| format!("record {count}: {error}"))?.then_some(()).ok_or_else(|| "stopped".into())
    };
    let mut parser = serde_json::Deserializer::from_reader(bytes);
    if is_array {
        parser.deserialize_seq(Elements(take))?;
        return Ok(parser.end()?);
    }
    parser.into_iter().try_for_each(|record| take(record?))
}

impl Shape {
    fn see(&mut self, value: &RawValue, depth: usize) -> Result<(), BoxError> {
        let first = value.get().as_bytes().first().copied().unwrap_or(b'n');
        if matches!(self, Shape::Unknown) {
            *self = match first {
                b'n' => Shape::Unknown,
                b'{' | b'[' if depth >= DEEPEST => Shape::Mixed,
                b'{' => Shape::Object(Vec::new()),
                b'[' => Shape::List(Box::default()),
                _ => Shape::Scalar(Candidates::ALL),
            };
        }
        match (&mut *self, first) {
            (_, b'n') | (Shape::Mixed, _) => {}
            (Shape::Object(known), b'{') => {
                if !see_members(known, value, depth)? {
                    *self = Shape::Mixed;
                }
            }
            (Shape::List(item), b'[') => items(value)?.into_iter().try_for_each(|value| item.see(value, depth + 1))?,
            (Shape::Scalar(candidates), b'"') => candidates.see_string(&text(value)?),
            (Shape::Scalar(candidates), first) if first != b'{' && first != b'[' => candidates.see(value.get()),
            _ => *self = Shape::Mixed,
        }
        Ok(())
    }

    pub fn kind(&self) -> Type {
        let field = |name: &str, shape: &Shape| Field::new(FieldId(0), name, shape.kind(), true);
        match self {
            Shape::Unknown => Type::Text,
            Shape::Scalar(candidates) => candidates.best(),
            Shape::List(item) => Type::List(Box::new(field("element", item))),
            Shape::Object(known)
                if !known.is_empty() && known.iter().all(|(name, _)| !name.is_empty() && !name.contains('\0')) =>
            {
                Type::Struct(known.iter().map(|(name, shape)| field(name, shape)).collect())
            }
            Shape::Object(_) | Shape::Mixed => Type::Json,
        }
    }
}

/// False if the object has too many keys.
fn see_members(known: &mut Vec<(String, Shape)>, value: &RawValue, depth: usize) -> Result<bool, BoxError> {
    for (index, (name, value)) in members(value)?.into_iter().enumerate() {
        let place = known
            .get(index)
            .filter(|it| it.0 == name)
            .map(|_| index)
            .or_else(|| known.iter().position(|it| it.0 == name));
        let place = place.unwrap_or_else(|| {
            known.push((name, Shape::Unknown));
            known.len() - 1
        });
        known[place].1.see(value, depth + 1)?;
        if known.len() > WIDEST {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Adds what the records of a file show to the columns that are known.
pub(crate) fn inspect(source: &Source, columns: &mut Vec<(String, Shape)>) -> Result<(), BoxError> {
    records(source, |record| match see_members(columns, &record, 0)? {
        true => Ok(true),
        false => Err(format!("the records have more than {WIDEST} different keys").into()),
    })
}

/// Reads the records as rows of `schema`.
pub(crate) fn read(source: &Source, schema: &Schema, sink: Sink<'_>) -> Result<(), BoxError> {
    let batch = |held: Vec<Box<RawValue>>| -> Result<RecordBatch, BoxError> {
        let columns = columns(&held.iter().map(|record| Some(&**record)).collect::<Vec<_>>(), &schema.fields)?;
        Ok(RecordBatch::try_from_iter(columns)?)
    };
    let (mut held, mut bytes, mut failure) = (Vec::new(), 0, None);
    let outcome = records(source, |record| {
        bytes += record.get().len() + 16 * schema.fields.len();
        held.push(record);
        if held.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            return Ok(true);
        }
        bytes = 0;
        // The fault may be in any record of the batch, so it must not be reported with this one's number.
        Ok(batch(std::mem::take(&mut held)).map_err(|error| failure = Some(error)).is_ok_and(&mut *sink))
    });
    failure.map_or(outcome, Err)?;
    sink(batch(held)?);
    Ok(())
}

fn present(value: &RawValue) -> Option<&RawValue> {
    (value.get() != "null").then_some(value)
}

fn columns<'a>(objects: &[Option<&RawValue>], fields: &'a [Field]) -> Result<Vec<(&'a str, ArrayRef)>, BoxError> {
    let mut values = vec![vec![None; objects.len()]; fields.len()];
    for (row, object) in objects.iter().enumerate() {
        for (index, (name, value)) in object.map(members).transpose()?.into_iter().flatten().enumerate() {
            let place = fields.get(index).filter(|it| it.name == name).map(|_| index);
            let place = place.or_else(|| Schema::position_among(fields.iter().map(|it| it.name.as_str()), &name));
            let place = place.ok_or_else(|| format!("the key {name:?} is not in the table"))?;
            if std::mem::replace(&mut values[place][row], present(value)).is_some() {
                return Err(format!("an object has the key {name:?} twice").into());
            }
        }
    }
    fields.iter().zip(values).map(|(field, values)| Ok((field.name.as_str(), array(&values, field)?))).collect()
}

fn array(values: &[Option<&RawValue>], field: &Field) -> Result<ArrayRef, BoxError> {
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let loose =
        |name: &str, array: &ArrayRef| Arc::new(arrow::datatypes::Field::new(name, array.data_type().clone(), true));
    Ok(match &field.kind {
        Type::Struct(fields) => {
            let (fields, arrays): (Vec<_>, _) =
                columns(values, fields)?.into_iter().map(|(name, it)| (loose(name, &it), it)).unzip();
            Arc::new(StructArray::try_new(fields.into(), arrays, nulls())?)
        }
        Type::List(element) => {
            let lists =
                values.iter().map(|value| value.map_or(Ok(Vec::new()), items)).collect::<Result<Vec<_>, _>>()?;
            let elements = array(&lists.iter().flatten().map(|item| present(item)).collect::<Vec<_>>(), element)?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
            Arc::new(ListArray::try_new(loose("element", &elements), offsets, elements, nulls())?)
        }
        Type::Json => Arc::new(values.iter().map(|value| value.map(RawValue::get)).collect::<StringArray>()),
        _ => {
            let texts: StringArray =
                values.iter().map(|value| value.map(text).transpose()).collect::<Result<_, _>>()?;
            depot_core::convert(&(Arc::new(texts) as ArrayRef), field)?
        }
    })
}
