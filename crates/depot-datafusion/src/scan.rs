//! The scan of a snapshot: DataFusion's own Parquet scan, over files that the lake prunes and verifies.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use depot_core::{Field, FileReader, Predicate, Scalar, Snapshot, SnapshotFile};
use parquet::arrow::arrow_reader::RowSelector;
use parquet::arrow::async_reader::AsyncFileReader;

use crate::scope::Scope;

/// Files smaller than this together are not worth a partition each.
const BYTES_PER_PARTITION: u64 = 1 << 20;

pub(crate) fn scan(
    state: &dyn Session,
    scope: Arc<Scope>,
    snapshot: &Snapshot,
    arrow: SchemaRef,
    projection: Option<&Vec<usize>>,
    predicate: &Predicate,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut rows = 0;
    let is_needed = |file: &&SnapshotFile| {
        let is_needed = limit.is_none_or(|limit| rows < limit as u64);
        rows += file.rows();
        is_needed
    };
    let files: Vec<&SnapshotFile> = snapshot.files_matching(predicate).take_while(is_needed).collect();

    let mut statistics = Statistics::new_unknown(&arrow);
    let bytes: u64 = files.iter().map(|file| file.bytes()).sum();
    statistics.num_rows = Precision::Exact(files.iter().map(|file| file.rows() as usize).sum());
    statistics.total_byte_size = Precision::Inexact(bytes as usize);
    for (index, field) in snapshot.schema().fields.iter().enumerate() {
        if projection.is_none_or(|projection| projection.contains(&index)) {
            let found = column_statistics(&files, field, arrow.field(index).data_type());
            statistics.column_statistics[index] = found.unwrap_or_default();
        }
    }

    let worthwhile = (bytes / BYTES_PER_PARTITION) as usize + files.len() / 16;
    let partitions = if limit.is_some() { 1 } else { worthwhile.clamp(1, state.config().target_partitions().max(1)) };
    let mut groups =
        FileGroup::new(files.iter().map(|file| partitioned(snapshot, file)).collect()).split_files(partitions);
    if groups.is_empty() {
        groups.push(FileGroup::default());
    }
    let source = ParquetSource::new(arrow)
        .with_table_parquet_options(state.default_table_options().parquet)
        .with_parquet_file_reader_factory(Arc::new(Readers { _scope: scope }));
    // The readers reach storage by themselves, so any store that every context has will do.
    let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
        .with_file_groups(groups)
        .with_statistics(statistics)
        .with_projection_indices(projection.cloned())?
        .with_limit(limit);
    Ok(DataSourceExec::from_data_source(config.build()))
}

fn partitioned(snapshot: &Snapshot, file: &SnapshotFile) -> PartitionedFile {
    let whole = PartitionedFile::new(file.name(), file.bytes()).with_extension(snapshot.reader(file));
    match file.stats().rows - file.rows() {
        0 => whole,
        beyond => {
            let selection = vec![RowSelector::select(file.rows() as usize), RowSelector::skip(beyond as usize)];
            whole.with_extension(ParquetRowSelection::new(selection.into()))
        }
    }
}

/// DataFusion answers queries from exact statistics, so a figure is exact only if it is certain.
fn column_statistics(files: &[&SnapshotFile], field: &Field, kind: &DataType) -> Option<ColumnStatistics> {
    let (mut nulls, mut is_whole, mut is_tight, mut is_bounded) = (0, true, true, true);
    let (mut min, mut max): (Option<&Scalar>, Option<&Scalar>) = (None, None);
    for file in files {
        let stats = file.stats().columns.get(&field.id)?;
        nulls += stats.nulls as usize;
        is_whole &= file.rows() == file.stats().rows;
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
    _scope: Arc<Scope>,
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
