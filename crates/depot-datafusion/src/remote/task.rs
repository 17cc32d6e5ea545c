//! Depot's own steps in a plan that is sent elsewhere. Each is plain data, and treats each partition by itself.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BinaryArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, exec_err, internal_datafusion_err, project_schema};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use depot_core::View;
use depot_core::elsewhere::{CopyOrder, Receipt, WriteOrder};
use futures::{FutureExt, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::InLake;
use crate::scan::Reading;
use crate::scope::Scope;

/// The deletes of this many files are in memory at a time.
const TICKETS_OF_A_BATCH: usize = 64;

/// In the settings of an executor's tasks: a view of the lake that it serves.
#[derive(Debug)]
pub struct Host(pub View);

/// The text is the id of a lake.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Task {
    /// From tickets to the rows of their files.
    Read(String, Reading),
    /// From rows to one receipt.
    Write(String, WriteOrder),
    /// From orders to their receipts.
    Copy(String),
    /// Drops the bytes that no value of a text or binary column uses, before rows go over the network.
    Send,
    /// The same, and its statistics say that it has one byte.
    SendToAll,
    /// The same, and it needs its input in one partition.
    SendAsOne,
}

#[derive(Debug, Clone)]
pub struct TaskExec {
    pub task: Arc<Task>,
    /// A scan may leave out rows that fail it.
    pub pruning: Option<Arc<dyn PhysicalExpr>>,
    input: Arc<dyn ExecutionPlan>,
    /// What only the process that planned a scan has.
    planned: Option<(Arc<Scope>, Arc<Statistics>)>,
    around: Option<Arc<dyn Wrapper>>,
    properties: Arc<PlanProperties>,
}

/// What an executor puts around the rows of a task.
pub trait Wrapper: std::fmt::Debug + Send + Sync {
    fn wrap(self: Arc<Self>, rows: Result<SendableRecordBatchStream>) -> Result<SendableRecordBatchStream>;
}

fn json_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("json", DataType::Binary, false)]))
}

fn to_rows<T: Serialize>(items: &[T]) -> Result<RecordBatch> {
    let texts: Result<Vec<_>, _> = items.iter().map(serde_json::to_vec).collect();
    let texts = texts.map_err(|error| DataFusionError::External(error.into()))?;
    Ok(RecordBatch::try_new(json_schema(), vec![Arc::new(BinaryArray::from_iter_values(texts))])?)
}

pub(super) fn from_rows<T: DeserializeOwned>(rows: &RecordBatch) -> Result<Vec<T>> {
    let texts = rows.columns().first().and_then(|column| column.as_binary_opt::<i32>());
    let texts = texts.ok_or_else(|| internal_datafusion_err!("a step was given rows in place of its orders"))?;
    let items: Result<_, _> = texts.iter().flatten().map(serde_json::from_slice).collect();
    items.map_err(|error| DataFusionError::External(error.into()))
}

/// What a step that writes has given.
pub fn receipts(rows: &RecordBatch) -> Result<Vec<Receipt>> {
    from_rows(rows)
}

/// A table in memory, which a scheduler knows how to split, with a partition for each group.
pub(super) fn leaf<T: Serialize>(groups: &[Vec<T>]) -> Result<Arc<dyn ExecutionPlan>> {
    let batches = |group: &Vec<T>| group.chunks(TICKETS_OF_A_BATCH).map(to_rows).collect();
    Ok(MemorySourceConfig::try_new_exec(&groups.iter().map(batches).collect::<Result<Vec<_>>>()?, json_schema(), None)?)
}

fn without_slack(rows: RecordBatch) -> Result<RecordBatch> {
    let tight = |column: &ArrayRef| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column.clone(),
    };
    let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(rows.schema(), rows.columns().iter().map(tight).collect(), &count)?)
}

impl Task {
    fn only_sends(&self) -> bool {
        matches!(self, Task::Send | Task::SendToAll | Task::SendAsOne)
    }

    /// The columns that a scan's pruning refers to.
    pub fn columns(&self) -> SchemaRef {
        if let Task::Read(_, reading) = self { reading.columns().table_schema().clone() } else { json_schema() }
    }
}

impl TaskExec {
    pub fn new(task: Task, input: Arc<dyn ExecutionPlan>, pruning: Option<Arc<dyn PhysicalExpr>>) -> Result<Self> {
        let projection = if let Task::Read(_, reading) = &task { reading.projection() } else { None };
        let columns = EquivalenceProperties::new(project_schema(&task.columns(), projection)?);
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let own = PlanProperties::new(columns, partitioning, input.pipeline_behavior(), input.boundedness());
        let properties = if task.only_sends() { input.properties().clone() } else { Arc::new(own) };
        Ok(Self { task: Arc::new(task), pruning, input, planned: None, around: None, properties })
    }

    pub fn above(task: Task, input: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(task, input, None)?))
    }

    pub fn wrapped(input: Arc<dyn ExecutionPlan>, around: Arc<dyn Wrapper>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { around: Some(around), ..Self::new(Task::Send, input, None)? }))
    }

    /// A whole plan that runs one order.
    pub fn copying(view: &View, order: CopyOrder) -> Result<Arc<dyn ExecutionPlan>> {
        Self::above(Task::Copy(view.lake().id()), leaf(&[vec![order]])?)
    }

    pub(super) fn planned(self, scope: Arc<Scope>, statistics: Statistics) -> Self {
        Self { planned: Some((scope, Arc::new(statistics))), ..self }
    }

    pub(super) fn view(&self) -> Option<&View> {
        self.planned.as_ref().map(|(scope, _)| &scope.view)
    }
}

fn hosted(context: &TaskContext, lake: &str) -> Result<View> {
    match context.session_config().get_extension::<Host>() {
        Some(host) if host.0.lake().id() == lake => Ok(host.0.clone()),
        _ => exec_err!("an executor of this cluster serves another lake; start each with this lake as its --lake"),
    }
}

async fn write(order: WriteOrder, view: View, mut rows: SendableRecordBatchStream) -> Result<RecordBatch> {
    let mut writer = order.start(&view).in_lake()?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).await.in_lake()?;
    }
    to_rows(&[writer.hand_over().await.in_lake()?])
}

async fn copy(orders: RecordBatch, view: View) -> Result<RecordBatch> {
    let mut receipts = Vec::new();
    for order in from_rows::<CopyOrder>(&orders)? {
        receipts.push(order.run(&view).await.in_lake()?);
    }
    to_rows(&receipts)
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        match *self.task {
            Task::Read(..) => "ReadFilesExec",
            Task::Write(..) => "WriteFilesExec",
            Task::Copy(_) => "CopyFilesExec",
            _ => "SendExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match *self.task {
            Task::SendAsOne => Distribution::SinglePartition,
            _ => Distribution::UnspecifiedDistribution,
        }])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![self.task.only_sends()]
    }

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
        let input = children.pop().unwrap_or_else(|| self.input.clone());
        let new = Self::new(Task::clone(&self.task), input, self.pruning.clone())?;
        Ok(Arc::new(Self { planned: self.planned.clone(), around: self.around.clone(), ..new }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(partition, context.clone());
        let input = self.around.clone().into_iter().fold(input, |input, around| around.wrap(input))?;
        let output = match Task::clone(&self.task) {
            Task::Read(lake, reading) => {
                let (view, pruning) = (hosted(&context, &lake)?, self.pruning.clone());
                let read = move |tickets| {
                    super::read::rows(reading.clone(), pruning.clone(), tickets, view.clone(), context.clone())
                };
                input.and_then(read).try_flatten().boxed()
            }
            Task::Write(lake, order) => write(order, hosted(&context, &lake)?, input).into_stream().boxed(),
            Task::Copy(lake) => {
                let view = hosted(&context, &lake)?;
                input.and_then(move |orders| copy(orders, view.clone())).boxed()
            }
            _ => input.map(|rows| without_slack(rows?)).boxed(),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), output)))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], arguments: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(match (&self.planned, self.task.as_ref()) {
            (Some((_, statistics)), _) if arguments.partition().is_none() => statistics.clone(),
            (_, Task::SendToAll) => Arc::new(unknown.with_total_byte_size(Precision::Inexact(1))),
            _ => Arc::new(unknown),
        })
    }
}
