//! Leaving out deleted rows after they have been decoded.
//!
//! Parquet's reader skips rows run by run, which is slow where the runs are short, and masks them only where the runs
//! are very short. This is for the files in between.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use depot_core::{FileReader, SnapshotFile};
use futures::StreamExt;

use crate::error::InLake;

/// How many rows a file has for each deleted one.
const SPACING: std::ops::Range<u64> = 16..1000;

/// The deleted positions of some files, in order.
#[derive(Default)]
pub(crate) struct Masked(HashMap<i64, Vec<u64>>);

impl Masked {
    pub async fn of(files: &[FileReader]) -> Result<Self> {
        let spacing = |file: &SnapshotFile| file.rows().checked_div(file.rows() - file.live_rows());
        let files: Vec<_> =
            files.iter().filter(|it| spacing(it.file()).is_some_and(|it| SPACING.contains(&it))).collect();
        let mut masked = Self::default();
        for some in files.chunks(16) {
            let reading: Vec<_> = some.iter().map(|it| FileReader::clone(it).deleted_positions()).collect();
            let positions = futures::future::try_join_all(reading).await.in_lake()?;
            masked.0.extend(some.iter().map(|it| it.file().id()).zip(positions));
        }
        Ok(masked)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, file: &SnapshotFile) -> bool {
        self.0.contains_key(&file.id())
    }

    /// The last two columns of `input` are the place of each row, and are taken off.
    pub fn apply(self, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        LiveRows::above(input, Arc::new(self))
    }

    /// A batch has rows of one file, in order.
    fn filter(&self, mut batch: RecordBatch) -> Result<RecordBatch> {
        let [positions, files] = [(); 2].map(|()| batch.remove_column(batch.num_columns() - 1));
        let positions = positions.as_primitive::<Int64Type>().values();
        let deleted = files.as_primitive::<Int64Type>().values().first().and_then(|file| self.0.get(file));
        let (Some(deleted), Some(&first), Some(&last)) = (deleted, positions.first(), positions.last()) else {
            return Ok(batch);
        };
        let later = deleted[deleted.partition_point(|it| it.cast_signed() < first)..].iter().map(|it| it.cast_signed());
        let (mut kept, has_gaps) = (BooleanBufferBuilder::new(positions.len()), last - first >= positions.len() as i64);
        kept.append_n(positions.len(), true);
        let row = |position| {
            if has_gaps { positions.binary_search(&position).ok() } else { Some((position - first) as usize) }
        };
        later.take_while(|position| *position <= last).filter_map(row).for_each(|row| kept.set_bit(row, false));
        Ok(filter_record_batch(&batch, &BooleanArray::from(kept.finish()))?)
    }
}

impl std::fmt::Debug for Masked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "deleted={}", self.0.values().map(Vec::len).sum::<usize>())
    }
}

#[derive(Debug)]
struct LiveRows {
    input: Arc<dyn ExecutionPlan>,
    masked: Arc<Masked>,
    properties: Arc<PlanProperties>,
}

impl LiveRows {
    fn above(input: Arc<dyn ExecutionPlan>, masked: Arc<Masked>) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = input.schema().project(&Vec::from_iter(0..input.schema().fields().len() - 2))?;
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let columns = EquivalenceProperties::new(Arc::new(schema));
        let properties = PlanProperties::new(columns, partitioning, input.pipeline_behavior(), input.boundedness());
        Ok(Arc::new(Self { input, masked, properties: Arc::new(properties) }))
    }
}

impl DisplayAs for LiveRows {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {:?}", self.name(), self.masked)
    }
}

impl ExecutionPlan for LiveRows {
    fn name(&self) -> &str {
        "LiveRowsExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// To deal the rows out below it would mix those of several files.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Self::above(children.pop().unwrap_or_else(|| self.input.clone()), self.masked.clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let masked = self.masked.clone();
        let batches = self.input.execute(partition, context)?.map(move |batch| masked.filter(batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    /// Those of the scan leave the deleted rows out already.
    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let mut statistics = inputs[0].as_ref().clone();
        statistics.column_statistics.truncate(self.schema().fields().len());
        Ok(Arc::new(statistics))
    }

    /// The scan only prunes by them.
    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }
}
