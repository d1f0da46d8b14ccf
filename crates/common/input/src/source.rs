//! A file's text, whose start can be looked at before it is read.

use std::fs::File;
use std::io::{self, Cursor, PipeWriter, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use veilram_error::{Error, Result};
use veilram_system::files::cannot;

use crate::Dialect;
pub(crate) use crate::formats::Text;
use crate::formats::{self, Failure, unreadable};
use crate::rows::{Row, Rows, Split};

/// A file's layout is judged by at most this many bytes and rows from its start.
pub(crate) const SAMPLE_BYTES: usize = 64 << 10;
pub(crate) const SAMPLE_ROWS: usize = 200;

pub(crate) struct Source {
    pub name: PathBuf,
    pub progress: Progress,
    /// Whether the text is CSV that was made of another format.
    pub is_converted: bool,
    start: Vec<u8>,
    rest: Text,
    is_transcoded: bool,
}

/// How far the file has been read.
#[derive(Clone)]
pub(crate) struct Progress {
    done: Arc<AtomicU64>,
    total: Option<u64>,
}

impl Progress {
    pub fn get(&self) -> (u64, Option<u64>) {
        (self.done.load(Relaxed), self.total)
    }
}

/// Counts the bytes that are read from a file, before they are decoded.
struct Counted {
    bytes: Text,
    progress: Progress,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.progress.done.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

/// Returns a path's extension in lower case, apart from that of a compression.
pub(crate) fn extension(path: &Path) -> String {
    match path.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        packed if packed == "gz" || packed == "zst" => extension(&path.with_extension("")),
        plain => plain,
    }
}

fn open_file(path: &Path) -> Result<(Text, Option<u64>)> {
    let file = File::open(path).map_err(cannot("read", path))?;
    let found = file.metadata().map_err(cannot("read", path))?;
    match found.is_dir() {
        true => Err(Error::invalid(format!("{} is a folder; name a file", path.display()))),
        false => Ok((Box::new(file), found.is_file().then_some(found.len()))),
    }
}

impl Source {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path, dialect: &Dialect) -> Result<Self> {
        let (name, (bytes, total)) = match path == "-" {
            true => (Path::new("standard input"), (Box::new(io::stdin()) as Text, None)),
            false => (path, open_file(path)?),
        };
        let progress = Progress { done: Arc::default(), total };
        let bytes = Box::new(Counted { bytes, progress: progress.clone() });
        let (bytes, is_converted) = formats::open(name, bytes, total.is_some(), dialect)?;
        let encoding = dialect.encoding.filter(|&encoding| encoding != UTF_8 && !is_converted);
        // UTF-8 passes unchecked, so that the row which has a bad byte can name its line.
        let rest = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(encoding.is_none())
            .strip_bom(true)
            .build(bytes);
        Self::of(name, progress, Box::new(rest), is_converted, encoding.is_some())
    }

    fn of(
        name: &Path,
        progress: Progress,
        mut rest: Text,
        is_converted: bool,
        is_transcoded: bool,
    ) -> Result<Self> {
        let mut start = Vec::new();
        (&mut rest)
            .take(SAMPLE_BYTES as u64)
            .read_to_end(&mut start)
            .map_err(|cause| unreadable(name, cause))?;
        Ok(Self { name: name.to_owned(), progress, is_converted, start, rest, is_transcoded })
    }

    /// Returns the first rows that are not blank. A bad row ends the sample, and is reported when
    /// the file is really read.
    pub fn sample(&self, split: Split) -> Vec<Row> {
        let mut rows = Rows::new(&self.name, &self.start[..], split, self.is_transcoded);
        let next = || {
            let mut row = Row::default();
            rows.read(&mut row).ok()?.then_some(row)
        };
        let rows = std::iter::from_fn(next).filter(|row| !row.is_blank());
        let mut sample: Vec<_> = rows.take(SAMPLE_ROWS + 1).collect();
        if sample.len() > 1 && self.start.len() == SAMPLE_BYTES {
            // The last row may be cut off by the end of the sample.
            sample.pop();
        }
        sample
    }

    pub fn rows(self, split: Split) -> Rows<Text> {
        let (name, is_transcoded) = (self.name.clone(), self.is_transcoded);
        Rows::new(&name, self.text(), split, is_transcoded)
    }

    /// Whether the first character that is no space is this one.
    pub fn starts_with(&self, first: u8) -> bool {
        self.start.trim_ascii_start().first() == Some(&first)
    }

    /// Returns the source of what `write` makes of this one.
    pub fn convert(
        self,
        is_csv: bool,
        write: impl FnOnce(Self, PipeWriter) -> Result<(), Failure> + Send + 'static,
    ) -> Result<Self> {
        let (name, progress, is_transcoded) =
            (self.name.clone(), self.progress.clone(), self.is_transcoded);
        Self::of(&name, progress, formats::convert(|to| write(self, to))?, is_csv, is_transcoded)
    }

    pub fn text(self) -> Text {
        Box::new(Cursor::new(self.start).chain(self.rest))
    }
}
