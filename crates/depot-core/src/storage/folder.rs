//! Storage in a local folder. Unlike `object_store`'s, it syncs each file and its directory entry.
//!
//! Every function here blocks.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;

/// Makes a folder and its missing parents, durably.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    if !parent.exists() {
        make_folder(parent)?;
    }
    match fs::create_dir(path) {
        Err(error) if !path.is_dir() => Err(error),
        _ => sync_entry(path),
    }
}

/// Makes the directory entry of `path` durable.
fn sync_entry(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) if cfg!(unix) => File::open(parent)?.sync_all(),
        _ => Ok(()),
    }
}

/// Runs `action`, and again if the folder of `path` had to be made. The root must exist: a missing
/// one is a disk that is not mounted, or a lake that has moved.
fn in_folder<T>(path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match (action(), path.parent()) {
        (Err(error), Some(folder))
            if error.kind() == ErrorKind::NotFound && folder.parent().is_some_and(Path::exists) =>
        {
            make_folder(folder)?;
            action()
        }
        (outcome, _) => outcome,
    }
}

pub(super) fn create(path: &Path) -> io::Result<File> {
    in_folder(path, || File::create_new(path))
}

pub(super) fn finish(file: &File, path: &Path) -> io::Result<()> {
    file.sync_all()?;
    sync_entry(path)
}

/// Writes a file that appears whole or not at all. False if `path` exists.
pub(super) fn put_if_absent(path: &Path, scratch: &Path, bytes: &[u8]) -> io::Result<bool> {
    let mut file = create(scratch)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_all());
    let linked = written.and_then(|()| in_folder(path, || fs::hard_link(scratch, path)));
    remove(scratch)?;
    let is_ours = match linked {
        Ok(()) => true,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => false,
        Err(error) => return Err(error),
    };
    sync_entry(path)?;
    Ok(is_ours)
}

/// Reads ranges of a file. A range past its end comes back short.
pub(super) fn read_ranges(path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    let read = |range: &Range<u64>| {
        let length = range.end.saturating_sub(range.start);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(usize::try_from(length).unwrap_or(usize::MAX))?;
        file.seek(SeekFrom::Start(range.start))?;
        (&mut file).take(length).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    };
    ranges.iter().map(read).collect()
}

pub(super) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    in_folder(to, || fs::rename(from, to))?;
    sync_entry(to)
}

/// Calls `found` with the name and metadata of each file in a folder, until it returns false.
pub(super) fn list(folder: &Path, mut found: impl FnMut(&str, &fs::Metadata) -> bool) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        other => other?,
    };
    for entry in entries {
        let entry = entry?;
        let metadata = match fs::metadata(entry.path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other?,
        };
        if metadata.is_file() && entry.file_name().to_str().is_some_and(|name| !found(name, &metadata)) {
            break;
        }
    }
    Ok(())
}
