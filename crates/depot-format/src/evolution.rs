//! How one schema stands to another: whether it can read the other's files, and take its rows.

use crate::{Constraint, Field, Schema, Type};

impl Type {
    pub(crate) fn integer_range(&self) -> Option<(i128, i128)> {
        Some(match self {
            Type::Int8 => (i8::MIN.into(), i8::MAX.into()),
            Type::Int16 => (i16::MIN.into(), i16::MAX.into()),
            Type::Int32 => (i32::MIN.into(), i32::MAX.into()),
            Type::Int64 => (i64::MIN.into(), i64::MAX.into()),
            Type::Uint8 => (0, u8::MAX.into()),
            Type::Uint16 => (0, u16::MAX.into()),
            Type::Uint32 => (0, u32::MAX.into()),
            Type::Uint64 => (0, u64::MAX.into()),
            _ => return None,
        })
    }

    /// Whether `wider` is this type, or holds all its values as the same scalars. For types that are not nested.
    pub fn widens_to(&self, wider: &Type) -> bool {
        match (self, wider, self.integer_range().zip(wider.integer_range())) {
            (_, _, Some(((low, high), (lower, higher)))) => lower <= low && high <= higher,
            (Type::Float32, Type::Float64, _) => true,
            (Type::Decimal { precision, scale }, Type::Decimal { precision: more, scale: same }, _) => {
                precision <= more && scale == same
            }
            _ => self == wider,
        }
    }
}

/// Whether `test` holds for each field at every level, and the field with its id in `earlier`.
fn all_pairs(fields: &[&Field], earlier: &[&Field], test: &impl Fn(&Field, Option<&Field>) -> bool) -> bool {
    fields.iter().all(|field| {
        let old = earlier.iter().find(|old| old.id == field.id).copied();
        test(field, old) && old.is_none_or(|old| all_pairs(&field.kind.children(), &old.kind.children(), test))
    })
}

fn is_readable(field: &Field, old: Option<&Field>) -> bool {
    old.is_none_or(|old| match field.kind.is_nested() {
        true => std::mem::discriminant(&field.kind) == std::mem::discriminant(&old.kind),
        false => old.kind.widens_to(&field.kind),
    })
}

impl Field {
    /// Whether values stored as `earlier` can be read as this field's type.
    #[doc(hidden)]
    pub fn can_read(&self, earlier: &Field) -> bool {
        let pairs = all_pairs(&self.kind.children(), &earlier.kind.children(), &is_readable);
        pairs && is_readable(self, Some(earlier))
    }

    /// Whether two fields have the same ids, names and types at every level.
    #[doc(hidden)]
    pub fn is_stored_as(&self, other: &Field) -> bool {
        let (mine, theirs) = (self.kind.children(), other.kind.children());
        (self.id, &self.name, mine.len()) == (other.id, &other.name, theirs.len())
            && if self.kind.is_nested() { is_readable(self, Some(other)) } else { self.kind == other.kind }
            && mine.iter().zip(theirs).all(|(mine, theirs)| mine.is_stored_as(theirs))
    }

    /// The same field with NULL allowed wherever the format allows it.
    #[must_use]
    #[doc(hidden)]
    pub fn relaxed(mut self) -> Self {
        let is_map = matches!(self.kind, Type::Map { .. });
        for (place, child) in self.kind.children_mut().into_iter().enumerate() {
            *child = Field { nullable: !(is_map && place == 0), ..child.clone().relaxed() };
        }
        Self { nullable: true, ..self }
    }
}

impl Schema {
    fn all_pairs(&self, earlier: &Schema, test: &impl Fn(&Field, Option<&Field>) -> bool) -> bool {
        all_pairs(&self.fields.iter().collect::<Vec<_>>(), &earlier.fields.iter().collect::<Vec<_>>(), test)
    }

    /// Whether files written under `earlier` can be read with these types.
    #[doc(hidden)]
    pub fn can_read(&self, earlier: &Schema) -> bool {
        self.all_pairs(earlier, &is_readable)
    }

    /// Whether any rows that were right under `earlier` are right under this schema, with no look at them.
    #[doc(hidden)]
    pub fn accepts_rows_of(&self, earlier: &Schema) -> bool {
        let holds = |field: &Field, old: Option<&Field>| match old {
            Some(old) => (field.nullable || !old.nullable) && field.initial_default == old.initial_default,
            None => field.nullable || field.initial_default.is_some(),
        };
        self.can_read(earlier)
            && self.all_pairs(earlier, &holds)
            && self.constraints.iter().all(|constraint| self.inherits(constraint, earlier))
    }

    /// Whether a constraint meant the same in `earlier`. A check may judge a widened value otherwise.
    #[doc(hidden)]
    pub fn inherits(&self, constraint: &Constraint, earlier: &Schema) -> bool {
        let is_same = |id| self.field(id).zip(earlier.field(id)).is_some_and(|(now, then)| then.can_read(now));
        earlier.constraints.contains(constraint)
            && (matches!(constraint, Constraint::Unique { .. }) || constraint.fields().into_iter().all(is_same))
    }

    /// Whether a query of `earlier` finds its columns unchanged, though there may be more.
    #[doc(hidden)]
    pub fn keeps_columns_of(&self, earlier: &Schema) -> bool {
        Schema::new(self.fields.iter().filter(|field| earlier.field(field.id).is_some()).cloned().collect())
            .has_columns_of(earlier)
    }

    /// Whether a query sees the same columns in both.
    #[doc(hidden)]
    pub fn has_columns_of(&self, other: &Schema) -> bool {
        fn shape(schema: &Schema) -> Vec<impl PartialEq> {
            let plain = |field: &Field| (!field.kind.is_nested()).then(|| field.kind.clone());
            let form = |it: &Field| (std::mem::discriminant(&it.kind), it.kind.children().len(), plain(it));
            schema.all_fields().into_iter().map(|it| (it.id, it.name.clone(), it.nullable, form(it))).collect()
        }
        shape(self) == shape(other)
    }

    /// Whether the columns that both have give new rows the same defaults.
    #[doc(hidden)]
    pub fn has_defaults_of(&self, other: &Schema) -> bool {
        self.all_pairs(other, &|field, old| old.is_none_or(|old| old.write_default == field.write_default))
    }

    /// Just the columns, with NULL allowed at every level, to read versions that had fewer constraints.
    #[doc(hidden)]
    pub fn relaxed(&self) -> Schema {
        Schema::new(self.fields.iter().cloned().map(Field::relaxed).collect())
    }
}
