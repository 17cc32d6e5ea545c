//! Scanning a raw dataset. Its files are parsed for each scan, and come in their order.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source_as_provider;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use depot_core::{FieldIds, Schema, Snapshot};
use futures::TryStreamExt;

use crate::table::LakeTable;

#[derive(Debug)]
struct Rows {
    snapshot: Snapshot,
    columns: Arc<Schema>,
    arrow: SchemaRef,
}

pub(crate) fn scan(
    snapshot: Snapshot,
    shown: &Schema,
    projection: Option<&Vec<usize>>,
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let picked = projection.map(|places| places.iter().map(|place| shown.fields[*place].clone()).collect());
    let columns = Arc::new(Schema::new(picked.unwrap_or_else(|| shown.fields.clone())));
    let arrow = columns.to_arrow(FieldIds::Without);
    let rows = Arc::new(Rows { snapshot, columns, arrow: arrow.clone() });
    Ok(Arc::new(StreamingTableExec::try_new(arrow, vec![rows], None, [], false, limit)?))
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.arrow
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = depot_ingest::raw_rows(&self.snapshot, self.columns.clone());
        Box::pin(RecordBatchStreamAdapter::new(self.arrow.clone(), batches.map_err(DataFusionError::External)))
    }
}

/// Whether a plan reads a raw dataset and does nothing that would lose the order of its lines anyway.
pub(crate) fn has_line_order(plan: &LogicalPlan) -> Result<bool> {
    let is_raw = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        let table = source_as_provider(&scan.source).ok();
        Ok(table.is_some_and(|it| {
            (it.as_ref() as &dyn std::any::Any).downcast_ref().is_some_and(|it: &LakeTable| it.is_raw)
        }))
    };
    let mixes = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_)));
    Ok(plan.exists(is_raw)? && !plan.exists(mixes)?)
}
