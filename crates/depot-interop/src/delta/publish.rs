//! Publishing a version as a Delta table that any reader takes: no column mapping and no deletion vectors.
//!
//! Each file of the version becomes one there, whose name follows from its rows and columns. So the names in the
//! Delta log say what is there already.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use deltalake::kernel::transaction::CommitBuilder;
use deltalake::kernel::{Action, Add, Remove, StructType};
use deltalake::operations::create::CreateBuilder;
use deltalake::protocol::{DeltaOperation, SaveMode};
use deltalake::{DeltaTable, DeltaTableError};
use depot_core::{FieldIds, Scalar, Schema, Snapshot, SnapshotFile, Type, convert};
use depot_ingest::Location;
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use parquet::arrow::AsyncArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::{log_store, types};
use crate::Result;
use crate::error::At;
use crate::folder::Place;

/// The table property that marks a Delta table as Depot's, with the dataset that it was made from.
const SOURCE: &str = "depot.source";

/// What publishing did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Published {
    /// The Delta table's version afterwards.
    pub delta_version: u64,
    /// Whether that is new.
    pub is_changed: bool,
    pub files_added: u64,
    /// Of those, the ones that are hard links, and so take no room.
    pub files_linked: u64,
    pub files_removed: u64,
}

/// Makes the Delta table in a folder or at a URL equal to a snapshot whose files are all in storage.
pub async fn publish_delta(snapshot: &Snapshot, location: &str) -> Result<Published> {
    let mut schema = Schema::new(snapshot.schema().fields.iter().cloned().map(depot_core::Field::relaxed).collect());
    let described = types::to_delta(&mut schema.fields, "")?;
    let columns: StructType = serde_json::from_value(described.clone()).writing(location)?;
    let (place, lake) = (Place::open(location)?, snapshot.view().lake());
    Location::refuse_inside(lake, &place.name()).writing(location)?;
    let table = open(&place).await?;
    let state = table.snapshot().ok();
    let source = format!("{}/{}", lake.id(), snapshot.version().dataset.name);
    if state.is_some_and(|state| state.metadata().configuration().get(SOURCE) != Some(&source)) {
        return Err("it is a Delta table that was not published from this dataset").writing(location);
    }
    let present: BTreeSet<String> = state
        .iter()
        .flat_map(|it| it.log_data().iter().map(|file| file.path().into_owned()).collect::<Vec<_>>())
        .collect();
    let layout = format!(
        "{described} {:?}",
        schema.all_fields().iter().map(|it| (it.id, &it.initial_default)).collect::<Vec<_>>()
    );
    let live = snapshot.files().iter().filter(|file| file.live_rows() > 0);
    let wanted: BTreeMap<String, &SnapshotFile> = live
        .map(|file| {
            (format!("depot-{:032x}.parquet", xxh3_128(format!("{layout} {}", file.fingerprint()).as_bytes())), file)
        })
        .collect();

    let (mut done, mut actions, now) = (Published::default(), Vec::new(), lake.now().0 / 1000);
    for (path, file) in wanted.iter().filter(|(path, _)| !present.contains(*path)) {
        let copy = place.at(place.path.clone().join(path.as_str()));
        // A file that is there stays as it is, because an earlier Delta version may have recorded its size.
        match copy.store.head(&copy.path).await {
            Ok(_) => {}
            Err(object_store::Error::NotFound { .. }) => match link(snapshot, file, &schema, &copy).await? {
                true => done.files_linked += 1,
                false => rewrite(snapshot, file, &schema, &copy).await?,
            },
            Err(error) => return Err(error).reading(&copy.name()),
        }
        let size = copy.store.head(&copy.path).await.reading(&copy.name())?.size.cast_signed();
        let stats = Some(statistics(file, snapshot.schema()).to_string());
        actions.push(Action::Add(Add {
            path: path.clone(),
            size,
            modification_time: now,
            data_change: true,
            stats,
            ..Add::default()
        }));
    }
    let removed: Vec<&String> = present.iter().filter(|path| !wanted.contains_key(*path)).collect();
    (done.files_added, done.files_removed) = (actions.len() as u64, removed.len() as u64);
    // Delta's own comparison ignores the order of fields.
    let Some(state) = state.filter(|state| json!(state.schema().as_ref()) == json!(columns)) else {
        // Every file has another name now, and overwriting removes the old ones.
        let create = CreateBuilder::new().with_log_store(table.log_store()).with_columns(columns.fields().cloned());
        let create = create.with_save_mode(if state.is_some() { SaveMode::Overwrite } else { SaveMode::ErrorIfExists });
        let create = create.with_raise_if_key_not_exists(false).with_configuration([(SOURCE, Some(source))]);
        let table = create.with_actions(actions).await.writing(location)?;
        return Ok(Published { delta_version: table.version().unwrap_or(0), is_changed: true, ..done });
    };
    let remove = |path: &String| Remove {
        path: path.clone(),
        data_change: true,
        deletion_timestamp: Some(now),
        ..Remove::default()
    };
    actions.extend(removed.into_iter().map(remove).map(Action::Remove));
    if actions.is_empty() {
        return Ok(Published { delta_version: state.version(), ..done });
    }
    let mode = if done.files_removed == 0 { SaveMode::Append } else { SaveMode::Overwrite };
    let origin = [("depotVersion".to_owned(), json!(snapshot.version().to_string()))];
    // Another publisher has decided on what it saw, so this one may not go on top of it.
    let commit = CommitBuilder::default().with_actions(actions).with_app_metadata(origin.into()).with_max_retries(0);
    let commit = commit.build(
        Some(state),
        table.log_store(),
        DeltaOperation::Write { mode, partition_by: None, predicate: None },
    );
    Ok(Published { delta_version: commit.await.writing(location)?.version(), is_changed: true, ..done })
}

/// The table as it is, with no state if there is none yet.
async fn open(place: &Place) -> Result<DeltaTable> {
    if place.is_local() {
        std::fs::create_dir_all(place.name()).writing(&place.name())?;
    }
    let mut table = DeltaTable::new(log_store(place));
    match table.load().await {
        Ok(()) => return Ok(table),
        Err(DeltaTableError::NotATable(_)) => {}
        Err(error) => return Err(error).reading(&place.name()),
    }
    // A vacuum would delete whatever else is there.
    let is_foreign = async |object: object_store::ObjectMeta| {
        !object.location.filename().is_some_and(|name| name.starts_with("depot-"))
    };
    match place.store.list(Some(&place.path)).try_any(is_foreign).await.reading(&place.name())? {
        true => Err("it has files, and is no Delta table").writing(&place.name()),
        false => Ok(table),
    }
}

/// Makes a hard link, if the file is just what Delta needs and the file system allows.
async fn link(snapshot: &Snapshot, file: &SnapshotFile, schema: &Schema, copy: &Place) -> Result<bool> {
    let Some(path) = snapshot.locate(file).filter(|path| copy.is_local() && file.is_whole() && !path.contains("://"))
    else {
        return Ok(false);
    };
    let stored = snapshot.stored_schema(file).await?.fields;
    if has_nan(file)
        || stored.len() != schema.fields.len()
        || !stored.iter().zip(&schema.fields).all(|(a, b)| a.is_stored_as(b))
    {
        return Ok(false);
    }
    // Another publisher may have just made the same link.
    Ok(std::fs::hard_link(path, copy.name()).err().is_none_or(|it| it.kind() == std::io::ErrorKind::AlreadyExists))
}

/// Parquet's bounds leave NaN out, and DuckDB, which sorts it last, would prune it by them.
fn has_nan(file: &SnapshotFile) -> bool {
    file.stats().columns.values().any(|column| column.nans > 0)
}

async fn rewrite(snapshot: &Snapshot, file: &SnapshotFile, schema: &Schema, copy: &Place) -> Result<()> {
    let (name, arrow) = (copy.name(), schema.to_arrow(FieldIds::Without));
    let bounds = if has_nan(file) { EnabledStatistics::None } else { EnabledStatistics::Page };
    let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.set_statistics_enabled(bounds).build())
        .with_skip_arrow_metadata(true);
    let sink = BufWriter::new(copy.store.clone(), copy.path.clone());
    let mut writer = AsyncArrowWriter::try_new_with_options(sink, arrow.clone(), options).writing(&name)?;
    let mut batches = snapshot.rows_of(file);
    while let Some((_, batch)) = batches.try_next().await? {
        let columns = batch.columns().iter().zip(&schema.fields).map(|(values, field)| convert(values, field));
        let batch = RecordBatch::try_new(arrow.clone(), columns.collect::<Result<_, _>>()?).writing(&name)?;
        writer.write(&batch).await.writing(&name)?;
        if writer.memory_size() > 96 << 20 {
            writer.flush().await.writing(&name)?;
        }
    }
    writer.close().await.map(drop).writing(&name)
}

/// Readers may take bounds for values, so only exact ones are given.
fn statistics(file: &SnapshotFile, schema: &Schema) -> Value {
    let mut stats = json!({"numRecords": file.live_rows(), "minValues": {}, "maxValues": {}, "nullCount": {}});
    for field in schema.fields.iter().filter(|field| file.is_whole() && !field.kind.is_nested()) {
        let Some(column) = file.stats().columns.get(&field.id) else { continue };
        let value = |bound: &Option<Scalar>| match (bound.as_ref()?, &field.kind) {
            (Scalar::Int(number), Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64) => Some(json!(*number as i64)),
            (Scalar::Int(days @ -719_162..=2_932_896), Type::Date) => {
                Some(json!(chrono::NaiveDate::from_epoch_days(*days as i32)?.to_string()))
            }
            (Scalar::Text(text), Type::Text) if !column.loose => Some(json!(text)),
            _ => None,
        };
        stats["nullCount"][&field.name] = json!(column.nulls);
        if let Some((min, max)) = value(&column.min).zip(value(&column.max)) {
            stats["minValues"][&field.name] = min;
            stats["maxValues"][&field.name] = max;
        }
    }
    stats
}
