//! Rows to a file in one of Depot's own formats.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::writer::FileWriter;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;

use crate::{Format, Result, TextFormat, TextWriter, cell_texts};

const ROW_GROUP_MEMORY: usize = 96 << 20;

/// Gives the number of rows.
pub(crate) fn write_rows(
    format: Format,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch>>,
    path: &Path,
) -> Result<u64> {
    let (mut out, mut rows) = (BufWriter::new(File::create(path)?), 0);
    let mut batches = batches.inspect(|batch| rows += batch.as_ref().map_or(0, |it| it.num_rows() as u64));
    let mut text = |format| {
        let mut writer = TextWriter::new(&mut out, format, schema);
        writer.embeds_json = true;
        // A blank line is no row. Only where `""` cannot be empty text does it read as NULL.
        if let [only] = &schema.fields()[..]
            && (only.data_type().is_primitive() || *only.data_type() == DataType::Boolean)
        {
            writer.null = "\"\"";
        }
        batches.try_for_each(|batch| Result::<_>::Ok(writer.write(&batch?)?))?;
        Result::<_>::Ok(writer.finish()?)
    };
    match format {
        Format::Csv => text(TextFormat::Csv)?,
        Format::Tsv => text(TextFormat::Tsv)?,
        Format::Json => text(TextFormat::Json)?,
        Format::JsonLines => text(TextFormat::JsonLines)?,
        Format::Xlsx => super::spreadsheet::write(schema, batches, &mut out)?,
        Format::Parquet => {
            let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default()));
            let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
            let mut writer = ArrowWriter::try_new_with_options(&mut out, schema.clone(), options)?;
            for batch in batches {
                writer.write(&batch?)?;
                (writer.memory_size() > ROW_GROUP_MEMORY).then(|| writer.flush()).transpose()?;
            }
            writer.close()?;
        }
        Format::Arrow => {
            let mut writer = FileWriter::try_new(&mut out, schema)?;
            batches.try_for_each(|batch| Result::<_>::Ok(writer.write(&batch?)?))?;
            writer.finish()?;
        }
        Format::Lines if schema.fields().len() == 1 => {
            for batch in batches {
                for line in cell_texts(schema.field(0), batch?.column(0))? {
                    let line = line
                        .filter(|it| !it.contains(['\n', '\r']))
                        .ok_or("a NULL or a line break cannot be a line")?;
                    writeln!(out, "{line}")?;
                }
            }
        }
        Format::Lines => return Err("plain lines hold one column only".into()),
        Format::Avro => return Err("Depot does not write Avro".into()),
    }
    out.flush()?;
    Ok(rows)
}
