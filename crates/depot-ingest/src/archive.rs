//! Zip archives that hold one file of rows, which is read in their place.

use std::collections::HashSet;
use std::io::BufReader;

use crate::error::{listed, unsettled};
use crate::format::is_tabular;
use crate::notes::Notes;
use crate::parallel::blocking;
use crate::source::Source;
use crate::{IngestError, IngestOptions, ReadOptions, Result};

/// Whether an entry is a file, and no folder or bookkeeping.
fn is_content(entry: &str) -> bool {
    let name = entry.rsplit('/').next().unwrap_or(entry);
    !name.is_empty() && !name.starts_with('.') && !entry.split('/').any(|part| part == "__MACOSX")
}

/// The file of rows in an archive, and the names of the others. Absent for a workbook, and for what has no such file.
fn unzip(source: &Source, options: &ReadOptions) -> Result<Option<(Source, Vec<String>)>> {
    if !source.start(options)?.starts_with(b"PK\x03\x04") {
        return Ok(None);
    }
    let mut archive = zip::ZipArchive::new(BufReader::new(source.seekable(options)?))?;
    let mut files: Vec<(usize, String)> = Vec::new();
    for place in 0..archive.len() {
        let name = archive.name_for_index(place).transpose()?.unwrap_or_default().replace('\\', "/");
        if name.to_lowercase().ends_with("workbook.xml") {
            return Ok(None);
        }
        files.extend(is_content(&name).then_some((place, name)));
    }
    let is_alone = files.len() == 1;
    let (tables, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|(_, name)| is_alone || is_tabular(name));
    match tables.as_slice() {
        [] => Ok(None),
        [(place, name)] => {
            let file = source.unpacked(name, archive.by_index(*place)?, options)?;
            Ok(Some((file, others.into_iter().map(|it| it.1).collect())))
        }
        several => Err(unsettled(
            format!("it is a zip archive with several files: {}", listed(several.iter().map(|it| &it.1))),
            "unpack it and name the files to load, or keep it as it is with --raw",
        )),
    }
}

/// The files, with each such archive replaced by what it holds.
pub(crate) async fn unzipped(
    given: &[Source],
    options: &IngestOptions,
    notes: &mut Notes,
) -> Result<Vec<Source>, IngestError> {
    let names: HashSet<&str> = given.iter().map(|it| it.name.as_str()).collect();
    let mut sources = given.to_vec();
    for source in sources.iter_mut().filter(|it| !options.formats.leads_in(&it.name)) {
        let (own, read) = (source.clone(), options.read.clone());
        let found = blocking(move || unzip(&own, &read)).await.map_err(|it| IngestError::file(&source.name, it))?;
        let Some((file, others)) = found else { continue };
        if !others.is_empty() {
            notes.warn(format!("left out {} in {}", listed(&others), source.name));
        }
        if let Some(twin) = source.name.strip_suffix(".zip").filter(|it| names.contains(it)) {
            notes.warn(format!("both {twin} and {} are loaded, and may have the same rows", source.name));
        }
        *source = file;
    }
    Ok(sources)
}
