//! A log in a bucket, which cannot append: one object for each append, named after its offset.
//!
//! The first piece has the log's own name, so a folder that was copied into a bucket is a valid
//! store. A piece is created only if its name is free, which decides every race.

use futures_util::{StreamExt, TryStreamExt, stream};
use veilram_error::Result;

use crate::bucket::{Bucket, PARALLEL_REQUESTS};

/// Where all pieces but the first lie, under their log's name.
pub(crate) const PIECES: &str = "pieces";
const MAX_PIECE_SIZE: u64 = 1 << 30;
/// A listing costs as much as a dozen reads, so a short tail does without.
const ROUNDS_PER_LISTING: usize = 3;

pub(crate) fn folder(log: &str) -> String {
    format!("{PIECES}/{log}")
}

pub(crate) fn piece(log: &str, offset: u64) -> String {
    if offset == 0 { log.to_owned() } else { format!("{}/{offset:016}", folder(log)) }
}

/// How far before an offset the listings start that look for its piece, one after another.
const LOOK_BACK: [u64; 3] = [256 << 10, 8 << 20, u64::MAX];

impl Bucket {
    /// Like [`Self::tail`], for an offset that may lie within a piece. Returns `None` if the log ends
    /// before it.
    pub async fn tail_within(
        &self,
        log: &str,
        offset: u64,
        enough: u64,
    ) -> Result<Option<Vec<u8>>> {
        let Some((start, end)) = self.piece_before(log, offset).await? else { return Ok(None) };
        let mut bytes = Vec::new();
        if offset < end {
            let rest = (end - offset).min(MAX_PIECE_SIZE);
            match self.get(&piece(log, start), Some(offset - start), rest).await? {
                Some(found) if found.bytes.len() as u64 == end - offset => bytes = found.bytes,
                _ => return Ok(None),
            }
        }
        bytes.extend(self.tail(log, end, enough.saturating_sub(end - offset)).await?);
        Ok(Some(bytes))
    }

    /// Returns where the piece starts and ends that has the byte before `offset`.
    async fn piece_before(&self, log: &str, offset: u64) -> Result<Option<(u64, u64)>> {
        let has_it = |&(start, end): &(u64, u64)| start < offset && offset <= end;
        for distance in LOOK_BACK {
            let from = offset.saturating_sub(distance);
            let last = format!("{}/{from:016}", folder(log));
            let listed = self.below(&folder(log), Some(&last), offset - from).await?;
            let mut pieces = listed.into_iter().filter_map(|(path, size)| {
                let start: u64 = path.filename()?.parse().ok()?;
                Some((start, start.saturating_add(size)))
            });
            if let Some(found) = pieces.find(has_it) {
                return Ok(Some(found));
            }
            if from == 0 {
                break;
            }
        }
        Ok(self.size(log).await?.map(|size| (0, size)).filter(has_it))
    }

    /// Reads pieces from `offset` on. Each piece's size gives the name of the next, so they can
    /// only be read one by one, unless a listing names many at once.
    pub async fn tail(&self, log: &str, offset: u64, enough: u64) -> Result<Vec<u8>> {
        let get = |(offset, most): (u64, u64)| async move {
            let found = self.get(&piece(log, offset), None, most.min(MAX_PIECE_SIZE)).await;
            found.map(|found| found.map(|piece| piece.bytes).unwrap_or_default())
        };
        let mut bytes = Vec::new();
        for round in 1.. {
            let mut end = offset + bytes.len() as u64;
            let left = enough.saturating_sub(bytes.len() as u64);
            if left == 0 {
                break;
            }
            let mut offsets = Vec::new();
            if round % ROUNDS_PER_LISTING == 0 {
                let last = format!("{}/{:016}", folder(log), end - 1);
                for (path, size) in self.below(&folder(log), Some(&last), left).await? {
                    // What lies behind a gap is not part of the log.
                    if path != self.path(&piece(log, end)) {
                        break;
                    }
                    offsets.push((end, size));
                    end = end.saturating_add(size);
                }
            }
            if offsets.is_empty() {
                offsets.push((end, MAX_PIECE_SIZE));
            }
            let mut pieces = stream::iter(offsets).map(get).buffered(PARALLEL_REQUESTS);
            while let Some(piece) = pieces.try_next().await? {
                if piece.is_empty() {
                    return Ok(bytes);
                }
                bytes.extend(piece);
            }
        }
        Ok(bytes)
    }
}
