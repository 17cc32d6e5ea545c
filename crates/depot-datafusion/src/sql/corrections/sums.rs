//! Sums that fail, and averages that stay right, where DataFusion's total would wrap around.
//!
//! They add in twice the bits and check only the result, so the outcome does not depend on the order of the rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array, Decimal256Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Field, FieldRef, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, UInt64Type, i256,
};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, exec_err, internal_err, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::average::{Avg, avg_udaf};
use datafusion::functions_aggregate::sum::{Sum, sum_udaf};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, ReversedUDAF,
    Signature, WindowFunctionDefinition,
};

/// It takes over 10^13 decimals of this many digits to wrap around, so their sum is left as it is.
const SAFE_DIGITS: u8 = 25;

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
        let Some(wide) = arguments.first().and_then(|it| widened(function, &it.get_type(schema).ok()?)) else {
            return Ok(Transformed::no(expr));
        };
        *function = wide;
        Ok(Transformed::yes(expr))
    }
}

/// The sum of values of this type, for a plan that is not made from SQL.
pub(crate) fn sum_of(kind: &DataType) -> Arc<AggregateUDF> {
    widened(&sum_udaf(), kind).unwrap_or_else(sum_udaf)
}

/// `None` unless the function can wrap around on values of this type.
fn widened(function: &Arc<AggregateUDF>, kind: &DataType) -> Option<Arc<AggregateUDF>> {
    let is_sum = function.inner().is::<Sum>();
    let can_wrap = match kind {
        DataType::Int64 | DataType::UInt64 | DataType::Interval(IntervalUnit::MonthDayNano) => is_sum,
        DataType::Decimal128(digits, _) => is_sum && *digits > SAFE_DIGITS,
        DataType::Duration(_) => is_sum || function.inner().is::<Avg>(),
        _ => false,
    };
    can_wrap.then(|| Arc::new(Widened(function.clone()).into()))
}

/// DataFusion's `sum` or `avg`, which is given its argument as a wider decimal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Widened(Arc<AggregateUDF>);

impl Widened {
    pub fn named(name: &str) -> Option<Arc<AggregateUDF>> {
        [sum_udaf(), avg_udaf()].into_iter().find(|it| it.name() == name).map(|it| Arc::new(Self(it).into()))
    }

    /// The wide argument and the wide result, for a result of this type.
    fn fields(&self, kind: &DataType) -> Result<([FieldRef; 1], FieldRef)> {
        let field = |kind| Arc::new(Field::new(self.name(), kind, true));
        Ok(([field(wide(kind))], field(self.0.return_type(&[wide(kind)])?)))
    }

    fn checked<A>(
        &self,
        arguments: AccumulatorArgs<'_>,
        make: fn(&AggregateUDF, AccumulatorArgs<'_>) -> Result<A>,
    ) -> Result<Box<Checked<A>>> {
        let kind = arguments.return_type().clone();
        let (inputs, return_field) = self.fields(&kind)?;
        let wide = make(&self.0, AccumulatorArgs { return_field, expr_fields: &inputs, ..arguments })?;
        Ok(Box::new(Checked { wide, kind }))
    }
}

fn wide(kind: &DataType) -> DataType {
    match kind {
        DataType::Decimal128(digits, scale) => DataType::Decimal256(*digits, *scale),
        DataType::Interval(_) => DataType::Decimal256(Decimal256Type::MAX_PRECISION, 0),
        _ => DataType::Decimal128(20, 0),
    }
}

impl AggregateUDFImpl for Widened {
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
        let (inputs, return_field) = self.fields(arguments.return_type())?;
        self.0.state_fields(StateFieldsArgs { return_field, input_fields: &inputs, ..arguments })
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(self.checked(arguments, AggregateUDF::accumulator)?)
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if arguments.is_distinct {
            let name = self.name();
            return not_impl_err!("{name}(DISTINCT …) over a window that does not start at UNBOUNDED PRECEDING");
        }
        Ok(self.checked(arguments, AggregateUDF::create_sliding_accumulator)?)
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs<'_>) -> bool {
        self.0.groups_accumulator_supported(arguments)
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(self.checked(arguments, AggregateUDF::create_groups_accumulator)?)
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
    /// The type of the result.
    kind: DataType,
}

impl<A> Checked<A> {
    fn widen(&self, values: &[ArrayRef]) -> Result<[ArrayRef; 1]> {
        let whole: Decimal128Array = match self.kind {
            DataType::Decimal128(..) => {
                let values: Decimal256Array = values[0].as_primitive::<Decimal128Type>().unary(i256::from_i128);
                return Ok([Arc::new(values.with_data_type(wide(&self.kind)))]);
            }
            DataType::Interval(_) => {
                let values: Decimal256Array = values[0].as_primitive::<IntervalMonthDayNanoType>().unary(pack);
                return Ok([Arc::new(values.with_data_type(wide(&self.kind)))]);
            }
            DataType::UInt64 => values[0].as_primitive::<UInt64Type>().unary(i128::from),
            _ => cast(&values[0], &DataType::Int64)?.as_primitive::<Int64Type>().unary(i128::from),
        };
        Ok([Arc::new(whole.with_data_type(wide(&self.kind)))])
    }

    fn narrow(&self, results: &ArrayRef) -> Result<ArrayRef> {
        let DataType::Decimal128(_, scale) = *results.data_type() else {
            let results = results.as_primitive::<Decimal256Type>();
            if let DataType::Interval(_) = self.kind {
                return Ok(Arc::new(results.try_unary::<_, IntervalMonthDayNanoType, _>(unpack)?));
            }
            let narrowed: Decimal128Array = results.try_unary(fit_digits)?;
            return Ok(Arc::new(narrowed.with_data_type(self.kind.clone())));
        };
        let results = results.as_primitive::<Decimal128Type>();
        Ok(match self.kind {
            DataType::UInt64 => Arc::new(results.try_unary::<_, UInt64Type, _>(|it| self.fit(it, scale))?),
            _ => cast(&results.try_unary::<_, Int64Type, _>(|it| self.fit(it, scale))?, &self.kind)?,
        })
    }

    /// An average has places after the point, which are cut.
    fn fit<N: TryFrom<i128>>(&self, result: i128, places: i8) -> Result<N> {
        let whole = (0..places).fold(result, |it, _| it / 10);
        N::try_from(whole).map_err(|_| match self.kind {
            DataType::Duration(_) => {
                exec_datafusion_err!("a sum of durations overflows 64 bits; add up extract(epoch FROM …) instead")
            }
            _ => exec_datafusion_err!("the sum {whole} overflows 64 bits; cast its argument to DECIMAL(38, 0)"),
        })
    }
}

fn fit_digits(total: i256) -> Result<i128> {
    let fits = |it: &i128| Decimal128Type::is_valid_decimal_precision(*it, Decimal128Type::MAX_PRECISION);
    total.to_i128().filter(fits).ok_or_else(|| {
        exec_datafusion_err!("a sum of decimals overflows 38 digits; cast its argument to fewer places, or to DOUBLE")
    })
}

/// Where an interval's days and months start in one number. Each part has room for the total of 2^42 rows.
const DAYS_BIT: u8 = 108;
const MONTHS_BIT: u8 = 182;

fn pack(interval: IntervalMonthDayNano) -> i256 {
    let (months, days) = (i256::from(interval.months) << MONTHS_BIT, i256::from(interval.days) << DAYS_BIT);
    months.wrapping_add(days).wrapping_add(i256::from(interval.nanoseconds))
}

/// A part that does not fit is cut, and then packs to another total.
fn unpack(total: i256) -> Result<IntervalMonthDayNano> {
    let mut interval = IntervalMonthDayNano::new(0, 0, total.as_i128() as i64);
    interval.days = (total.wrapping_sub(pack(interval)) >> DAYS_BIT).as_i128() as i32;
    interval.months = (total.wrapping_sub(pack(interval)) >> MONTHS_BIT).as_i128() as i32;
    if pack(interval) != total {
        return exec_err!("a sum of intervals overflows; add up extract(epoch FROM …) instead");
    }
    Ok(interval)
}

impl Accumulator for Checked<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.update_batch(&self.widen(values)?)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.wide.retract_batch(&self.widen(values)?)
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
        match (self.wide.evaluate()?, &self.kind) {
            (ScalarValue::Decimal256(result, ..), DataType::Decimal128(digits, scale)) => {
                Ok(ScalarValue::Decimal128(result.map(fit_digits).transpose()?, *digits, *scale))
            }
            (ScalarValue::Decimal128(result, _, scale), DataType::UInt64) => {
                Ok(ScalarValue::UInt64(result.map(|it| self.fit(it, scale)).transpose()?))
            }
            (ScalarValue::Decimal128(result, _, scale), DataType::Int64) => {
                Ok(ScalarValue::Int64(result.map(|it| self.fit(it, scale)).transpose()?))
            }
            (result @ (ScalarValue::Decimal128(..) | ScalarValue::Decimal256(..)), _) => {
                ScalarValue::try_from_array(&self.narrow(&result.to_array()?)?, 0)
            }
            (result, kind) => internal_err!("{result:?} is not the wide form of {kind}"),
        }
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
        self.wide.update_batch(&self.widen(values)?, groups, filter, count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.wide.merge_batch(states, groups, count)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.wide.state(emit)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.wide.convert_to_state(&self.widen(values)?, filter)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let totals = self.wide.evaluate(emit)?;
        self.narrow(&totals)
    }

    fn size(&self) -> usize {
        self.wide.size()
    }
}
