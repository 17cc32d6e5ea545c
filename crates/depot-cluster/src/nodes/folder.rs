//! The folder of one executor. It holds users' rows, so what a killed executor leaves is deleted by the next.

use std::fs::File;
use std::io;
use std::path::Path;

use tempfile::TempDir;

const PREFIX: &str = "depot-executor-";
const LOCK: &str = "lock";

pub struct WorkFolder {
    folder: TempDir,
    _lock: File,
}

impl WorkFolder {
    pub fn new(parent: &Path) -> io::Result<Self> {
        for entry in parent.read_dir()?.flatten().filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
            if File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
                && let Err(error) = std::fs::remove_dir_all(entry.path())
            {
                tracing::warn!("cannot delete {}: {error}", entry.path().display());
            }
        }
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        // It gets its name only once it is locked.
        let lock = tempfile::NamedTempFile::new_in(&folder)?;
        lock.as_file().lock()?;
        Ok(Self { _lock: lock.persist(folder.path().join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
