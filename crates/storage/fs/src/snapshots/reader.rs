//! Reading a local file as the bytes of its blob: its data, and then the list of where that lies.

use std::fs::Metadata;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::format::{StoredSpans, Time, encode};
use crate::local::Content;
use crate::model::Attributes;

const CHUNK_SIZE: u64 = 1 << 20;
/// File systems take their times from a clock that moves at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// The same for those that keep no fractions of a second.
const COARSE_TICK: Duration = Duration::from_secs(2);

pub(super) struct BlobReader {
    content: Content<'static>,
    /// The ranges that are left to read, the next one last.
    spans: Vec<Range<u64>>,
    /// This is empty for a file without holes.
    map: Vec<u8>,
    pub map_length: u32,
}

pub(super) fn encode_map(spans: &[Range<u64>]) -> Vec<u8> {
    encode(&spans.iter().map(|span| (span.start, span.end - span.start)).collect::<StoredSpans>())
}

impl BlobReader {
    pub fn open(path: &Path, found: &Metadata, attributes: Attributes) -> io::Result<Self> {
        // A write within the same tick as the last would leave the file's stamp as it is. So a file that
        // has just changed is read only after that tick.
        let tick = if found.ctime_nsec() == 0 { COARSE_TICK } else { CLOCK_TICK };
        if let Ok(age) = SystemTime::from(Time(found.ctime(), found.ctime_nsec() as u32)).elapsed()
        {
            std::thread::sleep(tick.saturating_sub(age));
        }
        let mut content = Content::open(path, attributes, false)?;
        let spans = content.data_spans()?;
        let map = spans.as_deref().map(encode_map).unwrap_or_default();
        let mut spans = spans.unwrap_or_else(|| Vec::from_iter(Some(0..attributes.size)));
        spans.reverse();
        Ok(Self { content, spans, map_length: map.len() as u32, map })
    }

    /// Puts the next bytes into `chunk`, and returns whether they are the last. Those come only if the file
    /// has not changed.
    pub fn next(&mut self, chunk: &mut Vec<u8>) -> io::Result<bool> {
        chunk.clear();
        while (chunk.len() as u64) < CHUNK_SIZE
            && let Some(span) = self.spans.pop()
        {
            let end = span.end.min(span.start + CHUNK_SIZE);
            self.content.read(span.start..end, chunk)?;
            self.spans.extend((end < span.end).then_some(end..span.end));
        }
        if self.spans.is_empty() {
            self.content.check_unchanged()?;
            chunk.append(&mut self.map);
        }
        Ok(self.spans.is_empty())
    }
}
