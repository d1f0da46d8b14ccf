//! Writing a tree of the vault to local disk.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use veilram_base::Error;

use crate::attributes::{Attributes, Kind, MOUNTER};
use crate::contents::Piece;
use crate::walk::{Found, Walker};
use crate::{Attempt, Progress, Stop, Totals};

/// Where the top of a tree goes.
pub(crate) struct Target<'a> {
    pub path: &'a Path,
    /// What messages call it.
    pub destination: &'a Path,
}

pub(crate) fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::io(format_args!("cannot write {}", path.display()), cause)
}

/// Makes a file or a whole folder durable. For a folder, one sync of its file system is far
/// quicker than one of each file.
pub(crate) fn sync_tree(top: &Path) -> io::Result<()> {
    let found = top.symlink_metadata()?;
    match (!found.is_symlink()).then(|| File::open(top)) {
        None => {}
        Some(Ok(file)) if found.is_file() => file.sync_all()?,
        // That sync never reaches a FUSE file system.
        #[cfg(target_os = "linux")]
        Some(Ok(folder)) if rustix::fs::fstatfs(&folder)?.f_type == 0x6573_5546 => {
            std::fs::read_dir(top)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
            folder.sync_all()?
        }
        #[cfg(target_os = "linux")]
        Some(Ok(folder)) => rustix::fs::syncfs(folder)?,
        Some(_) => rustix::fs::sync(),
    }
    Ok(())
}

impl Target<'_> {
    fn local(&self, found: &Found) -> PathBuf {
        self.path.iter().chain(&found.path).collect()
    }

    fn failed(&self, found: &Found) -> impl Fn(io::Error) -> Error {
        let shown: PathBuf = self.destination.iter().chain(&found.path).collect();
        move |cause| cannot_write(&shown)(cause)
    }

    /// Writes `tree`, whose folders come before what they hold. Returns what was written whole.
    pub fn fill(
        &self,
        walker: &mut Walker<'_>,
        tree: &[Found],
        progress: Progress<'_>,
    ) -> Attempt<Totals> {
        let (special, plain): (Vec<&Found>, Vec<&Found>) =
            tree.iter().partition(|found| found.attributes.kind.is_special());
        let (folders, files): (Vec<&Found>, Vec<&Found>) =
            plain.into_iter().partition(|found| found.attributes.kind == Kind::Folder);
        for folder in &folders {
            DirBuilder::new()
                .mode(0o700)
                .create(self.local(folder))
                .map_err(self.failed(folder))?;
        }
        let is_whole = self.write_files(walker, &files, progress)?;
        for (file, _) in files.iter().zip(&is_whole).filter(|(_, is_whole)| !**is_whole) {
            walker.lose(&file.path)?;
            let _ = fs::remove_file(self.local(file));
        }
        for folder in folders.iter().rev() {
            set_attributes(&self.local(folder), &folder.attributes).map_err(self.failed(folder))?;
        }
        let whole =
            files.iter().zip(is_whole).filter_map(|(file, is_whole)| is_whole.then_some(file));
        Ok(Totals::of(whole.chain(&folders).chain(&special).map(|found| &found.attributes)))
    }

    fn write_files(
        &self,
        walker: &mut Walker<'_>,
        files: &[&Found],
        progress: Progress<'_>,
    ) -> Attempt<Vec<bool>> {
        let (total, tolerant) =
            (Totals::of(files.iter().map(|file| &file.attributes)).bytes, walker.losses.is_some());
        let (mut is_whole, mut done) = (vec![false; files.len()], 0);
        let mut current: Option<(usize, Output)> = None;
        walker.contents(files, |at, piece| {
            let file = files[at];
            if let Piece::Gone = piece {
                // It stays short of its size, and so is never finished.
                return if tolerant { Ok(()) } else { Err(Stop::Changed) };
            }
            let mut write = || {
                let mut output = match current.take().filter(|(open, _)| *open == at) {
                    Some((_, output)) => output,
                    None => Output::create(self.local(file), &file.attributes)?,
                };
                done += output.write(&piece)?;
                is_whole[at] = output.written == file.attributes.size;
                if is_whole[at] {
                    return output.finish(&file.attributes);
                }
                current = Some((at, output));
                Ok(())
            };
            write().map_err(|cause| self.failed(file)(cause))?;

            progress(done, total);
            Ok(())
        })?;
        Ok(is_whole)
    }
}

/// A file that is being written, or the target of a link that is being read.
struct Output {
    path: PathBuf,
    file: Option<BufWriter<File>>,
    target: Vec<u8>,
    written: u64,
}

impl Output {
    fn create(path: PathBuf, attributes: &Attributes) -> io::Result<Self> {
        let create = || File::options().write(true).create_new(true).mode(0o600).open(&path);
        let buffered = |file| BufWriter::with_capacity(attributes.size.min(1 << 20) as usize, file);
        let file = (attributes.kind == Kind::File).then(create).transpose()?.map(buffered);
        Ok(Self { path, file, target: Vec::new(), written: 0 })
    }

    fn write(&mut self, piece: &Piece<'_>) -> io::Result<u64> {
        let length = match (&mut self.file, piece) {
            (Some(file), &Piece::Zeros(length)) => {
                file.seek(SeekFrom::Start(self.written + length))?;
                file.get_ref().set_len(self.written + length).map(|()| length)
            }
            (Some(file), _) => piece.write_to(file),
            (None, _) => piece.write_to(&mut self.target),
        }?;
        self.written += length;
        Ok(length)
    }

    fn finish(self, attributes: &Attributes) -> io::Result<()> {
        match self.file {
            Some(mut file) => file.flush()?,
            None => std::os::unix::fs::symlink(OsStr::from_bytes(&self.target), &self.path)?,
        }
        set_attributes(&self.path, attributes)
    }
}

fn set_attributes(path: &Path, attributes: &Attributes) -> io::Result<()> {
    let time = Timespec { tv_sec: attributes.seconds, tv_nsec: attributes.nanoseconds.into() };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    // The copy is ours, so another's set-id program must not stay one.
    let is_ours = attributes.posix.is_none_or(|posix| [posix.user, posix.group] == [MOUNTER; 2]);
    match attributes.kind {
        Kind::Symlink => Ok(()),
        Kind::File if !is_ours => {
            fs::set_permissions(path, Permissions::from_mode(attributes.mode & 0o1777))
        }
        _ => fs::set_permissions(path, Permissions::from_mode(attributes.mode)),
    }
}
