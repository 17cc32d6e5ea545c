//! Format translation: a graph of conversions, in which a consumer gets any format that some path reaches.
//!
//! Depot's own conversions all go through rows: each format that it reads leads there, and from there each that it
//! writes.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use depot_core::BoxError;

use crate::error::listed;
use crate::export::write::write_rows;
use crate::format::{BY_CONTENT, canonical, extension};
use crate::parallel::blocking;
use crate::reader::FileRows;
use crate::source::Source;
use crate::{Format, IngestError, ReadOptions, Result};

/// The name of rows in the graph. No extension has a point.
pub(crate) const ROWS: &str = ".rows";

type Convert = Arc<dyn Fn(&Path, &Path) -> Result<(), BoxError> + Send + Sync>;

#[derive(Clone)]
enum Step {
    Read(Option<Format>),
    Write(Format),
    Own(Convert),
}

#[derive(Clone)]
struct Conversion {
    from: String,
    to: String,
    step: Step,
}

/// The conversions between formats. A format is named by its extension. The default has Depot's own.
#[derive(Clone)]
pub struct Formats(Vec<Conversion>);

pub(crate) enum Data {
    File(Source, Box<ReadOptions>),
    Rows(SchemaRef, Box<dyn Iterator<Item = Result<RecordBatch>> + Send>),
}

impl Default for Formats {
    fn default() -> Self {
        let read = |name: String, format| Conversion { from: name, to: ROWS.into(), step: Step::Read(format) };
        let write = |it: Format| Conversion { from: ROWS.into(), to: it.to_string(), step: Step::Write(it) };
        let reads =
            Format::all().map(|it| read(it.to_string(), Some(it))).chain(BY_CONTENT.map(|it| read(it.into(), None)));
        Self(reads.chain(Format::all().filter(|it| *it != Format::Avro).map(write)).collect())
    }
}

impl std::fmt::Debug for Formats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|it| (&it.from, &it.to))).finish()
    }
}

impl Formats {
    /// Adds a conversion, which is given the path of a file and the path at which to write the result. It may block.
    /// Of two paths that are equally short, the one with the later conversion is taken.
    pub fn register(
        &mut self,
        from: &str,
        to: &str,
        convert: impl Fn(&Path, &Path) -> Result<(), BoxError> + Send + Sync + 'static,
    ) {
        self.0.insert(0, Conversion { from: canonical(from), to: canonical(to), step: Step::Own(Arc::new(convert)) });
    }

    /// The last conversion on a shortest path to each format.
    fn reached(&self, from: &str) -> HashMap<&str, &Conversion> {
        let (mut reached, mut next) = (HashMap::new(), VecDeque::from([from.to_owned()]));
        while let Some(here) = next.pop_front() {
            for conversion in self.0.iter().filter(|it| it.from == here && it.to != from) {
                reached.entry(conversion.to.as_str()).or_insert_with(|| {
                    next.push_back(conversion.to.clone());
                    conversion
                });
            }
        }
        reached
    }

    fn path(&self, from: &str, to: &str) -> Result<Vec<&Conversion>> {
        let reached = self.reached(from);
        let mut path: Vec<_> =
            std::iter::successors(reached.get(to), |it| reached.get(it.from.as_str())).copied().collect();
        path.reverse();
        if path.is_empty() && from != to {
            let mut formats: Vec<&str> = reached.into_keys().filter(|it| *it != ROWS).collect();
            formats.sort_unstable();
            let (from, others) =
                (from.trim_start_matches('.'), if formats.is_empty() { "none".into() } else { listed(formats) });
            return Err(
                format!("no conversion leads from {from} to {to:?}; the formats within reach are {others}").into()
            );
        }
        Ok(path)
    }

    /// Whether the shortest path starts with a conversion that a user has registered.
    pub(crate) fn starts_from_file(&self, from: &str, to: &str) -> bool {
        self.path(from, to).is_ok_and(|path| path.first().is_some_and(|first| matches!(first.step, Step::Own(_))))
    }

    pub(crate) fn knows(&self, format: &str) -> bool {
        self.0.iter().any(|it| it.to == format || it.from == format)
    }

    /// Whether a conversion leads from a file with this name to rows.
    pub(crate) fn leads_in(&self, name: &str) -> bool {
        self.path(&canonical(&extension(name).0), ROWS).is_ok()
    }

    /// Converts a file to the format that the extension of `to` names. This blocks.
    pub fn convert(&self, from: &Path, to: &Path) -> Result<(), IngestError> {
        let (name, target) = (from.to_string_lossy(), to.to_string_lossy());
        let source = Source::new(&name, from).map_err(|error| IngestError::file(&name, error))?;
        let data = Data::File(source, Box::default());
        let written = crate::export::write_file(self, data, &canonical(&extension(&name).0), None, to);
        written.map(drop).map_err(|source| IngestError::Write { name: target.into_owned(), source })
    }

    /// Writes data in a format at `path`. Gives the number of rows, if it ever was rows.
    pub(crate) fn translate(&self, mut data: Data, from: &str, to: &str, path: &Path) -> Result<Option<u64>> {
        let (steps, mut count) = (self.path(from, to)?, None);
        if let ([], Data::File(source, read)) = (steps.as_slice(), &data) {
            std::io::copy(&mut source.open(read)?, &mut std::fs::File::create(path)?)?;
        }
        for (place, conversion) in steps.iter().enumerate() {
            let scratch = tempfile::Builder::new().suffix(&format!(".{}", conversion.to)).tempfile()?.into_temp_path();
            let into = if place + 1 == steps.len() { path } else { &scratch };
            match (&conversion.step, data) {
                (Step::Read(format), Data::File(source, read)) => {
                    let rows = FileRows::of(source, &ReadOptions { format: read.format.or(*format), ..*read }, None)?;
                    data = Data::Rows(rows.schema().clone(), Box::new(rows.map(|batch| Ok(batch?))));
                    continue;
                }
                (Step::Write(format), Data::Rows(schema, batches)) => {
                    count = Some(write_rows(*format, &schema, batches, into)?)
                }
                (Step::Own(convert), Data::File(source, read)) => {
                    let plain = tempfile::Builder::new().suffix(&format!(".{}", conversion.from)).tempfile()?;
                    let mut bytes = match extension(&source.name).1 {
                        Some(_) => source.open(&read)?,
                        None => Box::new(std::fs::File::open(&source.path)?),
                    };
                    std::io::copy(&mut bytes, &mut plain.as_file())?;
                    convert(plain.path(), &scratch)?;
                    if into != &*scratch {
                        std::io::copy(&mut std::fs::File::open(&scratch)?, &mut std::fs::File::create(into)?)?;
                    }
                }
                _ => return Err(format!("{} is not the name of a format of files", conversion.from).into()),
            }
            data = Data::File(Source::temporary(&format!("converted.{}", conversion.to), scratch)?, Box::default());
        }
        Ok(count)
    }

    /// The files, each converted to a format that Depot reads if it needs a conversion for that.
    pub(crate) async fn readable(&self, sources: &[Source]) -> Result<Vec<Source>, IngestError> {
        let mut readable = Vec::new();
        for source in sources {
            let from = canonical(&extension(&source.name).0);
            let last = self.path(&from, ROWS).ok().and_then(|path| Some(path.last()?.from.clone()));
            let Some(to) = last.filter(|to| *to != from) else {
                readable.push(source.clone());
                continue;
            };
            let (formats, own) = (self.clone(), source.clone());
            let convert = move || {
                let (name, path) = (format!("{} as .{to}", own.name), tempfile::NamedTempFile::new()?.into_temp_path());
                formats.translate(Data::File(own, Box::default()), &from, &to, &path)?;
                Ok(Source::temporary(&name, path)?)
            };
            readable.push(blocking(convert).await.map_err(|error| IngestError::file(&source.name, error))?);
        }
        Ok(readable)
    }
}
