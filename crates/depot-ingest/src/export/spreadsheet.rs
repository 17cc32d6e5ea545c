//! Rows as a workbook. Text stays text, never a number or a formula, and so does whatever a cell could not hold exactly.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use rust_xlsxwriter::{Format, Workbook};

use crate::values::moment::{self, DAY, DateFormat, EPOCH_SERIAL, FIRST_SERIAL, Order};
use crate::values::number;
use crate::{Result, cell_texts};

const MOST_ROWS: u32 = 1_048_576;
const LONGEST_TEXT: usize = 32_767;

/// A cell keeps 15 digits, and milliseconds.
fn exact(text: &str, kind: &DataType) -> Option<f64> {
    if kind.is_numeric() {
        let digits = number::plain(text)?.text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
        let value = text.parse::<f64>().ok()?;
        return (kind.is_floating() || digits <= 15 && value.abs() < 1e15).then_some(value);
    }
    let moment = moment::read(text, &DateFormat::default()).filter(|it| it.offset.is_none())?;
    let time = moment.nanos.map_or(Some(0.0), |nanos| (nanos % 1_000_000 == 0).then(|| nanos as f64 / DAY as f64))?;
    moment.days.map_or(Some(time), |days| {
        Some(f64::from(days[Order::Ymd as usize]?) + f64::from(EPOCH_SERIAL) + time).filter(|it| *it >= FIRST_SERIAL)
    })
}

pub(super) fn write(
    schema: &Schema,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    out: impl Write + Send,
) -> Result<()> {
    let (mut workbook, as_text, mut row) = (Workbook::new(), Format::new().set_num_format("@"), 1);
    let sheet = workbook.add_worksheet_with_constant_memory()?;
    let pattern = |kind: &DataType| match kind {
        DataType::Date32 => Some("yyyy-mm-dd"),
        DataType::Time64(_) => Some("hh:mm:ss"),
        DataType::Timestamp(..) => Some("yyyy-mm-dd hh:mm:ss"),
        _ => kind.is_numeric().then_some("General"),
    };
    let formats: Vec<_> =
        schema.fields().iter().map(|it| pattern(it.data_type()).map(|it| Format::new().set_num_format(it))).collect();
    for (field, column) in schema.fields().iter().zip(0..) {
        sheet.write_string_with_format(0, column, field.name(), &as_text.clone().set_bold())?;
        let least = pattern(field.data_type()).map_or(0, str::len).max(10);
        sheet.set_column_width(column, (field.name().chars().count().clamp(least, 60) + 2) as f64)?;
    }
    sheet.set_freeze_panes(1, 0)?;
    for batch in batches {
        let batch = batch?;
        let columns = schema.fields().iter().zip(batch.columns()).map(|(field, values)| cell_texts(field, values));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for place in 0..batch.num_rows() {
            if row >= MOST_ROWS {
                return Err("a sheet holds 1,048,575 rows under its header, and there are more".into());
            }
            for (((field, format), texts), column) in schema.fields().iter().zip(&formats).zip(&columns).zip(0..) {
                let Some(text) = &texts[place] else { continue };
                match format.as_ref().and_then(|format| Some((exact(text, field.data_type())?, format))) {
                    Some((value, format)) => sheet.write_number_with_format(row, column, value, format)?,
                    None if *field.data_type() == DataType::Boolean => {
                        sheet.write_boolean(row, column, text == "true")?
                    }
                    None if text.encode_utf16().count() > LONGEST_TEXT => {
                        return Err(format!("row {row} has more in column {:?} than a cell holds", field.name()).into());
                    }
                    None => sheet.write_string_with_format(row, column, text, &as_text)?,
                };
            }
            row += 1;
        }
    }
    Ok(workbook.save_to_writer(out)?)
}
