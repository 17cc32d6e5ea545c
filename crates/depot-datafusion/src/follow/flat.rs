//! A version as one query over what it is computed from, and that query on only the rows that a commit has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, JoinType, LogicalPlan, TableType, lit};
use datafusion::physical_plan::ExecutionPlan;
use depot_core::{DatasetId, DatasetVersion, Snapshot, TransformationId};

use crate::inline::{Reach, inline, is_row_wise, tables_of};
use crate::scope::Scope;
use crate::table::{LakeTable, scanned};
use crate::unstored::schema_of;

#[derive(Debug)]
pub(super) struct Flat {
    pub plan: LogicalPlan,
    /// What it scans.
    pub leaves: BTreeMap<DatasetId, DatasetVersion>,
    /// The transformations in it and of its leaves.
    pub definitions: BTreeSet<TransformationId>,
    /// The version is more than one leaf, and reads each in one version.
    pub is_open: bool,
}

/// Rows to read in the place of some leaves.
pub(super) type Rows = BTreeMap<DatasetId, Snapshot>;

impl Flat {
    pub async fn of(scope: &Arc<Scope>, version: &DatasetVersion) -> Result<Self> {
        let whole = LakeTable::fixed(scope.clone(), version.clone(), schema_of(scope, version).await?, false).plan()?;
        let inlined = inline(scope.engine.state(), &whole, Reach::RowWise).await?;
        let mut is_open = inlined.is_some();
        let (plan, mut definitions) = inlined.map_or((whole, BTreeSet::new()), |it| (it.plan, it.parts));
        let mut leaves = BTreeMap::new();
        for (_, leaf) in tables_of(&plan)?.0.iter().filter_map(|table| table.version()) {
            definitions.extend(leaf.version.transformation);
            is_open &= leaves.insert(leaf.dataset.id, leaf.clone()).is_none_or(|other| other.key() == leaf.key());
        }
        Ok(Self { plan, leaves, definitions, is_open })
    }

    /// Whether each of its rows belongs to the commit that brought a row of a source.
    pub fn passes_rows_on(&self) -> Result<bool> {
        let is_source = |leaf: &DatasetVersion| leaf.version.transformation.is_none();
        Ok(self.is_open && self.leaves.values().all(is_source) && is_row_wise(&self.plan)?)
    }
}

/// The leaves whose rows a plan passes on, as opposed to those that it looks values up in. One for each scan.
pub(super) fn drivers(plan: &LogicalPlan) -> Vec<DatasetId> {
    use JoinType::{Full, Right, RightAnti, RightSemi};
    let mut all: Vec<_> = match plan {
        LogicalPlan::TableScan(scan) => {
            scanned::<LakeTable>(scan).and_then(|it| Some(it.version()?.1.dataset.id)).into_iter().collect()
        }
        LogicalPlan::Join(join) if matches!(join.join_type, Right | RightAnti | RightSemi) => drivers(&join.right),
        LogicalPlan::Join(join) if join.join_type != Full => drivers(&join.left),
        other => other.inputs().into_iter().flat_map(drivers).collect(),
    };
    all.sort();
    all
}

fn reads(plan: &LogicalPlan, changed: &BTreeSet<DatasetId>) -> Result<bool> {
    Ok(tables_of(plan)?.0.iter().filter_map(|table| table.version()).any(|(_, it)| changed.contains(&it.dataset.id)))
}

/// Whether what the `changed` leaves gain or lose gives, by itself, what the plan gains or loses.
pub(super) fn is_linear(plan: &LogicalPlan, changed: &BTreeSet<DatasetId>) -> Result<bool> {
    use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
    if !reads(plan, changed)? {
        return Ok(true);
    }
    let mut is_so = match plan {
        LogicalPlan::Join(join) => match (reads(&join.left, changed)?, reads(&join.right, changed)?) {
            (true, false) => matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti),
            (false, true) => matches!(join.join_type, Inner | Right | RightSemi | RightAnti),
            _ => false,
        },
        LogicalPlan::TableScan(_) | LogicalPlan::Union(_) | LogicalPlan::Unnest(_) => true,
        other => matches!(other, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)),
    };
    plan.apply_subqueries(|subquery| {
        is_so &= !reads(subquery, changed)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    plan.inputs().into_iter().try_fold(is_so, |is_so, input| Ok(is_so && is_linear(input, changed)?))
}

/// What a plan makes of these rows alone. It must be linear in their leaves.
pub(super) fn of_rows(plan: &LogicalPlan, rows: &Rows) -> Result<LogicalPlan> {
    let changed = rows.keys().copied().collect();
    let silence = |input: LogicalPlan| match reads(&input, &changed)? {
        true => Ok(Transformed::no(input)),
        false => Ok(Transformed::yes(LogicalPlan::Filter(Filter::try_new(lit(false), Arc::new(input))?))),
    };
    let narrow = |node: LogicalPlan| match node {
        _ if !reads(&node, &changed)? => Ok(Transformed::new(node, false, TreeNodeRecursion::Jump)),
        LogicalPlan::Union(_) => node.map_children(silence),
        _ => Ok(Transformed::no(node)),
    };
    in_order(plan.clone().transform_down(narrow)?.data, rows)
}

/// The plan, reading these rows for their leaves, in the order in which they were stored.
pub(super) fn in_order(plan: LogicalPlan, rows: &Rows) -> Result<LogicalPlan> {
    let swap = |node: LogicalPlan| match node {
        LogicalPlan::TableScan(mut scan)
            if let Some(table) = scanned::<LakeTable>(&scan)
                && let Some(rows) = table.version().and_then(|(_, version)| rows.get(&version.dataset.id)) =>
        {
            scan.source = provider_as_source(Arc::new(InOrder(table.clone(), rows.clone())));
            Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(swap)?.data)
}

#[derive(Debug)]
struct InOrder(Arc<LakeTable>, Snapshot);

impl TableProvider for InOrder {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward!(InOrder: scan);
}

impl InOrder {
    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        crate::ordered::scan(self.1.clone(), &self.0.schema, projection, None)
    }
}
