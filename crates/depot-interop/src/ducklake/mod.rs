//! Importing the present state of a DuckLake table, straight from its SQLite or PostgreSQL catalog.

mod catalog;
mod columns;
mod values;

use std::collections::HashMap;

use arrow::array::{AsArray, BooleanArray, StructArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use depot_core::{DataWriter, DatasetName, Field, FieldId, IfExists, Lake, Schema, quote_identifier};
use futures::TryStreamExt;
use roaring::RoaringTreemap;

use self::catalog::{Catalog, Row};
use self::columns::{Names, present};
use crate::error::At;
use crate::folder::Place;
use crate::{ImportOptions, Imported, Result, hive, target};

const PAGE: u64 = 5000;

struct Table {
    catalog: Catalog,
    id: i64,
    /// What the paths of its files start with, if they are relative.
    path: String,
    /// A struct of all its columns, with DuckLake's ids, which are the field ids in its files.
    columns: Field,
}

/// Makes a table of one in the DuckLake whose catalog is a SQLite file or at a `postgres://` URL.
pub async fn import_ducklake(
    lake: &Lake,
    location: &str,
    name: &DatasetName,
    options: &ImportOptions,
) -> Result<Imported> {
    let mut transaction = target::begin(lake, name).await?;
    let wanted = options.table.clone().unwrap_or_else(|| name.name().to_owned());
    let mut table = Table::find(Catalog::open(location).await?, &wanted, options.data_path.clone()).await?;
    let fields = table.columns.kind.children().into_iter().map(columns::without_defaults).collect();
    target::create(&mut transaction, name, Schema::new(fields), &[], IfExists::Refuse).await?;
    transaction.set_message(format!("Imported from {wanted} in {}", table.catalog.name));
    let mut writer = transaction.writer(name).await?;
    let query = format!(
        "SELECT * FROM ducklake_data_file WHERE table_id = {} AND end_snapshot IS NULL ORDER BY data_file_id",
        table.id
    );
    for file in table.catalog.rows(&query).await? {
        table.copy_file(&file, &mut writer).await?;
    }
    let query = format!(
        "SELECT t.table_name, (SELECT min(begin_snapshot) FROM ducklake_schema_versions s WHERE s.schema_version = t.schema_version) AS since \
         FROM ducklake_inlined_data_tables t WHERE t.table_id = {} ORDER BY t.schema_version",
        table.id
    );
    for inlined in table.catalog.rows(&query).await? {
        table.copy_inlined(&inlined, &mut writer).await?;
    }
    let rows = writer.rows();
    transaction.append(name, writer.finish().await?).await?;
    transaction.commit().await?;
    Ok(Imported { versions: 1, rows, ..Imported::default() })
}

fn joined(base: &str, row: &Row) -> String {
    let path = row.text("path").unwrap_or_default();
    if row.flag("path_is_relative") || path.is_empty() { format!("{base}{path}") } else { path }
}

impl Table {
    async fn find(mut catalog: Catalog, wanted: &str, data_path: Option<String>) -> Result<Self> {
        let settings = catalog.rows("SELECT * FROM ducklake_metadata").await?;
        let setting = |key: &str| settings.iter().find(|row| row.text("key").as_deref() == Some(key))?.text("value");
        let version = setting("version").unwrap_or_default();
        if version != "1.0" {
            return Err(format!("it is a DuckLake of version {version}, and Depot reads 1.0")).reading(&catalog.name);
        }
        if setting("encrypted").as_deref() == Some("true") {
            return Err("its files are encrypted").reading(&catalog.name);
        }
        let base = data_path
            .map(|path| format!("{}/", path.trim_end_matches('/')))
            .or_else(|| setting("data_path"))
            .unwrap_or_default();
        let schemas = catalog.rows("SELECT * FROM ducklake_schema WHERE end_snapshot IS NULL").await?;
        let mut tables = Vec::new();
        for table in catalog.rows("SELECT * FROM ducklake_table WHERE end_snapshot IS NULL").await? {
            let Some(schema) = schemas.iter().find(|it| it.text("schema_id") == table.text("schema_id")) else {
                continue;
            };
            let name = format!(
                "{}.{}",
                schema.text("schema_name").unwrap_or_default(),
                table.text("table_name").unwrap_or_default()
            );
            tables.push((name, table.int("table_id")?, joined(&joined(&base, schema), &table)));
        }
        let is_wanted =
            |name: &str| name.eq_ignore_ascii_case(wanted) || name.eq_ignore_ascii_case(&format!("main.{wanted}"));
        let Some((_, id, path)) = tables.iter().find(|it| is_wanted(&it.0)).cloned() else {
            let known: Vec<String> = tables.into_iter().take(40).map(|it| it.0).collect();
            return Err(format!("it has no table {wanted}; choose with --table among: {}", known.join(", ")))
                .reading(&catalog.name);
        };
        let columns = columns::at(&mut catalog, id, i64::MAX - 1).await?;
        Ok(Self { catalog, id, path, columns })
    }

    fn place(&self, row: &Row, format: &str) -> Result<Place> {
        let place = Place::open(&joined(&self.path, row))?;
        match row.text(format).filter(|format| format != "parquet") {
            Some(format) => Err(format!("it is in the format {format}; rewrite it with ducklake_rewrite_data_files"))
                .reading(&place.name()),
            None => Ok(place),
        }
    }

    async fn deleted(&mut self, file: i64) -> Result<RoaringTreemap> {
        let mut deleted = RoaringTreemap::new();
        let query = format!("SELECT * FROM ducklake_delete_file WHERE data_file_id = {file} AND end_snapshot IS NULL");
        for row in self.catalog.rows(&query).await? {
            let place = self.place(&row, "format")?;
            let mut batches = place.parquet(None).await?.1;
            while let Some(batch) = batches.try_next().await? {
                let positions = batch.column_by_name("pos").and_then(|it| it.as_primitive_opt::<Int64Type>());
                deleted.extend(
                    positions
                        .ok_or("it has no positions")
                        .reading(&place.name())?
                        .iter()
                        .flatten()
                        .map(i64::cast_unsigned),
                );
            }
        }
        let inlined = format!("ducklake_inlined_delete_{}", self.id);
        if self.catalog.has_table(&inlined).await? {
            for row in self.catalog.rows(&format!("SELECT row_id FROM {inlined} WHERE file_id = {file}")).await? {
                deleted.insert(row.int("row_id")?.cast_unsigned());
            }
        }
        Ok(deleted)
    }

    async fn copy_file(&mut self, file: &Row, writer: &mut DataWriter) -> Result<()> {
        let (place, mut columns, mut names) =
            (self.place(file, "file_format")?, self.columns.clone(), Names::ByFieldId);
        // A file that was written elsewhere and then added has no field ids.
        if file.text("mapping_id").is_some() {
            let (mut sources, folders) = (HashMap::new(), hive::partitions(&place.name()));
            for row in self
                .catalog
                .rows(&format!("SELECT * FROM ducklake_name_mapping WHERE mapping_id = {}", file.int("mapping_id")?))
                .await?
            {
                let (id, source) =
                    (FieldId(row.int("target_field_id")? as i32), row.text("source_name").unwrap_or_default());
                let column = columns.kind.children_mut().into_iter().find(|it| it.id == id);
                if let Some(column) = column.filter(|_| row.flag("is_partition")) {
                    let value =
                        folders.iter().rfind(|it| it.0 == source).ok_or_else(|| format!("its path has no {source}="));
                    column.initial_default = values::scalar(column, value.reading(&place.name())?.1.as_deref())?;
                } else {
                    sources.insert(id, source);
                }
            }
            names = Names::Mapped(sources);
        }
        let (deleted, mut batches, mut count) =
            (self.deleted(file.int("data_file_id")?).await?, place.parquet(None).await?.1, 0);
        while let Some(batch) = batches.try_next().await? {
            let live: BooleanArray =
                (count..count + batch.num_rows() as u64).map(|at| Some(!deleted.contains(at))).collect();
            count += batch.num_rows() as u64;
            let rows = StructArray::from(filter_record_batch(&batch, &live).reading(&place.name())?);
            writer.write(&present(rows, &columns, &names).reading(&place.name())?).await?;
        }
        match file.int("record_count")? {
            expected if expected.cast_unsigned() == count => Ok(()),
            expected => Err(format!("it has {count} rows, and the catalog says {expected}")).reading(&place.name()),
        }
    }

    /// A table of inlined rows has the columns of one version of the schema.
    async fn copy_inlined(&mut self, inlined: &Row, writer: &mut DataWriter) -> Result<()> {
        let live = format!(
            "FROM {} t WHERE t.end_snapshot IS NULL",
            quote_identifier(&inlined.text("table_name").unwrap_or_default())
        );
        if self.catalog.rows(&format!("SELECT t.row_id {live} LIMIT 1")).await?.is_empty() {
            return Ok(());
        }
        let then = columns::at(&mut self.catalog, self.id, inlined.int("since")?).await?;
        let list: Vec<String> =
            then.kind.children().iter().map(|it| format!("t.{} AS c{}", quote_identifier(&it.name), it.id)).collect();
        for page in 0.. {
            let query =
                format!("SELECT {} {live} ORDER BY t.row_id LIMIT {PAGE} OFFSET {}", list.join(", "), page * PAGE);
            let rows = self.catalog.rows(&query).await?;
            if rows.is_empty() {
                break;
            }
            let rows = values::inlined(&then, &rows)?;
            writer.write(&present(rows, &self.columns, &Names::ByFieldId).reading(&self.catalog.name)?).await?;
        }
        Ok(())
    }
}
