//! Depot's steps and functions, on their way through Ballista. They hold keys of objects, and no address or credential.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{exec_datafusion_err, not_impl_datafusion_err, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::{
    AsExecutionPlan, PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalPlanNode};
use depot_datafusion::remote::{Function, Task, TaskExec, aggregate_named, name_of_aggregate};
use prost::Message;
use serde::{Deserialize, Serialize};

/// The most that a plan, or one batch of rows, may take on the network.
pub const MOST_MESSAGE_BYTES: u32 = 1 << 30;

/// No message of Ballista's starts with a zero, since no field has that number.
const MARK: &[u8] = b"\0depot ";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The functions that every node has.
static STANDARD: LazyLock<Arc<TaskContext>> = LazyLock::new(|| SessionContext::new().task_ctx());

/// Encodes plans that have Depot's steps, to send them between nodes.
#[derive(Debug, Default)]
pub struct Codec(BallistaPhysicalExtensionCodec);

#[derive(Serialize, Deserialize)]
struct Step {
    task: Arc<Task>,
    /// Empty if there is none.
    #[serde(with = "hex")]
    pruning: Vec<u8>,
}

fn damaged(error: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("a plan cannot be read or written: {error}")
}

/// The bytes of a plan. An error says why no node could run it.
pub(crate) fn pack(plan: Arc<dyn ExecutionPlan>) -> Result<Vec<u8>> {
    let codec = Codec::default();
    let bytes = PhysicalPlanNode::try_from_physical_plan(plan.clone(), &codec).map_err(without_dump)?.encode_to_vec();
    if bytes.len() > MOST_MESSAGE_BYTES as usize / 2 {
        return not_impl_err!("its plan is too large to send");
    }
    let node = PhysicalPlanNode::decode(bytes.as_slice());
    let node = node.map_err(|_| not_impl_datafusion_err!("its plan is nested too deeply to send"))?;
    // DataFusion's encoding leaves out some details of some steps.
    let [sent, received] = [plan, node.try_into_physical_plan(&STANDARD, &codec)?].map(|it| steps(it.as_ref()));
    match sent.iter().zip(&received).find(|(sent, received)| sent != received) {
        Some((sent, received)) => not_impl_err!("its step `{sent}` would arrive as `{received}`"),
        None => Ok(bytes),
    }
}

/// A line for each step but the projections, of which a union adds some whenever it is made.
fn steps(plan: &dyn ExecutionPlan) -> Vec<String> {
    let text = displayable(plan).indent(true).to_string();
    text.lines().map(str::trim).filter(|line| !line.starts_with("ProjectionExec")).map(str::to_owned).collect()
}

/// DataFusion prints the whole of what it cannot encode.
fn without_dump(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::NotImplemented(_) => error,
        _ => not_impl_datafusion_err!("a step of its plan cannot be sent"),
    }
}

/// Nodes find a function by its name, so it must be the very one that they have.
fn require_standard(name: &str, is_standard: bool) -> Result<()> {
    match is_standard {
        true => Ok(()),
        false => not_impl_err!("executors do not have its function {name}(), or not with these settings"),
    }
}

/// The optimizer tells some aggregates that their input is in order. They give the same without knowing that.
fn is_standard_aggregate(function: &AggregateUDF) -> bool {
    let kind = |it: &AggregateUDF| (it.inner().as_ref() as &dyn Any).type_id();
    STANDARD.aggregate_functions().get(function.name()).is_some_and(|it| kind(it) == kind(function))
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(rest), [input]) = (bytes.strip_prefix(MARK), inputs) else {
            return self.0.try_decode(bytes, inputs, context, converter);
        };
        let other = || exec_datafusion_err!("this cluster runs Depot {RELEASE}, and its client another release");
        let json = rest.strip_prefix(RELEASE.as_bytes()).filter(|json| json.starts_with(b"{")).ok_or_else(other)?;
        let Step { task, pruning } = serde_json::from_slice(json).map_err(damaged)?;
        let pruning = (!pruning.is_empty()).then(|| {
            let node = PhysicalExprNode::decode(pruning.as_slice()).map_err(damaged)?;
            converter.proto_to_physical_expr(&node, &task.columns(), &PhysicalPlanDecodeContext::new(context, self))
        });
        Ok(Arc::new(TaskExec::new(Arc::unwrap_or_clone(task), input.clone(), pruning.transpose()?)?))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(step) = node.downcast_ref::<TaskExec>() else { return self.0.try_encode(node, bytes, converter) };
        let pruning = step.pruning.as_ref().map(|it| converter.physical_expr_to_proto(it, self)).transpose()?;
        let step = Step { task: step.task.clone(), pruning: pruning.map(|it| it.encode_to_vec()).unwrap_or_default() };
        bytes.extend([MARK, RELEASE.as_bytes()].concat());
        serde_json::to_writer(bytes, &step).map_err(damaged)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let function: Function = serde_json::from_slice(bytes).map_err(damaged)?;
        function.build(name, STANDARD.scalar_functions().get(name).cloned())
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        match Function::of(function)? {
            Some(own) => serde_json::to_writer(bytes, &own).map_err(damaged),
            None => {
                let own = STANDARD.scalar_functions().get(function.name());
                // These work only within the scan of a file.
                let is_placed = ["input_file_name", "file_row_index"].contains(&function.name());
                require_standard(function.name(), !is_placed && own.is_some_and(|it| **it == *function))
            }
        }
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        let found = str::from_utf8(bytes).ok().and_then(aggregate_named);
        found.ok_or_else(|| exec_datafusion_err!("there is no aggregate {name}"))
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        match name_of_aggregate(function) {
            // With any bytes, the name is not looked up among DataFusion's.
            Some(name) => bytes.extend(name.as_bytes()),
            None => require_standard(function.name(), is_standard_aggregate(function))?,
        }
        Ok(())
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        require_standard(
            function.name(),
            STANDARD.window_functions().get(function.name()).is_some_and(|it| **it == *function),
        )
    }
}
