//! The owner's `publish`. It appends what has changed to the master, or else writes a whole new one.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::BlobStore;

use super::changes::{Open, Plan};
use super::documents::Document;
use super::draft::{Draft, contents_of, entry_at};
use super::previous::Previous;
use super::summary::Summary;
use crate::catalogue::Catalogue;
use crate::edition::Edition;
use crate::folder::PrivateFolder;
use crate::format::{BlockLayout, Contents, Source};
use crate::limits::blocks_for;
use crate::volume::{Step, scratch_failed};

/// The master is written anew once its updates come to more than this part of its first volume.
const UPDATES_SHARE: u64 = 4;

/// What is to be published, and how.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    /// See [`BlockLayout`].
    pub layout: BlockLayout,
    /// Whether over half of the library's files may be removed, and whether an edition that is missing from
    /// the store may be replaced.
    pub force: bool,
    /// Whether readers' uploads may be given up, if they are damaged or in the way of the owner's files.
    pub drops_uploads: bool,
    /// Whether to write the whole master anew, however little has changed.
    pub rewrite: bool,
    /// No name comes twice.
    pub files: &'a [Document],
    /// Gives the content for a name.
    pub open: Open<'a>,
}

impl<'a> Publication<'a> {
    /// Makes one that neither forces nor rewrites.
    pub fn new(layout: BlockLayout, files: &'a [Document], open: Open<'a>) -> Self {
        Self { layout, force: false, drops_uploads: false, rewrite: false, files, open }
    }

    /// Refuses files that are beyond a library's limits.
    pub fn check(&self) -> Result<()> {
        self.layout.check_files(self.files.iter().map(|it| &it.file))
    }

    /// Returns what publishing would do, and changes nothing. A library that is yet to be made is `None`.
    pub fn preview(
        &self,
        library: Option<(&PrivateFolder, Arc<dyn BlobStore>)>,
    ) -> Result<Summary> {
        self.check()?;
        let Some((folder, store)) = library else {
            return Ok(self.prepare(None, false, &mut |_| Ok(()))?.summary(None));
        };
        let previous = folder.previous(&store, self, &mut |_| Ok(()))?;
        Ok(self.prepare(previous, folder.is_damaged(), &mut |_| Ok(()))?.summary(None))
    }

    /// `found` is `None` for a first edition, and holds `None` if the one before is lost.
    fn prepare(
        &self,
        found: Option<Option<Previous>>,
        is_damaged: bool,
        step: Step,
    ) -> Result<Prepared<'a>> {
        let is_lost = matches!(found, Some(None));
        let previous = found.flatten();
        let nothing = Contents::default();
        let old = previous.as_ref().map_or(&nothing, |previous| &previous.contents);
        let mut plan =
            Plan::new(old, self.files, self.open, (self.force, self.drops_uploads), &mut || {
                step(0)
            })?;
        plan.changes.is_previous_lost = is_lost;

        let first = previous.as_ref().map_or(0, |previous| previous.master.count);
        let uploads = plan.uploads.iter().map(|&at| (old.entries[at].clone(), old.sources[at]));
        let written = plan
            .written
            .iter()
            .map(|it| (entry_at(first, it.file.clone(), self.layout), Source::default()));
        let mut files: Vec<_> =
            plan.unchanged.iter().cloned().chain(uploads).chain(written).collect();
        for (entry, _) in &mut files {
            entry.blocks = blocks_for(entry.file.size, self.layout.block_size);
        }
        let expected = contents_of(files, self.layout);
        self.layout.check_files(expected.entries.iter().map(|entry| &entry.file))?;

        // The store sees which way it goes. That follows from padded sizes alone, or shows that half is gone.
        let is_update = previous.as_ref().is_some_and(|Previous { master, edition, .. }| {
            let appended = first - master.volumes[0].blocks
                + self.layout.padding.of_update(&expected.entries, first);
            let live: u64 = expected.entries.iter().map(|entry| entry.blocks).sum();
            edition.layout().block_size == self.layout.block_size
                && UPDATES_SHARE * appended <= master.volumes[0].blocks
                && 2 * live >= master.volumes[0].blocks
        });
        let is_update = is_update && !self.rewrite && !is_damaged;
        Ok(Prepared { publication: *self, previous, plan, expected, is_update })
    }
}

/// A publication whose documents have been compared with the edition before.
struct Prepared<'a> {
    publication: Publication<'a>,
    previous: Option<Previous>,
    plan: Plan<'a>,
    /// The new edition, if no file changes its size meanwhile.
    expected: Contents,
    is_update: bool,
}

impl PrivateFolder {
    /// Replaces the collection, but for readers' uploads. If a gateway is running, this returns once that
    /// serves the new one. `progress` is told the bytes so far and in all, and an error from it ends the
    /// publishing.
    pub fn publish(
        &self,
        store: Arc<dyn BlobStore>,
        publication: Publication<'_>,
        progress: &mut dyn FnMut(u64, u64) -> Result<()>,
    ) -> Result<Summary> {
        publication.check()?;
        let _alone = self.lock_to_publish()?;
        let _changing = self.lock_to_change(&mut || progress(0, 0))?;
        let previous = self.previous(&store, &publication, &mut |_| progress(0, 0))?;
        let mut prepared =
            publication.prepare(previous, self.is_damaged(), &mut |_| progress(0, 0))?;
        self.delete_leftovers(
            &*store,
            prepared.previous.as_ref().map(|it| &it.contents.earlier[..]),
        )?;

        let total = prepared.bytes_to_write();
        let mut done = 0;
        let step = &mut |bytes| {
            done += bytes;
            progress(done, total)
        };
        let contents = match &prepared.previous {
            Some(previous) if prepared.is_update => prepared.append(self, previous, step)?,
            _ => prepared.rewrite(self, &store, step)?,
        };
        Ok(prepared.summary(Some(contents)))
    }

    /// Loads the current edition, if there is one. A damaged one is no error, since publishing again is how it
    /// is mended. One that is gone needs `force`: its disk may only be unmounted, and a new edition would
    /// discard its key.
    fn previous(
        &self,
        store: &Arc<dyn BlobStore>,
        publication: &Publication,
        step: Step,
    ) -> Result<Option<Option<Previous>>> {
        let Some(edition) = self.edition_if_any()? else { return Ok(None) };
        let uploads = edition.stored.uploads;
        let lost = |kind, why: &str| match uploads == 0 || publication.drops_uploads {
            true => Ok(Some(None)),
            false => Err(Error::new(
                kind,
                format!(
                    "{why}, and with it {uploads} of the readers' uploads; restore the store, or give them up with --drop-uploads"
                ),
            )),
        };
        if store.size(&edition.catalogue_name())?.is_none() {
            let why = "the store does not hold this library; check that its disk is mounted, or add \
                       --force to publish all anew";
            return match publication.force {
                true => lost(ErrorKind::Unreachable, "the store has lost the catalogue"),
                false => Err(Error::new(ErrorKind::Unreachable, why)),
            };
        }
        match Previous::load(edition, store) {
            Err(error) if error.kind() == ErrorKind::Tampered => {
                lost(error.kind(), &error.to_string())
            }
            loaded => Ok(Some(Some(loaded?.with_digests(step)?))),
        }
    }
}

impl Prepared<'_> {
    fn bytes_to_write(&self) -> u64 {
        match self.is_update {
            true => self.plan.written.iter().map(|document| document.file.size).sum(),
            false => self.expected.entries.iter().map(|entry| entry.file.size).sum(),
        }
    }

    fn summary(self, written: Option<Contents>) -> Summary {
        let Contents { entries, .. } = written.unwrap_or(self.expected);
        let uploads = entries.iter().filter(|entry| entry.is_upload).count() as u64;
        let catalogue = Catalogue::new(entries, self.publication.layout.padding);
        Summary::new(&catalogue, self.plan.changes, uploads, !self.is_update)
    }

    fn append(&self, folder: &PrivateFolder, previous: &Previous, step: Step) -> Result<Contents> {
        let mut draft = Draft::of_update(folder, previous, self.publication.layout)?;
        draft.files.extend(self.plan.unchanged.iter().cloned());
        draft.files.extend(self.plan.uploads.iter().map(|&index| previous.file(index)));
        for Document { file, stamp } in &self.plan.written {
            let source = Source { stamp: *stamp, ..Source::default() };
            draft.add(file, (source, false), &mut (self.publication.open)(&file.name)?, step)?;
        }
        let edition = draft.edition.clone();
        folder
            .switch_to(&*previous.master.store, &edition, step, |step| draft.finish(previous, step))
    }

    fn rewrite(
        &mut self,
        folder: &PrivateFolder,
        store: &Arc<dyn BlobStore>,
        step: Step,
    ) -> Result<Contents> {
        let mut spool = folder.scratch_file()?;
        let rescued = self.rescue_uploads(&spool, step)?;
        let edition = Edition::new(self.publication.layout, false, &Entropy::from_os()?);
        let write = |step: Step| {
            let mut draft = Draft::of_master(edition.clone(), store);
            let mut shadowed = std::collections::HashSet::new();
            for (previous, &(index, offset)) in self.previous.iter().cycle().zip(&rescued) {
                let file = &previous.contents.entries[index].file;
                shadowed.insert(&file.name);
                spool.seek(SeekFrom::Start(offset)).map_err(scratch_failed)?;
                draft.add(
                    file,
                    (previous.contents.sources[index], true),
                    &mut (&spool).take(file.size),
                    step,
                )?;
            }
            for Document { file, stamp } in self.publication.files {
                if !shadowed.contains(&file.name) {
                    let source = Source { stamp: *stamp, ..Source::default() };
                    draft.add(
                        file,
                        (source, false),
                        &mut (self.publication.open)(&file.name)?,
                        step,
                    )?;
                }
            }
            draft.finish(step)
        };
        let contents = folder.switch_to(&**store, &edition, step, write)?;
        folder.set_damaged(false).map(|()| contents)
    }

    /// Copies the uploads that stay out of the old master, and returns their indexes and offsets. Every other
    /// block is written too, to one spare place, so that the pace does not show which are the uploads.
    fn rescue_uploads(&mut self, spool: &File, step: Step) -> Result<Vec<(usize, u64)>> {
        let Some(previous) = self.previous.as_ref().filter(|it| it.edition.stored.uploads > 0)
        else {
            return Ok(Vec::new());
        };
        let entries = &previous.contents.entries;
        let size = previous.master.size as u64;
        let mut next_offsets = vec![None; entries.len()];
        let mut rescued = Vec::new();
        let mut end = size;
        for &index in &self.plan.uploads {
            next_offsets[index] = Some(end);
            rescued.push((index, end));
            end += entries[index].blocks * size;
        }
        let mut lost = std::collections::BTreeSet::new();
        previous.scan(|index, block| {
            let mut spare = 0;
            let wanted = index.and_then(|index| next_offsets[index].as_mut());
            lost.extend(index.filter(|_| wanted.is_some() && block.is_none()));
            let offset = wanted.unwrap_or(&mut spare);
            spool.write_all_at(block.unwrap_or_default(), *offset).map_err(scratch_failed)?;
            *offset += size;
            step(0)
        })?;
        let names: Vec<_> = lost.iter().map(|&index| entries[index].file.name.clone()).collect();
        if let Some(first) = names.first().filter(|_| !self.publication.drops_uploads) {
            return Err(Error::tampered(format!(
                "{} of the readers' uploads are damaged in the store, such as {first:?}; fetch them from \
                 a gateway that still runs, and then add --drop-uploads",
                names.len()
            )));
        }
        self.plan.changes.removed.extend(names);
        self.plan.changes.removed.sort();
        rescued.retain(|(index, _)| !lost.contains(index));
        Ok(rescued)
    }
}
