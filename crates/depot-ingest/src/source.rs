//! A file to be read. It is on the local disk or in a raw dataset, so that it can be read twice.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use depot_core::SourceFile;
use ring::digest::{Context, SHA256};
use tempfile::TempPath;

use crate::error::unsettled;
use crate::format::Packing;
use crate::limits::{FREE_EXPANSION, MOST_EXPANSION};
use crate::raw::Stored;
use crate::{ReadOptions, Result};

#[derive(Clone)]
pub(crate) struct Source {
    /// What messages call it. Its extension is a clue to the format.
    pub name: String,
    /// Its path among the files that came with it.
    pub relative: String,
    pub path: PathBuf,
    pub size: u64,
    /// The size of the archive that it came out of, which then limits what it may decompress to.
    packed_size: Option<u64>,
    modified: Option<SystemTime>,
    _copy: Option<Arc<TempPath>>,
    /// In place of a path.
    stored: Option<Arc<Stored>>,
    /// What [`Source::seekable`] has written.
    plain: Arc<OnceLock<TempPath>>,
    /// For a file of an earlier delivery that is surveyed beside new ones, the options of that delivery.
    pub options: Option<Arc<ReadOptions>>,
    /// Is told of each run of bytes that is read.
    pub on_read: Arc<dyn Fn(u64) + Send + Sync>,
}

impl Source {
    pub fn new(name: &str, path: &Path) -> io::Result<Self> {
        let metadata = path.metadata()?;
        Ok(Self { path: path.to_owned(), modified: metadata.modified().ok(), ..Self::named(name, metadata.len()) })
    }

    fn named(name: &str, size: u64) -> Self {
        Self {
            name: name.to_owned(),
            relative: name.rsplit('/').next().unwrap_or(name).to_owned(),
            path: PathBuf::new(),
            size,
            packed_size: None,
            modified: None,
            _copy: None,
            stored: None,
            plain: Arc::default(),
            options: None,
            on_read: Arc::new(|_| {}),
        }
    }

    /// One that can be read as rows, but has no path.
    pub fn stored(stored: Stored) -> Self {
        let source = Self::named(&stored.file.path, stored.file.size);
        Self { stored: Some(Arc::new(stored)), ..source }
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

    /// A copy of an entry of this archive.
    pub fn unpacked(&self, entry: &str, bytes: impl Read, options: &ReadOptions) -> io::Result<Self> {
        let copy = Self::copied(&format!("{}/{entry}", self.name), self.limited(bytes, options))?;
        Ok(Self { packed_size: Some(self.size), ..copy })
    }

    /// Refuses a file that has been written to since it was found.
    pub fn check_unchanged(&self) -> Result<()> {
        let now = if self.stored.is_some() { self.clone() } else { Self::new(&self.name, &self.path)? };
        if (now.size, now.modified) == (self.size, self.modified) { Ok(()) } else { Err("it changed meanwhile".into()) }
    }

    pub fn fingerprint(&self) -> Result<SourceFile> {
        let (mut file, mut hash, mut buffer) = (File::open(&self.path)?, Context::new(&SHA256), vec![0; 256 << 10]);
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        self.check_unchanged()?;
        Ok(SourceFile::new(&self.relative, self.size, hex::encode(hash.finish())))
    }

    fn packing(&self) -> io::Result<(Box<dyn Read + Send>, Option<Packing>)> {
        let mut file: Box<dyn Read + Send> = match &self.stored {
            Some(stored) => Box::new(stored.open()),
            None => Box::new(File::open(&self.path)?),
        };
        let mut start = Vec::new();
        (&mut file).take(4).read_to_end(&mut start)?;
        let packing = Packing::starting(&start);
        Ok((Box::new(io::Cursor::new(start).chain(file)), packing))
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
        let size = self.packed_size.unwrap_or(self.size);
        let left = size.saturating_mul(options.max_expansion.unwrap_or(MOST_EXPANSION)).max(FREE_EXPANSION);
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
        if self.stored.is_none() && self.packing()?.1.is_none() {
            return File::open(&self.path);
        }
        if let Some(path) = self.plain.get() {
            return File::open(path);
        }
        let mut copy = tempfile::NamedTempFile::new()?;
        io::copy(&mut self.quiet().open(options)?, &mut copy)?;
        File::open(self.plain.get_or_init(|| copy.into_temp_path()))
    }
}

struct Metered(Box<dyn Read + Send>, Arc<dyn Fn(u64) + Send + Sync>);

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
