//! Private reading of a published collection (PRO-ORAM; Tople, Jia and Saxena).
//! Internal: depend on `veilram` instead.
//!
//! The owner publishes a *master* copy, which is only ever read from end to end. The trusted
//! [`Gateway`] shuffles it into two arrays, which alternate in serving a round of reads, or loads it into a
//! vault's partitions. The store sees how many blocks are read and when, and for each only slots that are
//! uniform among the unread.
//!
//! - `publish` writes an *edition* of the collection, and records it in the [`PrivateFolder`].
//! - `gateway` holds the arrays or the partitions, and `serve` answers readers from them.
//! - `reader` is the other end of that connection, and `provision` the owner's if the gateway is attested.
//! - `format` has all that is stored or sent.

mod address;
mod catalogue;
mod check;
mod connection;
mod edition;
mod folder;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod limits;
mod master;
mod padding;
mod provision;
mod publish;
mod reader;
mod rights;
mod serve;
mod slots;
mod volume;
mod wire;

pub use address::Address;
pub use check::Checked;
pub use folder::PrivateFolder;
pub use format::{Arrangement, BlockLayout, Date, Listed, Padding, Rights};
pub use gateway::{Gateway, Resources, audit};
pub use limits::is_safe_name;
pub use provision::Provisioned;
pub use publish::{Changes, Classes, Document, Documents, Open, Publication, Summary};
pub use reader::{Fetched, Member, Reader};
pub use rights::{lies_below, plain_name};
pub use serve::{AttestedGateway, serve, serve_attested, serve_page};
pub use veilram_attestation::Policy;
