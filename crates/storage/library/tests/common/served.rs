//! A library behind a gateway on loopback.

use std::io::{self, Cursor};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_library::{Address, Gateway, Reader, Rights};
use veilram_tls::{Identity, Listener, Stopper};

use super::{Files, Library};

const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Served {
    pub library: Library,
    pub gateway: Arc<Gateway>,
    pub host: String,
    pub identity: Identity,
    stopper: Stopper,
    threads: Vec<JoinHandle<()>>,
}

impl Served {
    /// Publishes the files, and serves them to a reader who may write.
    pub fn new(library: Library, files: &Files) -> Self {
        library.publish(files).unwrap();
        Self::start(library)
    }

    pub fn start(library: Library) -> Self {
        let identity = Identity::generate(&Entropy::seeded(1)).unwrap();
        let rights = Rights { write: true, ..Rights::default() };
        library.folder.allow(identity.public_key(), &rights).unwrap();
        let gateway = Arc::new(library.open(64 << 20).unwrap());
        let listener = Listener::bind("127.0.0.1:0").unwrap();
        let host = listener.socket_address().unwrap().to_string();
        let stopper = listener.stopper().unwrap();
        let (serving, maintained) = (gateway.clone(), gateway.clone());
        let threads = vec![
            thread::spawn(move || veilram_library::serve(listener, serving, TIMEOUT).unwrap()),
            thread::spawn(move || maintained.maintain(&|_| {})),
        ];
        Self { library, gateway, host, identity, stopper, threads }
    }

    pub fn stop(self) -> Library {
        self.library.clone()
    }

    pub fn limit_to(&self, folders: &[&str]) {
        let folders: Vec<_> = folders.iter().map(|folder| folder.to_string()).collect();
        let rights = Rights::new("", &folders, true).unwrap();
        self.library.folder.allow(self.identity.public_key(), &rights).unwrap();
    }

    pub fn reader_at(&self, host: String) -> Reader {
        let address = Address {
            host,
            key: self.library.folder.identity().unwrap().public_key(),
            is_attested: false,
        };
        Reader::connect(&address.to_string(), self.identity.clone(), TIMEOUT).unwrap()
    }

    pub fn reader(&self) -> Reader {
        self.reader_at(self.host.clone())
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.stopper.stop();
        self.gateway.stop();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        // The threads of the connections hold the gateway, and so its lock, until they notice.
        while Arc::strong_count(&self.gateway) > 1 {
            thread::yield_now();
        }
    }
}

/// A folder's files, or a file under the empty name. `meanwhile` is called between the blocks.
pub fn fetch(reader: &mut Reader, name: &str, mut meanwhile: impl FnMut(u64)) -> Result<Files> {
    let mut bytes = Vec::new();
    let fetched = reader.fetch(name, true, &mut Cursor::new(&mut bytes), &mut |done, _| {
        meanwhile(done);
        Ok(())
    })?;
    let part = |offset: u64, size: u64| bytes[offset as usize..][..size as usize].to_vec();
    Ok(match fetched.members {
        None => [(String::new(), part(0, fetched.size))].into(),
        Some(all) => all.into_iter().map(|it| (it.name, part(it.offset, it.size))).collect(),
    })
}

pub fn below(files: &Files, prefix: &str) -> Files {
    let strip = |(name, content): (&String, &Vec<u8>)| {
        Some((name.strip_prefix(prefix)?.to_owned(), content.clone()))
    };
    files.iter().filter_map(strip).collect()
}

/// Relays one connection, and then returns the bytes that went up and down.
pub fn relay(to: String) -> (String, JoinHandle<[u64; 2]>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let pump = |mut from: &TcpStream, mut to: &TcpStream| {
        let bytes = io::copy(&mut from, &mut to).unwrap();
        let _ = to.shutdown(Shutdown::Write);
        bytes
    };
    let counts = thread::spawn(move || {
        let near = listener.accept().unwrap().0;
        let far = TcpStream::connect(to).unwrap();
        thread::scope(|scope| {
            let up = scope.spawn(|| pump(&near, &far));
            let down = pump(&far, &near);
            [up.join().unwrap(), down]
        })
    });
    (host, counts)
}
