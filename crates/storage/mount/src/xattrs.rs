//! The kernel's requests on extended attributes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use fuser::{Errno, INodeNo, ReplyXattr, Request};
use rustix::fs::XattrFlags;
use veilram_fs::mounted::{Fault, MountedFiles, Outcome, Refusal, XattrChange};

use crate::convert::number_of;
use crate::state::MountState;

/// The kernel removes an ACL whether or not there is one.
const ACL_PREFIX: &[u8] = b"system.posix_acl_";
/// Only root may know of these.
const TRUSTED_PREFIX: &[u8] = b"trusted.";

/// With no `room`, the caller asks for the size alone.
fn answer(reply: ReplyXattr, room: u32, bytes: Result<Vec<u8>, Errno>) {
    match bytes {
        Ok(bytes) if room == 0 => reply.size(bytes.len() as u32),
        Ok(bytes) if bytes.len() <= room as usize => reply.data(&bytes),
        Ok(_) => reply.error(Errno::ERANGE),
        Err(errno) => reply.error(errno),
    }
}

pub(crate) fn get(state: &MountState, node: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
    let value = state.run(|mounted| {
        let found = mounted
            .xattrs(number_of(node))?
            .into_iter()
            .find(|(other, _)| other == name.as_bytes());
        Ok(found.ok_or(Refusal::NoAttribute)?.1)
    });
    answer(reply, room, value);
}

pub(crate) fn list(
    state: &MountState,
    request: &Request,
    node: INodeNo,
    room: u32,
    reply: ReplyXattr,
) {
    let names = state.run(|mounted| {
        let names = mounted.xattrs(number_of(node))?.into_iter().map(|(name, _)| name);
        let shown =
            names.filter(|name| request.uid() == Some(0) || !name.starts_with(TRUSTED_PREFIX));
        Ok(shown.flat_map(|name| name.into_iter().chain([0])).collect())
    });
    answer(reply, room, names);
}

pub(crate) fn set(
    mounted: &MountedFiles,
    request: &Request,
    node: INodeNo,
    name: &OsStr,
    value: &[u8],
    flags: i32,
) -> Outcome<()> {
    let flags = XattrFlags::from_bits_retain(flags as _);
    let replaces = flags.contains(XattrFlags::REPLACE);
    let change = XattrChange {
        name: name.as_bytes(),
        value: Some(value),
        must_exist: (replaces || flags.contains(XattrFlags::CREATE)).then_some(replaces),
        clears_set_group: request.uid() != Some(0)
            && Some(mounted.stat(number_of(node))?.owner.group) != request.gid(),
    };
    mounted.set_xattr(number_of(node), change)
}

pub(crate) fn remove(mounted: &MountedFiles, node: INodeNo, name: &OsStr) -> Outcome<()> {
    let name = name.as_bytes();
    let change = XattrChange { name, value: None, must_exist: Some(true), clears_set_group: false };
    match mounted.set_xattr(number_of(node), change) {
        Err(Fault::Refused(Refusal::NoAttribute)) if name.starts_with(ACL_PREFIX) => Ok(()),
        outcome => outcome,
    }
}
