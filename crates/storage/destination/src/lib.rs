//! Writing a copy to local disk. Internal: depend on `veilram` instead.
//!
//! A [`Destination`] is a stream or a [`PathDestination`]. A copy to a place is written beside it as a
//! [`Partial`], through a [`TreeWriter`] that goes on past what the disk cannot hold, and takes
//! its name when it is whole. The [`Guard`] keeps it from destroying a vault, a private folder or
//! a key file, and from deleting through a mount.

mod attributes;
mod guard;
mod merge;
mod mounts;
mod partial;
mod paths;
mod patterns;
mod pinned;
mod recognise;
mod replace;
pub mod signals;
mod stream;
mod sync;
mod tree;
mod update;

use std::io::Write;
use std::path::Path;

pub use attributes::FileAttributes;
pub use guard::{Guard, check_outside_storage};
pub use mounts::{Mount, Mounts};
pub use partial::{Partial, PathDestination};
pub use paths::cause_of_walk;
pub use patterns::Patterns;
pub use recognise::{is_key_file, own_folder};
pub use stream::{Stream, is_stdout};
pub use tree::TreeWriter;
use veilram_error::Result;
use veilram_system::files::cannot;

/// Where a copy goes.
pub enum Destination {
    /// Standard output, another open file, a pipe or a device. It is written to, never replaced.
    Stream(Stream),
    /// A name on a disk.
    Path(PathDestination),
}

impl Destination {
    /// Opens a stream, or checks a place. Call it before the fetch. Only with `replace` may a name
    /// be taken already, or a disk be overwritten.
    pub fn open(path: &Path, replace: bool, guard: Guard) -> Result<Self> {
        match Stream::open(path, replace, &guard)? {
            Some(stream) => Ok(Self::Stream(stream)),
            None => PathDestination::new(path, replace, guard).map(Self::Path),
        }
    }

    /// Makes `bytes` the whole content.
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.fill(0o777, |to| Ok(to.write_all(bytes)))
    }

    /// Makes what `fill` writes the whole content. That returns a failure of its source as the outer error, and
    /// one of the writer as the inner. A file gets no more than these `permissions`.
    pub fn fill(
        self,
        permissions: u32,
        fill: impl FnOnce(&mut (dyn Write + Send)) -> Result<std::io::Result<()>>,
    ) -> Result<()> {
        match self {
            Self::Stream(mut stream) => {
                fill(&mut stream)?.map_err(cannot("write", stream.path()))?;
                stream.finish()
            }
            Self::Path(place) => {
                let mut partial = place.begin(false)?;
                let top = Path::new("");
                let writer = partial.writer();
                if let Some(mut file) =
                    writer.create_file(top, place.mode_of_file() & permissions)?
                {
                    let written = fill(&mut file)?;
                    writer.finish_file(top, file, written)?;
                }
                partial.publish().map(drop)
            }
        }
    }
}
