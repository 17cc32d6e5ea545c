//! Importing a folder of Parquet files, whose subfolders may be named `column=value`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::Field as ArrowField;
use depot_core::{DatasetName, Field, FieldId, IfExists, Lake, Schema, Type, is_untyped, unite};
use futures::TryStreamExt;
use percent_encoding::percent_decode_str;

use crate::error::At;
use crate::folder::Place;
use crate::{Error, Imported, Result, target};

/// The columns and values in the names of a file's folders.
pub(crate) fn partitions(path: &str) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into);
    let pair = |folder: &str| {
        let (column, value) = folder.split_once('=').filter(|(column, _)| !column.is_empty())?;
        Some((decode(column), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value))))
    };
    path.rsplit_once('/').into_iter().flat_map(|(folders, _)| folders.split('/')).filter_map(pair).collect()
}

/// A type that prints each value just as the folder has it, so `007` is text.
fn partition_type(values: &[&str]) -> Type {
    let is_integer = |text: &&str| text.parse::<i64>().is_ok_and(|number| number.to_string() == **text);
    let is_date =
        |text: &&str| text.len() == 10 && text.parse::<chrono::NaiveDate>().is_ok_and(|it| it.to_string() == **text);
    match values {
        [_, ..] if values.iter().all(is_integer) => Type::Int64,
        [_, ..] if values.iter().all(is_date) => Type::Date,
        _ => Type::Text,
    }
}

/// Makes a table of the Parquet files under a folder or URL. Names that start with `_` or `.` are passed over.
pub async fn import_parquet(lake: &Lake, location: &str, name: &DatasetName) -> Result<Imported> {
    let (mut transaction, root) = (target::begin(lake, name).await?, Place::open(location)?);
    let (mut listing, mut files) = (root.store.list(Some(&root.path)), Vec::new());
    while let Some(object) = listing.try_next().await.reading(&root.name())? {
        let inside = object.location.as_ref().strip_prefix(root.path.as_ref()).unwrap_or_default().to_owned();
        if inside.split('/').any(|part| part == "_delta_log") {
            return Err("it holds a Delta table, whose files are not all current; use `depot import delta`")
                .reading(location);
        }
        if object.size > 0 && !inside.split('/').any(|part| part.starts_with(['_', '.']) && !part.contains('=')) {
            files.push((root.at(object.location), object.size, partitions(&inside)));
        }
    }
    files.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    let Some((.., first)) = files.first() else { return Err("it is no folder with files in it").reading(location) };
    let keys: Vec<String> = first.iter().map(|(column, _)| column.clone()).collect();
    let (mut fields, mut untyped, mut order) = (Vec::new(), Vec::new(), HashMap::new());
    for (file, size, values) in &files {
        if !values.iter().map(|(column, _)| column).eq(&keys) {
            return Err(format!("its folders name other columns than those of {}", files[0].0.name()))
                .reading(&file.name());
        }
        let arrow = file.parquet(Some(*size)).await?.0;
        for (field, stored) in Schema::from_arrow(&arrow).reading(&file.name())?.fields.into_iter().zip(arrow.fields())
        {
            let next = order.len();
            order.entry(field.name.clone()).or_insert(next);
            let known = if is_untyped(stored.data_type()) { &mut untyped } else { &mut fields };
            unite(known, field, "").failing_to("import", &file.name())?;
        }
    }
    for (level, key) in keys.iter().enumerate() {
        let values: Vec<&str> = files.iter().filter_map(|(.., values)| values[level].1.as_deref()).collect();
        untyped.push(Field::new(FieldId(0), key, partition_type(&values), true));
    }
    let mut schema = Schema::new(fields);
    for field in untyped {
        if schema.position(&field.name).is_none() {
            schema.fields.push(field);
        }
    }
    schema.fields.sort_by_key(|field| order.get(&field.name).copied().unwrap_or(usize::MAX));
    target::create(&mut transaction, name, schema, &keys, IfExists::Refuse).await?;
    transaction.set_message(format!("Imported from {}", root.name()));
    let mut writer = transaction.writer(name).await?;
    for (file, size, values) in &files {
        let mut batches = file.parquet(Some(*size)).await?.1;
        while let Some(batch) = batches.try_next().await? {
            let batch = with_partitions(&batch, values).reading(&file.name())?;
            writer.write(&batch).await.failing_to("import", &file.name())?;
        }
    }
    let rows = writer.rows();
    transaction.append(name, writer.finish().await?).await?;
    transaction.commit().await.map_err(Error::from)?;
    Ok(Imported { versions: 1, rows, ..Imported::default() })
}

/// A file that has the column itself keeps its own values.
fn with_partitions(
    batch: &RecordBatch,
    values: &[(String, Option<String>)],
) -> Result<RecordBatch, arrow::error::ArrowError> {
    let (mut fields, mut columns) = (batch.schema_ref().fields().to_vec(), batch.columns().to_vec());
    for (column, value) in values {
        if Schema::position_among(fields.iter().map(|it| it.name().as_str()), column).is_none() {
            let array: ArrayRef = Arc::new(StringArray::from(vec![value.as_deref(); batch.num_rows()]));
            fields.push(Arc::new(ArrowField::new(column, array.data_type().clone(), true)));
            columns.push(array);
        }
    }
    RecordBatch::try_new(Arc::new(arrow::datatypes::Schema::new(fields)), columns)
}
