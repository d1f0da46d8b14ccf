//! The edition that a change starts from.

use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};
use veilram_store::BlobStore;

use crate::edition::Edition;
use crate::format::{Contents, Digest, Entry, Source};
use crate::master::Master;

pub(crate) struct Previous {
    pub edition: Edition,
    pub contents: Contents,
    pub master: Master,
}

impl Previous {
    /// Reads the edition's catalogue.
    pub fn load(edition: Edition, store: &Arc<dyn BlobStore>) -> Result<Self> {
        let contents = edition.contents(&**store)?;
        Ok(Self { master: Master::new(store, &edition, &contents.earlier), edition, contents })
    }

    /// Fills in the digests of an edition that recorded none. A damaged file stays without.
    pub fn with_digests(mut self, step: &mut dyn FnMut(u64) -> Result<()>) -> Result<Self> {
        if self.edition.version == 1 {
            let digests = self.read_digests(step)?.0;
            for (source, digest) in self.contents.sources.iter_mut().zip(digests) {
                source.digest = digest;
            }
        }
        Ok(self)
    }

    pub fn file(&self, index: usize) -> (Entry, Source) {
        (self.contents.entries[index].clone(), self.contents.sources[index])
    }

    /// Reads the whole master in its order, so the store does not see where files lie. `take` gets every
    /// block, or `None` if it is damaged, with the index of its entry if it has one. Returns the first damage.
    pub fn scan(
        &self,
        mut take: impl FnMut(Option<usize>, Option<&[u8]>) -> Result<()>,
    ) -> Result<Option<Error>> {
        let entries = &self.contents.entries;
        let mut order: Vec<_> = (0..entries.len()).collect();
        order.sort_by_key(|&index| entries[index].first);
        let mut order = order.into_iter().peekable();
        let mut blocks = self.master.blocks_from(0);
        let mut damage = None;
        for number in 0..self.master.count {
            order.next_if(|&index| entries[index].first + entries[index].blocks <= number);
            let index = order.peek().copied().filter(|&index| entries[index].first <= number);
            match blocks.next() {
                Err(error) if error.kind() == ErrorKind::Tampered => {
                    damage.get_or_insert(error);
                    take(index, None)?;
                }
                block => take(index, Some(block?))?,
            }
        }
        Ok(damage)
    }

    /// Hashes every file as it is stored. Also returns the first damage.
    pub fn read_digests(
        &self,
        step: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<(Vec<Option<Digest>>, Option<Error>)> {
        let entries = &self.contents.entries;
        let mut digests = vec![None; entries.len()];
        let mut current = None;
        let mut hasher = Some(blake3::Hasher::new());
        let damage = self.scan(|index, block| {
            if std::mem::replace(&mut current, index) != index {
                hasher = Some(blake3::Hasher::new());
            }
            hasher = hasher.take().filter(|_| block.is_some());
            if let (Some(index), Some(hasher), Some(block)) = (index, &mut hasher, block) {
                let size = entries[index].file.size;
                hasher.update(&block[..(size - hasher.count()).min(block.len() as u64) as usize]);
                digests[index] = (hasher.count() == size).then(|| Digest(hasher.finalize().into()));
            }
            step(self.master.size as u64)
        })?;
        Ok((digests, damage))
    }
}
