//! JSON values to arrays of a settled type.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StringViewArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use depot_core::{Schema, Type};

use super::value::{Parser, Value};
use crate::Result;
use crate::shape::Column;
use crate::values::build::{Builder, Misfit};
use crate::values::{Cell, Kind, Rules};

static NULL: Value<'static> = Value::Null;

/// Builds arrays. A misfit is reported at the place of the value that holds it.
pub(super) struct Arrays<'a> {
    pub rules: &'a Rules,
    pub misfits: Vec<Misfit>,
}

/// The values of each key, for all objects. `place` knows the keys, and is told where one probably is.
pub(super) fn by_key<'v, 'a>(
    objects: &[&'v Value<'a>],
    keys: usize,
    mut place: impl FnMut(usize, &str, usize) -> Option<usize>,
) -> Vec<Vec<&'v Value<'a>>> {
    let mut columns = vec![vec![&NULL; objects.len()]; keys];
    for (row, object) in objects.iter().enumerate() {
        let Value::Object(members) = object else { continue };
        for (likely, (key, value)) in members.iter().enumerate() {
            place(row, key, likely).into_iter().for_each(|place| columns[place][row] = value);
        }
    }
    columns
}

fn field(name: &str, array: &ArrayRef, is_nullable: bool) -> Arc<Field> {
    Arc::new(Field::new(name, array.data_type().clone(), is_nullable))
}

/// Cells that hold JSON, for a nested column.
pub(crate) fn parse_cells<'c>(
    cells: impl Iterator<Item = Cell<'c>>,
    column: &Column,
    rules: &Rules,
    misfits: &mut Vec<Misfit>,
) -> Result<ArrayRef> {
    let parse = |cell: Cell<'c>| Parser::whole(cell.text).unwrap_or(Value::Text(cell.text.into()));
    let (values, mut arrays) = (cells.map(parse).collect::<Vec<_>>(), Arrays { rules, misfits: Vec::new() });
    let array = arrays.build(&values.iter().collect::<Vec<_>>(), column, &column.name);
    misfits.append(&mut arrays.misfits);
    array
}

impl Arrays<'_> {
    fn misfit(&mut self, place: usize, path: &str, value: String, problem: String) {
        self.misfits.push(Misfit { place, column: path.to_owned(), value, problem });
    }

    /// Which values are of the wanted kind. Any other that is not NULL is a misfit.
    fn present(
        &mut self,
        values: &[&Value<'_>],
        column: &Column,
        path: &str,
        is_wanted: fn(&Value<'_>) -> bool,
    ) -> NullBuffer {
        for (place, value) in values.iter().enumerate() {
            if !is_wanted(value) && !value.cell().is_some_and(|cell| cell.is_blank() || self.rules.is_null(cell)) {
                self.misfit(place, path, value.to_string(), format!("does not fit its type, {}", column.kind));
            }
        }
        values.iter().map(|value| is_wanted(value)).collect()
    }

    /// An array of the parts of values. `offsets` says which belong to each.
    fn inside(
        &mut self,
        parts: &[&Value<'_>],
        column: &Column,
        path: &str,
        offsets: &OffsetBuffer<i32>,
    ) -> Result<ArrayRef> {
        let before = self.misfits.len();
        let array = self.build(parts, column, &format!("{path}.{}", column.name));
        for misfit in &mut self.misfits[before..] {
            misfit.place = offsets.partition_point(|start| *start as usize <= misfit.place) - 1;
        }
        array
    }

    pub fn build(&mut self, values: &[&Value<'_>], column: &Column, path: &str) -> Result<ArrayRef> {
        let is_object = |value: &Value<'_>| matches!(value, Value::Object(_));
        Ok(match (&column.kind, column.parts.as_slice()) {
            (Type::Json, _) => Arc::new(
                values.iter().map(|it| (**it != Value::Null).then(|| it.to_string())).collect::<StringViewArray>(),
            ),
            (Type::Struct(_), parts) => {
                let (nulls, mut fields, mut arrays) =
                    (self.present(values, column, path, is_object), Vec::new(), Vec::new());
                let place = |row, key: &str, likely: usize| {
                    let found = parts.get(likely).filter(|it| it.name == key).map(|_| likely);
                    let found = found.or_else(|| Schema::position_among(parts.iter().map(|it| it.name.as_str()), key));
                    found
                        .is_none()
                        .then(|| self.misfit(row, path, key.to_owned(), "is a key that it does not have".into()));
                    found
                };
                for (part, values) in parts.iter().zip(by_key(values, parts.len(), place)) {
                    let array = self.build(&values, part, &format!("{path}.{}", part.name))?;
                    fields.push(field(&part.name, &array, true));
                    arrays.push(array);
                }
                Arc::new(StructArray::try_new(fields.into(), arrays, Some(nulls))?)
            }
            (Type::List(_), [element]) => {
                let nulls = self.present(values, column, path, |it| matches!(it, Value::Array(_)));
                let lists = values.iter().map(|it| if let Value::Array(items) = it { &items[..] } else { &[] });
                let offsets = OffsetBuffer::from_lengths(lists.clone().map(<[_]>::len));
                let items = self.inside(&lists.flatten().collect::<Vec<_>>(), element, path, &offsets)?;
                Arc::new(ListArray::try_new(field("element", &items, true), offsets, items, Some(nulls))?)
            }
            (Type::Map { .. }, [_, value]) => {
                let nulls = self.present(values, column, path, is_object);
                let maps = values.iter().map(|it| if let Value::Object(members) = it { &members[..] } else { &[] });
                let offsets = OffsetBuffer::from_lengths(maps.clone().map(<[_]>::len));
                let keys: ArrayRef =
                    Arc::new(maps.clone().flatten().map(|it| Some(&*it.0)).collect::<StringViewArray>());
                let items = self.inside(&maps.flatten().map(|it| &it.1).collect::<Vec<_>>(), value, path, &offsets)?;
                let pairs =
                    StructArray::from(vec![(field("key", &keys, false), keys), (field("value", &items, true), items)]);
                let entries = field("entries", &(Arc::new(pairs.clone()) as ArrayRef), false);
                Arc::new(MapArray::try_new(entries, offsets, pairs, Some(nulls), false)?)
            }
            (kind, _) => {
                let nested: Vec<Option<String>> =
                    values.iter().map(|it| it.cell().is_none().then(|| it.to_string())).collect();
                let cells = values.iter().zip(&nested).map(|(value, nested)| {
                    value.cell().unwrap_or(Cell { text: nested.as_deref().unwrap_or_default(), kind: Kind::Text })
                });
                let (style, rules, misfits) = (column.style, self.rules, &mut self.misfits);
                Builder { name: path, kind, style, rules, markers: 0, misfits }.build(cells)
            }
        })
    }
}
