//! Plans that give the same rows when Ballista cuts them into stages, and each stage into tasks.
//!
//! A task sees some partitions only. Ballista also changes joins by their statistics, and plans the requirements of
//! some stages again, knowing no order of their inputs. The rules here leave it nothing to get wrong.

use std::sync::Arc;

use ballista_core::config::{
    BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE,
    BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK,
};
use ballista_core::optimizer::with_ballista_optimizer_rules;
use ballista_core::serde::protobuf::KeyValuePair;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use depot_datafusion::remote::{Task, TaskExec};

use crate::codec::MOST_MESSAGE_BYTES;

type Plan = Arc<dyn ExecutionPlan>;

/// A side of a join with files of fewer bytes is sent to every task, and the other side is not shuffled.
const BROADCAST_BYTES: usize = 10 << 20;

pub(crate) fn planning_state(state: &SessionState, partitions: usize) -> SessionState {
    let mut config = state.config().clone().with_target_partitions(partitions).with_round_robin_repartition(false);
    let optimizer = &mut config.options_mut().optimizer;
    // These pass values from step to step through one process's memory.
    optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    optimizer.enable_piecewise_merge_join = false;
    optimizer.hash_join_single_partition_threshold = BROADCAST_BYTES;
    let mut rules = state.physical_optimizers().to_vec();
    let selection = rules.iter().position(|rule| rule.name() == "join_selection");
    rules.insert(selection.map_or(0, |place| place + 1), Arc::new(ShuffleOuterJoins));
    SessionStateBuilder::new_from_existing(state.clone())
        .with_config(config.with_create_default_catalog_and_schema(false))
        .with_optimizer_rules(with_ballista_optimizer_rules(state.optimizers()))
        .with_physical_optimizer_rules(rules)
        .build()
}

/// DataFusion's own settings, and no others that a context may have been given.
pub(crate) fn settings(config: &SessionConfig) -> Vec<KeyValuePair> {
    let own = config.options().entries().into_iter().filter(|it| it.key.starts_with("datafusion."));
    let ballista = [
        // Only what `Task::SendToAll` is above has fewer than two bytes, so Ballista keeps to the joins that it is given.
        (BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, 2),
        (BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, MOST_MESSAGE_BYTES),
        (BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1),
    ];
    let ballista = ballista.map(|(key, value)| (key.to_owned(), Some(value.to_string())));
    own.map(|it| (it.key, it.value)).chain(ballista).map(|(key, value)| KeyValuePair { key, value }).collect()
}

/// Whether a task can join its part of the right side with all of the left, and not ask what other tasks matched.
fn can_share_left(kind: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark)
}

/// Has both sides of the other hash joins shuffled, while the steps above can still be planned for that.
#[derive(Debug)]
struct ShuffleOuterJoins;

impl PhysicalOptimizerRule for ShuffleOuterJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let shuffle = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if !can_share_left(*join.join_type()) && !join.null_aware => {
                join.builder().with_partition_mode(PartitionMode::Partitioned).build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_up(shuffle)?.data)
    }

    fn name(&self) -> &str {
        "shuffle_outer_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// An error says why the plan has to run in one process.
pub(crate) fn fit(plan: Plan) -> Result<Plan> {
    TaskExec::above(Task::Send, fitted(plan, false)?)
}

/// Ends a stage, and reads all that it made as one partition.
fn gathered(plan: Plan, task: Task) -> Result<Plan> {
    let plan = match plan.downcast_ref::<CoalescePartitionsExec>().filter(|it| it.fetch().is_none()) {
        Some(coalesce) => coalesce.input().clone(),
        None => plan,
    };
    Ok(Arc::new(CoalescePartitionsExec::new(TaskExec::above(task, fitted(plan, true)?)?)))
}

/// The same rows, in the same order if they have one, whatever order their stage's input is known to have.
fn in_order_of(original: &Plan, plan: Plan) -> Plan {
    match original.output_ordering() {
        Some(order) => Arc::new(SortExec::new(order.clone(), plan).with_preserve_partitioning(true)),
        None => plan,
    }
}

/// `is_replanned` says that Ballista may plan the requirements of this step's stage again.
fn fitted(plan: Plan, is_replanned: bool) -> Result<Plan> {
    let children: Vec<Plan> = plan.children().into_iter().cloned().collect();
    let below = |child: &Plan| fitted(child.clone(), is_replanned);
    let children = match children.as_slice() {
        _ if plan.is::<RecursiveQueryExec>() => return not_impl_err!("it is recursive"),
        _ if let Some(what) = lost_of_windows(&plan) => return not_impl_err!("it has {what}"),
        [] => return leaf(plan),
        // Ballista drops the limit of this step where it is the left side of a join.
        [input] if plan.is::<CoalescePartitionsExec>() => {
            let all = gathered(input.clone(), Task::Send)?;
            return Ok(if plan.fetch().is_some() { Arc::new(GlobalLimitExec::new(all, 0, plan.fetch())) } else { all });
        }
        [input] if let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>() => {
            if is_replanned {
                let sort = SortExec::new(merge.expr().clone(), gathered(input.clone(), Task::Send)?);
                return Ok(Arc::new(sort.with_fetch(merge.fetch())));
            }
            vec![TaskExec::above(Task::Send, fitted(input.clone(), false)?)?]
        }
        [input] if let Some(shuffle) = plan.downcast_ref::<RepartitionExec>() => {
            let partitioning @ Partitioning::Hash(..) = shuffle.partitioning().clone() else {
                return not_impl_err!("it deals out rows by other means than their keys");
            };
            return Ok(in_order_of(
                &plan,
                Arc::new(RepartitionExec::try_new(fitted(input.clone(), true)?, partitioning)?),
            ));
        }
        // The left side is computed once, in a stage of its own, so that every task has the same rows of it.
        [left, right] if let Some(kind) = kind_that_collects_left(&plan) => {
            let right = match can_share_left(kind) {
                true => below(right)?,
                false => TaskExec::above(Task::SendAsOne, gathered(right.clone(), Task::Send)?)?,
            };
            vec![gathered(left.clone(), Task::SendToAll)?, right]
        }
        children => children.iter().map(below).collect::<Result<_>>()?,
    };
    replace_children_if_necessary(plan, children)
}

/// What DataFusion would not encode of a step's windows. Only their text tells.
fn lost_of_windows(plan: &Plan) -> Option<&'static str> {
    let lost = [
        // It computes one backwards to save a sort.
        ("is_reversed: true", "windows in opposite orders"),
        ("ignore_nulls: true", "a window with IGNORE NULLS"),
        ("filter: Some(", "a window with FILTER"),
    ];
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    let windows = bounded.or(plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr));
    let text = format!("{:?}", windows?);
    lost.into_iter().find(|(sign, _)| text.contains(sign)).map(|(_, what)| what)
}

fn kind_that_collects_left(plan: &Plan) -> Option<JoinType> {
    let hash = plan.downcast_ref::<HashJoinExec>().filter(|it| *it.partition_mode() == PartitionMode::CollectLeft);
    let loops = plan.downcast_ref::<NestedLoopJoinExec>().map(|it| *it.join_type());
    hash.map(|it| *it.join_type()).or(loops).or(plan.is::<CrossJoinExec>().then_some(JoinType::Inner))
}

fn leaf(plan: Plan) -> Result<Plan> {
    if plan.is::<EmptyExec>() || plan.is::<PlaceholderRowExec>() || plan.is::<LazyMemoryExec>() {
        return Ok(plan);
    }
    if !plan.downcast_ref::<DataSourceExec>().is_some_and(|it| it.data_source().is::<MemorySourceConfig>()) {
        return not_impl_err!("it reads a raw dataset, changes, an unstored version or a table from outside the lake");
    }
    // Ballista drops the limit of a table in memory when it splits that.
    Ok(plan.fetch().into_iter().fold(plan, |plan, fetch| Arc::new(LocalLimitExec::new(plan, fetch))))
}
