//! One reader's use of the gateway, over its own protocol or through the page.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_tls::PublicKey;

use crate::format::Rights;
use crate::gateway::Gateway;

/// How many sessions each reader has.
pub(super) struct Sessions {
    most_each: usize,
    counts: Mutex<HashMap<PublicKey, usize>>,
}

/// It counts among its reader's sessions until it is dropped.
pub(super) struct Session {
    pub gateway: Arc<Gateway>,
    /// The rights that the reader had at the start of the request.
    pub rights: Rights,
    reader: PublicKey,
    sessions: Arc<Sessions>,
}

impl Sessions {
    pub fn new(most_each: usize) -> Arc<Self> {
        Arc::new(Self { most_each, counts: Mutex::default() })
    }

    /// Lets a reader in.
    pub fn open(self: &Arc<Self>, gateway: &Arc<Gateway>, reader: PublicKey) -> Result<Session> {
        let rights = gateway.rights(reader)?;
        let mut counts = self.counts.lock();
        let count = counts.entry(reader).or_default();
        if *count >= self.most_each {
            let why = format!("a reader may have {} connections at once", self.most_each);
            return Err(Error::new(ErrorKind::Unreachable, why));
        }
        *count += 1;
        Ok(Session { gateway: gateway.clone(), rights, reader, sessions: self.clone() })
    }
}

impl Session {
    /// Takes up the reader's present rights, for a new request.
    pub fn renew(&mut self) -> Result<()> {
        self.gateway.rights(self.reader).map(|rights| self.rights = rights)
    }

    /// This is called before every message, so that a revocation ends a request at once.
    pub fn check(&self) -> Result<()> {
        let now = self.gateway.rights(self.reader)?;
        match now.folders == self.rights.folders && now.write >= self.rights.write {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Unauthorized, "this reader's rights have changed")),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.sessions.counts.lock().entry(self.reader).and_modify(|count| *count -= 1);
    }
}
