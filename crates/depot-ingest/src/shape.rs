//! What the values at one place in the records have in common, and the column that comes of it.

use std::collections::HashMap;

use depot_core::{Field, FieldId, Type};

use crate::Result;
use crate::limits::WIDEST_OBJECT;
use crate::names::places;
use crate::notes::Notes;
use crate::values::evidence::Evidence;
use crate::values::settle::{Clues, Style};

#[derive(Debug, Clone, Default)]
pub(crate) enum Shape {
    #[default]
    Unknown,
    Scalar(Box<Evidence>),
    List(Box<Shape>),
    Object(Members),
    Mixed,
    /// From a format that has types.
    Typed(Type),
}

/// Shapes by name, in the order in which they were met.
#[derive(Debug, Clone, Default)]
pub(crate) struct Members {
    pub all: Vec<(String, Shape)>,
    index: HashMap<String, usize>,
}

/// How to read a column, or a part of one.
#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub name: String,
    pub kind: Type,
    pub style: Style,
    /// One for each of the type's children.
    pub parts: Vec<Column>,
}

impl Members {
    /// The shape with this name, which is probably at `likely`.
    pub fn entry(&mut self, name: &str, likely: usize) -> &mut Shape {
        let known =
            self.all.get(likely).filter(|it| it.0 == name).map(|_| likely).or_else(|| self.index.get(name).copied());
        let place = known.unwrap_or_else(|| {
            self.index.insert(name.to_owned(), self.all.len());
            self.all.push((name.to_owned(), Shape::Unknown));
            self.all.len() - 1
        });
        &mut self.all[place].1
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        let mut members = later.all.into_iter().enumerate();
        members.try_for_each(|(place, (name, shape))| self.entry(&name, place).merge(shape, &name))
    }
}

impl Shape {
    pub fn merge(&mut self, later: Self, name: &str) -> Result<()> {
        match (&mut *self, later) {
            (_, Shape::Unknown) => {}
            (Shape::Typed(own), Shape::Typed(later)) => depot_core::widen(own, later, name)?,
            (Shape::Typed(_), _) => {}
            (_, later @ Shape::Typed(_)) | (Shape::Unknown, later) => *self = later,
            (Shape::Scalar(own), Shape::Scalar(later)) => own.merge(*later),
            (Shape::List(own), Shape::List(later)) => own.merge(*later, name)?,
            (Shape::Object(own), Shape::Object(later)) => {
                own.merge(later)?;
                if own.all.len() > WIDEST_OBJECT {
                    *self = Shape::Mixed;
                }
            }
            _ => *self = Shape::Mixed,
        }
        Ok(())
    }

    pub fn each_evidence(&mut self, visit: &mut impl FnMut(&mut Evidence)) {
        match self {
            Shape::Scalar(evidence) => visit(evidence),
            Shape::List(item) => item.each_evidence(visit),
            Shape::Object(members) => members.all.iter_mut().for_each(|(_, shape)| shape.each_evidence(visit)),
            _ => {}
        }
    }

    /// `wanted` is the type that the table has. A struct may come out with more fields than that.
    pub fn column(&self, path: &str, wanted: Option<&Type>, clues: &Clues<'_>, notes: &mut Notes) -> Result<Column> {
        let mut part = |shape: &Shape, name: &str, wanted: Option<&Type>| -> Result<Column> {
            Ok(Column { name: name.to_owned(), ..shape.column(&format!("{path}.{name}"), wanted, clues, notes)? })
        };
        let is_named = |members: &Members| members.all.iter().all(|(name, _)| !name.is_empty() && !name.contains('\0'));
        let (kind, parts) = match (self, wanted) {
            (Shape::Typed(kind), None) => return Shape::Unknown.column(path, Some(kind), clues, notes),
            (Shape::List(item), None) => {
                let item = part(item, "element", None)?;
                (Type::List(Box::new(item.field())), vec![item])
            }
            (Shape::List(item), Some(Type::List(element))) => {
                let item = part(item, &element.name, Some(&element.kind))?;
                (Type::List(Box::new(item.field())), vec![item])
            }
            (Shape::Object(members), None | Some(Type::Struct(_))) if !members.all.is_empty() && is_named(members) => {
                let known = wanted.map(Type::children).unwrap_or_default();
                let names: Vec<&str> = members.all.iter().map(|it| it.0.as_str()).collect();
                let (found, mut parts) = (places(&names, known.iter().map(|it| it.name.as_str())), Vec::new());
                for (place, field) in known.iter().enumerate() {
                    let shape = found.iter().position(|it| *it == Some(place)).map(|at| &members.all[at].1);
                    parts.push(part(shape.unwrap_or(&Shape::Unknown), &field.name, Some(&field.kind))?);
                }
                for ((name, shape), _) in members.all.iter().zip(found).filter(|(_, place)| place.is_none()) {
                    parts.push(part(shape, name, None)?);
                }
                (Type::Struct(parts.iter().map(Column::field).collect()), parts)
            }
            (_, Some(kind)) if kind.is_nested() => {
                let mut values = Shape::Unknown;
                if let (Shape::Object(members), Type::Map { .. }) = (self, kind) {
                    members.all.iter().try_for_each(|(name, shape)| values.merge(shape.clone(), name))?;
                }
                let shapes = [&Shape::Unknown, &values].into_iter().chain(std::iter::repeat(&Shape::Unknown));
                let parts =
                    kind.children().into_iter().zip(shapes).map(|(it, shape)| part(shape, &it.name, Some(&it.kind)));
                (kind.clone(), parts.collect::<Result<_>>()?)
            }
            (Shape::Object(_) | Shape::Mixed, None) => (Type::Json, Vec::new()),
            (shape, _) => {
                let none = Evidence::default();
                let evidence = if let Shape::Scalar(evidence) = shape { evidence } else { &none };
                let (kind, style) = clues.settle(path, evidence, wanted, notes)?;
                return Ok(Column { name: path.to_owned(), kind, style, parts: Vec::new() });
            }
        };
        Ok(Column { name: path.to_owned(), kind, style: Style::default(), parts })
    }
}

impl Column {
    pub fn field(&self) -> Field {
        Field::new(FieldId(0), &self.name, self.kind.clone(), true)
    }

    pub fn declare(&mut self) {
        self.style.is_declared = true;
        self.parts.iter_mut().for_each(Self::declare);
    }
}
