//! A reader's connection to the gateway.

use std::io::{self, Read, Seek, Write};
use std::time::Duration;

use veilram_base::{Error, ErrorKind, Result};
use veilram_net::{Identity, Secure, TlsError, dial};

use crate::Address;
use crate::catalogue::{Listed, MAX_NAME, is_safe_name};
use crate::master::MAX_BLOCK_SIZE;
use crate::wire::{Reply, Request, malformed};

/// Told the bytes fetched and to be fetched, with the padding. An error ends the read.
type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

/// One reader. It connects again when it has to.
pub struct Reader {
    address: String,
    identity: Identity,
    timeout: Duration,
    /// Between requests.
    idle: Option<Secure>,
}

impl Reader {
    /// `address` may be `@FILE`. The gateway may be silent for `timeout`.
    pub fn connect(address: &str, identity: Identity, timeout: Duration) -> Result<Self> {
        let mut reader = Self { address: address.to_owned(), identity, timeout, idle: None };
        reader.idle = Some(reader.ask(&Request::Hello)?.0);
        Ok(reader)
    }

    /// Sends a request, and waits for the first reply.
    fn ask(&mut self, request: &Request) -> Result<(Secure, Reply)> {
        let exchange = |mut stream: Secure| {
            request.send(&mut stream)?;
            Reply::receive(&mut stream).map(|reply| (stream, reply))
        };
        let (stream, reply) = match self.idle.take().map(exchange) {
            Some(Ok(answered)) => answered,
            Some(Err(cause)) if cause.kind() == io::ErrorKind::TimedOut => {
                return Err(self.lost(cause));
            }
            _ => {
                let address = Address::find(&self.address)
                    .map_err(|cause| Error::invalid(cause.to_string()))?;
                let stream = dial(&address.host, &self.identity, address.key, self.timeout);
                // What does not even speak TLS is some other service, and no liar.
                let not_tls = |cause: io::Error| match cause
                    .get_ref()
                    .is_some_and(|inner| inner.is::<TlsError>())
                {
                    true => io::Error::other(cause),
                    false => cause,
                };
                stream.and_then(exchange).map_err(|cause| self.lost(not_tls(cause)))?
            }
        };
        Ok((stream, unless_failed(reply)?))
    }

    fn lost(&self, cause: io::Error) -> Error {
        let host =
            Address::find(&self.address).map_or(self.address.clone(), |address| address.host);
        let (kind, what) = match cause.kind() {
            io::ErrorKind::PermissionDenied => (ErrorKind::Unauthorized, "is not the expected one"),
            io::ErrorKind::InvalidData => (ErrorKind::Tampered, "sent something impossible"),
            _ => (ErrorKind::Unreachable, "does not answer"),
        };
        Error::new(kind, format!("the gateway at {host} {what}: {cause}"))
    }

    /// All files, by name. No name leads out of a folder that it is joined to.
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

    /// Writes a file and its padding to `target`, and returns the size to cut that to. Padding is
    /// written like the rest, so that the pace does not show where the file ends.
    pub fn read_into(
        &mut self,
        name: &str,
        target: &mut (impl Write + Seek),
        progress: Progress,
    ) -> Result<u64> {
        if name.len() > MAX_NAME {
            return Err(Error::invalid(format!("a name has at most {MAX_NAME} bytes")));
        }
        // The gateway does not repeat the name, since that would show the network its length.
        let named = |error: Error| match error.kind() {
            ErrorKind::NotFound => Error::not_found(format!("{error} {name:?}")),
            _ => error,
        };
        let (mut stream, mut reply) = self.ask(&Request::Get(name.to_owned())).map_err(named)?;
        let unwritable = |cause| Error::io(format!("cannot write {name}"), cause);
        let (mut file_size, mut done, mut total, mut block) = (0, 0, 0, Vec::new());
        loop {
            match reply {
                Reply::Wait => {}
                Reply::Start { size, blocks, block_size } => {
                    (file_size, done, total) =
                        (u64::from_le_bytes(size), 0, blocks.checked_mul(block_size).unwrap_or(0));
                    if block_size > MAX_BLOCK_SIZE || total < file_size.max(1) {
                        return Err(self.lost(malformed("sizes that do not fit together")));
                    }
                    block.resize(block_size as usize, 0);
                    target.rewind().map_err(unwritable)?;
                }
                Reply::Block if done < total => {
                    stream.read_exact(&mut block).map_err(|cause| self.lost(cause))?;
                    target.write_all(&block).map_err(unwritable)?;
                    done += block.len() as u64;
                    if done == total {
                        self.idle = Some(stream);
                        return Ok(file_size);
                    }
                }
                _ => return Err(self.lost(malformed("a reply out of turn"))),
            }
            progress(done, total)?;
            reply = unless_failed(Reply::receive(&mut stream).map_err(|cause| self.lost(cause))?)
                .map_err(named)?;
        }
    }

    /// A whole file.
    pub fn read(&mut self, name: &str, progress: Progress) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let size = self.read_into(name, &mut io::Cursor::new(&mut bytes), progress)?;
        bytes.truncate(size as usize);
        Ok(bytes)
    }
}

fn unless_failed(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Failed { code, message } => Err(Error::new(
            ErrorKind::from_exit_code(code),
            message.chars().take(1000).collect::<String>(),
        )),
        reply => Ok(reply),
    }
}

#[cfg(test)]
mod tests {
    use veilram_crypto::Entropy;
    use veilram_net::Listener;

    use super::*;

    #[test]
    fn impossible_replies_are_refused() {
        let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let address = Address {
            host: listener.socket_address().unwrap().to_string(),
            key: identity.public_key(),
        };
        let (own, stopper) = (identity.clone(), listener.stopper().unwrap());
        let names = std::sync::Mutex::new(vec!["../a", "/a", "a/../../b", "a//b", "", "a\0"]);
        let server = std::thread::spawn(|| {
            listener.run(move |socket, _| {
                let mut stream = Secure::accept(socket, &own, None)?;
                let start = |size: u64, blocks, block_size| Reply::Start {
                    size: size.to_le_bytes(),
                    blocks,
                    block_size,
                };
                let reply = match Request::receive(&mut stream)?.unwrap() {
                    Request::Hello => Reply::Welcome,
                    Request::List => {
                        let name = names.lock().unwrap().pop().unwrap().into();
                        Reply::Listing(vec![Listed { name, size: 0 }])
                    }
                    Request::Get(name) if name == "short" => start(9, 1, 8),
                    Request::Get(name) if name == "huge" => start(9, 1, 1 << 40),
                    Request::Get(_) => Reply::Block,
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
