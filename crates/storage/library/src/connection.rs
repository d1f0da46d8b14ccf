//! A client's connection to a gateway, and the check of an attested one.

use std::io;
use std::time::Duration;

use veilram_attestation::{Expected, Policy, Verified};
use veilram_crypto::{Entropy, verify};
use veilram_error::{Error, ErrorKind, Result};
use veilram_system::clock::unix_seconds;
use veilram_tls::{Identity, PublicKey, TlsError, TlsStream, dial};

use crate::format::{Credentials, Endorsement, Reply, Request};
use crate::wire::malformed;

/// Returns the error for a connection that has failed.
pub(crate) fn lost(host: &str, cause: io::Error) -> Error {
    let (kind, what) = match cause.kind() {
        io::ErrorKind::PermissionDenied => (ErrorKind::Unauthorized, "is not the expected one"),
        io::ErrorKind::InvalidData => (ErrorKind::Tampered, "sent something impossible"),
        _ => (ErrorKind::Unreachable, "does not answer"),
    };
    Error::new(kind, format!("the gateway at {host} {what}: {cause}")).with_source(cause)
}

pub(crate) fn exchange(mut stream: TlsStream, request: &Request) -> io::Result<(TlsStream, Reply)> {
    request.send(&mut stream)?;
    Reply::receive(&mut stream).map(|reply| (stream, reply))
}

/// Where a gateway is, and how long it may be silent.
#[derive(Clone, Copy)]
pub(crate) struct Endpoint<'a> {
    pub host: &'a str,
    pub timeout: Duration,
}

/// What an attested gateway has shown.
pub(crate) struct Shown {
    /// The TLS key that it has proved.
    pub key: PublicKey,
    pub endorsement: Option<Endorsement>,
    /// Its quote, if there was a policy to check one with.
    pub verified: Option<Verified>,
}

impl Endpoint<'_> {
    /// Connects to the holder of `key`, or to anybody. It sends a request and waits for the first reply.
    pub fn ask(
        self,
        own: &Identity,
        key: Option<PublicKey>,
        request: &Request,
    ) -> Result<(TlsStream, Reply)> {
        // Whatever does not even speak TLS is some other service, so that is no sign of tampering.
        let not_tls = |cause: io::Error| match cause.get_ref().is_some_and(|it| it.is::<TlsError>())
        {
            true => io::Error::other(cause),
            false => cause,
        };
        let (stream, reply) = dial(self.host, own, key, self.timeout)
            .and_then(|stream| exchange(stream, request))
            .map_err(|cause| lost(self.host, not_tls(cause)))?;
        Ok((stream, reply.unless_failed()?))
    }

    /// Waits for the end of a change, and returns the number of its files.
    pub fn await_done(
        self,
        stream: &mut TlsStream,
        keep_waiting: &mut dyn FnMut() -> Result<()>,
    ) -> Result<u64> {
        loop {
            match Reply::receive(stream).map_err(|cause| lost(self.host, cause))?.unless_failed()? {
                Reply::Wait => keep_waiting()?,
                Reply::Done { files } => return Ok(files),
                _ => return Err(lost(self.host, malformed("a reply out of turn"))),
            }
        }
    }

    /// Asks for the gateway's credentials, under a key that is used only for this. With a policy it also asks for
    /// a fresh quote, and checks that this is for the key that the gateway has proved.
    pub fn inspect(self, policy: Option<&Policy>) -> Result<Shown> {
        let entropy = Entropy::from_os()?;
        let nonce = policy.map(|_| entropy.bytes());
        let (stream, reply) =
            self.ask(&Identity::generate(&entropy)?, None, &Request::Credentials { nonce })?;
        let (Some(key), Reply::Credentials(credentials)) = (stream.peer_key(), reply) else {
            return Err(lost(self.host, malformed("a reply out of turn")));
        };
        let Credentials { endorsement, quote, collateral } = *credentials;
        let expected = Expected { key: Some(key.0), nonce };
        let verified =
            policy.map(|policy| policy.verify(&quote, &collateral, unix_seconds(), expected));
        Ok(Shown { key, endorsement, verified: verified.transpose()? })
    }

    /// Returns the TLS key of an attested gateway that `owner` vouches for. Anybody can provision a genuine
    /// gateway, so a quote alone would not do.
    pub fn endorsed_key(
        self,
        owner: PublicKey,
        policy: Option<&Policy>,
    ) -> Result<(PublicKey, Option<Verified>)> {
        let Shown { key, endorsement, verified } = self.inspect(policy)?;
        let refused =
            |kind, why| Err(Error::new(kind, format!("the gateway at {} {why}", self.host)));
        match endorsement {
            None => refused(ErrorKind::Unreachable, "waits for its owner's `library provision`"),
            Some(endorsement) if !endorsement.is_by(owner, key) => refused(
                ErrorKind::Tampered,
                "was not provisioned by the owner that the address names",
            ),
            Some(endorsement) if endorsement.valid_until < unix_seconds() => refused(
                ErrorKind::Tampered,
                "has a provision that has run out; its owner has to renew it",
            ),
            Some(_) => Ok((key, verified)),
        }
    }
}

impl Endorsement {
    fn statement(gateway: PublicKey, valid_until: i64) -> Vec<u8> {
        [&b"veilram gateway endorsement 1"[..], &gateway.0, &valid_until.to_le_bytes()].concat()
    }

    pub fn new(owner: &Identity, gateway: PublicKey, valid_until: i64) -> Self {
        Self { valid_until, signature: owner.seed().sign(&Self::statement(gateway, valid_until)) }
    }

    pub fn is_by(&self, owner: PublicKey, gateway: PublicKey) -> bool {
        verify(&owner.0, &Self::statement(gateway, self.valid_until), &self.signature).is_ok()
    }
}
