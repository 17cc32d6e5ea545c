//! Scans that keep an order. That of a raw dataset, whose files are parsed each time, always does.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use depot_core::{FieldIds, Schema, Snapshot};
use futures::{StreamExt, TryStreamExt};

use crate::table::{LakeTable, scanned};
use crate::zip::Zip;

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
        let batches = match self.snapshot.schema().raw {
            Some(_) => depot_ingest::raw_rows(&self.snapshot, self.columns.clone()),
            None => self.snapshot.clone().with_schema(self.columns.clone()).batches_in_order().err_into().boxed(),
        };
        Box::pin(RecordBatchStreamAdapter::new(self.arrow.clone(), batches.map_err(DataFusionError::External)))
    }
}

/// Whether a scan gives its rows in an order that means something.
pub(crate) fn is_in_order(scan: &TableScan) -> bool {
    scanned::<LakeTable>(scan).is_some_and(|table| table.is_raw) || scanned::<Zip>(scan).is_some()
}

/// Whether a plan has such a scan, and does nothing that would lose the order anyway.
pub(crate) fn has_line_order(plan: &LogicalPlan) -> Result<bool> {
    let is_ordered = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::TableScan(scan) if is_in_order(scan)));
    let mixes = |node: &LogicalPlan| Ok(matches!(node, LogicalPlan::Join(_) | LogicalPlan::Aggregate(_)));
    Ok(plan.exists(is_ordered)? && !plan.exists(mixes)?)
}
