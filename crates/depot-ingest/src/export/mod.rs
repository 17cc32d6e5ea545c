//! Writing a version to a file. The file gets its name only when it is whole.

mod spreadsheet;
pub(crate) mod write;

use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path};

use depot_core::{FieldIds, Lake, RawFiles, Snapshot};
use futures::StreamExt;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;

use crate::format::{Packing, canonical, extension};
use crate::parallel::blocking;
use crate::translate::{Data, ROWS};
use crate::{Formats, IngestError, Location, ReadOptions, Result, raw, raw_rows};

/// How to export.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// The name of a format, in place of the destination's extension.
    pub format: Option<String>,
    /// The conversions that may lead to that format.
    pub formats: Formats,
}

/// What an export wrote.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Exported {
    /// The files written, which are several only for a raw version.
    pub files: u64,
    /// Their size together.
    pub bytes: u64,
    /// The rows written. Absent for raw files that went as they came.
    pub rows: Option<u64>,
}

/// A file in the folder of `path`, which can take its place at once.
pub(crate) fn scratch_beside(path: &Path) -> io::Result<NamedTempFile> {
    let mut builder = tempfile::Builder::new();
    // As for any new file, the umask decides.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let folder = Path::new(".").join(path.parent().unwrap_or(Path::new("")));
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is no regular file"));
    }
    builder.prefix(".depot-").tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))
}

/// Writes data at `path`, in `format` or else in that of its extension, and packed if its name says so.
pub(crate) fn write_file(
    formats: &Formats,
    data: Data,
    from: &str,
    format: Option<&str>,
    path: &Path,
) -> Result<Option<u64>> {
    let ((extension, packing), mut file) = (extension(&path.to_string_lossy()), scratch_beside(path)?);
    let rows = formats.translate(data, from, &canonical(format.unwrap_or(&extension)), file.path())?;
    if let Some(packing) = packing {
        let (mut plain, packed) = (File::open(file.path())?, scratch_beside(path)?);
        match packing {
            Packing::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(packed.as_file(), flate2::Compression::default());
                io::copy(&mut plain, &mut encoder).and_then(|_| encoder.finish())?;
            }
            Packing::Zstd => zstd::stream::copy_encode(plain, packed.as_file(), 0)?,
        }
        file = packed;
    }
    File::open(file.path())?.sync_all()?;
    file.persist(path)?;
    Ok(rows)
}

/// Writes a version to a path, to a URL in a bucket, or with `-` to standard output. What is there is replaced.
///
/// The files of a raw version come back as they were, unless the destination names another format.
pub async fn export(snapshot: &Snapshot, destination: &str, options: &ExportOptions) -> Result<Exported, IngestError> {
    let location = Location::parse(Path::new(destination), false)
        .map_err(|source| IngestError::Write { name: "that URL".into(), source })?;
    let lake = snapshot.view().lake();
    let written = Box::pin(async {
        if destination != "-"
            && let Location::Local(path) = &location
        {
            lake.refuse_inside(path)?;
            return to_path(snapshot, path, destination.ends_with('/'), options).await;
        }
        let folder = tempfile::tempdir()?;
        let path = folder.path().join(destination.trim_end_matches('/').rsplit('/').next().unwrap_or("-"));
        let mut options = options.clone();
        options.format =
            options.format.or((destination == "-" && snapshot.schema().raw.is_none()).then(|| "csv".into()));
        let done = to_path(snapshot, &path, destination.ends_with('/'), &options).await?;
        if destination != "-" {
            return upload(lake, &path, destination).await.map(|()| done);
        }
        let mut file =
            path.is_file().then(|| File::open(&path)).ok_or("it has several files, so it needs a folder")??;
        blocking(move || Ok(io::copy(&mut file, &mut io::stdout().lock()).and_then(|_| io::stdout().flush())?))
            .await
            .map(|()| done)
    });
    written.await.map_err(|source| IngestError::Write { name: destination.to_owned(), source })
}

async fn upload(lake: &Lake, path: &Path, url: &str) -> Result<()> {
    let (store, root, key) = crate::gather::bucket(url)?;
    let mut waiting = vec![(path.to_owned(), key.trim_end_matches('/').to_owned())];
    while let Some((path, key)) = waiting.pop() {
        Location::refuse_inside(lake, &format!("{root}/{key}"))?;
        if path.is_dir() {
            for entry in path.read_dir()? {
                let entry = entry?;
                waiting.push((entry.path(), format!("{key}/{}", entry.file_name().to_string_lossy())));
            }
            continue;
        }
        let mut object = object_store::buffered::BufWriter::new(store.clone(), object_store::path::Path::parse(&key)?);
        tokio::io::copy(&mut tokio::fs::File::open(&path).await?, &mut object).await?;
        object.shutdown().await?;
    }
    Ok(())
}

async fn to_path(snapshot: &Snapshot, path: &Path, is_folder: bool, options: &ExportOptions) -> Result<Exported> {
    let ((extension, packing), shown) = (extension(&path.to_string_lossy()), snapshot.schema().shown());
    let (mut wanted, is_folder) =
        (canonical(options.format.as_ref().unwrap_or(&extension)), is_folder || path.is_dir());
    let mut batches = snapshot.batches().map(|batch| Ok(batch?)).boxed();
    let (lake, mut file) = (snapshot.view().lake(), None);
    if let Some(raw) = &snapshot.schema().raw {
        let (files, is_known) =
            (snapshot.raw_files().await?, options.format.is_some() || options.formats.knows(&wanted));
        match files.all() {
            _ if is_folder && options.format.is_some() => {
                return Err("a folder gets the files as they came; name a file to get another format".into());
            }
            _ if is_folder => return as_they_came(lake, &files, path, true).await,
            [only] => {
                let (own, own_packing) = crate::format::extension(&only.path);
                let format = canonical(&raw.format);
                let is_own = wanted.is_empty() || wanted == format || wanted == canonical(&own);
                if wanted.is_empty() && packing.is_none() || is_own && packing == own_packing {
                    return as_they_came(lake, &files, path, false).await;
                }
                if is_own {
                    wanted.clone_from(&format);
                }
                if is_own || !raw.is_table || options.formats.starts_from_file(&format, &wanted) {
                    file = Some((raw::fetch(&files, only).await?, ReadOptions::of_raw(&only.reading), format));
                }
            }
            _ if !is_known => return as_they_came(lake, &files, path, true).await,
            _ => {}
        }
        batches = raw_rows(snapshot, shown.clone());
    } else if wanted.is_empty() {
        return Err("its name has no extension; give one such as .csv or .parquet, or use --output-format".into());
    }
    let (options, own, runtime) = (options.clone(), path.to_owned(), tokio::runtime::Handle::current());
    let rows = blocking(move || {
        let rows = Box::new(std::iter::from_fn(move || runtime.block_on(batches.next())));
        let (data, from) = match file {
            Some((source, read, format)) => (Data::File(source, read.into()), format),
            None => (Data::Rows(shown.to_arrow(FieldIds::Without), rows), ROWS.to_owned()),
        };
        write_file(&options.formats, data, &from, Some(&wanted), &own)
    });
    Ok(Exported { rows: rows.await?, files: 1, bytes: path.metadata()?.len() })
}

async fn as_they_came(lake: &Lake, files: &RawFiles, root: &Path, is_folder: bool) -> Result<Exported> {
    let is_plain =
        |path: &str| !path.is_empty() && Path::new(path).components().all(|it| matches!(it, Component::Normal(_)));
    if let Some(file) = files.all().iter().find(|file| is_folder && !is_plain(&file.path)) {
        return Err(format!("the path {:?} would lead out of it", file.path).into());
    }
    // The folder may be one that the lake is in.
    files.all().iter().filter(|_| is_folder).try_for_each(|file| lake.refuse_inside(&root.join(&file.path)))?;
    for file in files.all() {
        let path = if is_folder { root.join(&file.path) } else { root.to_owned() };
        path.parent().filter(|_| is_folder).map(std::fs::create_dir_all).transpose()?;
        let (into, scratch) = scratch_beside(&path)?.into_parts();
        raw::copy(files, file, into).await?.sync_all().await?;
        scratch.persist(path)?;
    }
    Ok(Exported { files: files.all().len() as u64, bytes: files.all().iter().map(|file| file.size).sum(), rows: None })
}
