//! A reader's side of an upload or a removal.

use std::fs::File;
use std::io::{self, Read, Seek, Write};

use veilram_error::{Error, Result};
use veilram_system::clock::unix_seconds;
use veilram_tls::TlsStream;

use super::{Progress, Reader};
use crate::connection::Endpoint;
use crate::format::{Date, Listed, Reply, Request};
use crate::limits::{UPLOAD_BITS, check_name};
use crate::publish::{Document, Open};
use crate::wire::{encode, malformed};

const CHUNK_BYTES: usize = 1 << *UPLOAD_BITS.start();

fn spool_failed(cause: io::Error) -> Error {
    Error::io("cannot use a file in the temporary folder", cause)
}

/// Gathers an upload with its padding, so that it can be sent at an even pace. Returns the bits of its size too.
fn gather(files: &[Document], open: Open) -> Result<(File, u8)> {
    let listing = encode(&files.iter().map(|document| &document.file).collect::<Vec<&Listed>>());
    let size = files.iter().fold(listing.len() as u64, |sum, it| sum.saturating_add(it.file.size));
    let bits = (UPLOAD_BITS.into_iter().find(|bits| size <= 1 << bits))
        .ok_or_else(|| Error::invalid("an upload has at most 64 GiB; send it in parts"))?;
    let mut spool = tempfile::tempfile().map_err(spool_failed)?;
    spool.write_all(&listing).map_err(spool_failed)?;
    for Document { file, .. } in files {
        let copied = io::copy(&mut open(&file.name)?.take(file.size + 1), &mut spool)
            .map_err(|cause| Error::io("cannot copy the upload to the temporary folder", cause))?;
        if copied != file.size {
            return Err(Error::other("a file of the upload changed while it was read; try again"));
        }
    }
    io::copy(&mut io::repeat(0).take((1 << bits) - size), &mut spool).map_err(spool_failed)?;
    spool.rewind().map_err(spool_failed).map(|()| (spool, bits))
}

impl Reader {
    /// Stores files below `name`, all or none. A file with the empty name becomes `name` itself. The network
    /// sees their size, rounded up to a power of two.
    pub fn put(
        &mut self,
        name: &str,
        (files, open): (&[Document], Open),
        may_replace: bool,
        progress: Progress,
    ) -> Result<u64> {
        if !name.is_empty() {
            check_name(name)?;
        }
        let (mut spool, size_bits) = gather(files, open)?;
        let mut stream = self.begin(&Request::Put { name: name.into(), may_replace, size_bits })?;
        let total = 1 << size_bits;
        let mut chunk = vec![0; CHUNK_BYTES];
        for done in (0..total).step_by(CHUNK_BYTES) {
            progress(done, total)?;
            spool.read_exact(&mut chunk).map_err(spool_failed)?;
            stream.write_all(&chunk).map_err(|cause| self.lost(cause))?;
        }
        self.finish(stream, &mut || progress(total, total))
    }

    /// Stores or replaces one file, with the present time as its date.
    pub fn write(&mut self, name: &str, content: &[u8], progress: Progress) -> Result<()> {
        let file = Document::new(String::new(), content.len() as u64, Date::new(unix_seconds(), 0));
        self.put(name, (&[file], &|_| Ok(Box::new(content))), true, progress).map(drop)
    }

    /// Removes a file, or with `with_folders` a folder too. Returns the number of files.
    pub fn remove(&mut self, name: &str, with_folders: bool, progress: Progress) -> Result<u64> {
        check_name(name)?;
        let stream = self.begin(&Request::Remove { name: name.into(), with_folders })?;
        self.finish(stream, &mut || progress(0, 0))
    }

    fn begin(&mut self, request: &Request) -> Result<TlsStream> {
        match self.ask(request)? {
            (stream, Reply::Welcome) => Ok(stream),
            _ => Err(self.lost(malformed("a reply out of turn"))),
        }
    }

    fn finish(
        &mut self,
        mut stream: TlsStream,
        keep_waiting: &mut dyn FnMut() -> Result<()>,
    ) -> Result<u64> {
        stream.flush().map_err(|cause| self.lost(cause))?;
        let endpoint = Endpoint { host: &self.host(), timeout: self.timeout };
        let files = endpoint.await_done(&mut stream, keep_waiting)?;
        self.idle = Some(stream);
        Ok(files)
    }
}
