//! Values that a DuckLake catalog holds as text: defaults and inlined rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, ListArray, MapArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use depot_core::{BoxError, Field, FieldIds, Scalar, Type, convert};

use super::catalog::Row;
use crate::{Error, Result};

/// Structs, lists and the entries of a map are all sequences.
#[derive(Debug, Clone)]
enum Value {
    Null,
    Plain(Vec<u8>),
    Parts(Vec<Value>),
}

fn unreadable(field: &Field, error: &BoxError) -> Error {
    let advice = "if the row is inlined, run ducklake_flush_inlined_data first";
    Error::column(
        "Depot",
        &field.name,
        format!("the DuckLake catalog has a value that cannot be read ({error}); {advice}"),
    )
}

pub(super) fn scalar(field: &Field, text: Option<&str>) -> Result<Option<Scalar>> {
    let Some(text) = text else { return Ok(None) };
    let array = match field.kind {
        _ if field.kind.is_nested() => Err("it is nested".into()),
        Type::Binary if text.contains('\\') => Err(ESCAPES.into()),
        _ => array(field, field.to_arrow(FieldIds::With).data_type(), &[&Value::Plain(text.into())]),
    };
    Ok(Scalar::from_array(&array.map_err(|error| unreadable(field, &error))?, 0))
}

/// The rows have a column `c7` for the field with id 7.
pub(super) fn inlined(columns: &Field, rows: &[Row]) -> Result<StructArray> {
    let column = |field: &Field| {
        let value = |row: &Row| match row.0.get(&format!("c{}", field.id)) {
            None => Ok(Value::Null),
            Some(text) if field.kind.is_nested() => Parser(std::str::from_utf8(text)?).whole(field),
            Some(bytes) => Ok(Value::Plain(bytes.clone())),
        };
        let (values, arrow) =
            (rows.iter().map(value).collect::<Result<Vec<_>, BoxError>>()?, field.to_arrow(FieldIds::With));
        let array = array(field, arrow.data_type(), &values.iter().collect::<Vec<_>>())?;
        Ok((Arc::new(arrow), array))
    };
    let columns =
        columns.kind.children().into_iter().map(|field| column(field).map_err(|error| unreadable(field, &error)));
    Ok(columns.collect::<Result<Vec<_>>>()?.into())
}

fn array(field: &Field, kind: &DataType, values: &[&Value]) -> Result<ArrayRef, BoxError> {
    fn parts(value: &Value) -> &[Value] {
        if let Value::Parts(parts) = value { parts } else { &[] }
    }
    let nulls = Some(values.iter().map(|value| !matches!(value, Value::Null)).collect::<NullBuffer>());
    let items: Vec<&Value> = values.iter().flat_map(|value| parts(value)).collect();
    let offsets = || OffsetBuffer::from_lengths(values.iter().map(|value| parts(value).len()));
    let plain = values.iter().map(|value| if let Value::Plain(bytes) = value { Some(bytes.as_slice()) } else { None });
    Ok(match (kind, &field.kind) {
        (DataType::Struct(fields), _) => {
            let child = |(place, part): (usize, &Field)| {
                let column: Vec<&Value> =
                    values.iter().map(|value| parts(value).get(place).unwrap_or(&Value::Null)).collect();
                array(part, fields[place].data_type(), &column)
            };
            let children = field.kind.children().into_iter().enumerate().map(child).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new(fields.clone(), children, nulls)?)
        }
        (DataType::List(item), Type::List(element)) => {
            Arc::new(ListArray::try_new(item.clone(), offsets(), array(element, item.data_type(), &items)?, nulls)?)
        }
        (DataType::Map(pair, _), _) => {
            let entries = StructArray::from(array(field, pair.data_type(), &items)?.to_data());
            Arc::new(MapArray::try_new(pair.clone(), offsets(), entries, nulls, false)?)
        }
        (_, Type::Binary) => arrow::compute::cast(&plain.collect::<BinaryArray>(), kind)?,
        (_, plain_kind) => {
            let texts: ArrayRef =
                Arc::new(plain.map(|it| it.map(std::str::from_utf8).transpose()).collect::<Result<StringArray, _>>()?);
            match plain_kind {
                Type::Uuid => convert(&texts, field)?,
                _ => cast_with_options(&texts, kind, &CastOptions { safe: false, ..CastOptions::default() })?,
            }
        }
    })
}

const ESCAPES: &str = "it has a backslash, which DuckLake writes in two ways";

/// Reads `[1, NULL]`, `{'a': 'it''s'}` and `{key=value}`.
struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn whole(mut self, field: &Field) -> Result<Value, BoxError> {
        if self.0.contains('\\') {
            return Err(ESCAPES.into());
        }
        let value = self.value(field, &[])?;
        if self.0.is_empty() { Ok(value) } else { Err("it goes on past its end".into()) }
    }

    fn takes(&mut self, token: &str) -> bool {
        self.0.strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), BoxError> {
        if self.takes(token) { Ok(()) } else { Err(format!("{token:?} was expected").into()) }
    }

    fn sequence(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self, usize) -> Result<Value, BoxError>,
    ) -> Result<Value, BoxError> {
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.takes(close) {
            if !items.is_empty() {
                self.expect(", ")?;
            }
            items.push(item(self, items.len())?);
        }
        Ok(Value::Parts(items))
    }

    /// A value without quotes goes on until one of `ends`.
    fn value(&mut self, field: &Field, ends: &[char]) -> Result<Value, BoxError> {
        if self.0.strip_prefix("NULL").is_some_and(|rest| rest.is_empty() || rest.starts_with(ends)) {
            return self.expect("NULL").map(|()| Value::Null);
        }
        match &field.kind {
            Type::List(element) => self.sequence(["[", "]"], |this, _| this.value(element, &[',', ']'])),
            Type::Struct(fields) => self.sequence(["{", "}"], |this, place| {
                let name = this.plain(&[':'])?;
                this.expect(": ")?;
                this.value(fields.get(place).filter(|it| it.name == name).ok_or("it has other fields")?, &[',', '}'])
            }),
            Type::Map { key, value } => self.sequence(["{", "}"], |this, _| {
                let key = this.value(key, &['='])?;
                this.expect("=")?;
                Ok(Value::Parts(vec![key, this.value(value, &[',', '}'])?]))
            }),
            _ => Ok(Value::Plain(self.plain(ends)?.into())),
        }
    }

    fn plain(&mut self, ends: &[char]) -> Result<String, BoxError> {
        if !self.takes("'") {
            let text;
            (text, self.0) = self.0.split_at(self.0.find(ends).unwrap_or(self.0.len()));
            return Ok(text.to_owned());
        }
        let mut text = String::new();
        loop {
            let part;
            (part, self.0) = self.0.split_once('\'').ok_or("a quote is not closed")?;
            text += part;
            if !self.takes("'") {
                return Ok(text);
            }
            text.push('\'');
        }
    }
}
