//! Rows as CSV or JSON, written as they come.

use std::fmt::Write as _;
use std::io::{self, Write};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Field, Schema};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};

/// A text format for rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
#[non_exhaustive]
pub enum TextFormat {
    /// With a header. NULL is nothing, and empty text is `""`.
    Csv,
    /// The same with tabs.
    Tsv,
    /// One array of objects.
    Json,
    /// One object on each line.
    JsonLines,
}

impl TextFormat {
    fn separator(self) -> Option<char> {
        match self {
            Self::Csv => Some(','),
            Self::Tsv => Some('\t'),
            Self::Json | Self::JsonLines => None,
        }
    }
}

/// Writes the rows of one result.
#[derive(Debug)]
#[doc(hidden)]
pub struct TextWriter<W> {
    out: W,
    format: TextFormat,
    names: Vec<String>,
    has_rows: bool,
    /// In JSON, a value of that type stands as itself, and not as a string.
    pub(crate) embeds_json: bool,
    /// Between separators, what stands for NULL.
    pub(crate) null: &'static str,
}

impl<W: Write> TextWriter<W> {
    pub fn new(out: W, format: TextFormat, schema: &Schema) -> Self {
        let name = |name: &str| format.separator().map_or_else(|| quote_json(name), |it| quote_csv(name, it));
        Self {
            out,
            format,
            names: schema.fields().iter().map(|field| name(field.name())).collect(),
            has_rows: false,
            embeds_json: false,
            null: "",
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let cells = |field, array| match self.format.separator() {
            Some(_) => cell_texts(field, array),
            None => json_texts(field, array, self.embeds_json),
        };
        let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| cells(field, array));
        let columns = columns.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
        let mut text = String::new();
        for row in 0..batch.num_rows() {
            let is_first = !std::mem::replace(&mut self.has_rows, true);
            let values = columns.iter().map(|column| column[row].as_deref());
            match self.format {
                TextFormat::Csv | TextFormat::Tsv => {
                    let separator = self.format.separator().unwrap_or(',');
                    text.extend(is_first.then(|| self.header()));
                    for (place, value) in values.enumerate() {
                        text.extend((place > 0).then_some(separator));
                        match value {
                            Some(value) => text.push_str(&quote_csv(value, separator)),
                            None => text.push_str(self.null),
                        }
                    }
                    text.push('\n');
                }
                TextFormat::Json => {
                    text += &(if is_first { "[" } else { ",\n" }.to_owned() + &object(self.names.iter().zip(values)))
                }
                TextFormat::JsonLines => text += &(object(self.names.iter().zip(values)) + "\n"),
            }
        }
        self.out.write_all(text.as_bytes())
    }

    /// Where the rows so far have been written.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.out
    }

    fn header(&self) -> String {
        self.names.join(&self.format.separator().unwrap_or(',').to_string()) + "\n"
    }

    pub fn finish(self) -> io::Result<()> {
        self.into_inner().map(drop)
    }

    /// Finishes, and gives back where the rows went.
    pub fn into_inner(mut self) -> io::Result<W> {
        match (self.format, self.has_rows) {
            (TextFormat::Csv | TextFormat::Tsv, false) => self.out.write_all(self.header().as_bytes())?,
            (TextFormat::Json, true) => writeln!(self.out, "]")?,
            (TextFormat::Json, false) => writeln!(self.out, "[]")?,
            _ => {}
        }
        self.out.flush().map(|()| self.out)
    }
}

/// Readers trim the spaces around a value that has no quotes.
pub(crate) fn quote_csv(text: &str, separator: char) -> String {
    let is_plain =
        !text.is_empty() && !text.contains([separator, '"', '\n', '\r']) && text.trim_matches([' ', '\t']) == text;
    if is_plain { text.to_owned() } else { format!("\"{}\"", text.replace('"', "\"\"")) }
}

fn quote_json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn object<'a>(members: impl Iterator<Item = (impl AsRef<str>, Option<&'a str>)>) -> String {
    let mut text = String::from("{");
    for (index, (name, value)) in members.enumerate() {
        let _ = write!(text, "{}{}:{}", if index == 0 { "" } else { "," }, name.as_ref(), value.unwrap_or("null"));
    }
    text + "}"
}

/// Each value of a column as people read it: dates in ISO form, bytes in hex, nested values as JSON.
#[doc(hidden)]
pub fn cell_texts(field: &Field, array: &dyn Array) -> Result<Vec<Option<String>>, ArrowError> {
    if array.data_type().is_nested() {
        return json_texts(field, array, false);
    }
    // Arrow would cut off the last digits of a result that has outgrown its precision.
    if let Some(decimals) = array.as_primitive_opt::<Decimal128Type>() {
        let text = |value| Decimal128Type::format_decimal(value, u8::MAX, decimals.scale());
        return Ok(decimals.iter().map(|value| value.map(text)).collect());
    }
    let (formatter, nulls) = (ArrayFormatter::try_new(array, &FormatOptions::new())?, array.logical_nulls());
    // A function of UUIDs, such as `min`, gives their bytes and forgets the type.
    let uuids = array.as_fixed_size_binary_opt().filter(|bytes| bytes.value_length() == 16);
    let text =
        |row| uuids.map_or_else(|| formatter.value(row).try_to_string(), |it| Ok(depot_core::uuid_text(it.value(row))));
    (0..array.len())
        .map(|row| nulls.as_ref().is_none_or(|it| it.is_valid(row)).then(|| text(row)).transpose())
        .collect()
}

fn json_texts(field: &Field, array: &dyn Array, embeds: bool) -> Result<Vec<Option<String>>, ArrowError> {
    let each = |text: &dyn Fn(usize) -> String| {
        Ok((0..array.len()).map(|row| array.is_valid(row).then(|| text(row))).collect())
    };
    let run = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    match array.data_type() {
        DataType::Dictionary(_, values) => json_texts(field, &cast(array, values)?, embeds),
        DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => json_texts(field, &cast(array, &DataType::List(item.clone()))?, embeds),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let items = json_texts(item, list.values(), embeds)?;
            each(&|row| {
                let items: Vec<&str> =
                    items[run(list.offsets(), row)].iter().map(|it| it.as_deref().unwrap_or("null")).collect();
                format!("[{}]", items.join(","))
            })
        }
        DataType::Struct(fields) => {
            let parts = fields
                .iter()
                .zip(array.as_struct().columns())
                .map(|(field, it)| Ok((quote_json(field.name()), json_texts(field, it, embeds)?)));
            let parts = parts.collect::<Result<Vec<_>, ArrowError>>()?;
            each(&|row| object(parts.iter().map(|(name, values)| (name, values[row].as_deref()))))
        }
        DataType::Map(..) => {
            let (map, (key, value)) = (array.as_map(), array.as_map().entries_fields());
            let (keys, values) = (cell_texts(key, map.keys())?, json_texts(value, map.values(), embeds)?);
            let member =
                |index: usize| (quote_json(keys[index].as_deref().unwrap_or_default()), values[index].as_deref());
            each(&|row| object(run(map.offsets(), row).map(member)))
        }
        DataType::Union(..) | DataType::RunEndEncoded(..) => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            each(&|row| quote_json(&formatter.value(row).to_string()))
        }
        _ if embeds && field.extension_type_name() == Some("arrow.json") => {
            Ok(cell_texts(field, array)?.into_iter().map(|text| Some(text?.replace(['\n', '\r'], " "))).collect())
        }
        kind => {
            // JSON has no NaN and no infinity, so those are text.
            let is_bare = |text: &str| {
                *kind == DataType::Boolean || kind.is_numeric() && text.ends_with(|last: char| last.is_ascii_digit())
            };
            let quoted = |text: String| if is_bare(&text) { text } else { quote_json(&text) };
            Ok(cell_texts(field, array)?.into_iter().map(|text| text.map(quoted)).collect())
        }
    }
}
