//! The entry points for `fuzz/`: a client's settings, and a file of shares both with and without
//! its checksums.

use std::path::{Path, PathBuf};

use veilram_rep3::Replicated;

use crate::format::Record;
use crate::session::StoredContent;
use crate::shares::RecordReader;

pub fn settings(path: &Path) {
    let _ = crate::client::config::load(path);
}

/// `file` writes the given bytes to a file, and returns its path.
pub fn stored(bytes: &[u8], file: fn(&[u8]) -> PathBuf) {
    if let Ok(mut reader) = RecordReader::open(&file(bytes), 0) {
        while let Ok(Some(_)) = reader.next() {}
        let _ = reader.is_confirmed_beyond(bytes.len() as u64);
    }
    let mut stored = StoredContent::empty();
    let words: Vec<u64> = bytemuck::pod_collect_to_vec(bytes);
    let mut rest = &words[..];
    let mut next = || {
        let [kind, public, shares, ..] = rest.split_off_first()?.to_le_bytes().map(u32::from);
        let (kind, public, shares) = Record::parse_header([kind, public, shares, 0])?;
        let [public, own, next] =
            [public, shares, shares].map(|count| rest.split_off(..count).map(<[u64]>::to_vec));
        stored.absorb(&Record {
            kind,
            public: public?,
            shares: Replicated { own: own?, next: next? },
        })
    };
    while next().is_some() {}
}
