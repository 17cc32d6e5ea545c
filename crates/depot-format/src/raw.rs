//! Raw datasets: files that are kept byte for byte, as rows of a fixed schema.
//!
//! A row is either a file, which lists the hashes of its chunks, or one chunk with its hash.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Field, FieldId, Schema, Type};

/// The columns in which every raw dataset is stored. Their ids count from 1.
const STORED: [(&str, Type); 6] = [
    ("path", Type::Text),
    ("size", Type::Int64),
    ("sha256", Type::Binary),
    ("reading", Type::Text),
    ("chunks", Type::Binary),
    ("content", Type::Binary),
];

/// What the files of a raw version are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Raw {
    /// The name of their format, such as `csv` or `png`.
    pub format: String,
    /// They read as the rows of a table. Otherwise each is a row.
    pub is_table: bool,
    /// What a query sees.
    pub columns: Vec<Field>,
}

impl Raw {
    /// Files in a format that is read as rows with these columns.
    pub fn table(format: impl Into<String>, columns: Vec<Field>) -> Self {
        Self { format: format.into(), is_table: true, columns }
    }

    /// Files in a format that is not read as rows.
    pub fn bytes(format: impl Into<String>) -> Self {
        let columns = [0, 1, 5].map(|place| Field::new(FieldId(0), STORED[place].0, STORED[place].1.clone(), true));
        Self { format: format.into(), is_table: false, columns: columns.into() }
    }
}

impl Schema {
    /// The schema of a raw version. Its columns have the ids of those in `earlier`, or new ones after `last`.
    #[doc(hidden)]
    pub fn of_raw(raw: Raw, earlier: &Schema, last: FieldId) -> Self {
        let stored = STORED.into_iter().zip(1..).map(|((name, kind), id)| Field::new(FieldId(id), name, kind, true));
        let (stored, mut shown) = (Schema::new(stored.collect()), Schema::new(raw.columns));
        let earlier = earlier.raw.as_ref().filter(|it| it.is_table == raw.is_table);
        shown.inherit_ids(earlier.map(|it| Schema::new(it.columns.clone())).as_ref(), last.max(stored.last_field_id()));
        Self { raw: Some(Raw { columns: shown.fields, ..raw }), ..stored }
    }

    /// The schema that a query sees.
    pub fn shown(self: &Arc<Self>) -> Arc<Self> {
        self.raw.as_ref().map_or_else(|| self.clone(), |raw| Arc::new(Schema::new(raw.columns.clone())))
    }
}
