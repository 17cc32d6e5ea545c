//! Aggregates of floats that come out the same in any order of the rows.
//!
//! Below a query's last step, a refresh computes a group as it was, and must meet the very value that it met before.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type, i256};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, Expr, ExprSchemable, GroupsAccumulator, LogicalPlan,
    Signature, Volatility,
};

/// Swaps these in for the sums, averages, minima and maxima of floats in one step. They go by the same names.
pub(super) fn steadied(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(aggregate) = &node else { return Ok(Transformed::no(node)) };
    let input = aggregate.input.schema().clone();
    let swap = |mut expr: Expr| {
        if let Expr::AggregateFunction(call) = &mut expr
            && let Some(steady) = Steady::named(call.func.name())
            && call.params.args.iter().all(|it| it.get_type(&input).is_ok_and(|kind| kind.is_floating()))
        {
            call.func = steady;
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    };
    node.map_expressions(|expr| expr.transform_up(swap))
}

/// Every float is a whole number of 2⁻¹⁰⁷⁴, which is cut into digits of 64 bits. The highest three places that any
/// value reaches are summed without carry, so no sum depends on what came before it.
#[derive(Debug, Clone, Copy, Default)]
struct State {
    count: u64,
    top: u64,
    /// From the place `top` down.
    digits: [i128; 3],
    /// The minimum or maximum, or the sum of the values that are not finite.
    other: f64,
}

impl State {
    fn of(value: f64, keeps_extreme: bool) -> Self {
        if keeps_extreme || !value.is_finite() {
            return Self { count: 1, other: if value.is_nan() { f64::NAN } else { value }, ..Self::default() };
        }
        let (exponent, fraction) = (value.abs().to_bits() >> 52, value.to_bits() & ((1 << 52) - 1));
        let (whole, shift) = (fraction | u64::from(exponent > 0) << 52, exponent.saturating_sub(1));
        let (wide, sign) = (i128::from(whole) << (shift % 64), if value < 0.0 { -1 } else { 1 });
        Self {
            count: 1,
            top: shift / 64 + 1,
            digits: [sign * (wide >> 64), sign * i128::from(wide as u64), 0],
            other: 0.0,
        }
    }

    fn merge(&mut self, mut next: Self, name: &str) {
        if next.count == 0 {
            return;
        }
        if self.count == 0 || next.top > self.top {
            std::mem::swap(self, &mut next);
        }
        self.digits.iter_mut().skip((self.top - next.top) as usize).zip(next.digits).for_each(|(sum, it)| *sum += it);
        self.count += next.count;
        self.other = match name {
            _ if next.count == 0 => self.other,
            "min" => std::cmp::min_by(self.other, next.other, f64::total_cmp),
            "max" => std::cmp::max_by(self.other, next.other, f64::total_cmp),
            _ => self.other + next.other,
        };
    }

    fn sum(&self) -> f64 {
        if !self.other.is_finite() {
            return if self.other.is_nan() { f64::NAN } else { self.other };
        }
        let carry = |all: i256, digit: &i128| (all << 64_u8).wrapping_add(i256::from_i128(*digit));
        let (mut all, mut power) = (self.digits.iter().fold(i256::ZERO, carry), (self.top as i32 - 2) * 64 - 1074);
        while all.to_i128().is_none() {
            (all, power) = (all >> 32_u8, power + 32);
        }
        // In two steps, since the power alone may be out of range.
        all.as_i128() as f64 * 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2)
    }

    fn encode(&self) -> Vec<u8> {
        let words = [self.count, self.top, self.other.to_bits()].map(i128::from);
        words.iter().chain(&self.digits).flat_map(|word| word.to_le_bytes()).collect()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 16]; 6] = bytes.as_chunks().0.try_into().ok()?;
        let [count, top, other, digits @ ..] = words.map(i128::from_le_bytes);
        Some(Self { count: count as u64, top: top as u64, digits, other: f64::from_bits(other as u64) })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Steady(&'static str, Signature);

impl Steady {
    pub fn named(name: &str) -> Option<Arc<AggregateUDF>> {
        let name = ["sum", "avg", "min", "max"].into_iter().find(|it| *it == name)?;
        Some(Arc::new(Self(name, Signature::any(1, Volatility::Immutable)).into()))
    }
}

impl AggregateUDFImpl for Steady {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments.first().cloned().unwrap_or(DataType::Float64))
    }

    fn state_fields(&self, arguments: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format!("{}[state]", arguments.name), DataType::Binary, true).into()])
    }

    fn accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(States { name: self.0, kind: arguments.return_type().clone(), all: vec![State::default()] }))
    }

    fn groups_accumulator_supported(&self, _arguments: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, arguments: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(States { name: self.0, kind: arguments.return_type().clone(), all: Vec::new() }))
    }
}

/// A state for each group.
#[derive(Debug)]
struct States {
    name: &'static str,
    kind: DataType,
    all: Vec<State>,
}

impl States {
    fn of_rows(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<State>> {
        let (values, keeps_extreme) = (cast(&values[0], &DataType::Float64)?, matches!(self.name, "min" | "max"));
        let state = |(row, value): (usize, Option<f64>)| {
            let counted = value.filter(|_| filter.is_none_or(|it| it.is_valid(row) && it.value(row)));
            counted.map_or_else(State::default, |value| State::of(value, keeps_extreme))
        };
        Ok(values.as_primitive::<Float64Type>().iter().enumerate().map(state).collect())
    }

    fn take_in(&mut self, states: Vec<State>, groups: &[usize], count: usize) {
        self.all.resize(count, State::default());
        states.into_iter().zip(groups).for_each(|(state, group)| self.all[*group].merge(state, self.name));
    }

    fn results(&self, states: &[State]) -> Result<ArrayRef> {
        let result = |state: &State| match self.name {
            _ if state.count == 0 => None,
            "sum" => Some(state.sum()),
            "avg" => Some(state.sum() / state.count as f64),
            _ => Some(state.other),
        };
        Ok(cast(&states.iter().map(result).collect::<Float64Array>(), &self.kind)?)
    }
}

fn encoded(states: &[State]) -> Vec<ArrayRef> {
    vec![Arc::new(BinaryArray::from_iter_values(states.iter().map(State::encode)))]
}

impl GroupsAccumulator for States {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.of_rows(values, filter).map(|states| self.take_in(states, groups, count))
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let states: Option<_> = values[0].as_binary::<i32>().iter().map(|bytes| State::decode(bytes?)).collect();
        let states = states.ok_or_else(|| internal_datafusion_err!("the state of {} is damaged", self.name));
        states.map(|states| self.take_in(states, groups, count))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let states = emit.take_needed(&mut self.all);
        self.results(&states)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(encoded(&emit.take_needed(&mut self.all)))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(encoded(&self.of_rows(values, filter)?))
    }

    fn size(&self) -> usize {
        self.all.capacity() * size_of::<State>()
    }
}

impl Accumulator for States {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::update_batch(self, values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&self.all)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(self.all.iter().map(|state| ScalarValue::Binary(Some(state.encode()))).collect())
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

#[cfg(test)]
mod tests {
    use super::State;

    fn sum(values: &[f64]) -> f64 {
        let mut state = State::default();
        values.iter().for_each(|value| state.merge(State::decode(&State::of(*value, false).encode()).unwrap(), "sum"));
        state.sum()
    }

    #[test]
    fn a_sum_is_exact_in_every_order() {
        let cases = [
            ([0.1, 0.2, 0.3], 0.6),
            ([1e16, 1.0, -1e16], 1.0),
            ([-0.1, 1e300, 1e-300], 1e300),
            ([f64::MAX, f64::MAX, f64::MIN], f64::MAX),
            ([f64::MAX, f64::MAX, 0.0], f64::INFINITY),
            ([5e-324, 5e-324, -0.0], 1e-323),
            ([-2.5, 0.0, f64::NEG_INFINITY], f64::NEG_INFINITY),
            ([1.0, f64::INFINITY, f64::NEG_INFINITY], f64::NAN),
        ];
        for ([a, b, c], wanted) in cases {
            for order in [[a, b, c], [a, c, b], [b, a, c], [b, c, a], [c, a, b], [c, b, a]] {
                assert_eq!(sum(&order).to_bits(), wanted.to_bits(), "{order:?}");
            }
        }
    }
}
