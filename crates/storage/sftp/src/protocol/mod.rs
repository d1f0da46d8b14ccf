//! A client of SFTP version 3 (draft-ietf-secsh-filexfer-02), with the extensions in OpenSSH's
//! `PROTOCOL`. A request is sent at once and awaited later, so that many share one round trip.

mod connection;
mod file;
mod packet;
mod paths;

pub(crate) use connection::{Connection, Pending};
pub(crate) use file::{Access, File, read_ranges};
