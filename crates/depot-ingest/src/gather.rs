//! From what a person typed to files: paths, patterns, folders, standard input and URLs.

use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::ObjectStoreExt;
use tokio::io::AsyncWriteExt;
use url::Url;

use crate::error::listed;
use crate::format::is_tabular;
use crate::notes::Notes;
use crate::parallel::blocking;
use crate::source::Source;
use crate::{IngestError, Location, Result};

const MATCHING: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// The files of one argument, each with its whole path, and the folder that they are under.
struct Found {
    base: PathBuf,
    files: Vec<(PathBuf, Source)>,
}

/// Which files of a folder count.
pub(crate) type Wanted<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// Whether a file in a folder holds rows, and is no one's scratch or bookkeeping.
pub(crate) fn holds_rows(relative: &str) -> bool {
    is_tabular(relative) && !is_hidden(relative)
}

pub(crate) fn is_hidden(relative: &str) -> bool {
    relative.split('/').any(|part| part.starts_with(['.', '_']) || part.starts_with("~$"))
}

pub(crate) async fn gather(
    inputs: &[PathBuf],
    wanted: Wanted<'_>,
    notes: &mut Notes,
) -> Result<Vec<Source>, IngestError> {
    let (mut all, mut skipped) = (Vec::new(), Vec::new());
    let mut takes = |relative: &str| {
        skipped.extend((!wanted(relative) && !is_hidden(relative)).then(|| relative.to_owned()));
        wanted(relative)
    };
    for input in inputs {
        let text = input.to_string_lossy();
        let (name, found) = match Location::parse(input, true) {
            Ok(Location::Local(path)) => (&*text, local(&path, &mut takes).await),
            Ok(Location::Bucket(_)) => (&*text, remote(&text, &mut takes).await),
            Err(_) if text.starts_with("http") => {
                ("that URL", Err("Depot does not download; pipe it in, and give - as the file".into()))
            }
            Err(error) => ("that URL", Err(error)),
        };
        match found.map_err(|error| IngestError::file(name, error))? {
            found if found.files.is_empty() => return Err(IngestError::file(name, "it has no files to take")),
            found => all.push(found),
        }
    }
    if !skipped.is_empty() {
        let why = "a folder gives only files with a known extension, such as .csv; name others one by one";
        notes.warn(format!("left out {}: {why}", listed(&skipped)));
    }
    let first = all.first().ok_or(IngestError::NoFiles)?.base.clone();
    let base = first.ancestors().find(|base| all.iter().all(|it| it.base.starts_with(base))).unwrap_or(Path::new(""));
    let (mut sources, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for (path, mut source) in all.into_iter().flat_map(|found| found.files) {
        source.relative = slashed(path.strip_prefix(base).unwrap_or(&path));
        if !seen.insert(source.relative.clone()) {
            return Err(IngestError::file(&source.name, "it is given twice"));
        }
        sources.push(source);
    }
    Ok(sources)
}

fn slashed(path: &Path) -> String {
    let parts = path.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
    parts.map(|part| part.as_os_str().to_string_lossy()).collect::<Vec<_>>().join("/")
}

/// The folders of a pattern before its first wildcard.
fn fixed_part(pattern: &str) -> &str {
    let start = pattern.find(['*', '?', '[']).unwrap_or(pattern.len());
    &pattern[..pattern[..start].rfind('/').map_or(0, |end| end + 1)]
}

fn whole(folder: &Path) -> std::io::Result<PathBuf> {
    Path::new(".").join(folder).canonicalize()
}

async fn local(input: &Path, takes: &mut (impl FnMut(&str) -> bool + Send)) -> Result<Found> {
    let (text, folder) = (input.to_string_lossy().into_owned(), input.parent().unwrap_or(Path::new("")));
    let one = |base: PathBuf, source: Source| Found { files: vec![(base.join(&source.relative), source)], base };
    if text == "-" {
        let copy = blocking(|| Ok(Source::copied("stdin", std::io::stdin().lock())?)).await?;
        return Ok(one(whole(Path::new(""))?, copy));
    }
    let (root, mut paths) = match input.metadata() {
        Ok(found) if found.is_file() => return Ok(one(whole(folder)?, Source::new(&text, input)?)),
        Ok(found) if found.is_dir() => (input, walk(input, takes)?),
        Ok(_) => {
            let pipe = input.to_owned();
            let copy = blocking(move || Ok(Source::copied(&text, std::fs::File::open(pipe)?)?)).await?;
            return Ok(one(whole(Path::new(""))?, copy));
        }
        Err(_) if text.contains(['*', '?', '[']) => {
            let matches = glob::glob_with(&text, MATCHING)?.collect::<Result<Vec<_>, _>>()?;
            (Path::new(fixed_part(&text)), matches.into_iter().filter(|path| path.is_file()).collect())
        }
        Err(error) => return Err(error.into()),
    };
    paths.sort();
    let base = whole(root)?;
    let file = |path: &PathBuf| {
        let name = path.to_str().ok_or_else(|| format!("the name of {} is not UTF-8", path.display()))?;
        Ok((base.join(slashed(path.strip_prefix(root).unwrap_or(path))), Source::new(name, path)?))
    };
    let files = paths.iter().map(file).collect::<Result<_>>()?;
    Ok(Found { base, files })
}

fn walk(root: &Path, takes: &mut impl FnMut(&str) -> bool) -> Result<Vec<PathBuf>> {
    let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().map_err(|error| format!("{}: {error}", folder.display()))? {
            let path = entry?.path();
            if !path.is_dir() {
                let is_taken = takes(&slashed(path.strip_prefix(root)?));
                if is_taken && !path.is_file() {
                    return Err(format!("{} is no regular file", path.display()).into());
                }
                files.extend(is_taken.then_some(path));
            } else if path.is_symlink() && folder.ancestors().any(|above| whole(above).ok() == whole(&path).ok()) {
                return Err(format!("{} is a link to a folder above it", path.display()).into());
            } else {
                folders.push(path);
            }
        }
    }
    Ok(files)
}

/// For the text of a [`Location::Bucket`]: its store, the URL of its root, and the rest as it is written.
pub(crate) fn bucket(text: &str) -> Result<(std::sync::Arc<dyn object_store::ObjectStore>, &str, &str)> {
    let start = text.find("://").map_or(0, |at| at + 3);
    let (root, path) = text.split_at(text[start..].find('/').map_or(text.len(), |at| start + at));
    Ok((depot_core::connect_bucket(&Url::parse(root)?, &[])?, root, path.trim_start_matches('/')))
}

async fn remote(text: &str, takes: &mut (impl FnMut(&str) -> bool + Send)) -> Result<Found> {
    let (store, root, path) = bucket(text)?;
    let exact = object_store::path::Path::parse(path)?;
    let head = if path.is_empty() || path.ends_with('/') { None } else { Some(store.head(&exact).await) };
    let (folder, mut keys) = match head {
        Some(Ok(_)) => (&path[..path.rfind('/').unwrap_or(0)], vec![exact]),
        None | Some(Err(object_store::Error::NotFound { .. })) => {
            let pattern = path.contains(['*', '?', '[']).then(|| Pattern::new(path)).transpose()?;
            let folder = if pattern.is_some() { fixed_part(path) } else { path };
            let prefix = object_store::path::Path::parse(folder)?;
            let mut keys: Vec<_> = store.list(Some(&prefix)).map_ok(|it| it.location).try_collect().await?;
            keys.retain(|key| match &pattern {
                Some(pattern) => pattern.matches_with(key.as_ref(), MATCHING),
                None => key.as_ref().get(prefix.as_ref().len()..).is_some_and(|it| takes(it.trim_start_matches('/'))),
            });
            (folder, keys)
        }
        Some(Err(error)) => return Err(error.into()),
    };
    keys.sort();
    let (mut files, top) = (Vec::new(), Path::new("/").join(root.rsplit('/').next().unwrap_or(root)));
    for key in keys {
        let (file, copy) = tempfile::NamedTempFile::new()?.into_parts();
        let (mut file, mut chunks) = (tokio::fs::File::from_std(file), store.get(&key).await?.into_stream());
        while let Some(chunk) = chunks.try_next().await? {
            file.write_all(&chunk).await?;
        }
        file.flush().await?;
        files.push((top.join(key.as_ref()), Source::temporary(&format!("{root}/{key}"), copy)?));
    }
    Ok(Found { base: top.join(folder), files })
}
