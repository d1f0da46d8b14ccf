//! Single requests to a bucket, repeated while their failure may pass.

use std::error::Error as _;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::client::HttpError;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use veilram_base::{Error, ErrorKind, Result};

type Failure = object_store::Error;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A listing that goes on beyond this is no vault's.
const MAX_LISTED: usize = 4 << 20;
const KEYS_A_DELETE: usize = 1000;

pub(crate) struct Bucket {
    pub client: AmazonS3,
    pub prefix: Path,
    /// What messages call it.
    pub location: String,
    pub timeout: Duration,
}

/// The HTTP status, which `object_store` gives in its message alone.
fn status(failure: &Failure) -> Option<u16> {
    failure.to_string().split_once("status code: ")?.1.get(..3)?.parse().ok()
}

fn may_pass(failure: &Failure) -> bool {
    let mut causes = std::iter::successors(failure.source(), |&cause| cause.source());
    // S3 sends the first with status 400, and the others for one key of a deletion, with 200.
    let is_named = |code| failure.to_string().contains(code);
    match status(failure) {
        _ if ["RequestTimeout", "SlowDown", "InternalError"].into_iter().any(is_named) => true,
        Some(status) => matches!(status, 408 | 409 | 429 | 500 | 502..=504),
        None => causes.any(|cause| cause.is::<HttpError>()),
    }
}

impl Bucket {
    pub fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    async fn ask<T, F>(&self, name: &str, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            match request().await {
                Err(failure) if may_pass(&failure) && start.elapsed() + pause < self.timeout => {
                    tokio::time::sleep(pause).await;
                    pause = LONGEST_PAUSE.min(pause * 2);
                }
                outcome => return outcome.map_err(|failure| self.explain(name, &failure)),
            }
        }
    }

    fn explain(&self, name: &str, failure: &Failure) -> Error {
        let (place, text) = (&self.location, failure.to_string());
        let said: String = text.chars().filter(|letter| !letter.is_control()).take(400).collect();
        let (kind, what) = match status(failure) {
            _ if text.contains("NoSuchBucket") => {
                return Error::not_found(format!("the bucket of {place} does not exist"));
            }
            // Any other 404 is from where the credentials were sought.
            found if found == Some(416) || matches!(failure, Failure::NotFound { .. }) => {
                return Error::not_found(format!("{place}/{name} is missing or cut short"));
            }
            Some(401 | 403) => (ErrorKind::Unauthorized, "refuses these credentials"),
            Some(507) => (ErrorKind::Full, "is full"),
            _ if text.contains("QuotaExceeded") => (ErrorKind::Full, "is full"),
            _ if may_pass(failure) => (ErrorKind::Unreachable, "does not answer"),
            _ => (ErrorKind::Other, "failed a request"),
        };
        Error::new(kind, format!("{place} {what}: {said}"))
    }

    /// Up to `most` bytes of an object or of a range, and the object's ETag.
    pub async fn get(
        &self,
        name: &str,
        offset: Option<u64>,
        most: u64,
    ) -> Result<Option<(Vec<u8>, Option<String>)>> {
        let path = self.path(name);
        let request = || async {
            let range = offset.map(|offset| (offset..offset.saturating_add(most)).into());
            let reply = self.client.get_opts(&path, GetOptions { range, ..GetOptions::default() });
            let reply = reply.await?;
            let (tag, mut body, mut bytes) =
                (reply.meta.e_tag.clone(), reply.into_stream(), Vec::new());
            // To the end, so that the connection can be used again.
            while bytes.len() as u64 <= most
                && let Some(part) = body.try_next().await?
            {
                bytes.extend_from_slice(&part);
            }
            bytes.truncate(most as usize);
            Ok((bytes, tag))
        };
        found(self.ask(name, request).await)
    }

    pub async fn size(&self, name: &str) -> Result<Option<u64>> {
        let path = self.path(name);
        found(self.ask(name, || self.client.head(&path)).await.map(|object| object.size))
    }

    /// `false` if the mode's condition fails. That may be because an earlier try, whose answer was
    /// lost, went through.
    pub async fn put(&self, name: &str, bytes: &[u8], mode: PutMode) -> Result<bool> {
        let (path, payload) = (self.path(name), PutPayload::from(bytes.to_vec()));
        let request = || async {
            match self.client.put_opts(&path, payload.clone(), mode.clone().into()).await {
                // 409 is a race that is not decided yet.
                Err(failure) if status(&failure) == Some(409) => Err(failure),
                Err(Failure::AlreadyExists { .. } | Failure::Precondition { .. }) => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        self.ask(name, request).await
    }

    /// The objects and folders directly in `folder`.
    pub async fn entries(&self, folder: &str) -> Result<Vec<String>> {
        let path = self.path(folder);
        let request = || async {
            let listing = self.client.list_with_delimiter(Some(&path)).await?;
            let objects = listing.objects.into_iter().map(|object| object.location);
            // Consoles make an empty object with the folder's own name.
            let inside = objects.chain(listing.common_prefixes).filter(|entry| *entry != path);
            Ok(inside.filter_map(|entry| Some(entry.filename()?.to_owned())).collect())
        };
        Ok(found(self.ask(folder, request).await)?.unwrap_or_default())
    }

    /// The objects below `folder` with their sizes, from behind the name `after`, until they hold
    /// `enough` bytes.
    pub async fn below(
        &self,
        folder: &str,
        after: Option<&str>,
        enough: u64,
    ) -> Result<Vec<(Path, u64)>> {
        let (path, after) = (self.path(folder), after.map(|name| self.path(name)));
        let request = || async {
            let mut listing = match &after {
                Some(after) => self.client.list_with_offset(Some(&path), after),
                None => self.client.list(Some(&path)),
            };
            let (mut objects, mut total) = (Vec::new(), 0u64);
            while total < enough
                && objects.len() < MAX_LISTED
                && let Some(object) = listing.try_next().await?
            {
                total = total.saturating_add(object.size);
                objects.push((object.location, object.size));
            }
            Ok(objects)
        };
        Ok(found(self.ask(folder, request).await)?.unwrap_or_default())
    }

    /// In order.
    pub async fn delete(&self, paths: &[Path]) -> Result<()> {
        for paths in paths.chunks(KEYS_A_DELETE) {
            // `object_store` panics if the answer names a key that it did not ask about.
            let odd = |_| {
                Error::tampered(format!("{} answers a deletion beside the point", self.location))
            };
            AssertUnwindSafe(self.delete_at_once(paths)).catch_unwind().await.map_err(odd)??;
        }
        Ok(())
    }

    async fn delete_at_once(&self, paths: &[Path]) -> Result<()> {
        let request = || async {
            let mut outcomes =
                self.client.delete_stream(stream::iter(paths.to_vec()).map(Ok).boxed());
            while let Some(outcome) = outcomes.next().await {
                if !matches!(outcome, Err(Failure::NotFound { .. })) {
                    outcome?;
                }
            }
            Ok(())
        };
        self.ask("", request).await
    }
}

fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
