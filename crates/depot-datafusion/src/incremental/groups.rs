//! Refreshing a plan that ends in an aggregate, from the state that is stored with each of its rows.
//!
//! A group is computed again from its inputs only where its state will not do: it has lost its minimum, its maximum
//! or a float, or `HAVING` may have kept it from being stored.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, Schema as ArrowSchema};
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, max, min, sum};
use datafusion::logical_expr::{Aggregate, Expr, ExprFunctionExt, LogicalPlan, cast, lit, when};
use depot_core::{FieldId, Schema, Snapshot, Type};

use super::aggregates::{Outcome, Part, Parts, Role};
use super::change::numbered;
use super::columns;
use super::keys::Keys;
use super::work::{Work, all_of, filter, held, named, on, project};
use crate::sql::corrections::sums::sum_of;
use crate::sql::plan::rename;

const PREFIX: &str = "_depot_state_";

/// Where a row that is being merged comes from.
const STORED: i8 = 0;
const ADDED: i8 = 1;
const REMOVED: i8 = -1;

pub(super) struct Groups {
    /// The steps above the aggregate, from the lowest.
    top: Vec<LogicalPlan>,
    parts: Parts,
    /// The query's columns, and then the parts that are not among them.
    stored: Schema,
    /// For each part, its column there.
    places: Vec<usize>,
    /// The parts that have columns of their own.
    hidden: Vec<usize>,
}

impl Groups {
    /// `None` if the plan does not end in an aggregate, or its state has a type that cannot be stored.
    pub fn at_top(plan: &LogicalPlan, shown: &Schema) -> Result<Option<Self>> {
        let (mut top, mut node) = (Vec::new(), plan);
        while matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)) {
            top.insert(0, node.clone());
            node = node.inputs()[0];
        }
        let LogicalPlan::Aggregate(aggregate) = node else { return Ok(None) };
        let parts = Parts::of(aggregate)?;
        let mut outcomes: Vec<Option<Outcome>> = parts.outcomes.iter().copied().map(Some).collect();
        for step in &top {
            let LogicalPlan::Projection(projection) = step else { continue };
            let outcome = |expr: &Expr| {
                outcomes[projection.input.schema().maybe_index_of_column(expr.clone().unalias().try_as_col()?)?]
            };
            outcomes = projection.expr.iter().map(outcome).collect();
        }
        let (mut stored, mut places, mut hidden) = (shown.clone(), Vec::new(), Vec::new());
        for (index, part) in parts.all.iter().enumerate() {
            if let Some(place) = outcomes.iter().position(|it| *it == Some(Outcome::Part(index))) {
                places.push(place);
                continue;
            }
            let column = ArrowSchema::new(vec![ArrowField::new("state", part.kind.clone(), true)]);
            let field = Schema::from_arrow(&column).ok().and_then(|mut it| it.fields.pop());
            let Some(mut field) = field.filter(|it| !it.kind.is_nested()) else { return Ok(None) };
            (field.id, field.name) = (FieldId(FieldId::FIRST_STATE.0 + index as i32), format!("{PREFIX}{index}"));
            if part.kind == DataType::FixedSizeBinary(16) {
                field.kind = Type::Uuid;
            }
            places.push(stored.fields.len());
            hidden.push(index);
            stored.fields.push(field);
        }
        Ok(Some(Self { top, parts, stored, places, hidden }))
    }

    pub fn input(&self) -> &LogicalPlan {
        self.parts.input()
    }

    pub fn stored(&self) -> &Schema {
        &self.stored
    }

    /// The rows to store, from a plan that gives the aggregate's `results` and the `values` of the parts.
    fn finish(&self, plan: LogicalPlan, results: Vec<Expr>, values: &[Expr]) -> Result<LogicalPlan> {
        let state = self.hidden.iter().map(|index| values[*index].clone().alias(format!("{PREFIX}{index}")));
        let mut plan = project(plan, named(results, self.parts.schema()).into_iter().chain(state).collect())?;
        for step in &self.top {
            plan = match step {
                LogicalPlan::Projection(projection) => {
                    let state = columns(&plan).split_off(plan.schema().fields().len() - self.hidden.len());
                    project(plan, [projection.expr.clone(), state].concat())?
                }
                _ => on(step, [plan])?,
            };
        }
        rename(plan, |place, _| self.stored.fields[place].name.clone())
    }

    /// The aggregate of these rows, and the columns in which it has its parts.
    fn aggregate(&self, input: LogicalPlan) -> Result<(LogicalPlan, Vec<Expr>)> {
        let plan = self.parts.extended(input, "_depot_part_")?;
        let values = self.parts.values(&plan);
        Ok((plan, values))
    }

    fn computed(&self, input: LogicalPlan) -> Result<LogicalPlan> {
        let (plan, values) = self.aggregate(input)?;
        let results = columns(&plan);
        self.finish(plan, results, &values)
    }

    pub fn in_full(&self) -> Result<LogicalPlan> {
        self.computed(self.input().clone())
    }

    /// The stored columns, with the ids that the base has for them. A plan numbers its own from 1.
    fn as_in(&self, base: &Snapshot) -> Result<Schema> {
        let (shown, state) = self.stored.fields.split_at(self.stored.fields.len() - self.hidden.len());
        if !shown.iter().map(|it| &it.name).eq(base.schema().fields.iter().map(|it| &it.name)) {
            return exec_err!("its columns are not those of {}", base.version());
        }
        Ok(Schema::new([&base.schema().fields, state].concat()))
    }

    /// The parts, as a plan over stored rows has them.
    fn stored_parts(&self, plan: &LogicalPlan) -> Vec<Expr> {
        let all = columns(plan);
        let value = |(part, place): (&Part, &usize)| match &part.kind {
            DataType::Null => lit(ScalarValue::Null),
            kind => cast(all[*place].clone(), kind.clone()),
        };
        self.parts.all.iter().zip(&self.places).map(value).collect()
    }

    /// Plans for the stored rows that go, and for those that come.
    pub async fn refresh(&self, work: &Work, base: &Snapshot) -> Result<(Vec<LogicalPlan>, Vec<LogicalPlan>)> {
        let (keys, mut changes) = (self.parts.keys().len(), Vec::new());
        for (rows, origin) in work.change(self.input()).await?.sides().into_iter().zip([ADDED, REMOVED]) {
            let Some((plan, values)) = rows.map(|rows| self.aggregate(rows)).transpose()? else { continue };
            changes.push(work.hold(&project(plan, numbered(values.into_iter().chain([lit(origin)])))?).await?);
        }
        let Some(schema) = changes.iter().find(|it| it.num_rows() > 0).map(RecordBatch::schema) else {
            return Ok(Default::default());
        };
        let (changes, stored) = (concat_batches(&schema, &changes)?, work.scan(base, &self.as_in(base)?)?);
        let is_touched = Keys::of(&changes.columns()[..keys])?.condition(&self.stored_parts(&stored));
        let old = held(work.hold(&filter(stored, is_touched)?).await?)?;
        let old_parts = project(old.clone(), numbered(self.stored_parts(&old).into_iter().chain([lit(STORED)])))?;
        let shape = old_parts.schema().clone();
        let Some(rows) = all_of(vec![old_parts, held(changes)?], &shape)? else { return Ok(Default::default()) };

        let (mut merged, mut added) = (work.hold(&self.merge(rows)?).await?, Vec::new());
        let doubtful = filter_record_batch(&merged, merged.column(self.parts.all.len()).as_boolean())?;
        if doubtful.num_rows() > 0 {
            let doubtful = Keys::of(&doubtful.columns()[..keys])?;
            merged = filter_record_batch(&merged, &doubtful.excludes(merged.columns(), merged.num_rows()))?;
            let input = work.over(self.input(), |it| &it.after)?;
            added.push(self.computed(filter(input, doubtful.condition(self.parts.keys()))?)?);
        }
        let merged = held(merged)?;
        let values = columns(&merged);
        // With no keys, there is one row even for no input.
        let has_rows = (keys > 0).then(|| values[keys].clone().gt(lit(0_i64)));
        added.push(self.finish(filter(merged, has_rows)?, self.parts.results(&values)?, &values)?);
        Ok((vec![old], added))
    }

    /// From rows of parts and their origin, the parts of each group, and whether it must be computed again instead.
    fn merge(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let (given, keys, parts) = (columns(&rows), self.parts.keys().len(), &self.parts.all);
        let origin = &given[parts.len()];
        let mut aggregates = vec![count(lit(1_i64)).filter(origin.clone().eq(lit(STORED))).build()?];
        for (part, value) in parts.iter().zip(&given).skip(keys) {
            let total = match part.role {
                Role::Min => min(value.clone()),
                Role::Max => max(value.clone()),
                // Only the outcome has to fit, and the cast back fails if it does not.
                Role::Sum(_) if part.kind.is_integer() => sum(cast(value.clone(), DataType::Decimal128(20, 0))),
                _ => sum_of(&part.kind).call(vec![value.clone()]),
            };
            for side in [origin.clone().not_eq(lit(REMOVED)), origin.clone().eq(lit(REMOVED))] {
                aggregates.push(total.clone().filter(side).build()?);
            }
        }
        let aggregates = aggregates.into_iter().enumerate().map(|(place, it)| it.alias(format!("a{place}"))).collect();
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(rows), given[..keys].to_vec(), aggregates)?);

        let totals = columns(&plan);
        let (mut values, mut is_stale) = (totals[..keys].to_vec(), lit(false));
        for (part, [kept, gone]) in parts[keys..].iter().zip(totals[keys + 1..].as_chunks().0.iter().cloned()) {
            let net = when(gone.clone().is_null(), kept.clone()).otherwise(kept.clone() - gone.clone())?;
            let value = match part.role {
                Role::Min | Role::Max => kept.clone(),
                Role::Sum(count) => when(values[count].clone().gt(lit(0_i64)), net).end()?,
                _ => net,
            };
            is_stale = is_stale.or(match part.role {
                _ if !part.is_reversible() => gone.is_not_null(),
                Role::Min => gone.lt_eq(kept).is_true(),
                Role::Max => gone.gt_eq(kept).is_true(),
                _ => lit(false),
            });
            values.push(cast(value, part.kind.clone()));
        }
        let has_having = self.top.iter().any(|step| matches!(step, LogicalPlan::Filter(_)));
        let is_unknown = lit(has_having).and(totals[keys].clone().eq(lit(0_i64)));
        let remains = lit(keys == 0).or(values[keys].clone().gt(lit(0_i64)));
        project(plan, numbered(values.into_iter().chain([is_unknown.or(is_stale.and(remains)).is_true()])))
    }
}
