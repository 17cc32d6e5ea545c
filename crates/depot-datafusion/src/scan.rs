//! The scan of a snapshot: DataFusion's own Parquet scan, over files that the lake prunes and verifies.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field as ArrowField, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::config::{ConfigOptions, TableParquetOptions};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use depot_core::{Field, FieldIds, FileReader, Predicate, Scalar, Schema, Snapshot, SnapshotFile};
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::RowNumber;
use parquet::arrow::arrow_reader::RowSelection;
use parquet::arrow::async_reader::AsyncFileReader;
use serde::{Deserialize, Serialize};

use crate::adapter::Adapters;
use crate::deletes::Masked;
use crate::error::InLake;
use crate::predicate::translate;
use crate::scope::Scope;

/// Files smaller than this together are not worth a partition each.
const BYTES_PER_PARTITION: u64 = 1 << 20;

/// The columns that give the place of a row.
pub(crate) const FILE: &str = "_depot_file";
pub(crate) const POSITION: &str = "_depot_position";

pub(crate) fn table_schema(columns: SchemaRef, with_places: bool) -> TableSchema {
    let builder = TableSchema::builder(columns);
    if !with_places {
        return builder.build();
    }
    let [file, position] = [FILE, POSITION].map(|name| ArrowField::new(name, DataType::Int64, false));
    builder
        .with_table_partition_cols(vec![file])
        .with_virtual_columns(vec![position.with_extension_type(RowNumber)])
        .build()
}

pub(crate) async fn scan(
    state: &dyn Session,
    scope: Arc<Scope>,
    snapshot: &Snapshot,
    with_places: bool,
    projection: Option<&Vec<usize>>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let limit = limit.filter(|_| filters.is_empty());
    let mut rows = 0;
    let is_needed = |file: &&SnapshotFile| {
        let is_needed = limit.is_none_or(|limit| rows < limit as u64);
        rows += file.live_rows();
        is_needed
    };
    let prunes = state.config_options().execution.parquet.pruning;
    let predicate =
        Predicate::And(filters.iter().filter(|_| prunes).map(|it| translate(it, snapshot.schema())).collect());
    let files = snapshot.files_matching(&predicate).take_while(is_needed).map(|file| snapshot.reader(file)).collect();
    let reading = Reading { with_places, limit, ..Reading::new(snapshot, projection) };
    match crate::remote::is_planning(state) {
        true => crate::remote::scan(state, scope, reading, files, filters),
        false => reading.plan(state.config_options(), Some(scope), files, None).await,
    }
}

/// How many partitions some files are worth.
pub(crate) fn partitions(files: &[FileReader], most: usize) -> usize {
    let bytes: u64 = files.iter().map(|it| it.file().bytes()).sum();
    ((bytes / BYTES_PER_PARTITION) as usize + files.len() / 16).clamp(1, most.max(1))
}

/// What a scan takes from each of its files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reading {
    pub(crate) schema: Arc<Schema>,
    with_places: bool,
    projection: Option<Vec<usize>>,
    pub(crate) limit: Option<usize>,
}

impl Reading {
    pub(crate) fn new(snapshot: &Snapshot, projection: Option<&Vec<usize>>) -> Self {
        Self { schema: snapshot.schema().clone(), with_places: false, projection: projection.cloned(), limit: None }
    }

    pub(crate) fn columns(&self) -> TableSchema {
        table_schema(self.schema.to_arrow(FieldIds::Without), self.with_places)
    }

    pub(crate) fn projection(&self) -> Option<&Vec<usize>> {
        self.projection.as_ref()
    }

    /// The table's columns that are read, with their places.
    pub(crate) fn fields(&self) -> impl Iterator<Item = (usize, &Field)> {
        self.schema.fields.iter().enumerate().filter(|(place, _)| self.projection().is_none_or(|it| it.contains(place)))
    }

    /// `arrow` starts with all the table's columns.
    pub(crate) fn statistics(&self, files: &[FileReader], arrow: &SchemaRef, options: &ConfigOptions) -> Statistics {
        let (files, mut statistics) =
            (Vec::from_iter(files.iter().map(FileReader::file)), Statistics::new_unknown(arrow));
        statistics.num_rows = Precision::Exact(files.iter().map(|file| file.live_rows() as usize).sum());
        statistics.total_byte_size = Precision::Inexact(files.iter().map(|file| file.bytes() as usize).sum());
        for (index, field) in self.fields() {
            let found = column_statistics(&files, field, arrow.field(index).data_type());
            statistics.column_statistics[index] = found.unwrap_or_default();
        }
        if options.execution.parquet.pruning { statistics } else { statistics.to_inexact() }
    }

    /// Rows that fail `pruning` may be left out.
    pub(crate) async fn plan(
        mut self,
        all_options: &ConfigOptions,
        scope: Option<Arc<Scope>>,
        files: Vec<FileReader>,
        pruning: Option<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = &all_options.execution.parquet;
        // A filter in the reader would see the deleted rows, and a limit would count them.
        let may_mask = !options.pushdown_filters && self.limit.is_none() && !self.with_places;
        let may_mask = may_mask && self.projection().is_none_or(|it| !it.is_empty());
        let masked = Masked::of(if may_mask { &files } else { &[] }).await?;
        if !masked.is_empty() {
            let width = self.schema.fields.len();
            self.projection.iter_mut().for_each(|projection| projection.extend([width, width + 1]));
            self.with_places = true;
        }
        let columns = self.columns();
        let statistics = self.statistics(&files, columns.table_schema(), all_options);
        let prepared: Vec<_> = files.iter().map(|it| partitioned(it.clone(), self.with_places, &masked)).collect();
        let mut prepared: Vec<PartitionedFile> = futures::stream::iter(prepared).buffered(16).try_collect().await?;
        // By these, a filter that a join or a sort makes as it runs can skip a file without opening it.
        for (found, file) in prepared.iter_mut().zip(files.chunks(1)).filter(|_| files.len() > 1) {
            found.statistics = Some(Arc::new(self.statistics(file, columns.file_schema(), all_options)));
        }
        let most = if self.limit.is_some() { 1 } else { all_options.execution.target_partitions };
        let mut groups = FileGroup::new(prepared).split_files(partitions(&files, most));
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        let source = ParquetSource::new(columns)
            .with_table_parquet_options(TableParquetOptions { global: options.clone(), ..Default::default() })
            .with_parquet_file_reader_factory(Arc::new(Readers { _scope: scope }));
        let source = pruning.into_iter().fold(source, |source, pruning| source.with_predicate(pruning));
        // The readers reach storage by themselves, so any store that every context has will do.
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_expr_adapter(Some(Arc::new(Adapters(self.schema.clone()))))
            .with_projection_indices(self.projection.clone())?
            .with_limit(self.limit);
        let scan = DataSourceExec::from_data_source(config.build());
        if !masked.is_empty() {
            return masked.apply(scan);
        }
        // DataFusion drops a filter that it has pushed into the reader, if the adapter makes it need a whole nested
        // column. No filter passes a limit.
        if options.pushdown_filters && self.fields().any(|(_, field)| field.kind.is_nested()) {
            return Ok(Arc::new(LocalLimitExec::new(scan, isize::MAX.unsigned_abs())));
        }
        Ok(scan)
    }
}

async fn partitioned(reader: FileReader, with_places: bool, masked: &Masked) -> Result<PartitionedFile> {
    let file = reader.file();
    let mut found = PartitionedFile::new(file.name(), file.bytes());
    let (rows, all) = (file.rows() as usize, file.stats().rows as usize);
    let selection = match masked.has(file) {
        true => (rows < all).then(|| RowSelection::from_consecutive_ranges(std::iter::once(0..rows), all)),
        false if file.is_whole() => None,
        false => Some(reader.selection().await.in_lake()?),
    };
    if let Some(selection) = selection {
        found = found.with_extension(ParquetRowSelection::new(selection));
    }
    let place = with_places.then(|| ScalarValue::from(file.id()));
    Ok(found.with_partition_values(place.into_iter().collect()).with_extension(reader))
}

/// DataFusion answers queries from exact statistics, so a figure is exact only if it is certain.
pub(crate) fn column_statistics(files: &[&SnapshotFile], field: &Field, kind: &DataType) -> Option<ColumnStatistics> {
    let (mut nulls, mut is_whole, mut is_tight, mut is_bounded) = (0, true, true, true);
    let (mut min, mut max): (Option<&Scalar>, Option<&Scalar>) = (None, None);
    for file in files {
        let stats = file.stats().columns.get(&field.id)?;
        nulls += stats.nulls as usize;
        is_whole &= file.live_rows() == file.stats().rows;
        is_tight &= !stats.loose;
        is_bounded &= stats.nans == 0;
        match (&stats.min, &stats.max) {
            (Some(low), Some(high)) => {
                min = min.filter(|min| *min <= low).or(Some(low));
                max = max.filter(|max| *max >= high).or(Some(high));
            }
            _ => is_bounded &= !stats.has_values(file.stats().rows),
        }
    }
    let bound = |bound: Option<&Scalar>| {
        let value = ScalarValue::try_from_array(&bound.filter(|_| is_bounded)?.to_array(kind)?, 0).ok()?;
        Some(if is_whole && is_tight { Precision::Exact(value) } else { Precision::Inexact(value) })
    };
    Some(ColumnStatistics {
        null_count: if is_whole || nulls == 0 { Precision::Exact(nulls) } else { Precision::Inexact(nulls) },
        min_value: bound(min).unwrap_or_default(),
        max_value: bound(max).unwrap_or_default(),
        ..ColumnStatistics::new_unknown()
    })
}

#[derive(Debug)]
struct Readers {
    /// The plan keeps its scope, so that the rest of the query finds the same one.
    _scope: Option<Arc<Scope>>,
}

impl ParquetFileReaderFactory for Readers {
    fn create_reader(
        &self,
        _partition: usize,
        file: PartitionedFile,
        _metadata_size_hint: Option<usize>,
        _metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let reader =
            file.extension::<FileReader>().ok_or_else(|| internal_datafusion_err!("a file lost its reader"))?;
        Ok(Box::new(reader.clone()))
    }
}
