//! CSV with a header line. An empty value is NULL.

use std::io::Read;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewBuilder};
use csv::{ReaderBuilder, StringRecord};
use depot_core::{BoxError, Schema};

use crate::guess::Candidates;
use crate::source::{BATCH_BYTES, BATCH_ROWS, Format, Sink, Source};

/// Follows the file as a record of its own. The parser accepts a quote that is never closed, and
/// then swallows this too.
const END: &str = "\0end\0";

/// Calls `each` with the header and then with each row, until it returns false.
fn records(source: &Source, mut each: impl FnMut(&StringRecord) -> Result<bool, BoxError>) -> Result<(), BoxError> {
    let (bytes, length) = source.open_text()?;
    let mut reader = ReaderBuilder::new()
        .delimiter(if source.format == Format::Tsv { b'\t' } else { b',' })
        .has_headers(false)
        .flexible(true)
        .buffer_capacity(256 << 10)
        .from_reader(bytes.chain(&b"\n"[..]).chain(END.as_bytes()));
    let (mut record, mut width) = (StringRecord::new(), None);
    loop {
        let is_read = reader.read_record(&mut record).map_err(|error| match error.kind() {
            csv::ErrorKind::Utf8 { pos: Some(position), .. } => format!("line {} is not UTF-8", position.line()),
            _ => error.to_string(),
        })?;
        length.reset();
        let line = record.position().map_or(0, csv::Position::line);
        if !is_read || record.as_slice() == END {
            return if width.is_some() { Ok(()) } else { Err("it is empty".into()) };
        }
        if record.as_slice().ends_with(END) {
            return Err(format!("a quote on line {line} is never closed").into());
        }
        let width = *width.get_or_insert(record.len());
        if record.len() != width {
            return Err(format!("line {line} has {} values, and the header has {width}", record.len()).into());
        }
        if !each(&record)? {
            return Ok(());
        }
    }
}

fn names(header: &StringRecord) -> Result<Vec<String>, BoxError> {
    let name =
        |(index, name): (usize, &str)| if name.is_empty() { format!("column{}", index + 1) } else { name.to_owned() };
    let names: Vec<String> = header.iter().enumerate().map(name).collect();
    if let [only] = names.as_slice()
        && only.contains([';', '\t', '|'])
    {
        return Err(format!("its header {only:?} seems to have another separator than its format's").into());
    }
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !seen.insert(*name)) {
        Some(name) => Err(format!("its header names two columns {name:?}").into()),
        None => Ok(names),
    }
}

pub(crate) fn header(source: &Source) -> Result<Vec<String>, BoxError> {
    let mut found = Vec::new();
    records(source, |header| {
        found = names(header)?;
        Ok(false)
    })?;
    Ok(found)
}

/// Narrows the candidates of each column, in the header's order, by all its values.
pub(crate) fn inspect(source: &Source, columns: &mut [Candidates]) -> Result<(), BoxError> {
    let mut is_header = true;
    records(source, |record| {
        if !std::mem::take(&mut is_header) {
            let open =
                record.iter().zip(columns.iter_mut()).filter(|(text, it)| !text.is_empty() && **it != Candidates::TEXT);
            open.for_each(|(text, candidates)| candidates.see(text));
        }
        Ok(true)
    })
}

/// Reads the rows. The columns that `schema` has are converted to its types.
pub(crate) fn read(source: &Source, schema: &Schema, sink: Sink<'_>) -> Result<(), BoxError> {
    let (mut columns, mut rows, mut bytes) = (Vec::<(String, StringViewBuilder)>::new(), 0, 0);
    let batch = |columns: &mut [(String, StringViewBuilder)]| -> Result<RecordBatch, BoxError> {
        let column = |(name, builder): &mut (String, StringViewBuilder)| {
            let text: ArrayRef = Arc::new(builder.finish());
            let typed = schema.position(name).map(|place| depot_core::convert(&text, &schema.fields[place]));
            Ok((name.clone(), typed.transpose()?.unwrap_or(text)))
        };
        Ok(RecordBatch::try_from_iter(columns.iter_mut().map(column).collect::<Result<Vec<_>, BoxError>>()?)?)
    };
    records(source, |record| {
        if columns.is_empty() {
            columns = names(record)?.into_iter().map(|name| (name, StringViewBuilder::new())).collect();
            return Ok(true);
        }
        for (text, (_, builder)) in record.iter().zip(&mut columns) {
            builder.append_option((!text.is_empty()).then_some(text));
        }
        (rows, bytes) = (rows + 1, bytes + record.as_slice().len() + 16 * record.len());
        if rows < BATCH_ROWS && bytes < BATCH_BYTES {
            return Ok(true);
        }
        (rows, bytes) = (0, 0);
        Ok(sink(batch(&mut columns)?))
    })?;
    sink(batch(&mut columns)?);
    Ok(())
}
