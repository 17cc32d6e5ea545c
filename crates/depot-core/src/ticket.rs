//! A file of a snapshot as plain data, for a process on another machine to read.
//!
//! A ticket names objects by their keys. Its reader finds them in its own storage root, with its own credentials.

use std::sync::Arc;

use depot_format::{DataFile, FieldId, Schema, SchemaId};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::{FileReader, SnapshotFile, View};

/// Row positions, written as the hexadecimal digits of their portable Roaring form.
#[derive(Debug, Clone)]
pub(crate) struct Positions(pub RoaringTreemap);

impl Serialize for Positions {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut positions, mut bytes) = (self.0.clone(), Vec::new());
        positions.optimize();
        positions.serialize_into(&mut bytes).map_err(serde::ser::Error::custom)?;
        hex::serde::serialize(bytes, serializer)
    }
}

impl<'de> Deserialize<'de> for Positions {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes: Vec<u8> = hex::serde::deserialize(deserializer)?;
        RoaringTreemap::deserialize_from(bytes.as_slice()).map(Self).map_err(serde::de::Error::custom)
    }
}

/// All that it takes to read one file, as one version has it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileTicket {
    file: DataFile,
    rows: u64,
    /// Empty unless the file is inlined.
    #[serde(with = "hex")]
    inlined: Vec<u8>,
    deletes: Vec<FileTicket>,
    withdrawn: Option<Positions>,
    read_as: Option<SchemaId>,
}

impl FileTicket {
    /// It has the statistics of `columns` alone.
    pub(crate) fn of(file: &SnapshotFile, columns: &[FieldId]) -> Self {
        let mut record = DataFile::clone(&file.file);
        record.stats.columns.retain(|id, _| columns.contains(id));
        Self {
            file: record,
            rows: file.rows,
            inlined: file.inlined.as_deref().unwrap_or_default().to_vec(),
            deletes: file.deletes.iter().map(|delete| Self::of(delete, &[])).collect(),
            withdrawn: file.withdrawn.as_deref().cloned().map(Positions),
            read_as: None,
        }
    }

    pub(crate) fn into_file(self) -> SnapshotFile {
        let inlined = self.file.object.is_none().then(|| self.inlined.into());
        SnapshotFile {
            deletes: self.deletes.into_iter().map(Self::into_file).collect(),
            withdrawn: self.withdrawn.map(|positions| Arc::new(positions.0)),
            ..SnapshotFile::new(self.file, self.rows, inlined)
        }
    }

    /// `view` is any view of the same lake, and `schema` that of the reader which made the ticket.
    pub fn open(self, view: &View, schema: Arc<Schema>) -> FileReader {
        let read_as = self.read_as;
        FileReader::new(view.clone(), self.into_file(), schema, read_as)
    }
}

impl FileReader {
    /// A ticket for reading these columns, unless the file is a temporary one of this machine.
    #[doc(hidden)]
    pub fn ticket(&self, columns: &[FieldId]) -> Option<FileTicket> {
        let ticket = || FileTicket { read_as: self.schema_id, ..FileTicket::of(&self.file, columns) };
        self.file.scratch.is_none().then(ticket)
    }
}
