//! A reader's changes. The gateway appends them to the master, as `publish` does with the owner's.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};
use veilram_store::BlobStore;

use super::changes::folders_above;
use super::draft::{Draft, entry_at};
use super::previous::Previous;
use crate::catalogue::{Catalogue, position};
use crate::folder::PrivateFolder;
use crate::format::{Entry, Found, Listed, Source};
use crate::volume::{Staged, Step};

/// What a reader asks for. Its rights have been checked.
pub(crate) enum Amendment<'a> {
    /// The contents of the files follow each other in `content`.
    Put {
        files: Vec<Listed>,
        may_replace: bool,
        content: &'a mut dyn Read,
    },
    Remove {
        name: &'a str,
        with_folders: bool,
    },
}

impl PrivateFolder {
    /// Makes the change, all or none, and returns the number of its files once the gateway serves it.
    pub(crate) fn amend(
        &self,
        store: &Arc<dyn BlobStore>,
        amendment: Amendment,
        step: Step,
    ) -> Result<u64> {
        let _changing = self.lock_to_change(&mut || step(0))?;
        let previous = Previous::load(self.edition()?, store)?.with_digests(step)?;
        self.delete_leftovers(&**store, Some(&previous.contents.earlier))?;
        let mut draft = Draft::of_update(self, &previous, previous.edition.layout())?;
        let files = match amendment {
            Amendment::Put { files, may_replace, content } => {
                put(&mut draft, &previous, files, (may_replace, self.free_bytes()), content, step)?
            }
            Amendment::Remove { name, with_folders } => {
                remove(&mut draft, &previous, name, with_folders)?
            }
        };
        let edition = draft.edition.clone();
        // Once the edition is committed, the reader's leaving must not keep it from being taken back.
        let is_written = Cell::new(false);
        let step = &mut |bytes| match step(bytes) {
            Err(error) if is_written.get() && error.kind() != ErrorKind::Unreachable => Ok(()),
            outcome => outcome,
        };
        let write = |step: Step| draft.finish(&previous, step).inspect(|_| is_written.set(true));
        self.switch_to(&**store, &edition, step, write)?;
        Ok(files as u64)
    }
}

fn catalogue_of(previous: &Previous) -> Catalogue {
    Catalogue::new(previous.contents.entries.clone(), previous.edition.layout().padding)
}

fn put(
    draft: &mut Draft<Staged>,
    previous: &Previous,
    mut files: Vec<Listed>,
    (may_replace, free_bytes): (bool, Option<u64>),
    content: &mut dyn Read,
    step: Step,
) -> Result<usize> {
    let old = &previous.contents;
    let catalogue = catalogue_of(previous);
    let taken = |why: String| Error::new(ErrorKind::AlreadyExists, why);
    for file in &mut files {
        // A name that differs only in the encoding of its accents is that of the same file.
        let selection = catalogue.select(&file.name, true);
        match selection.found {
            Found::File if may_replace => {
                file.name = old.entries[selection.files.start].file.name.clone()
            }
            Found::File => {
                return Err(taken(format!(
                    "the library has {:?} already; --force replaces it",
                    file.name
                )));
            }
            Found::Folder | Found::Several => {
                return Err(taken(format!(
                    "{:?} is a folder; give the file's own name",
                    file.name
                )));
            }
            Found::Nothing => file.name = catalogue.in_stored_folders(&file.name),
        }
    }
    let names: HashSet<_> = files.iter().map(|file| file.name.as_str()).collect();
    if names.len() < files.len() {
        return Err(Error::invalid("two files of the upload have one name"));
    }
    let is_file = |name: &&str| names.contains(name) || position(&old.entries, name).is_some();
    if let Some(name) = names.iter().copied().flat_map(folders_above).find(is_file) {
        return Err(taken(format!("{name:?} is a file, so nothing can lie below it")));
    }

    let kept =
        (0..old.entries.len()).filter(|&at| !names.contains(old.entries[at].file.name.as_str()));
    draft.files.extend(kept.map(|index| previous.file(index)));
    draft.edition.layout().check_files(draft.files.iter().map(|it| &it.0.file).chain(&files))?;
    let layout = draft.edition.layout();
    let first = previous.master.count;
    let new =
        files.iter().map(|file| Entry { is_upload: true, ..entry_at(first, file.clone(), layout) });
    let mut expected: Vec<_> =
        draft.files.iter().map(|(entry, _)| entry.clone()).chain(new).collect();
    layout.padding.classify(&mut expected);
    let bytes = layout.padding.of_update(&expected, first).saturating_mul(layout.block_size);
    // The master takes the blocks once, and the gateway's own copy up to three times.
    let rooms = [(free_bytes, 1), (previous.master.store.free_bytes(), 4)];
    if rooms.into_iter().any(|(free, copies)| free.is_some_and(|free| free / copies < bytes)) {
        return Err(Error::new(
            ErrorKind::Full,
            "the library has no room for this upload with its padding",
        ));
    }
    for file in &files {
        let replaced = position(&old.entries, &file.name).and_then(|index| {
            let source = old.sources[index];
            if old.entries[index].is_upload { source.replaced } else { source.digest }
        });
        draft.add(
            file,
            (Source { replaced, ..Source::default() }, true),
            &mut content.take(file.size),
            step,
        )?;
        if draft.files.last().is_none_or(|(entry, _)| entry.file.size != file.size) {
            return Err(Error::invalid("the upload is shorter than its files"));
        }
    }
    Ok(files.len())
}

fn remove(
    draft: &mut Draft<Staged>,
    previous: &Previous,
    name: &str,
    with_folders: bool,
) -> Result<usize> {
    let selection = catalogue_of(previous).select(name, true);
    match selection.found {
        Found::Folder if !with_folders => {
            return Err(Error::invalid(format!("{name:?} is a folder; -r removes it all")));
        }
        Found::File | Found::Folder => {}
        Found::Nothing | Found::Several => return Err(selection.found.failure(name)),
    }
    let kept =
        (0..previous.contents.entries.len()).filter(|index| !selection.files.contains(index));
    draft.files.extend(kept.map(|index| previous.file(index)));
    Ok(selection.files.len())
}
