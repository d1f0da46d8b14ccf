//! A reader's connection to the gateway.

mod upload;

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use veilram_attestation::{Policy, Verified};
use veilram_error::{Error, Result};
use veilram_tls::{Identity, TlsStream};

use crate::Address;
use crate::connection::{Endpoint, exchange, lost};
use crate::format::{Date, Found, Listed, Reply, Request, Start};
use crate::limits::{MAX_BLOCK_SIZE, MAX_NAME, blocks_for, is_safe_name};
use crate::wire::malformed;

/// A callback that is told the bytes fetched and to be fetched, with the padding. An error from it
/// ends the read.
type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

/// What a fetch wrote to its target.
#[derive(Debug)]
pub struct Fetched {
    /// The bytes before the padding. For a file, they are its content.
    pub size: u64,
    /// The date of a file.
    pub modified: Date,
    /// The files, if the name is a folder's.
    pub members: Option<Vec<Member>>,
}

/// One file of a folder that was fetched.
#[derive(Debug)]
pub struct Member {
    /// Its path below the folder, which it does not lead out of.
    pub name: String,
    /// Where its content starts in the target.
    pub offset: u64,
    /// The file's size, in bytes.
    pub size: u64,
    /// When it was last changed.
    pub modified: Date,
}

/// One reader. It connects again when it has to.
pub struct Reader {
    address: String,
    identity: Identity,
    policy: Option<Policy>,
    /// The last quote that has passed the policy.
    pub quote: Option<Verified>,
    timeout: Duration,
    /// The connection, while no request is under way.
    idle: Option<TlsStream>,
}

impl Reader {
    /// Connects to the gateway at `address`, which may be `@FILE`. The gateway may be silent for
    /// `timeout`.
    pub fn connect(address: &str, identity: Identity, timeout: Duration) -> Result<Self> {
        Self::connect_with(address, identity, None, timeout)
    }

    /// With a policy, it speaks only to an attested gateway whose quote passes that.
    pub fn connect_with(
        address: &str,
        identity: Identity,
        policy: Option<Policy>,
        timeout: Duration,
    ) -> Result<Self> {
        let address = Address::anchor(address)?;
        let mut reader = Self { address, identity, policy, quote: None, timeout, idle: None };
        reader.idle = Some(reader.ask(&Request::Hello)?.0);
        Ok(reader)
    }

    /// Sends a request, and waits for the first reply. An idle connection that has broken is
    /// replaced.
    fn ask(&mut self, request: &Request) -> Result<(TlsStream, Reply)> {
        match self.idle.take().map(|stream| exchange(stream, request)) {
            Some(Ok((stream, reply))) => return Ok((stream, reply.unless_failed()?)),
            Some(Err(cause)) if cause.kind() == io::ErrorKind::TimedOut => {
                return Err(self.lost(cause));
            }
            _ => {}
        }
        let address = Address::find(&self.address)
            .map_err(|cause| Error::invalid(cause.to_string()).with_source(cause))?;
        let endpoint = Endpoint { host: &address.host, timeout: self.timeout };
        let key = match (address.is_attested, &self.policy) {
            (true, policy) => {
                let key;
                (key, self.quote) = endpoint.endorsed_key(address.key, policy.as_ref())?;
                key
            }
            (false, None) => address.key,
            (false, Some(_)) => {
                return Err(Error::tampered(
                    "the address is that of a gateway that is not attested",
                ));
            }
        };
        endpoint.ask(&self.identity, Some(key), request)
    }

    fn host(&self) -> String {
        Address::host_of(&self.address).unwrap_or(self.address.clone())
    }

    /// Returns the error for a connection that has failed.
    fn lost(&self, cause: io::Error) -> Error {
        lost(&self.host(), cause)
    }

    /// Returns all files, sorted by name. No name leads out of a folder that it is joined to.
    pub fn list(&mut self) -> Result<Vec<Listed>> {
        match self.ask(&Request::List)? {
            (stream, Reply::Listing(files))
                if files.iter().all(|file| is_safe_name(&file.name)) =>
            {
                self.idle = Some(stream);
                Ok(files)
            }
            _ => Err(self.lost(malformed("a listing with a name that leads out of its folder"))),
        }
    }

    /// Writes a file and its padding to `target`. With `with_folders`, the name may also be that of
    /// a folder, whose files then all come from one edition. The empty name is the whole
    /// collection.
    ///
    /// The gateway and the store see the reader's pace. So everything goes to the one target in
    /// equal blocks, and the pace shows neither where a file ends nor where the padding starts.
    pub fn fetch(
        &mut self,
        name: &str,
        with_folders: bool,
        target: &mut (impl Write + Seek),
        progress: Progress,
    ) -> Result<Fetched> {
        if name.len() > MAX_NAME {
            return Err(Error::invalid(format!("a name has at most {MAX_NAME} bytes")));
        }
        let (start, listing) = self.receive(name, with_folders, target, progress)?;
        let members = match start.found {
            Found::File => None,
            Found::Folder => {
                let members = members(name, start, &listing).filter(|_| with_folders);
                Some(members.ok_or_else(|| self.lost(malformed("a folder that it did not list")))?)
            }
            Found::Nothing | Found::Several => return Err(start.found.failure(name)),
        };
        Ok(Fetched { size: start.size, modified: start.modified, members })
    }

    /// Writes the blocks of a fetch to `target`. Returns their description and the last listing.
    fn receive(
        &mut self,
        name: &str,
        with_folders: bool,
        target: &mut (impl Write + Seek),
        progress: Progress,
    ) -> Result<(Start, Vec<Listed>)> {
        let request = Request::Get { name: name.to_owned(), with_folders };
        let (mut stream, mut reply) = self.ask(&request)?;
        let unwritable = |cause| Error::io(format!("cannot write the copy of {name:?}"), cause);
        let mut started = None;
        let mut listing = Vec::new();
        let mut block = Vec::new();
        let mut done = 0;
        let mut total = 0;
        loop {
            match (reply, started) {
                (Reply::Wait, _) => {}
                (Reply::Listing(files), _) => listing = files,
                (Reply::Start(start), _) => {
                    total = start.blocks.checked_mul(start.block_size).unwrap_or(0);
                    if start.block_size > MAX_BLOCK_SIZE || total < start.size.max(1) {
                        return Err(self.lost(malformed("sizes that do not fit together")));
                    }
                    block.resize(start.block_size as usize, 0);
                    started = Some(start);
                    done = 0;
                }
                (Reply::Block, Some(start)) => {
                    stream.read_exact(&mut block).map_err(|cause| self.lost(cause))?;
                    (target.seek(SeekFrom::Start(done)))
                        .and_then(|_| target.write_all(&block))
                        .map_err(unwritable)?;
                    done += start.block_size;
                    if done == total {
                        self.idle = Some(stream);
                        return Ok((start, listing));
                    }
                }
                _ => return Err(self.lost(malformed("a reply out of turn"))),
            }
            progress(done, total)?;
            reply =
                Reply::receive(&mut stream).map_err(|cause| self.lost(cause))?.unless_failed()?;
        }
    }

    /// Fetches a whole file into memory.
    pub fn read(&mut self, name: &str, progress: Progress) -> Result<Vec<u8>> {
        let mut blocks = InMemory::default();
        let fetched = self.fetch(name, false, &mut blocks, progress)?;
        let mut bytes = blocks.0.into_inner();
        bytes.truncate(fetched.size as usize);
        bytes.shrink_to_fit();
        Ok(bytes)
    }
}

/// Memory that fails when it runs out, since a small file may be padded to a huge one.
#[derive(Default)]
struct InMemory(io::Cursor<Vec<u8>>);

impl Write for InMemory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for InMemory {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}

/// Returns the files of the folder `name`, unless the listing and the sizes do not fit together.
fn members(name: &str, start: Start, listing: &[Listed]) -> Option<Vec<Member>> {
    // The stored name may be spelt otherwise, but it has as many parts.
    let depth = name.split_terminator('/').count();
    let mut members = Vec::new();
    let mut offset = 0u64;
    for file in listing.get(start.first_file as usize..)?.get(..start.files as usize)? {
        let below = file.name.splitn(depth + 1, '/').nth(depth).filter(|it| is_safe_name(it))?;
        members.push(Member {
            name: below.to_owned(),
            offset,
            size: file.size,
            modified: file.modified,
        });
        let length = blocks_for(file.size, start.block_size).checked_mul(start.block_size)?;
        offset = offset.checked_add(length)?;
    }
    (offset == start.size).then_some(members)
}

#[cfg(test)]
mod tests {
    use veilram_crypto::Entropy;
    use veilram_error::ErrorKind;
    use veilram_tls::Listener;

    use super::*;

    #[test]
    fn impossible_replies_are_refused() {
        let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let address = Address {
            host: listener.socket_address().unwrap().to_string(),
            key: identity.public_key(),
            is_attested: false,
        };
        let own = identity.clone();
        let stopper = listener.stopper().unwrap();
        let names = std::sync::Mutex::new(vec!["../a", "/a", "a/../../b", "a//b", "", "a\0"]);
        let server = std::thread::spawn(|| {
            listener.run(move |socket, _| {
                let mut stream = TlsStream::accept(socket, &own, None)?;
                let start = |size, blocks, block_size| {
                    let found = Found::File;
                    Reply::Start(Start {
                        found,
                        size,
                        first_file: 0,
                        files: 1,
                        modified: Date::UNKNOWN,
                        blocks,
                        block_size,
                    })
                };
                let reply = match Request::receive(&mut stream)?.unwrap() {
                    Request::Hello => Reply::Welcome,
                    Request::List => {
                        let name = names.lock().unwrap().pop().unwrap().into();
                        Reply::Listing(vec![Listed { name, size: 0, modified: Date::UNKNOWN }])
                    }
                    Request::Get { name, .. } if name == "short" => start(9, 1, 8),
                    Request::Get { name, .. } if name == "huge" => start(9, 1, 1 << 40),
                    _ => Reply::Block,
                };
                reply.send(&mut stream)
            })
        });
        let mut reader =
            Reader::connect(&address.to_string(), identity, Duration::from_secs(30)).unwrap();
        for _ in 0..6 {
            assert_eq!(reader.list().unwrap_err().kind(), ErrorKind::Tampered);
        }
        for name in ["short", "huge", "early"] {
            assert_eq!(
                reader.read(name, &mut |_, _| Ok(())).unwrap_err().kind(),
                ErrorKind::Tampered
            );
        }
        stopper.stop();
        server.join().unwrap();
    }
}
