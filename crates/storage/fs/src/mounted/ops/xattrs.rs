//! Extended attributes.

use crate::attempt::{Attempt, Outcome, Refusal};
use crate::format::{InodeNumber, StoredXattrs, decode, encode};
use crate::local::MAX_XATTR_SIZE;
use crate::model::{Attributes, PACKED_BLOCKS};
use crate::mounted::acl::{ACCESS, Acl};
use crate::mounted::interface::XattrChange;
use crate::mounted::state::MountedFiles;
use crate::nodes::Transaction;

impl Transaction<'_> {
    pub(super) fn xattrs(&mut self, attributes: &Attributes) -> Attempt<StoredXattrs> {
        let bytes = attributes.extra.xattrs.map(|blob| self.read_blob(blob)).transpose()?;
        Ok(bytes.map(|bytes| decode(&bytes).map(|(all, _)| all)).transpose()?.unwrap_or_default())
    }
}

impl MountedFiles {
    /// Returns the name and the value of each extended attribute. A node that has none takes no access.
    pub fn xattrs(&self, id: InodeNumber) -> Outcome<Vec<(Vec<u8>, Vec<u8>)>> {
        let known = self.known_nodes.get(id)?;
        let unwritten = known.unwritten.read();
        self.retry(|| {
            let attributes =
                self.with_unwritten(self.current_entry(known.node)?.attributes, &unwritten);
            let Some(blob) = attributes.extra.xattrs else { return Ok(Vec::new()) };
            let (mut all, _): (StoredXattrs, _) = decode(&self.walk(|walker| walker.blob(blob))?)?;
            for (_, value) in all.iter_mut().filter(|(name, _)| name == ACCESS) {
                *value = Acl::parse(value)
                    .map_or(Vec::new(), |acl| acl.with_mode(attributes.mode).encode());
            }
            Ok(all)
        })
    }

    /// Sets or removes one extended attribute, durably.
    pub fn set_xattr(&self, id: InodeNumber, change: XattrChange<'_>) -> Outcome<()> {
        let known = self.known_nodes.get(id)?;
        let mut unwritten = known.unwritten.write();
        if change.name == ACCESS {
            // A mode that waits with written bytes was set earlier, and must not come on top.
            self.flush(&known, &mut unwritten, None)?;
        }
        self.change(&[known.node], |transaction, _| {
            let placed = self.known_nodes.placed(known.node);
            let mut inode = transaction.upgraded(&placed)?;
            let mut all = transaction.xattrs(&inode.attributes)?;
            let existed = all.extract_if(.., |(name, _)| name == change.name).count() > 0;
            match change.must_exist {
                Some(true) if !existed => return Err(Refusal::NoAttribute.into()),
                Some(false) if existed => return Err(Refusal::Exists.into()),
                _ => {}
            }
            let mut value = change.value;
            if let Some(bytes) = value.filter(|_| change.name == ACCESS) {
                let acl = Acl::parse(bytes).ok_or(Refusal::Invalid)?;
                let kept = if change.clears_set_group { 0o5000 } else { 0o7000 };
                inode.attributes.mode = inode.attributes.mode & kept | acl.mode();
                value = value.filter(|_| !acl.is_just_a_mode());
            }
            all.extend(value.map(|value| (change.name.to_vec(), value.to_vec())));
            all.sort();
            let room = (PACKED_BLOCKS * self.limits.block_size).min(2 * MAX_XATTR_SIZE as u64);
            if value.is_some() && encode(&all).len() as u64 > room {
                return Err(Refusal::AttributesTooLarge.into());
            }
            transaction.set_xattrs(&mut inode, &all)?;
            inode.attributes = inode.attributes.changed();
            transaction.save(&placed, &inode)
        })
    }
}
