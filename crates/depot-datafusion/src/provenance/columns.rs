//! Which columns of its inputs each column of a version is made from. The query is planned, and nothing is read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, TableScan};
use depot_core::{DatasetVersion, Edge, Language, Recipe, Schema, View};

use crate::error::InLake;
use crate::scope::Scope;
use crate::table::{LakeTable, scanned};
use crate::zip::Zip;

/// How a column of an input bears on a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Influence {
    /// Values are computed from it.
    Direct,
    /// It filters, joins, groups or sorts the rows.
    Indirect,
    /// A script is given it.
    Opaque,
}

impl fmt::Display for Influence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Says that a version depends on a column of an input.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ColumnEdge {
    /// The derived version.
    pub dataset: DatasetVersion,
    /// Absent where it bears on all columns alike.
    pub column: Option<String>,
    /// The version that it was computed from.
    pub input: DatasetVersion,
    /// As that version of the input names it. Absent for files, and for columns that are not known yet.
    pub input_column: Option<String>,
    /// How the input's column bears on the result.
    pub influence: Influence,
}

/// The places of inputs, and of columns in them.
type Sources = BTreeSet<(usize, usize)>;

/// The same edges, column by column.
pub async fn column_edges(view: &View, edges: &[Edge]) -> Result<Vec<ColumnEdge>> {
    let wanted: BTreeSet<_> = edges.iter().map(|edge| (edge.dataset.key(), edge.input.key())).collect();
    let (scope, mut seen, mut found) =
        (Arc::new(Scope::new(view.clone(), Arc::default())), BTreeSet::new(), Vec::new());
    for edge in edges.iter().filter(|edge| seen.insert(edge.dataset.key())).collect::<Vec<_>>() {
        found.extend(of_version(&scope, &view.recipe(&edge.dataset).await.in_lake()?).await?);
    }
    found.retain(|edge| wanted.contains(&(edge.dataset.key(), edge.input.key())));
    Ok(found)
}

async fn of_version(scope: &Arc<Scope>, recipe: &Recipe) -> Result<Vec<ColumnEdge>> {
    let (mut tables, mut names, mut edges) = (Vec::new(), BTreeMap::new(), Vec::new());
    for (index, (input, version)) in recipe.transformation.inputs.iter().zip(&recipe.inputs).enumerate() {
        let (bound, now) =
            (input.columns.iter().map(|it| it.field.clone()), scope.view.known_schema(version).await.in_lake()?);
        let (bound, now) = (Arc::new(Schema::new(bound.collect())), now.map(|schema| schema.shown()));
        for (place, field) in bound.fields.iter().enumerate() {
            names.insert((index, place), now.as_ref().and_then(|it| it.field(field.id)).unwrap_or(field).name.clone());
        }
        tables.push(Arc::new(LakeTable::fixed(scope.clone(), version.clone(), bound, false)));
    }
    let mut add = |column: Option<&String>, source: (usize, usize), influence| {
        let (dataset, input) = (recipe.version.clone(), recipe.inputs[source.0].clone());
        edges.push(ColumnEdge {
            dataset,
            column: column.cloned(),
            input,
            input_column: names.get(&source).cloned(),
            influence,
        });
    };
    if recipe.transformation.language != Language::Sql {
        for (index, table) in tables.iter().enumerate() {
            (0..table.schema.fields.len().max(1)).for_each(|place| add(None, (index, place), Influence::Opaque));
        }
        return Ok(edges);
    }
    let planned = scope.engine.plan_over(recipe, &tables)?;
    let mut tracer = Tracer { tables: &tables, indirect: Sources::new(), outer: Vec::new() };
    for (field, sources) in planned.schema.fields.iter().zip(tracer.plan(&planned.plan)?) {
        sources.into_iter().for_each(|source| add(Some(&field.name), source, Influence::Direct));
    }
    tracer.indirect.into_iter().for_each(|source| add(None, source, Influence::Indirect));
    Ok(edges)
}

/// The columns that an expression can name, and their sources.
#[derive(Clone, Default)]
struct Visible(Vec<(DFSchema, Vec<Sources>)>);

impl Visible {
    fn sources(&self, column: &Column) -> Option<&Sources> {
        self.0.iter().find_map(|(schema, sources)| sources.get(schema.maybe_index_of_column(column)?))
    }
}

struct Tracer<'a> {
    tables: &'a [Arc<LakeTable>],
    indirect: Sources,
    /// What the queries around a subquery see, outermost first.
    outer: Vec<Visible>,
}

impl Tracer<'_> {
    fn scan(&self, scan: &TableScan) -> Vec<Sources> {
        let (table, zip) = (scanned::<LakeTable>(scan), scanned::<Zip>(scan));
        let tables = table.iter().chain(zip.iter().flat_map(|zip| zip.split(None)).map(|(table, _)| table));
        let columns = |table: &Arc<LakeTable>| {
            let input = self.tables.iter().position(|it| Arc::ptr_eq(it, table));
            (0..table.schema.fields.len()).map(move |place| input.map(|input| (input, place)).into_iter().collect())
        };
        let all: Vec<Sources> = tables.flat_map(columns).collect();
        let places = scan.projection.clone().unwrap_or_else(|| (0..scan.projected_schema.fields().len()).collect());
        places.into_iter().map(|place| all.get(place).cloned().unwrap_or_default()).collect()
    }

    fn expr(&mut self, expr: &Expr, visible: &Visible) -> Result<Sources> {
        let mut found = Sources::new();
        expr.apply(|part| {
            let (subquery, gives_values) = match part {
                Expr::ScalarSubquery(subquery) => (Some(subquery), true),
                Expr::InSubquery(it) => (Some(&it.subquery), true),
                Expr::SetComparison(it) => (Some(&it.subquery), true),
                Expr::Exists(it) => (Some(&it.subquery), false),
                _ => (None, false),
            };
            match (part, subquery) {
                (Expr::Column(column), _) => found.extend(visible.sources(column).into_iter().flatten()),
                (Expr::OuterReferenceColumn(_, column), _) => {
                    found.extend(self.outer.iter().rev().find_map(|outer| outer.sources(column)).into_iter().flatten());
                }
                (_, Some(subquery)) => {
                    self.outer.push(visible.clone());
                    found.extend(self.plan(&subquery.subquery)?.into_iter().flatten().filter(|_| gives_values));
                    self.outer.pop();
                }
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(found)
    }

    fn each<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>, visible: &Visible) -> Result<Vec<Sources>> {
        exprs.into_iter().map(|expr| self.expr(expr, visible)).collect()
    }

    /// The sources of each column of a plan.
    fn plan(&mut self, plan: &LogicalPlan) -> Result<Vec<Sources>> {
        let mut visible = Visible::default();
        for input in plan.inputs() {
            // The right side of a lateral join sees the left.
            self.outer.push(visible.clone());
            visible.0.push((input.schema().as_ref().clone(), self.plan(input)?));
            self.outer.pop();
        }
        let (width, inputs) = (plan.schema().fields().len(), || visible.0.iter().map(|(_, sources)| sources));
        let first = || inputs().next().cloned().unwrap_or_default();
        let (mut columns, steering) = match plan {
            LogicalPlan::TableScan(scan) => (self.scan(scan), Vec::new()),
            LogicalPlan::Projection(it) => (self.each(&it.expr, &visible)?, Vec::new()),
            LogicalPlan::Window(it) => ([first(), self.each(&it.window_expr, &visible)?].concat(), Vec::new()),
            LogicalPlan::Aggregate(it) => {
                let (keys, values) = (
                    self.each(grouping_set_to_exprlist(&it.group_expr)?, &visible)?,
                    self.each(&it.aggr_expr, &visible)?,
                );
                let grouping_id = vec![Sources::new(); width.saturating_sub(keys.len() + values.len())];
                ([keys, grouping_id, values].concat(), it.group_expr.clone())
            }
            LogicalPlan::Distinct(Distinct::On(it)) => {
                let order = it.sort_expr.iter().flatten().map(|key| key.expr.clone());
                (self.each(&it.select_expr, &visible)?, it.on_expr.iter().cloned().chain(order).collect())
            }
            LogicalPlan::Join(_) => {
                let sources = |column: &Column| visible.sources(column).cloned().unwrap_or_default();
                (plan.schema().columns().iter().map(sources).collect(), plan.expressions())
            }
            LogicalPlan::Union(_) => (
                (0..width).map(|place| inputs().flat_map(|it| it.get(place)).flatten().copied().collect()).collect(),
                Vec::new(),
            ),
            LogicalPlan::Unnest(it) => {
                let given = first();
                (it.dependency_indices.iter().filter_map(|place| given.get(*place).cloned()).collect(), Vec::new())
            }
            LogicalPlan::Filter(_) | LogicalPlan::Sort(_) => (first(), plan.expressions()),
            LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Subquery(_)
            | LogicalPlan::Limit(_)
            | LogicalPlan::Distinct(_) => (first(), Vec::new()),
            // In a recursive query, any column may come to be made from any other.
            _ => (vec![inputs().flatten().flatten().copied().collect(); width], Vec::new()),
        };
        let steering = self.each(&steering, &visible)?;
        self.indirect.extend(steering.into_iter().flatten());
        columns.resize(width, Sources::new());
        Ok(columns)
    }
}
