//! Waiting for the lock, and taking it when it is free or its holder is silent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use veilram_error::{Error, ErrorKind, Remedy, Result};

use super::owner;
use crate::client::Client;
use crate::failure::{Attempt, Failure, if_present, was_done};
use crate::folder::{Folder, PARTS};
use crate::protocol::Access;
use crate::token::{TOKENS, Token, patience};

/// This file is there while somebody waits.
pub(super) const WANTED: &str = "lock/sftp-wanted";
/// The holder changes this file to show a waiter that it is alive.
pub(super) const ALIVE: &str = "lock/sftp-alive";
const POLL: Duration = Duration::from_millis(50);
/// A newcomer leaves a free lock for so long to somebody who was waiting before.
const COURTESY: Duration = Duration::from_secs(2);
/// However short the timeouts, a holder gets so long to notice a waiter and to answer.
const LEAST_SILENCE: Duration = Duration::from_secs(2);
/// A lock that is free but cannot be taken so many times in a row will not be taken later either.
const MAX_REFUSALS: u32 = 20;

enum Turn {
    Taken,
    NotYet,
    /// The holder is silent, and may be so for this long.
    GivenUp(Duration),
}

struct Waiter<'a> {
    client: &'a Client,
    token: Token,
    timeout: Duration,
    since: Instant,
    has_asked: bool,
    refusals: u32,
    /// The holder's token and its last sign of life.
    heard: (String, Option<Vec<u8>>),
    heard_at: Instant,
}

pub(crate) fn take_token(client: &Client, timeout: Duration) -> Result<Token> {
    let mut waiter = Waiter {
        client,
        token: Token::new(&owner::new_name(&client.entropy), timeout),
        timeout,
        since: Instant::now(),
        has_asked: false,
        refusals: 0,
        heard: Default::default(),
        heard_at: Instant::now(),
    };
    loop {
        match client.worded("lock", "", client.persist(None, |folder| waiter.look(folder)))? {
            Turn::Taken => return Ok(waiter.token),
            Turn::NotYet => std::thread::sleep(POLL),
            Turn::GivenUp(patience) => {
                let message = format!(
                    "another process holds {}, and has been silent for {timeout:?}; resume it, or \
                     take its place with a timeout of at least {patience:?}",
                    client.location
                );
                let error = Error::new(ErrorKind::Unreachable, message);
                return Err(error.with_remedy(Remedy::RaiseTimeout));
            }
        }
    }
}

impl Waiter<'_> {
    fn look(&mut self, folder: &Folder) -> Attempt<Turn> {
        let turn = match folder.list(TOKENS)?.first() {
            // The answer to an earlier try was lost.
            Some(name) if self.token.is_named(name) => Turn::Taken,
            Some(name) => self.watch(folder, name)?,
            None => self.take_free(folder)?,
        };
        if !matches!(turn, Turn::NotYet) {
            // Any other waiter asks again at its next look.
            was_done(folder.connection().remove(&folder.path(WANTED)).wait())?;
        }
        if let Turn::Taken = turn {
            self.token.bind(folder.connection());
        }
        Ok(turn)
    }

    /// Renames a folder with the token in it to the lock's, which works only if that is empty.
    fn take_free(&mut self, folder: &Folder) -> Attempt<Turn> {
        let connection = folder.connection();
        let is_newcomer = !self.has_asked && self.since.elapsed() < COURTESY;
        if is_newcomer && was_done(connection.lstat(&folder.path(WANTED)).wait())? {
            return Ok(Turn::NotYet);
        }
        let name = self.token.first_name();
        let own = format!("{TOKENS}-{name}");
        folder.ensure_folder(&folder.path("lock"))?;
        folder.ensure_folder(&folder.path(&own))?;
        let link = folder.path(&format!("{own}/{name}"));
        let linked = connection.make_link(&link, "../..").wait();
        let placed = match linked {
            Err(Failure::Refused(words)) if !was_done(connection.lstat(&link).wait())? => {
                folder.remove_tree(&own)?;
                return Err(Failure::Refused(format!("{words}, to the link that the lock needs")));
            }
            Ok(()) | Err(Failure::Refused(_)) => {
                connection.rename(&folder.path(&own), &folder.path(TOKENS)).wait()
            }
            Err(failure) => Err(failure),
        };
        match placed {
            Ok(()) => Ok(Turn::Taken),
            Err(failure @ (Failure::Refused(_) | Failure::Absent)) => {
                folder.remove_tree(&own)?;
                self.refusals += 1;
                if self.refusals < MAX_REFUSALS { Ok(Turn::NotYet) } else { Err(failure) }
            }
            Err(failure) => Err(failure),
        }
    }

    fn watch(&mut self, folder: &Folder, holder: &str) -> Attempt<Turn> {
        self.refusals = 0;
        if owner::is_dead(holder) {
            return self.take_over(folder, holder);
        }
        folder.open(WANTED, Access::WriteOrCreate).wait()?;
        self.has_asked = true;
        let heard = (holder.to_owned(), if_present(folder.get(ALIVE, 0, 64))?);
        if heard != self.heard {
            (self.heard, self.heard_at) = (heard, Instant::now());
        }
        let silence = self.heard_at.elapsed();
        // Work of this same store would go on through the new token, so it never ousts itself.
        let is_protected = patience(holder) > self.timeout || self.client.token.lock().is_some();
        match silence > self.timeout {
            true if is_protected => Ok(Turn::GivenUp(patience(holder))),
            true if silence > LEAST_SILENCE => self.take_over(folder, holder),
            _ => Ok(Turn::NotYet),
        }
    }

    fn take_over(&mut self, folder: &Folder, holder: &str) -> Attempt<Turn> {
        *self.token.are_logs_exposed.get_mut() = true;
        let path = |name: &str| folder.path(&format!("{TOKENS}/{name}"));
        let renaming = folder.connection().rename(&path(holder), &path(&self.token.first_name()));
        Ok(if_present(renaming.wait())?.map_or(Turn::NotYet, |()| Turn::Taken))
    }
}

/// Removes the files that an ousted holder had not finished.
pub(super) fn clear_parts(client: &Client, token: &Arc<Token>) -> Attempt<()> {
    if !*token.are_logs_exposed.lock() {
        return Ok(());
    }
    client.persist(Some(token), |folder| was_done(folder.remove_tree(PARTS)).map(drop))
}
