//! Functions that make personal data less telling: `mask`, `pseudonym`, `generalize` and `suppress`.
//!
//! No error here quotes a value. A NULL value stays NULL, and a NULL setting is an error, since it would hide nothing.

use std::sync::Arc;

use chrono::{DateTime, Datelike, Days, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Timelike};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringViewArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use depot_core::{Field, FieldId, Type};
use ring::hmac;

/// A shorter key could be found by trying.
const SHORTEST_KEY: usize = 16;
const PSEUDONYM_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Mask,
    Pseudonym,
    Generalize,
    Suppress,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Privacy(Kind, &'static str, Signature);

pub(crate) fn function(name: &str) -> Option<Arc<ScalarUDF>> {
    let all = [
        (Kind::Mask, "mask"),
        (Kind::Pseudonym, "pseudonym"),
        (Kind::Generalize, "generalize"),
        (Kind::Suppress, "suppress"),
    ];
    let (kind, name) = all.into_iter().find(|it| it.1 == name)?;
    Some(Arc::new(Privacy(kind, name, Signature::user_defined(Volatility::Immutable)).into()))
}

impl ScalarUDFImpl for Privacy {
    fn name(&self) -> &str {
        self.1
    }

    fn signature(&self) -> &Signature {
        &self.2
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::{Date32, Decimal128, FixedSizeBinary, Float32, Float64, Int64, Null, Timestamp, Utf8View};
        let text = |kind: &DataType| if *kind == FixedSizeBinary(16) { kind.clone() } else { Utf8View };
        let is_plain = |kind: &DataType| !kind.is_nested();
        Ok(match (self.0, given) {
            (Kind::Mask, [value, shown @ ..])
                if is_plain(value) && shown.len() < 3 && shown.iter().all(DataType::is_integer) =>
            {
                [text(value), Int64, Int64][..given.len()].to_vec()
            }
            (Kind::Mask, _) => return plan_err!("call it as mask(value [, last characters to show [, first ones]])"),
            (Kind::Pseudonym, [value, key]) if is_plain(value) && key.is_string() => vec![text(value), Utf8View],
            (Kind::Pseudonym, _) => return plan_err!("call it as pseudonym(value, key), with a text as the key"),
            (Kind::Generalize, [value, step]) if value.is_integer() && step.is_integer() => vec![Int64, Int64],
            (Kind::Generalize, [Null, unit]) if unit.is_string() => vec![Date32, Utf8View],
            (Kind::Generalize, [Decimal128(_, scale), step]) if step.is_numeric() => {
                vec![Decimal128(38, *scale), Float64]
            }
            (Kind::Generalize, [Float32, step]) if step.is_numeric() => vec![Float32, Float64],
            (Kind::Generalize, [value, step]) if (value.is_numeric() || value.is_null()) && step.is_numeric() => {
                vec![Float64, Float64]
            }
            (Kind::Generalize, [value, kept]) if value.is_string() && kept.is_integer() => vec![Utf8View, Int64],
            (Kind::Generalize, [value @ (Date32 | Timestamp(..)), unit]) if unit.is_string() => {
                vec![value.clone(), Utf8View]
            }
            (Kind::Generalize, _) => {
                return plan_err!(
                    "call it as generalize(number, step), generalize(text, length) or generalize(time, 'month')"
                );
            }
            (Kind::Suppress, [value, size, least]) if size.is_integer() && least.is_integer() => {
                vec![value.clone(), Int64, Int64]
            }
            (Kind::Suppress, _) => return plan_err!("call it as suppress(value, size of its group, least size)"),
        })
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        let is_text = matches!(self.0, Kind::Mask | Kind::Pseudonym);
        Ok(given.first().filter(|_| !is_text).cloned().unwrap_or(DataType::Utf8View))
    }

    /// Settings that are constant are tried at once, so that a wrong one is refused with the definition.
    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let settings: Option<Vec<_>> = arguments.iter().skip(1).map(|it| it.as_literal().cloned()).collect();
        if let Some((value, settings)) = arguments.first().zip(settings)
            && let Ok(sample) = ScalarValue::new_default(&context.get_data_type(value)?)
        {
            self.apply(&[sample].iter().chain(&settings).map(ScalarValue::to_array).collect::<Result<Vec<_>>>()?)?;
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = call.args.iter().map(|it| it.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        self.apply(&arrays).map(ColumnarValue::Array)
    }
}

impl Privacy {
    fn apply(&self, arrays: &[ArrayRef]) -> Result<ArrayRef> {
        let (values, settings) = (&arrays[0], &arrays[1..]);
        if settings.iter().skip((self.0 == Kind::Suppress).into()).any(|it| it.null_count() > 0) {
            return exec_err!("only the value of {}() may be NULL", self.1);
        }
        let number =
            |place: usize, row: usize| settings.get(place).map_or(0, |it| it.as_primitive::<Int64Type>().value(row));
        Ok(match (self.0, values.data_type()) {
            (Kind::Mask, _) => each_text(values, |row, text| masked(text, number(1, row), number(0, row)))?,
            (Kind::Pseudonym, _) => pseudonyms(values, settings[0].as_string_view())?,
            (Kind::Generalize, DataType::Utf8View) => each_text(values, |row, text| masked(text, number(0, row), 0))?,
            (Kind::Generalize, DataType::Int64 | DataType::Float64) => rounded_down(values, &settings[0])?,
            (Kind::Generalize, DataType::Float32) => {
                let printed = cast(&depot_core::float_digits(values), &DataType::Float64)?;
                cast(&rounded_down(&printed, &settings[0])?, &DataType::Float32)?
            }
            (Kind::Generalize, DataType::Decimal128(_, scale)) => decimals_down(values, *scale, &settings[0])?,
            (Kind::Generalize, _) => truncated(values, settings[0].as_string_view())?,
            (Kind::Suppress, _) => {
                let is_small = |row| Some(settings[0].is_null(row) || number(0, row) < number(1, row));
                nullif(values, &(0..values.len()).map(is_small).collect::<BooleanArray>())?
            }
        })
    }
}

fn each_text(values: &ArrayRef, mut change: impl FnMut(usize, &str) -> Result<String>) -> Result<ArrayRef> {
    let texts = match values.as_fixed_size_binary_opt() {
        Some(uuids) => uuids.iter().map(|it| it.map(depot_core::uuid_text)).collect(),
        None => values.as_string_view().clone(),
    };
    let changed = texts.iter().enumerate().map(|(row, text)| text.map(|text| change(row, text)).transpose());
    Ok(Arc::new(changed.collect::<Result<StringViewArray>>()?))
}

/// A text that would be shown whole is hidden whole.
fn masked(text: &str, first: i64, last: i64) -> Result<String> {
    let (Ok(first), Ok(last)) = (usize::try_from(first), usize::try_from(last)) else {
        return exec_err!("the number of characters to show cannot be negative");
    };
    let length = text.chars().count();
    let is_shown = |place: usize| first.saturating_add(last) < length && (place < first || place >= length - last);
    Ok(text.chars().enumerate().map(|(place, it)| if is_shown(place) { it } else { '*' }).collect())
}

fn pseudonyms(values: &ArrayRef, keys: &StringViewArray) -> Result<ArrayRef> {
    let mut last: Option<(&str, hmac::Key)> = None;
    each_text(values, |row, text| {
        let key = keys.value(row);
        if key.len() < SHORTEST_KEY {
            return exec_err!("the key of pseudonym() must have at least {SHORTEST_KEY} bytes");
        }
        last.take_if(|(known, _)| *known != key);
        let (_, key) = last.get_or_insert_with(|| (key, hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes())));
        Ok(hex::encode(&hmac::sign(key, text.as_bytes()).as_ref()[..PSEUDONYM_BYTES]))
    })
}

fn rounded_down(values: &ArrayRef, steps: &ArrayRef) -> Result<ArrayRef> {
    let wrong = || exec_datafusion_err!("the step of generalize() must be above 0, and its result must fit the type");
    if let (Some(values), Some(steps)) = (values.as_primitive_opt::<Int64Type>(), steps.as_primitive_opt::<Int64Type>())
    {
        let round = |value: i64, step: i64| (step > 0).then(|| value.checked_sub(value.rem_euclid(step))).flatten();
        let all = values
            .iter()
            .zip(steps.values())
            .map(|(it, step)| it.map(|it| round(it, *step).ok_or_else(wrong)).transpose());
        return Ok(Arc::new(all.collect::<Result<Int64Array>>()?));
    }
    // 0.3 / 0.1 is a hair below 3, and 3 * 0.1 a hair above 0.3.
    let round = |value: f64, step: f64| {
        let (count, per_unit) = ((value / step + 4.0 * f64::EPSILON * (value / step).abs()).floor(), step.recip());
        let unit = (0..16).map(|digits| 10_f64.powi(digits)).find(|unit| (step * unit).round() / unit == step);
        match unit {
            _ if per_unit.fract() == 0.0 => count / per_unit,
            Some(unit) if (value * unit).is_finite() => count * (step * unit).round() / unit,
            _ => count * step,
        }
    };
    let all = values.as_primitive::<Float64Type>().iter().zip(steps.as_primitive::<Float64Type>().values());
    let all = all.map(
        |(it, step)| if step.is_normal() && *step > 0.0 { Ok(it.map(|it| round(it, *step))) } else { Err(wrong()) },
    );
    Ok(Arc::new(all.collect::<Result<Float64Array>>()?))
}

fn decimals_down(values: &ArrayRef, scale: i8, steps: &ArrayRef) -> Result<ArrayRef> {
    let wrong =
        || exec_datafusion_err!("the step of generalize() must be above 0, with no more decimals than the value");
    let column = Field::new(FieldId(0), "step", Type::Decimal { precision: 38, scale: scale.unsigned_abs() }, true);
    let steps = depot_core::convert(steps, &column).map_err(|_| wrong())?;
    let round = |value: i128, step: i128| (step > 0).then(|| value.checked_sub(value.rem_euclid(step))).flatten();
    let all = values.as_primitive::<Decimal128Type>().iter().zip(steps.as_primitive::<Decimal128Type>().values());
    let all = all.map(|(it, step)| it.map(|it| round(it, *step).ok_or_else(wrong)).transpose());
    Ok(Arc::new(all.collect::<Result<Decimal128Array>>()?.with_data_type(values.data_type().clone())))
}

fn start_of(time: NaiveDateTime, unit: &str) -> Option<NaiveDateTime> {
    let month = |month| NaiveDate::from_ymd_opt(time.year(), month, 1).map(NaiveDateTime::from);
    let clock = |hour, minute, second| NaiveTime::from_hms_opt(hour, minute, second).map(|it| time.date().and_time(it));
    match unit.to_lowercase().as_str() {
        "year" => month(1),
        "quarter" => month(time.month0() / 3 * 3 + 1),
        "month" => month(time.month()),
        "week" => clock(0, 0, 0)?.checked_sub_days(Days::new(time.weekday().num_days_from_monday().into())),
        "day" => clock(0, 0, 0),
        "hour" => clock(time.hour(), 0, 0),
        "minute" => clock(time.hour(), time.minute(), 0),
        _ => None,
    }
}

fn truncated(values: &ArrayRef, units: &StringViewArray) -> Result<ArrayRef> {
    let name = if let DataType::Timestamp(_, zone) = values.data_type() { zone.clone() } else { None };
    let zone: Tz = name.as_deref().unwrap_or("+00:00").parse()?;
    let times = cast(values, &DataType::Timestamp(TimeUnit::Microsecond, name.clone()))?;
    let cut = |micros: i64, unit: &str| {
        let time = DateTime::from_timestamp_micros(micros)?.with_timezone(&zone);
        let start = start_of(time.naive_local(), unit)?;
        // Clocks may have skipped that start, or shown it twice.
        let found = zone.from_local_datetime(&start);
        let found = found.latest().filter(|it| *it <= time).or(found.earliest()).map(|it| it.naive_utc());
        Some(found.or(start.checked_sub_offset(time.offset().fix()))?.and_utc().timestamp_micros())
    };
    let wrong =
        || exec_datafusion_err!("generalize() takes a time to its year, quarter, month, week, day, hour or minute");
    let all = times.as_primitive::<TimestampMicrosecondType>().iter().zip(units);
    let all = all.map(|(it, unit)| it.zip(unit).map(|(it, unit)| cut(it, unit).ok_or_else(wrong)).transpose());
    Ok(cast(&all.collect::<Result<TimestampMicrosecondArray>>()?.with_timezone_opt(name), values.data_type())?)
}
