//! A file to be read. It is always on the local disk, so that it can be read twice.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use depot_core::SourceFile;
use sha2::{Digest, Sha256};
use tempfile::TempPath;

use crate::error::unsettled;
use crate::format::Packing;
use crate::limits::{FREE_EXPANSION, MOST_EXPANSION};
use crate::{ReadOptions, Result};

#[derive(Clone)]
pub(crate) struct Source {
    /// What messages call it. Its extension is a clue to the format.
    pub name: String,
    /// Its path among the files that came with it.
    pub relative: String,
    pub path: PathBuf,
    pub size: u64,
    modified: Option<SystemTime>,
    _copy: Option<Arc<TempPath>>,
    /// Is told of each run of bytes that is read.
    pub on_read: Arc<dyn Fn(u64) + Send + Sync>,
}

impl Source {
    pub fn new(name: &str, path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        Ok(Self {
            name: name.to_owned(),
            relative: name.rsplit('/').next().unwrap_or(name).to_owned(),
            path: path.to_owned(),
            size: metadata.len(),
            modified: metadata.modified().ok(),
            _copy: None,
            on_read: Arc::new(|_| {}),
        })
    }

    /// A file that is deleted with the last clone of this.
    pub fn temporary(name: &str, path: TempPath) -> io::Result<Self> {
        let source = Self::new(name, &path)?;
        Ok(Self { _copy: Some(Arc::new(path)), ..source })
    }

    pub fn copied(name: &str, mut bytes: impl Read) -> io::Result<Self> {
        let mut copy = tempfile::NamedTempFile::new()?;
        io::copy(&mut bytes, &mut copy)?;
        Self::temporary(name, copy.into_temp_path())
    }

    /// Refuses a file that has been written to since it was found.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = Self::new(&self.name, &self.path)?;
        if (now.size, now.modified) == (self.size, self.modified) { Ok(()) } else { Err("it changed meanwhile".into()) }
    }

    pub fn fingerprint(&self) -> Result<SourceFile> {
        let (mut file, mut hash, mut buffer) = (File::open(&self.path)?, Sha256::new(), vec![0; 256 << 10]);
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        Ok(SourceFile::new(&self.relative, self.size, hex::encode(hash.finalize())))
    }

    fn packing(&self) -> io::Result<(File, Option<Packing>)> {
        let (mut file, mut start) = (File::open(&self.path)?, Vec::new());
        (&mut file).take(4).read_to_end(&mut start)?;
        file.rewind()?;
        Ok((file, Packing::starting(&start)))
    }

    /// Its bytes, decompressed.
    pub fn open(&self, options: &ReadOptions) -> io::Result<Box<dyn Read + Send>> {
        let (file, packing) = self.packing()?;
        let bytes = BufReader::with_capacity(64 << 10, Metered(file, self.on_read.clone()));
        Ok(match packing {
            None => Box::new(bytes),
            Some(Packing::Gzip) => Box::new(self.limited(flate2::bufread::MultiGzDecoder::new(bytes), options)),
            Some(Packing::Zstd) => Box::new(self.limited(zstd::Decoder::with_buffer(bytes)?, options)),
        })
    }

    /// Refuses to give more than this file may decompress to.
    pub fn limited<R: Read>(&self, bytes: R, options: &ReadOptions) -> Limited<R> {
        let left = self.size.saturating_mul(options.max_expansion.unwrap_or(MOST_EXPANSION)).max(FREE_EXPANSION);
        Limited { bytes, left }
    }

    /// The first bytes, decompressed.
    pub fn start(&self, options: &ReadOptions) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        self.quiet().open(options)?.take(4096).read_to_end(&mut start).map(|_| start)
    }

    /// The same file, with no report of progress.
    pub fn quiet(&self) -> Self {
        Self { on_read: Arc::new(|_| {}), ..self.clone() }
    }

    /// The file decompressed, for a format that is not read from start to end.
    pub fn seekable(&self, options: &ReadOptions) -> io::Result<File> {
        let (file, Some(_)) = self.packing()? else { return File::open(&self.path) };
        drop(file);
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut self.quiet().open(options)?, &mut copy)?;
        copy.rewind().map(|()| copy)
    }
}

struct Metered(File, Arc<dyn Fn(u64) + Send + Sync>);

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| (self.1)(*count as u64))
    }
}

pub(crate) struct Limited<R> {
    bytes: R,
    pub left: u64,
}

impl<R> Limited<R> {
    /// The same allowance, for other bytes.
    pub fn then<S>(&self, bytes: S) -> Limited<S> {
        Limited { bytes, left: self.left }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let refusal = || {
            let hint = "if you trust it, allow more with --max-expansion TIMES";
            io::Error::other(unsettled("it decompresses to far more than its size", hint))
        };
        self.left = self.left.checked_sub(count as u64).ok_or_else(refusal)?;
        Ok(count)
    }
}
