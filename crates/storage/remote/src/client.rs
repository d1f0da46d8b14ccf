//! The [`VaultServer`] at the other end of a network.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use veilram_error::{Error, ErrorKind, Result};
use veilram_store::StoreLock;
use veilram_vault::server::{
    Access, Checksum, Cursor, Fetch, Group, LogReply, Object, SessionId, VaultServer,
};

use crate::format::{ErrorCode, MAX_BODY, MAX_READS, ObjectRange, Reply, Request};
use crate::pool::{Pool, printable};

/// How often one request is repeated with a new proof.
const PROOFS: usize = 3;

pub(crate) struct RemoteServer(pub Pool);

impl RemoteServer {
    /// Makes one request. `read` takes the reply apart, and gives `None` if it does not fit the
    /// request.
    fn ask<T>(
        &self,
        request: &Request,
        body: &[u8],
        read: impl FnOnce(Reply, Vec<u8>) -> Option<T>,
    ) -> Result<T> {
        let mut answer = self.0.call(request, body)?;
        for _ in 0..PROOFS {
            let (Reply::Failed { code: ErrorCode::UNPROVED, .. }, Some(access)) =
                (&answer.0, self.0.access())
            else {
                break;
            };
            if matches!(request, Request::Root) {
                break;
            }
            // The vault has got members, or a new master key, since this instance last proved one.
            self.0.prove_with(access(&self.root()?)?);
            answer = self.0.call(request, body)?;
        }
        let (reply, body) = answer;
        let Reply::Failed { code, message } = reply else {
            return read(reply, body).ok_or_else(|| {
                let host = self.0.host();
                Error::other(format!(
                    "the server at {host} gives a reply that does not fit the request"
                ))
            });
        };
        // The server must not pass off what it withholds as a file that is absent, so only the root
        // can be `NotFound`. Any other missing object comes as `TAMPERED`, and no other failure is
        // a sign of tampering.
        let kind = match (code, request) {
            (ErrorCode::REFUSED, Request::CheckVacant | Request::Commit { expected: None }) => {
                ErrorKind::AlreadyExists
            }
            (ErrorCode::NOT_FOUND, Request::Root) => ErrorKind::NotFound,
            (ErrorCode::UNAUTHORIZED | ErrorCode::UNPROVED, _) => ErrorKind::Unauthorized,
            (ErrorCode::TAMPERED, _) => ErrorKind::Tampered,
            (ErrorCode::UNAVAILABLE, _) => ErrorKind::Unreachable,
            (ErrorCode::FULL, _) => ErrorKind::Full,
            _ => ErrorKind::Other,
        };
        Err(Error::new(
            kind,
            format!("the server at {} says: {}", self.0.host(), printable(&message)),
        ))
    }

    fn bytes(&self, request: &Request, body: &[u8], length: Option<usize>) -> Result<Vec<u8>> {
        self.ask(request, body, |reply, body| {
            (matches!(reply, Reply::Done) && length.is_none_or(|n| n == body.len())).then_some(body)
        })
    }

    fn flag(&self, request: &Request, body: &[u8]) -> Result<bool> {
        self.ask(
            request,
            body,
            |reply, _| if let Reply::Flag(flag) = reply { Some(flag) } else { None },
        )
    }

    fn log_reply(&self, request: &Request, body: &[u8]) -> Result<LogReply> {
        self.ask(request, body, |reply, body| {
            let Reply::Log { is_appended, has_entries, root } = reply else { return None };
            let is_possible =
                !is_appended || (matches!(request, Request::Append(_)) && body.is_empty());
            is_possible.then(|| LogReply {
                is_appended,
                entries: has_entries.then_some(body),
                root,
            })
        })
    }
}

impl VaultServer for RemoteServer {
    fn session(&self) -> Option<SessionId> {
        Some(self.0.session)
    }

    fn acquire_lock(&self, _: Duration) -> Result<Box<dyn StoreLock>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        self.flag(&Request::IsAlone, &[]).unwrap_or(false)
    }

    fn set_access(&self, access: Access) {
        self.0.set_access(access);
    }

    fn demands_proof(&self) -> bool {
        self.0.demands_proof.load(Relaxed)
    }

    fn has_ended(&self, session: SessionId) -> bool {
        self.flag(&Request::HasEnded(session), &[]).unwrap_or(false)
    }

    fn root(&self) -> Result<Vec<u8>> {
        self.bytes(&Request::Root, &[], None)
    }

    fn check_vacant(&self) -> Result<()> {
        self.bytes(&Request::CheckVacant, &[], Some(0)).map(drop)
    }

    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool> {
        self.flag(&Request::Commit { expected: expected.map(<[u8]>::to_vec) }, root)
    }

    fn append(&self, at: Cursor, entries: &[u8]) -> Result<LogReply> {
        self.log_reply(&Request::Append(at), entries)
    }

    fn follow(&self, at: Cursor, wait: Duration) -> Result<LogReply> {
        self.log_reply(&Request::Follow { at, wait_ms: wait.as_millis() as u32 }, &[])
    }

    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()> {
        self.bytes(&Request::Cut { at, torn }, &[], Some(0)).map(drop)
    }

    fn probe(&self, mut fetches: &mut [Fetch<'_>]) -> Result<()> {
        while !fetches.is_empty() {
            // Each request takes as many of the fetches as fit in one message.
            let ends = fetches.iter().take(MAX_READS).scan(0, |end, fetch| {
                *end += fetch.buffer.len();
                Some(*end)
            });
            let count = ends.take_while(|&end| end <= MAX_BODY).count().max(1);
            let (batch, later) = fetches.split_at_mut(count);
            fetches = later;
            let ranges = batch.iter().map(|at| ObjectRange {
                object: at.object,
                offset: at.offset,
                length: at.buffer.len() as u32,
            });
            let length = batch.iter().map(|fetch| fetch.buffer.len()).sum();
            let body = self.bytes(&Request::Probe(ranges.collect()), &[], Some(length))?;
            batch.iter_mut().fold(&body[..], |rest, fetch| {
                let (bytes, rest) = rest.split_at(fetch.buffer.len());
                fetch.buffer.copy_from_slice(bytes);
                rest
            });
        }
        Ok(())
    }

    fn prefers_sums(&self) -> bool {
        true
    }

    fn probe_sums(
        &self,
        mut slots: &[(Object, u64)],
        counts: &[u8],
        sums: &mut [u8],
    ) -> Result<()> {
        let size = sums.len() / counts.len();
        let most = counts.iter().copied().max().unwrap_or(1);
        let queries = (MAX_READS / usize::from(most)).min(MAX_BODY / size);
        for (counts, sums) in counts.chunks(queries).zip(sums.chunks_mut(queries * size)) {
            let these;
            (these, slots) = slots.split_at(counts.iter().map(|&count| usize::from(count)).sum());
            let (slots, slot_size) = (these.to_vec(), size as u32);
            let request = match counts.iter().all(|&count| count == most) {
                true => Request::Sums { slots, slot_size, queries: counts.len() as u32 },
                false => Request::UnevenSums { slots, slot_size, counts: counts.to_vec() },
            };
            sums.copy_from_slice(&self.bytes(&request, &[], Some(sums.len()))?);
        }
        Ok(())
    }

    fn write(&self, object: Object, bytes: &[u8]) -> Result<()> {
        self.bytes(&Request::Write(object), bytes, Some(0)).map(drop)
    }

    /// The server has made each object durable before it answered the write.
    fn persist(&self, _: &[Object]) -> Result<()> {
        Ok(())
    }

    fn size(&self, object: Object) -> Result<u64> {
        let read = |reply, _| if let Reply::Size(size) = reply { Some(size) } else { None };
        self.ask(&Request::Size(object), &[], read)
    }

    fn groups(&self) -> Result<Vec<Group>> {
        self.ask(&Request::Groups, &[], |reply, _| {
            let Reply::Groups(mut groups) = reply else { return None };
            groups.sort();
            groups.dedup();
            Some(groups)
        })
    }

    fn remove(&self, group: Group) -> Result<()> {
        self.bytes(&Request::Remove(group), &[], Some(0)).map(drop)
    }
}
