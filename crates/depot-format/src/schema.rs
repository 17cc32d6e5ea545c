//! What a version says about its rows: columns, physical arrangement and constraints.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{Compression, Constraint, Field, FieldId, FieldIds, FormatError, PartitionField, Raw, SortField, Type};

/// Deeper types are refused, so that every decoder can follow a schema without running out of stack.
const DEEPEST: usize = 32;

/// The columns of a version, and the rules that its writers follow.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Schema {
    /// The top-level columns, in order.
    pub fields: Vec<Field>,
    /// The levels by which new rows are split among files. Empty if it is not partitioned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partitioning: Vec<PartitionField>,
    /// The keys by which writers arrange rows, the most significant first. Empty if it has no sort order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sort: Vec<SortField>,
    /// Its keys and checks. NOT NULL is not among them: see [`Field::nullable`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub constraints: Vec<Constraint>,
    /// If absent, the writer chooses for each column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compression: Option<Compression>,
    /// The columns that get a Bloom filter in each row group.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bloom_filters: Vec<FieldId>,
    /// For a raw dataset, whose `fields` only say how its bytes are stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw: Option<Raw>,
}

impl Schema {
    /// A schema of these columns, with no other rule.
    pub fn new(fields: Vec<Field>) -> Self {
        Self { fields, ..Self::default() }
    }

    /// The column with this id.
    pub fn field(&self, id: FieldId) -> Option<&Field> {
        self.fields.iter().find(|field| field.id == id)
    }

    /// The place of the column with this name: spelled exactly so, or else in any letter case where
    /// that is unambiguous.
    pub fn position(&self, name: &str) -> Option<usize> {
        Self::position_among(self.fields.iter().map(|field| field.name.as_str()), name)
    }

    /// [`Schema::position`] for any list of names.
    #[doc(hidden)]
    pub fn position_among<'a>(names: impl Iterator<Item = &'a str> + Clone, name: &str) -> Option<usize> {
        names.clone().position(|found| found == name).or_else(|| {
            let lower = name.to_lowercase();
            let mut matches = names.enumerate().filter(|(_, found)| found.to_lowercase() == lower);
            matches.next().filter(|_| matches.next().is_none()).map(|(index, _)| index)
        })
    }

    /// Every field, nested ones too.
    pub fn all_fields(&self) -> Vec<&Field> {
        let mut all = Vec::new();
        for field in &self.fields {
            field.walk(&mut |field| all.push(field));
        }
        all
    }

    /// Whether someone has declared more than its columns: defaults, constraints or a layout.
    #[doc(hidden)]
    pub fn has_rules(&self) -> bool {
        self.fields.iter().any(|field| field.write_default.is_some()) || *self != Schema::new(self.fields.clone())
    }

    /// The highest field id in use.
    #[doc(hidden)]
    pub fn last_field_id(&self) -> FieldId {
        let shown = self.raw.as_ref().map(|raw| Schema::new(raw.columns.clone()).last_field_id());
        self.all_fields().iter().map(|field| field.id).chain(shown).max().unwrap_or_default()
    }

    /// Checks what the format asks of every schema.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), FormatError> {
        if self.fields.is_empty() {
            return Err(FormatError::NoColumns);
        }
        validate_level(&self.fields.iter().collect::<Vec<_>>(), 1, &mut HashSet::new())?;
        self.raw.iter().try_for_each(|raw| Schema::new(raw.columns.clone()).validate())?;
        self.validate_rules()
    }

    /// Gives each field the id of the field with its name in `earlier`, and the others ids after `last`.
    #[doc(hidden)]
    pub fn inherit_ids(&mut self, earlier: Option<&Schema>, mut last: FieldId) {
        let earlier: Vec<&Field> = earlier.iter().flat_map(|schema| &schema.fields).collect();
        let before: Vec<FieldId> = self.fields.iter().map(|field| field.id).collect();
        inherit_level(self.fields.iter_mut().collect(), &earlier, &mut last);
        let moved: BTreeMap<_, _> = before.into_iter().zip(self.fields.iter().map(|field| field.id)).collect();
        // An id that meant no column must not come to mean one.
        self.named_by_rules().for_each(|id| *id = moved.get(id).copied().unwrap_or_default());
    }

    /// Like [`Schema::inherit_ids`], but a new id follows from the field's name and parent. So computations that do
    /// not know of each other give one column one id.
    #[doc(hidden)]
    pub fn name_ids(&mut self, earlier: Option<&Schema>) {
        let mut taken = earlier.iter().flat_map(|schema| schema.all_fields()).map(|field| field.id).collect();
        let earlier: Vec<&Field> = earlier.iter().flat_map(|schema| &schema.fields).collect();
        name_level(self.fields.iter_mut().collect(), &earlier, FieldId(0), &mut taken);
    }
}

fn name_level(fields: Vec<&mut Field>, earlier: &[&Field], parent: FieldId, taken: &mut HashSet<FieldId>) {
    for field in fields {
        let same = earlier.iter().find(|old| old.name == field.name);
        field.id = same.map(|old| old.id).unwrap_or_else(|| {
            let hash = xxhash_rust::xxh3::xxh3_64_with_seed(field.name.as_bytes(), parent.0.unsigned_abs().into());
            let mut id = FieldId((1 << 29) + (hash >> 35) as i32);
            while !taken.insert(id) {
                id = id.next();
            }
            id
        });
        let (id, parts) = (field.id, same.map(|old| old.kind.children()).unwrap_or_default());
        name_level(field.kind.children_mut(), &parts, id, taken);
    }
}

fn inherit_level(fields: Vec<&mut Field>, earlier: &[&Field], last: &mut FieldId) {
    for field in fields {
        let same = earlier.iter().find(|old| old.name == field.name);
        field.id = same.map(|old| old.id).unwrap_or_else(|| {
            *last = last.next();
            *last
        });
        inherit_level(field.kind.children_mut(), &same.map(|old| old.kind.children()).unwrap_or_default(), last);
    }
}

fn validate_level(fields: &[&Field], depth: usize, ids: &mut HashSet<FieldId>) -> Result<(), FormatError> {
    let mut names = HashSet::new();
    for field in fields {
        let unsupported =
            |found: &str| FormatError::UnsupportedType { column: field.name.clone(), found: found.to_owned() };
        if field.name.is_empty() || field.name.contains('\0') {
            return Err(FormatError::invalid("column name", &field.name, "it is empty or contains a NUL"));
        }
        if depth == 1 && field.name.starts_with(crate::RESERVED_PREFIX) {
            return Err(FormatError::invalid("column name", &field.name, "names that start with _depot_ are reserved"));
        }
        if !names.insert(&field.name) {
            return Err(FormatError::DuplicateColumn(field.name.clone()));
        }
        if field.id.0 < 1 || field.id >= FieldId::FIRST_STATE || !ids.insert(field.id) {
            return Err(FormatError::Malformed(format!("field id {} is reserved or used twice", field.id)));
        }
        if let Some(default) = &field.initial_default
            && default.to_array(field.to_arrow(FieldIds::Without).data_type()).is_none()
        {
            return Err(FormatError::Malformed(format!("the default of {:?} is not of its type", field.name)));
        }
        match &field.kind {
            Type::Decimal { precision, scale } if !(1..=38).contains(precision) || scale > precision => {
                return Err(unsupported(&field.kind.to_string()));
            }
            Type::Struct(children) if children.is_empty() => return Err(unsupported("STRUCT with no fields")),
            Type::Map { key, .. } if key.nullable => return Err(unsupported("MAP with nullable keys")),
            kind if kind.is_nested() && depth >= DEEPEST => return Err(unsupported("nested over 32 deep")),
            kind => validate_level(&kind.children(), depth + 1, ids)?,
        }
    }
    Ok(())
}
