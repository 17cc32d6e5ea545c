//! Arithmetic that would wrap around, and conversions that would invent digits or be skipped.

use std::sync::Arc;

use datafusion::arrow::array::Decimal128Array;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::arrow::temporal_conversions::NANOSECONDS_IN_DAY;
use datafusion::common::cast::as_interval_mdn_array;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr_common::datum::apply;
use serde::{Deserialize, Serialize};

use super::uuid::compared;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Operation {
    /// The operators between its arguments, applied from left to right, and a name that tells them.
    Checked(Vec<Arithmetic>, String),
    /// A float is the decimal that it prints as: 0.1, and not 0.1000000000000000055.
    FloatToDecimal,
    /// A cast that may give one value for several, or with `safe` NULL. DataFusion would take it out of a comparison.
    Narrowing { safe: bool },
    /// The nanoseconds in an interval, with 30 days to a month.
    Length,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Exact(pub Operation, pub DataType, pub Signature);

impl Exact {
    pub fn new(operation: Operation, result: DataType) -> Self {
        let arguments = if let Operation::Checked(steps, _) = &operation { steps.len() + 1 } else { 1 };
        Self(operation, result, Signature::any(arguments, Volatility::Immutable))
    }
}

pub(super) fn call(operation: Operation, result: DataType, arguments: Vec<Expr>) -> Expr {
    ScalarUDF::from(Exact::new(operation, result)).call(arguments)
}

/// A chain becomes one call, because the time to plan nested calls grows with the cube of their depth.
pub(super) fn checked(left: Expr, operator: Operator, right: Expr, kind: DataType) -> Expr {
    let fresh = |left| (Vec::new(), "checked".to_owned(), vec![left]);
    let (mut operators, mut name, mut arguments) = match left {
        Expr::ScalarFunction(inner) => match inner.func.inner().downcast_ref() {
            Some(Exact(Operation::Checked(operators, name), ..)) => (operators.clone(), name.clone(), inner.args),
            _ => fresh(Expr::ScalarFunction(inner)),
        },
        left => fresh(left),
    };
    operators.push(match operator {
        Operator::Plus => Arithmetic::Add,
        Operator::Minus => Arithmetic::Subtract,
        _ => Arithmetic::Multiply,
    });
    name += &operator.to_string();
    arguments.push(right);
    call(Operation::Checked(operators, name), kind, arguments)
}

impl ScalarUDFImpl for Exact {
    fn name(&self) -> &str {
        match &self.0 {
            Operation::Checked(_, name) => name,
            Operation::FloatToDecimal => "to_decimal",
            Operation::Narrowing { .. } => "narrow",
            Operation::Length => "nanoseconds",
        }
    }

    fn signature(&self) -> &Signature {
        &self.2
    }

    fn return_type(&self, _arguments: &[DataType]) -> Result<DataType> {
        Ok(self.1.clone())
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        let is_nullable =
            self.0 == Operation::Narrowing { safe: true } || arguments.arg_fields.iter().any(|it| it.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.1.clone(), is_nullable)))
    }

    fn invoke_with_args(
        &self,
        ScalarFunctionArgs { args, number_rows, .. }: ScalarFunctionArgs,
    ) -> Result<ColumnarValue> {
        match &self.0 {
            Operation::Checked(operators, _) => {
                operators.iter().zip(&args[1..]).try_fold(args[0].clone(), |left, (operator, right)| match operator {
                    Arithmetic::Add => apply(&left, right, numeric::add),
                    Arithmetic::Subtract => apply(&left, right, numeric::sub),
                    Arithmetic::Multiply => apply(&left, right, numeric::mul),
                })
            }
            Operation::Narrowing { safe } => {
                let options = CastOptions { safe: *safe, ..CastOptions::default() };
                Ok(ColumnarValue::Array(cast_with_options(&args[0].to_array(number_rows)?, &self.1, &options)?))
            }
            Operation::Length => {
                let intervals = args[0].to_array(number_rows)?;
                let lengths: Decimal128Array = as_interval_mdn_array(&intervals)?.unary(|it| {
                    (i128::from(it.months) * 30 + i128::from(it.days)) * i128::from(NANOSECONDS_IN_DAY)
                        + i128::from(it.nanoseconds)
                });
                Ok(ColumnarValue::Array(Arc::new(lengths.with_data_type(self.1.clone()))))
            }
            Operation::FloatToDecimal => {
                let digits = depot_core::float_digits(&args[0].to_array(number_rows)?);
                Ok(ColumnarValue::Array(cast_with_options(
                    &digits,
                    &self.1,
                    &CastOptions { safe: false, ..CastOptions::default() },
                )?))
            }
        }
    }
}

/// How many digits an exact number has after its point.
fn scale(kind: &DataType) -> Option<i8> {
    use DataType::{Decimal32, Decimal64, Decimal128, Decimal256};
    match kind {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => Some(*scale),
        _ => kind.is_integer().then_some(0),
    }
}

fn is_zero(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(value, _) => matches!(value.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(0.0)))),
        Expr::Cast(cast) => is_zero(&cast.expr),
        Expr::Negative(inner) => is_zero(inner),
        _ => false,
    }
}

#[derive(Debug)]
pub(super) struct Numbers;

impl FunctionRewrite for Numbers {
    fn name(&self) -> &str {
        "numbers"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let kind = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
        // A list tells the two zeros apart, and the optimizer makes lists of equalities.
        let zeros = |of: &Expr| [0.0, -0.0].map(|zero| cast(lit(zero), kind(of)));
        Ok(Transformed::yes(match expr {
            Expr::Cast(it) if it.field.data_type().is_decimal() && kind(&it.expr).is_floating() => {
                call(Operation::FloatToDecimal, it.field.data_type().clone(), vec![*it.expr])
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
                right,
            }) if kind(&right).is_integer() && kind(&left) == kind(&right) => {
                let kind = kind(&right);
                checked(*left, op, *right, kind)
            }
            Expr::Cast(it) if scale(it.field.data_type()).is_some_and(|to| scale(&kind(&it.expr)) > Some(to)) => {
                call(Operation::Narrowing { safe: false }, it.field.data_type().clone(), vec![*it.expr])
            }
            Expr::TryCast(it) if scale(it.field.data_type()).and(scale(&kind(&it.expr))).is_some() => {
                call(Operation::Narrowing { safe: true }, it.field.data_type().clone(), vec![*it.expr])
            }
            Expr::Negative(inner) if kind(&inner).is_signed_integer() => {
                let kind = kind(&inner);
                checked(cast(lit(0), kind.clone()), Operator::Minus, *inner, kind)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right })
                if is_zero(&right) && kind(&left).is_floating() =>
            {
                left.clone().in_list(zeros(&left).into(), false)
            }
            Expr::InList(mut it) if kind(&it.expr).is_floating() && it.list.iter().any(is_zero) => {
                it.list.extend(zeros(&it.expr));
                Expr::InList(it)
            }
            _ => return Ok(Transformed::no(expr)),
        }))
    }
}

/// The type of a rounded decimal depends on whether its places are a literal, so they must be one from the start.
/// DataFusion casts them, and makes a literal of the cast only once the values around it have got their types.
#[derive(Debug)]
pub(super) struct Places;

impl FunctionRewrite for Places {
    fn name(&self) -> &str {
        "places"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        if let Expr::ScalarFunction(call) = &mut expr
            && call.func.name() == "round"
            && let [_, places] = &mut call.args[..]
            && !places.any_column_refs()
            && places.get_type(schema).is_ok_and(|it| it.is_integer())
            && let Ok(literal @ Expr::Literal(..)) =
                ExprSimplifier::new(SimplifyContext::default()).simplify(cast(places.clone(), DataType::Int32))
        {
            *places = literal;
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    }
}

/// DataFusion compares a timestamp with text in nanoseconds, which reach only to the year 2262.
#[derive(Debug)]
pub(super) struct FarTimes;

impl FunctionRewrite for FarTimes {
    fn name(&self) -> &str {
        "far_times"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _options: &ConfigOptions) -> Result<Transformed<Expr>> {
        let is_text = |it: &Expr| {
            let fraction = |text: &str| {
                text.split_once('.').map_or(0, |(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count())
            };
            matches!(it, Expr::Literal(value, _) if value.try_as_str().flatten().is_some_and(|text| fraction(text) <= 6))
        };
        let (texts, others): (Vec<_>, Vec<_>) = compared(&mut expr).into_iter().partition(|it| is_text(it));
        let micros = |it: &&mut Expr| {
            it.get_type(schema).ok().filter(|kind| matches!(kind, DataType::Timestamp(TimeUnit::Microsecond, _)))
        };
        let Some(kind) = others.iter().filter(|_| !texts.is_empty()).find_map(micros) else {
            return Ok(Transformed::no(expr));
        };
        texts.into_iter().for_each(|text| *text = cast(text.clone(), kind.clone()));
        Ok(Transformed::yes(expr))
    }
}
