//! A sum of integers that fails where DataFusion's would wrap around.
//!
//! It adds in 128 bits and checks only the total, so the outcome does not depend on the order of the rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, ReversedUDAF,
    Signature, WindowFunctionDefinition,
};

const WIDE: DataType = DataType::Decimal128(38, 0);

#[derive(Debug)]
pub(super) struct Sums;

impl FunctionRewrite for Sums {
    fn name(&self) -> &str {
        "sums"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let (function, arguments) = match &mut expr {
            Expr::AggregateFunction(it) => (&mut it.func, &it.params.args),
            Expr::WindowFunction(it) => match &mut it.fun {
                WindowFunctionDefinition::AggregateUDF(function) => (function, &it.params.args),
                WindowFunctionDefinition::WindowUDF(_) => return Ok(Transformed::no(expr)),
            },
            _ => return Ok(Transformed::no(expr)),
        };
        let is_whole = |it: &Expr| matches!(it.get_type(schema), Ok(DataType::Int64 | DataType::UInt64));
        if !function.inner().is::<Sum>() || !arguments.iter().all(is_whole) {
            return Ok(Transformed::no(expr));
        }
        *function = CheckedSum::function();
        Ok(Transformed::yes(expr))
    }
}

/// DataFusion's sum of decimals does the adding.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct CheckedSum(Arc<AggregateUDF>);

impl CheckedSum {
    pub fn function() -> Arc<AggregateUDF> {
        Arc::new(Self(sum_udaf()).into())
    }
}

fn wide_field() -> FieldRef {
    Field::new("sum", WIDE, true).into()
}

/// The arguments for the sum of decimals, and the type of the result.
fn widened(arguments: AccumulatorArgs<'_>) -> (AccumulatorArgs<'_>, DataType) {
    let kind = arguments.return_type().clone();
    (AccumulatorArgs { return_field: wide_field(), ..arguments }, kind)
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn state_fields(&self, arguments: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        self.0.state_fields(StateFieldsArgs { return_field: wide_field(), ..arguments })
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let (arguments, kind) = widened(arguments);
        Ok(Box::new(Checked { wide: self.0.accumulator(arguments)?, kind }))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            return not_impl_err!("sum(DISTINCT …) over a window that does not start at UNBOUNDED PRECEDING");
        }
        let (arguments, kind) = widened(arguments);
        Ok(Box::new(Checked { wide: self.0.create_sliding_accumulator(arguments)?, kind }))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs<'_>) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        let (arguments, kind) = widened(arguments);
        Ok(Box::new(Checked { wide: self.0.create_groups_accumulator(arguments)?, kind }))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

#[derive(Debug)]
struct Checked<A> {
    wide: A,
    kind: DataType,
}

impl<A> Checked<A> {
    fn widen(&self, values: &[ArrayRef]) -> [ArrayRef; 1] {
        let wide: Decimal128Array = match self.kind {
            DataType::UInt64 => values[0].as_primitive::<UInt64Type>().unary(i128::from),
            _ => values[0].as_primitive::<Int64Type>().unary(i128::from),
        };
        [Arc::new(wide.with_data_type(WIDE))]
    }

    fn narrow(&self, totals: &ArrayRef) -> Result<ArrayRef> {
        match self.kind {
            DataType::UInt64 => narrow::<UInt64Type>(totals),
            _ => narrow::<Int64Type>(totals),
        }
    }
}

fn narrow<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(totals: &ArrayRef) -> Result<ArrayRef> {
    let narrowed = totals.as_primitive::<Decimal128Type>().try_unary::<_, T, _>(fit)?;
    Ok(Arc::new(narrowed))
}

fn fit<N: TryFrom<i128>>(total: i128) -> Result<N> {
    N::try_from(total)
        .map_err(|_| exec_datafusion_err!("the sum {total} overflows 64 bits; cast its argument to DECIMAL(38, 0)"))
}

impl Accumulator for Checked<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.update_batch(&self.widen(values))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.retract_batch(&self.widen(values))
    }

    fn supports_retract_batch(&self) -> bool {
        self.wide.supports_retract_batch()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.wide.merge_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.wide.state()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let total = if let ScalarValue::Decimal128(total, ..) = self.wide.evaluate()? { total } else { None };
        Ok(match self.kind {
            DataType::UInt64 => ScalarValue::UInt64(total.map(fit).transpose()?),
            _ => ScalarValue::Int64(total.map(fit).transpose()?),
        })
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.wide.size()
    }
}

impl GroupsAccumulator for Checked<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.wide.update_batch(&self.widen(values), groups, filter, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.wide.merge_batch(states, groups, count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.wide.state(emit)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.wide.convert_to_state(&self.widen(values), filter)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let totals = self.wide.evaluate(emit)?;
        self.narrow(&totals)
    }

    fn size(&self) -> usize {
        self.wide.size()
    }
}
