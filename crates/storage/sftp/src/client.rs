//! Keeping a connection to the server, and repeating work that a cut has interrupted.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_crypto::Entropy;
use veilram_error::{ErrorKind, Result};

use crate::failure::{Attempt, Failure};
use crate::folder::{Folder, Link};
use crate::handles::Handles;
use crate::location::SftpLocation;
use crate::protocol::Connection;
use crate::ssh::Channel;
use crate::token::Token;

const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A server that has never answered is more likely misnamed than down for a moment.
const TRIES_AT_FIRST_CONTACT: u32 = 2;
/// SFTP has no word for a full disk, so a refusal with less room than this is taken for one.
const NEARLY_FULL: u64 = 1 << 20;

pub(crate) type Dial = Box<dyn Fn() -> Attempt<Channel> + Send + Sync>;

pub(crate) struct Client {
    pub location: SftpLocation,
    /// The token that all work goes through, while this store holds the lock.
    pub token: Mutex<Option<Arc<Token>>>,
    dial: Dial,
    timeout: Duration,
    pub entropy: Entropy,
    link: Mutex<Option<Arc<Link>>>,
    /// The last login that was refused. Servers ban a client that keeps trying.
    refusal: Mutex<Option<(Instant, Failure)>>,
}

impl Client {
    pub fn new(location: SftpLocation, timeout: Duration, dial: Dial) -> Result<Self> {
        let entropy = Entropy::from_os()?;
        Ok(Self {
            location,
            token: Mutex::default(),
            dial,
            timeout,
            entropy,
            link: Mutex::default(),
            refusal: Mutex::default(),
        })
    }

    /// Returns the connection, if there is one that still works.
    pub fn live_link(&self) -> Option<Arc<Link>> {
        self.link.lock().clone().filter(|link| !link.connection.has_ended())
    }

    fn connect(&self) -> Attempt<Arc<Link>> {
        let mut slot = self.link.lock();
        if let Some(link) = slot.as_ref().filter(|link| !link.connection.has_ended()) {
            return Ok(link.clone());
        }
        let mut refusal = self.refusal.lock();
        if let Some((_, why)) =
            refusal.as_ref().filter(|(at, _)| at.elapsed() < PAUSE_AFTER_REFUSAL)
        {
            return Err(why.clone());
        }
        let connection = (self.dial)().and_then(|channel| Connection::start(channel, self.timeout));
        if let Err(why @ Failure::Fatal(ErrorKind::Unauthorized, _)) = &connection {
            *refusal = Some((Instant::now(), why.clone()));
        }
        let connection = connection?;
        Ok(slot.insert(Arc::new(Link { connection, handles: Mutex::new(Handles::new()) })).clone())
    }

    /// Tries some work once, through `token` if there is one.
    pub fn attempt<T>(
        &self,
        token: Option<&Arc<Token>>,
        work: impl FnOnce(&Folder) -> Attempt<T>,
    ) -> Attempt<T> {
        let link = self.connect()?;
        let root = self.location.folder();
        let base =
            token.map_or(Ok(root.clone()), |token| token.path_on(&link.connection, &root))?;
        let folder = Folder { entropy: &self.entropy, link, base, token: token.cloned() };
        let outcome = work(&folder);
        // Without the token every path is missing, which must not look like lost data.
        if let Err(Failure::Absent | Failure::Refused(_)) = outcome {
            folder.check_token()?;
        }
        if let Err(Failure::Refused(words)) = &outcome
            && words == "Failure"
            && let Ok(Some(..NEARLY_FULL)) = folder.connection().free_bytes(&root)
        {
            let why = "the server's disk is full, so free some space and try again";
            return Err(Failure::Fatal(ErrorKind::Full, why.into()));
        }
        outcome
    }

    /// Does some work, and repeats it after each cut until the timeout has passed since the first.
    pub fn persist<T>(
        &self,
        token: Option<&Arc<Token>>,
        mut work: impl FnMut(&Folder) -> Attempt<T>,
    ) -> Attempt<T> {
        let (mut first_cut, mut pause, mut tries) = (None, Duration::ZERO, 0);
        loop {
            let outcome = self.attempt(token, &mut work);
            tries += 1;
            let Err(Failure::Cut(_)) = outcome else { return outcome };
            let is_stranger = tries >= TRIES_AT_FIRST_CONTACT && self.link.lock().is_none();
            if is_stranger || first_cut.get_or_insert_with(Instant::now).elapsed() > self.timeout {
                return outcome;
            }
            std::thread::sleep(pause);
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
    }

    /// Like [`Self::persist`], under the lock if this store holds it.
    pub fn run<T>(&self, work: impl FnMut(&Folder) -> Attempt<T>) -> Attempt<T> {
        let token = self.token.lock().clone();
        self.persist(token.as_ref(), work)
    }

    /// Words a failure to do something with `name`.
    pub fn worded<T>(&self, verb: &str, name: &str, outcome: Attempt<T>) -> Result<T> {
        let slash = if name.is_empty() { "" } else { "/" };
        outcome
            .map_err(|why| why.into_error(&format!("cannot {verb} {}{slash}{name}", self.location)))
    }
}
