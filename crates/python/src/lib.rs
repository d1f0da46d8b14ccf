//! `veilram._native`: bytes and unsigned bits alone. The package in `python/` gives them their form.

mod arrays;
mod backups;
mod bits;
mod calls;
mod clients;
mod collections;
mod fork;
mod frames;
mod members;
mod party;
mod vault;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the command. `launcher` is what starts it again.
#[pyfunction]
fn command(py: Python, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| veilram_cli::main(launcher, arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        arrays::{Memory, Socs, check_memory, estimate},
        backups::{at_snapshot, backup, diff, forget, restore, snapshots},
        bits::Bits,
        clients::{Library, Table},
        collections::{Dictionary, Heap},
        command,
        fork::{after_fork_in_child, after_fork_in_parent, before_fork},
        frames::{Frame, Series},
        members::{allow, members, rekey},
        party::{ConnectedParty, Party, Stop, connect_local, connect_remote},
        vault::{Vault, write_local_file},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
