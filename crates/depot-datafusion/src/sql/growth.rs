//! Functions that can make far more than they are given. DataFusion's memory limit does not see what an expression
//! allocates, so the size of their results is worked out beforehand.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::length::length;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, IntervalMonthDayNanoType, TimeUnit};
use datafusion::common::{ScalarValue, resources_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use depot_core::units::format_size;

const DAY: f64 = 86_400.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Growth {
    /// The first argument, as many times as the second says, and in at least this many bytes each time.
    Repeat(u8),
    /// As many characters or items as the second argument says, taken from the third.
    Pad,
    Resize,
    Range,
    /// The third argument, for each place where the first may have the second.
    Replace,
    /// The same, where the third argument may also repeat what matched.
    Substitute,
    /// The argument at this place, for each character or item of the first.
    Insert(usize),
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Bounded {
    function: Arc<ScalarUDF>,
    growth: Growth,
    pub most_bytes: u64,
}

/// The same function, which refuses to add more than `most_bytes` to one batch of rows.
pub(crate) fn bounded(function: Arc<ScalarUDF>, most_bytes: impl FnOnce() -> u64) -> Arc<ScalarUDF> {
    let growth = match function.name() {
        "repeat" => Growth::Repeat(0),
        "array_repeat" => Growth::Repeat(4),
        "lpad" | "rpad" => Growth::Pad,
        "array_resize" => Growth::Resize,
        "range" | "generate_series" => Growth::Range,
        "replace" => Growth::Replace,
        "array_to_string" => Growth::Insert(1),
        "regexp_replace" => Growth::Substitute,
        "array_replace_all" | "array_replace_n" => Growth::Insert(2),
        _ => return function,
    };
    Arc::new(Bounded { function, growth, most_bytes: most_bytes() }.into())
}

/// A figure for each row, or one for all. NULL counts as 0.
struct Figures(Vec<f64>);

impl Figures {
    fn at(&self, row: usize) -> f64 {
        self.0.get(row).or(self.0.first()).copied().unwrap_or(0.0)
    }

    /// Numbers as they are, and times and intervals in seconds.
    fn values(values: &ArrayRef) -> Result<Self> {
        if let Some(steps) = values.as_primitive_opt::<IntervalMonthDayNanoType>() {
            let days = |months: i32, days: i32| f64::from(months) * 30.0 + f64::from(days);
            let seconds =
                steps.iter().map(|it| it.map(|it| days(it.months, it.days) * DAY + it.nanoseconds as f64 / 1e9));
            return Ok(Self(seconds.map(|it| it.unwrap_or(0.0)).collect()));
        }
        let (values, unit) = match values.data_type() {
            kind if kind.is_temporal() => {
                (cast(&cast(values, &DataType::Timestamp(TimeUnit::Microsecond, None))?, &DataType::Int64)?, 1e-6)
            }
            _ => (values.clone(), 1.0),
        };
        let numbers = cast(&values, &DataType::Float64)?;
        Ok(Self(numbers.as_primitive::<Float64Type>().iter().map(|it| it.unwrap_or(0.0) * unit).collect()))
    }

    /// The bytes of each text, or the items of each list.
    fn lengths(values: &ArrayRef) -> Result<Self> {
        length(values).map_or(Ok(Self(Vec::new())), |lengths| Self::values(&lengths))
    }

    /// The bytes of each value. For a nested one, that is the mean.
    fn sizes(values: &ArrayRef) -> Result<Self> {
        match values.data_type() {
            kind if kind.is_nested() => {
                Ok(Self(vec![values.get_buffer_memory_size() as f64 / values.len().max(1) as f64]))
            }
            kind => match kind.primitive_width() {
                Some(width) => Ok(Self(vec![width as f64])),
                None => Self::lengths(values),
            },
        }
    }
}

/// A constant as one row.
fn unexpanded(value: &ColumnarValue) -> Result<ArrayRef> {
    match value {
        ColumnarValue::Array(array) => Ok(array.clone()),
        ColumnarValue::Scalar(value) => value.to_array(),
    }
}

fn rows_of(arguments: &[ColumnarValue]) -> usize {
    arguments
        .iter()
        .find_map(|it| if let ColumnarValue::Array(array) = it { Some(array.len()) } else { None })
        .unwrap_or(1)
}

impl Growth {
    /// At most about this many bytes are added.
    fn bytes(self, arguments: &[ColumnarValue]) -> Result<f64> {
        let (arrays, rows): (Vec<ArrayRef>, _) =
            (arguments.iter().map(unexpanded).collect::<Result<_>>()?, rows_of(arguments));
        let of = |place: usize, measure: fn(&ArrayRef) -> Result<Figures>, default: f64| {
            arrays.get(place).map_or(Ok(Figures(vec![default])), measure)
        };
        let sum = |each: &dyn Fn(usize) -> f64| (0..rows).map(|row| each(row).max(0.0)).sum();
        Ok(match self {
            Self::Repeat(least) => {
                let (size, times) = (of(0, Figures::sizes, 0.0)?, of(1, Figures::values, 0.0)?);
                sum(&|row| size.at(row).max(least.into()) * times.at(row))
            }
            Self::Pad | Self::Resize => {
                let (count, size) = (of(1, Figures::values, 0.0)?, of(2, Figures::sizes, 8.0)?);
                sum(&|row| count.at(row) * if self == Self::Pad { 1.0 } else { size.at(row).max(8.0) })
            }
            Self::Range => {
                let (start, stop) = (of(0, Figures::values, 0.0)?, of(1, Figures::values, 0.0)?);
                let step = of(2, Figures::values, 1.0)?;
                let span = |row| if arrays.len() == 1 { start.at(row) } else { stop.at(row) - start.at(row) };
                let counts = |row| step.at(row) != 0.0 && arrays.iter().all(|it| it.is_valid(row.min(it.len() - 1)));
                sum(&|row| if counts(row) { 8.0 * span(row) / step.at(row) } else { 0.0 })
            }
            Self::Replace => {
                let (text, from) = (of(0, Figures::lengths, 0.0)?, of(1, Figures::lengths, 0.0)?);
                let to = of(2, Figures::lengths, 0.0)?;
                sum(&|row| text.at(row) / from.at(row).max(1.0) * (to.at(row) - from.at(row)))
            }
            Self::Substitute => {
                let (text, to) = (of(0, Figures::lengths, 0.0)?, of(2, Figures::lengths, 0.0)?);
                sum(&|row| (text.at(row) + 1.0) * to.at(row))
            }
            Self::Insert(place) => {
                let (count, size) = (of(0, Figures::lengths, 0.0)?, of(place, Figures::sizes, 0.0)?);
                sum(&|row| count.at(row) * size.at(row))
            }
        })
    }
}

impl Bounded {
    /// What a replacement adds where the text does match, found by replacing with nothing and with one byte.
    fn bytes_at_matches(&self, call: &ScalarFunctionArgs) -> Result<f64> {
        let [text, _, to, ..] = call.args.as_slice() else { return Ok(0.0) };
        let lengths_with = |replacement: &str| {
            let mut call = call.clone();
            call.args[2] = ColumnarValue::Scalar(ScalarValue::from(replacement).cast_to(&to.data_type())?);
            Figures::lengths(&unexpanded(&self.function.invoke_with_args(call)?)?)
        };
        let (bare, marked, text) = (lengths_with("")?, lengths_with("x")?, Figures::lengths(&unexpanded(text)?)?);
        let to = cast(&unexpanded(to)?, &DataType::Utf8View)?;
        let marks: &[char] = if self.growth == Growth::Substitute { &['\\', '$'] } else { &[] };
        let repeats = to.as_string_view().iter().map(|it| it.map_or(0, |it| it.matches(marks).count()) as f64);
        let (repeats, to) = (Figures(repeats.collect()), Figures::lengths(&to)?);
        let added =
            |row| (marked.at(row) - bare.at(row)) * to.at(row) + (text.at(row) - bare.at(row)) * repeats.at(row);
        Ok((0..rows_of(&call.args)).map(added).sum())
    }
}

impl ScalarUDFImpl for Bounded {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(arguments)
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.function.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut bytes = self.growth.bytes(&arguments.args)? as u64;
        if bytes > self.most_bytes && matches!(self.growth, Growth::Replace | Growth::Substitute) {
            bytes = self.bytes_at_matches(&arguments)? as u64;
        }
        if bytes > self.most_bytes {
            let (name, bytes, most) = (self.name(), format_size(bytes), format_size(self.most_bytes));
            return resources_err!("{name}() could make {bytes} for one batch of rows, and may make {most}");
        }
        self.function.invoke_with_args(arguments)
    }
}
