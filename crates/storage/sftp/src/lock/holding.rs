//! Holding the lock: looking out for waiters, answering them, and letting go.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use veilram_error::{Error, Result};
use veilram_store::StoreLock;

use super::waiting::{ALIVE, WANTED, clear_parts};
use crate::client::Client;
use crate::failure::{Attempt, Failure, if_present};
use crate::folder::{Folder, random_name};
use crate::protocol::Access;
use crate::token::Token;

const POLL: Duration = Duration::from_millis(200);

pub(crate) struct HeldLock {
    client: Arc<Client>,
    token: Arc<Token>,
    signs: Arc<Signs>,
    /// The thread that talks to the server, so that asking costs nothing. It ends with the sender.
    lookout: Option<(Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Signs {
    is_wanted: AtomicBool,
    /// Whether the holder has asked since the last answer to a waiter, and so is alive.
    has_asked: AtomicBool,
}

impl HeldLock {
    pub fn start(client: Arc<Client>, token: Token) -> Result<Self> {
        let (token, signs) = (Arc::new(token), Arc::<Signs>::default());
        let mut lock = Self {
            client: client.clone(),
            token: token.clone(),
            signs: signs.clone(),
            lookout: None,
        };
        client.worded("lock", "", clear_parts(&client, &token))?;
        close_files(&client);
        *client.token.lock() = Some(token.clone());
        let (stop, stopped) = mpsc::channel();
        let look_out = move || {
            while stopped.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                match client.attempt(Some(&token), |folder| look(folder, &signs)) {
                    // A login that was refused is not repeated, since servers ban those who do so.
                    // The holder is asked to let go, and the next to take the lock meets the cause.
                    Err(Failure::Fatal(..) | Failure::LockLost) => {
                        return signs.is_wanted.store(true, SeqCst);
                    }
                    Err(Failure::Cut(_)) => drop(stopped.recv_timeout(10 * POLL)),
                    _ => {}
                }
            }
        };
        let thread = std::thread::Builder::new().spawn(look_out);
        lock.lookout = Some((stop, thread.map_err(|why| Error::io("cannot start a thread", why))?));
        Ok(lock)
    }
}

/// Others may replace any file between two turns at the lock.
fn close_files(client: &Client) {
    if let Some(link) = client.live_link() {
        link.handles.lock().forget("");
    }
}

fn look(folder: &Folder, signs: &Signs) -> Attempt<()> {
    let wanted = folder.connection().lstat(&folder.path(WANTED));
    folder.check_token()?;
    let is_wanted = if_present(wanted.wait())?.is_some();
    signs.is_wanted.store(is_wanted, SeqCst);
    if is_wanted && signs.has_asked.swap(false, SeqCst) {
        let file = folder.open(ALIVE, Access::WriteOrCreate).wait()?;
        file.write(0, random_name(folder.entropy).as_bytes()).wait()?;
    }
    Ok(())
}

impl StoreLock for HeldLock {
    fn is_wanted(&self) -> bool {
        self.signs.has_asked.store(true, SeqCst);
        self.signs.is_wanted.load(SeqCst) || self.token.is_lost()
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.lookout.take() {
            drop(stop);
            let _ = thread.join();
        }
        // Whoever finds the lock free trusts the logs. If they cannot be settled or the server cannot
        // be reached, the token stays, and is taken over like that of a dead process.
        let release = |folder: &Folder| {
            folder.settle_logs()?;
            folder.connection().remove(&folder.base).wait()
        };
        if let Err(Failure::Cut(_)) = self.client.attempt(Some(&self.token), release) {
            let _ = self.client.attempt(Some(&self.token), release);
        }
        let mut current = self.client.token.lock();
        if current.take_if(|token| Arc::ptr_eq(token, &self.token)).is_some() {
            close_files(&self.client);
        }
    }
}
