//! Oblivious RAM: keep data on storage that cannot tell which of it you touch.
//!
//! This crate is Veilram's public Rust API: [`Vault`], [`Library`], [`Table`] and [`mpc`]. The
//! `veilram-*` crates under it are internal, and so is whatever these pages do not show. All calls
//! block, so async code makes them on a thread that may.
//!
//! Each of the four has a Cargo feature: `vault`, `library`, `table` and `mpc`. All are on by
//! default. To build only the vault, set `default-features = false, features = ["vault"]`.
//!
//! ```
//! # fn main() -> veilram::Result<()> {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path().join("my-vault");
//! use veilram::{Op, Vault, VaultOptions};
//!
//! let mut options = VaultOptions::default();
//! # options.state_dir = Some(scratch.path().join("state"));
//! options.capacity = 64 << 20;
//! let vault = Vault::create(&folder, "correct horse", &options)?;
//!
//! vault.write_bytes("/notes/today.txt", b"Buy milk")?;
//! assert_eq!(vault.read_bytes("/notes/today.txt")?, b"Buy milk");
//! assert_eq!(vault.list("/notes")?, ["today.txt"]);
//! vault.remove("/notes/today.txt")?;
//!
//! // Blocks have 256-bit ids. This moves a value from one to another, atomically.
//! let (from, to) = ([1; 32], [2; 32]);
//! vault.write(from, b"a token")?;
//! vault.update(&[from, to], |blocks| {
//!     let token = blocks.get(0).unwrap_or_default().to_vec();
//!     blocks.delete(0);
//!     blocks.set(1, token);
//!     Ok(())
//! })?;
//! assert_eq!(vault.test_and_set(to, b"spent")?.as_deref(), Some(&b"a token"[..]));
//! vault.close()?;
//!
//! let vault = Vault::open(&folder, "correct horse", &options)?;
//! assert_eq!(vault.batch(&[Op::Read(from), Op::Read(to)])?, [None, Some(b"spent".to_vec())]);
//! vault.delete(to)?;
//! assert_eq!(vault.read(to)?, None);
//! # Ok(())
//! # }
//! ```

#[cfg(feature = "library")]
mod library;
#[cfg(feature = "mpc")]
pub mod mpc;
#[cfg(feature = "table")]
mod table;
#[cfg(feature = "vault")]
mod vault;

#[cfg(feature = "library")]
pub use library::Library;
#[cfg(feature = "table")]
pub use table::{Table, TableKey};
#[cfg(feature = "vault")]
pub use vault::{BackupOptions, Member, Metadata, RekeyOptions, Vault, VaultOptions};
pub use veilram_error::{Error, ErrorKind, Result, Skipped};
#[cfg(feature = "vault")]
pub use veilram_fs::{BackupReport, Differences, ForgetReport, KeepPolicy, Snapshot, Totals};
#[cfg(feature = "vault")]
pub use veilram_vault::{Batch, BlockId, LayoutName as Layout, Op};
