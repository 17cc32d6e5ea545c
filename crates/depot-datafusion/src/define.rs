//! Checking a query, and binding it to the datasets and columns that it reads.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::plan_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::optimizer::decorrelate_lateral_join::DecorrelateLateralJoin;
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::scalar_subquery_to_join::ScalarSubqueryToJoin;
use datafusion::optimizer::{Optimizer, OptimizerContext};
use depot_core::{At, BoundColumn, DatasetName, DatasetVersion, Definition, Input};

use crate::SqlEngine;
use crate::error::InLake;
use crate::ordered::{has_line_order, is_in_order};
use crate::scope::Scope;
use crate::sql::corrections::result_schema;
use crate::sql::parse::Parsed;
use crate::sql::plan::{Planner, Wanted};
use crate::table::{LakeTable, scanned};
use crate::unstored::{expected_schema, schema_of};
use crate::zip::Zip;

impl SqlEngine {
    /// Checks a query against the newest versions, and records what it reads.
    pub(crate) async fn define(&self, scope: &Arc<Scope>, source: &str) -> Result<Definition> {
        let (parsed, state) = (Parsed::query(source)?, self.state_at(scope.view.lake().now()));
        let (mut planner, mut found) = (Planner::new(&state), BTreeMap::new());
        for wanted in parsed.tables()? {
            let table = self.input(scope, &wanted, &mut found).await;
            planner.add(wanted.reference, table.map(|table| table as Arc<dyn TableProvider>));
        }
        let plan = planner.plan(&parsed)?;
        let (schema, zips) = (result_schema(&plan)?, zips(&plan)?);
        for zip in &zips {
            zip.check().await?;
        }
        refuse_unrunnable(&state.optimize(&plan)?)?;
        // A name that was looked up may turn out to be a CTE's or a function's.
        let (read, used) = (columns_read(&plan)?, columns_read(&without_unused_columns(&plan))?);
        let inputs = found.into_iter().filter_map(|(name, (version, table))| {
            let key = Arc::as_ptr(&table) as usize;
            let is_used = |index| used.get(&key).is_some_and(|used| used.contains(&index));
            let columns = table.schema.fields.iter().enumerate();
            let columns = columns.map(|(index, field)| BoundColumn::new(field.clone(), is_used(index)));
            read.contains_key(&key).then(|| Input::new(name, version.dataset.id, columns.collect()))
        });
        let mut definition = Definition::sql(source.trim(), inputs.collect(), schema);
        definition.volatile = calls(&plan, Volatility::Volatile)?;
        let traits = &mut definition.traits;
        (traits.timed, traits.positional, traits.ordered) =
            (calls(&plan, Volatility::Stable)? || planner.has_folded_time(), !zips.is_empty(), is_ordered(&plan)?);
        Ok(definition)
    }

    async fn input(
        &self,
        scope: &Arc<Scope>,
        wanted: &Wanted,
        found: &mut BTreeMap<DatasetName, (DatasetVersion, Arc<LakeTable>)>,
    ) -> Result<Arc<LakeTable>> {
        let selector = wanted.selector(self.state())?;
        if selector.at != At::Newest {
            return plan_err!(
                "a derived dataset follows the newest version of {}, so it cannot name another",
                selector.name
            );
        }
        if let Some((_, table)) = found.get(&selector.name) {
            return Ok(table.clone());
        }
        let version = scope.view.resolve(&selector).await.in_lake()?;
        let schema = match expected_schema(scope, &version).await? {
            Some(schema) => schema,
            None => schema_of(scope, &version).await?,
        };
        let table = Arc::new(LakeTable::fixed(scope.clone(), version.clone(), schema, false));
        found.insert(selector.name, (version, table.clone()));
        Ok(table)
    }
}

/// Only rules that go by the shape of the plan: folding `now()` would hide a column that matters later.
fn without_unused_columns(plan: &LogicalPlan) -> LogicalPlan {
    let optimizer = Optimizer::with_rules(vec![
        Arc::new(DecorrelatePredicateSubquery::new()),
        Arc::new(ScalarSubqueryToJoin::new()),
        Arc::new(DecorrelateLateralJoin::new()),
        Arc::new(OptimizeProjections::new()),
    ]);
    let context = OptimizerContext::new().without_query_execution_start_time();
    // Pruning overlooks a column that only a subquery which is still correlated refers to.
    let is_trusted = |pruned: &LogicalPlan| {
        any_expr(pruned, |it| matches!(it, Expr::OuterReferenceColumn(..))).is_ok_and(|found| !found)
    };
    optimizer.optimize(plan.clone(), &context, |_, _| {}).ok().filter(is_trusted).unwrap_or_else(|| plan.clone())
}

/// The columns that a plan scans, by the address of their table.
fn columns_read(plan: &LogicalPlan) -> Result<BTreeMap<usize, HashSet<usize>>> {
    let mut read = BTreeMap::<usize, HashSet<usize>>::new();
    plan.apply_with_subqueries(|node| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(TreeNodeRecursion::Continue) };
        let mut add = |table: &Arc<LakeTable>, columns: Vec<usize>| {
            read.entry(Arc::as_ptr(table) as usize).or_default().extend(columns);
        };
        if let Some(table) = scanned::<LakeTable>(scan) {
            add(&table, scan.projection.clone().unwrap_or_else(|| (0..table.schema.fields.len()).collect()));
        } else if let Some(zip) = scanned::<Zip>(scan) {
            zip.split(scan.projection.as_ref()).into_iter().for_each(|(table, columns)| add(table, columns));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(read)
}

fn zips(plan: &LogicalPlan) -> Result<Vec<Arc<Zip>>> {
    let mut zips = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            zips.extend(scanned::<Zip>(scan));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(zips)
}

fn calls(plan: &LogicalPlan, volatility: Volatility) -> Result<bool> {
    any_expr(plan, |it| matches!(it, Expr::ScalarFunction(call) if call.func.signature().volatility == volatility))
}

fn is_ordered(plan: &LogicalPlan) -> Result<bool> {
    let (mut node, mut is_outermost) = (plan, true);
    while matches!(
        node,
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::Limit(_) | LogicalPlan::SubqueryAlias(_)
    ) {
        is_outermost &= matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Limit(_));
        node = node.inputs()[0];
    }
    Ok(match node {
        LogicalPlan::TableScan(scan) => is_in_order(scan) && has_line_order(plan)?,
        LogicalPlan::Sort(_) => is_outermost,
        _ => false,
    })
}

/// Refuses an optimized plan that would fail whenever it was read.
fn refuse_unrunnable(plan: &LogicalPlan) -> Result<()> {
    if any_expr(plan, |it| matches!(it, Expr::Placeholder(_)))? {
        return plan_err!("a derived dataset cannot have parameters");
    }
    if any_expr(plan, |it| {
        matches!(it, Expr::Exists(_) | Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::OuterReferenceColumn(..))
    })? {
        return plan_err!("DataFusion cannot run a subquery in this place; write it as a join");
    }
    Ok(())
}

fn any_expr(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            found |= expr.exists(|it| Ok(test(it)))?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(found)
}
