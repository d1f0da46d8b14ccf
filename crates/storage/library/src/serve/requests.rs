//! Answering the requests of a reader who has been let in.

use std::io::{self, BufReader, Read, Seek, Write};
use std::time::Duration;

use veilram_error::{Error, ErrorKind, Result};
use veilram_tls::TlsStream;

use super::session::Session;
use crate::format::{Reply, Request};
use crate::gateway::FetchPart;
use crate::limits::{UPLOAD_BITS, check_name};
use crate::publish::Amendment;
use crate::volume::scratch_failed;
use crate::wire::{KeepAlive, receive_files};

const IDLE_TIME: Duration = Duration::from_secs(600);

pub(super) struct Conversation<'a> {
    session: &'a mut Session,
    stream: &'a mut TlsStream,
    /// Whether half a message may have passed, so that no other can follow it.
    is_cut_off: bool,
}

impl<'a> Conversation<'a> {
    /// Answers requests until the connection ends. The reader may be silent for `timeout` within one.
    pub fn run(
        session: &'a mut Session,
        stream: &'a mut TlsStream,
        mut request: Result<Request>,
        timeout: Duration,
    ) -> io::Result<()> {
        let mut own = Self { session, stream, is_cut_off: false };
        let mut buffer = Vec::new();
        loop {
            own.stream.silence = timeout;
            match own
                .session
                .renew()
                .and(request)
                .and_then(|request| own.answer(request, &mut buffer))
            {
                Err(error) if own.is_cut_off => {
                    // The message may name a file, which no log may hold.
                    let cause = std::error::Error::source(&error)
                        .and_then(|cause| cause.downcast_ref::<io::Error>());
                    let why =
                        cause.map_or(error.kind().name().into(), |cause| cause.kind().to_string());
                    return Err(io::Error::other(format!(
                        "it was cut off within a request: {why}"
                    )));
                }
                Err(error) if error.kind() == ErrorKind::Unauthorized => {
                    return refuse(own.stream, error);
                }
                Err(error) => Reply::of_error(&error).send(own.stream)?,
                Ok(()) => {}
            }
            own.stream.silence = IDLE_TIME;
            request = match Request::receive(own.stream) {
                // A reader hangs up without a word once it has what it came for.
                Err(cause) if veilram_tls::is_hang_up(&cause) => return Ok(()),
                received => received?,
            };
        }
    }

    fn send(&mut self, parts: &[&[u8]]) -> Result<()> {
        self.session.check()?;
        let sent = parts.iter().try_for_each(|part| self.stream.write_all(part));
        sent.and_then(|()| self.stream.flush()).map_err(|cause| self.cut_off(cause))
    }

    fn cut_off(&mut self, cause: io::Error) -> Error {
        self.is_cut_off = true;
        Error::io("cannot reach the reader", cause)
    }

    fn answer(&mut self, request: Request, buffer: &mut Vec<u8>) -> Result<()> {
        let gateway = self.session.gateway.clone();
        let rights = self.session.rights.clone();
        match request {
            Request::Hello => self.send(&[&Reply::Welcome.encode()]),
            Request::List => self.send(&[&gateway.view(&rights).listing]),
            Request::Get { name, with_folders } => {
                gateway.fetch(&rights, (&name, with_folders), buffer, &mut |part| match part {
                    FetchPart::Wait => self.send(&[&Reply::Wait.encode()]),
                    FetchPart::Listing(encoded) => self.send(&[encoded]),
                    FetchPart::Start(start) => self.send(&[&Reply::Start(start).encode()]),
                    FetchPart::Block(bytes) => self.send(&[&Reply::Block.encode(), bytes]),
                })
            }
            Request::Put { name, may_replace, size_bits } => {
                self.put(&name, may_replace, size_bits)
            }
            Request::Remove { name, with_folders } => {
                gateway.folder()?;
                check_name(&name)?;
                rights.check_write(&name)?;
                self.send(&[&Reply::Welcome.encode()])?;
                self.amend(Amendment::Remove { name: &name, with_folders })
            }
            Request::Credentials { .. } | Request::Provision => Err(not_attested()),
        }
    }

    fn put(&mut self, name: &str, may_replace: bool, size_bits: u8) -> Result<()> {
        let gateway = self.session.gateway.clone();
        let folder = gateway.folder()?;
        self.session.rights.check_write(name)?;
        if !UPLOAD_BITS.contains(&size_bits) {
            return Err(Error::invalid("an upload has at most 64 GiB"));
        }
        // It is held as it arrives, and again as padded blocks.
        let size = 1u64 << size_bits;
        if folder.free_bytes().is_some_and(|free| free < 2 * size) {
            return Err(Error::new(
                ErrorKind::Full,
                "the gateway's disk has no room for this upload",
            ));
        }
        let mut spool = folder.scratch_file()?;
        self.send(&[&Reply::Welcome.encode()])?;
        match io::copy(&mut Read::by_ref(self.stream).take(size), &mut spool) {
            Ok(copied) if copied == size => {}
            Ok(_) => return Err(self.cut_off(io::ErrorKind::UnexpectedEof.into())),
            Err(cause) => return Err(self.cut_off(cause)),
        }

        spool.rewind().map_err(scratch_failed)?;
        let mut content = BufReader::new(spool);
        let mut files = receive_files(&mut content, name.len() + 1)
            .map_err(|cause| Error::invalid(format!("the upload begins with {cause}")))?;
        for file in &mut files {
            let parts = [name, &file.name].into_iter().filter(|part| !part.is_empty());
            file.name = parts.collect::<Vec<_>>().join("/");
            check_name(&file.name)?;
        }
        self.amend(Amendment::Put { files, may_replace, content: &mut content })
    }

    fn amend(&mut self, amendment: Amendment) -> Result<()> {
        let mut keep_alive = KeepAlive::new();
        let Self { session, stream, .. } = self;
        let files = session.gateway.amend(amendment, &mut |_| {
            session.check()?;
            keep_alive.tick(stream)
        })?;
        self.send(&[&Reply::Done { files }.encode()])
    }
}

/// Tells the other side why its connection ends.
pub(super) fn refuse(stream: &mut TlsStream, error: Error) -> io::Result<()> {
    Reply::of_error(&error).send(stream)?;
    // The message may name a key or a folder, which no log may hold.
    Err(io::Error::other(format!("it was refused as {}", error.kind().name())))
}

pub(super) fn not_attested() -> Error {
    Error::tampered("the gateway is not attested; it was started without --attest")
}
