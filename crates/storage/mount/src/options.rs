//! The options that `-o` takes.

use std::time::Duration;

use fuser::{Config, MountOption, SessionACL};
use veilram_error::{Error, Result};
use veilram_fs::mounted::{Owner, Settings};
use veilram_fs::store::SteadyRate;

/// The threads that serve requests. There are many, since a request mostly waits for the network.
const THREADS: usize = 32;

/// How to mount.
pub struct Options {
    pub(crate) config: Config,
    mounter: Owner,
    is_read_only: bool,
}

/// What the command's other flags say.
#[derive(Clone, Copy)]
pub struct Tuning {
    /// The memory budget in bytes.
    pub ram: u64,
    /// Whether accesses are filled up to classes of size.
    pub is_padded: bool,
    /// How long the mount may be silent before another may take its locks.
    pub lock_timeout: Duration,
    /// If this is set, the mount makes accesses at this rate, busy or idle.
    pub steady_rate: Option<SteadyRate>,
}

impl Options {
    /// Parses words such as `ro` and `allow_other`. Of two opposites, the later counts.
    pub fn parse<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        use MountOption::*;
        let user = rustix::process::geteuid().as_raw();
        let group = rustix::process::getegid().as_raw();
        let mut mounter = Owner { user, group };
        let mut acl = SessionACL::Owner;
        let mut name = "veilram";
        let mut flags = [RW, NoSuid, NoDev, Exec, Async];
        let mut others = Vec::new();
        for word in words.into_iter().map(str::trim) {
            let number = |text: &str| {
                text.parse().map_err(|_| Error::invalid(format!("-o {word} needs a number")))
            };
            match word.split_once('=').unwrap_or((word, "")) {
                ("ro" | "rw", "") => flags[0] = if word == "ro" { RO } else { RW },
                ("suid" | "nosuid", "") => flags[1] = if word == "suid" { Suid } else { NoSuid },
                ("dev" | "nodev", "") => flags[2] = if word == "dev" { Dev } else { NoDev },
                ("exec" | "noexec", "") => flags[3] = if word == "exec" { Exec } else { NoExec },
                ("sync" | "async", "") => flags[4] = if word == "sync" { Sync } else { Async },
                ("allow_other", "") => acl = SessionACL::All,
                ("allow_root", "") => acl = SessionACL::RootAndOwner,
                ("auto_unmount", "") => others.push(AutoUnmount),
                ("uid", text) => mounter.user = number(text)?,
                ("gid", text) => mounter.group = number(text)?,
                ("fsname", text) if !text.is_empty() => name = text,
                // A mount always behaves as these ask.
                ("" | "defaults" | "default_permissions" | "dirsync" | "nonempty", "") => {}
                ("noatime" | "nodiratime" | "relatime", "") => {}
                _ => {
                    return Err(Error::invalid(format!(
                        "-o {word} is not one of ro, rw, allow_other, allow_root, auto_unmount, \
                         [no]suid, [no]dev, [no]exec, [a]sync, uid=, gid= and fsname="
                    )));
                }
            }
        }
        let is_read_only = flags[0] == RO;
        let mut config = Config::default();
        others.extend([
            FSName(name.into()),
            Subtype("veilram".into()),
            DefaultPermissions,
            NoAtime,
        ]);
        // Other commands have to recognise this mount as a vault's, and fuser drops `Subtype` if
        // root mounts.
        if name != "veilram" && !name.starts_with("veilram:") {
            others.push(CUSTOM("subtype=veilram".into()));
        }
        config.mount_options = flags.into_iter().chain(others).collect();
        config.acl = acl;
        config.n_threads = Some(THREADS);
        Ok(Self { config, mounter, is_read_only })
    }

    pub(crate) fn settings(&self, tuning: Tuning) -> Settings {
        let Tuning { ram, is_padded, lock_timeout, .. } = tuning;
        let Self { mounter, is_read_only, .. } = *self;
        Settings { mounter, ram, is_read_only, is_padded, lock_timeout }
    }
}
