//! A lock for a protocol that has none, which is safe to take from a holder that only seems dead.
//!
//! The lock is held while the folder `lock/sftp` has a *token* in it: a link that leads back to the
//! store's folder. The holder names every path by way of its token. So once another process has
//! renamed the token to make it its own, the server itself refuses the old holder's requests, however
//! late they come. Only open files escape this, which `fence` deals with.
//!
//! A waiter makes the file `lock/sftp-wanted`. The holder looks for that, and answers by changing
//! `lock/sftp-alive`. Clocks decide only when the lock changes hands, and never whether that is safe.

mod holding;
mod owner;
mod presence;
mod waiting;

pub(crate) use holding::HeldLock;
pub(crate) use presence::Presence;
pub(crate) use waiting::take_token;
