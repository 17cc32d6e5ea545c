//! The parts of a group's state: what must be known of it to take rows in and out.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan, cast, lit, when};

use super::work::{named, project};
use crate::sql::corrections::sums::sum_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Key,
    Count,
    /// With the place of the part that counts its values. It is NULL while that is 0.
    Sum(usize),
    Min,
    Max,
}

#[derive(Debug)]
pub(super) struct Part {
    pub role: Role,
    expr: Expr,
    pub kind: DataType,
    /// Its column in [`Parts::extended`].
    pub column: usize,
}

/// How a column of the aggregate follows from the parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Part(usize),
    Average { sum: usize, count: usize },
}

#[derive(Debug)]
pub(super) struct Parts {
    aggregate: Aggregate,
    /// The keys, then the count of rows, then the rest.
    pub all: Vec<Part>,
    pub outcomes: Vec<Outcome>,
    /// Its result does not depend on the order of its rows.
    pub is_exact: bool,
}

fn call(function: Arc<AggregateUDF>, argument: Expr, filter: Option<Box<Expr>>) -> Expr {
    Expr::AggregateFunction(AggregateFunction::new_udf(function, vec![argument], false, filter, Vec::new(), None))
}

impl Part {
    /// Whether rows can be taken out of it. A sum of floats would keep their rounding, and NaN has no one order.
    pub fn is_reversible(&self) -> bool {
        !self.kind.is_floating() && !self.kind.is_nested()
    }
}

/// Makes each average of integers the quotient of an exact sum, so that it does not depend on how it was come by.
pub(super) fn with_exact_averages(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
    let parts = Parts::of(aggregate)?;
    let is_of_integers = |(outcome, field): (&Outcome, &Arc<datafusion::arrow::datatypes::Field>)| matches!(outcome, Outcome::Average { sum, .. } if parts.all[*sum].is_reversible() && field.data_type().is_floating());
    if !parts.outcomes.iter().zip(parts.schema().fields()).any(is_of_integers) {
        return Ok(Transformed::no(node));
    }
    let plan = parts.extended(parts.input().clone(), "_depot_exact_")?;
    let results = named(parts.results(&parts.values(&plan))?, parts.schema());
    project(plan, results).map(Transformed::yes)
}

impl Parts {
    pub fn of(aggregate: &Aggregate) -> Result<Self> {
        let mut parts = Self { aggregate: aggregate.clone(), all: Vec::new(), outcomes: Vec::new(), is_exact: true };
        for (column, key) in aggregate.group_expr.iter().enumerate() {
            if matches!(key, Expr::GroupingSet(_)) {
                return exec_err!("it has grouping sets");
            }
            let kind = aggregate.schema.field(column).data_type().clone();
            parts.all.push(Part { role: Role::Key, expr: key.clone(), kind, column });
            parts.outcomes.push(Outcome::Part(column));
        }
        parts.add(Role::Count, call(count_udaf(), lit(1_i64), None))?;
        for expr in &aggregate.aggr_expr {
            let outcome = parts.take_apart(expr.clone().unalias_nested().data)?;
            parts.outcomes.push(outcome);
        }
        Ok(parts)
    }

    pub fn keys(&self) -> &[Expr] {
        &self.aggregate.group_expr
    }

    pub fn input(&self) -> &LogicalPlan {
        &self.aggregate.input
    }

    pub fn schema(&self) -> &datafusion::common::DFSchema {
        &self.aggregate.schema
    }

    fn add(&mut self, role: Role, expr: Expr) -> Result<usize> {
        if let Some(place) = self.all.iter().position(|part| part.role != Role::Key && part.expr == expr) {
            return Ok(place);
        }
        let Aggregate { group_expr, aggr_expr, input, schema, .. } = &self.aggregate;
        let own =
            aggr_expr.iter().position(|it| it.clone().unalias_nested().data == expr).map(|it| group_expr.len() + it);
        let next = self.all.iter().map(|part| part.column + 1).fold(schema.fields().len(), usize::max);
        self.all.push(Part { role, kind: expr.get_type(input.schema())?, expr, column: own.unwrap_or(next) });
        Ok(self.all.len() - 1)
    }

    fn take_apart(&mut self, expr: Expr) -> Result<Outcome> {
        let Expr::AggregateFunction(AggregateFunction { func, params }) = &expr else {
            return exec_err!("it has an aggregate that cannot be refreshed");
        };
        let (name, input) = (func.name(), self.aggregate.input.schema().clone());
        let (false, [argument], "count" | "sum" | "avg" | "min" | "max") =
            (params.distinct, params.args.as_slice(), name)
        else {
            return exec_err!("it has the aggregate {name}({})", if params.distinct { "DISTINCT …" } else { "…" });
        };
        let kind = argument.get_type(&input)?;
        self.is_exact &= name == "count" || !kind.is_nested();
        let role = match name {
            "count" => Role::Count,
            "min" => Role::Min,
            "max" => Role::Max,
            _ if !kind.is_numeric() => return exec_err!("it has the aggregate {name}() of {kind}"),
            _ => {
                // An average of integers is planned as one of floats, whose sum could not be undone.
                let whole = match argument {
                    Expr::Cast(it) if name == "avg" && kind.is_floating() && it.expr.get_type(&input)?.is_integer() => {
                        Some(&*it.expr)
                    }
                    _ => None,
                };
                let counted = if argument.nullable(&input)? { whole.unwrap_or(argument).clone() } else { lit(1_i64) };
                let count = self.add(Role::Count, call(count_udaf(), counted, params.filter.clone()))?;
                if name == "sum" {
                    return self.add(Role::Sum(count), expr).map(Outcome::Part);
                }
                let summed = whole.map_or_else(|| argument.clone(), |it| cast(it.clone(), DataType::Decimal128(20, 0)));
                let function = sum_of(&summed.get_type(&input)?);
                let sum = self.add(Role::Sum(count), call(function, summed, params.filter.clone()))?;
                return Ok(Outcome::Average { sum, count });
            }
        };
        self.add(role, expr).map(Outcome::Part)
    }

    /// The columns in which a plan from [`Parts::extended`] has the parts.
    pub fn values(&self, extended: &LogicalPlan) -> Vec<Expr> {
        let all = super::columns(extended);
        self.all.iter().map(|part| all[part.column].clone()).collect()
    }

    /// The aggregate on another input, with a further column for each part that it lacks.
    pub fn extended(&self, input: LogicalPlan, prefix: &str) -> Result<LogicalPlan> {
        let more = self.all.iter().filter(|part| part.column >= self.aggregate.schema.fields().len());
        let more = more.map(|part| part.expr.clone().alias(format!("{prefix}{}", part.column)));
        let aggregates = self.aggregate.aggr_expr.iter().cloned().chain(more).collect();
        Ok(LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input), self.keys().to_vec(), aggregates)?))
    }

    /// The aggregate's own columns, from the values of the parts.
    pub fn results(&self, values: &[Expr]) -> Result<Vec<Expr>> {
        let result = |(outcome, field): (&Outcome, &Arc<datafusion::arrow::datatypes::Field>)| {
            let (sum, count, kind) = match *outcome {
                Outcome::Part(place) => return Ok(values[place].clone()),
                Outcome::Average { sum, count } => {
                    (values[sum].clone(), values[count].clone(), field.data_type().clone())
                }
            };
            let quotient = match kind.is_floating() {
                true => cast(sum, kind.clone()) / cast(count.clone(), kind.clone()),
                false => sum / cast(count.clone(), DataType::Decimal128(20, 0)),
            };
            when(count.gt(lit(0_i64)), cast(quotient, kind)).end()
        };
        self.outcomes.iter().zip(self.aggregate.schema.fields()).map(result).collect()
    }
}
