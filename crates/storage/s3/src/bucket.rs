//! Single requests to a bucket, repeated while their failure may pass.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use veilram_error::{Error, Result};

use crate::credentials::{Credentials, Source};
use crate::failure::Failure;
use crate::settings::{self, Settings};
use crate::transport::Wanted;
use crate::variables::Variables;

pub(crate) const PARALLEL_REQUESTS: usize = 64;
/// The jitter lengthens each pause by up to as much again, so that requests which failed together
/// do not come back together.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(10))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();
const KEYS_PER_DELETE: usize = 1000;

pub(crate) struct Bucket {
    pub client: AmazonS3,
    credentials: Arc<Credentials>,
    prefix: Path,
    /// What messages call the bucket.
    pub location: String,
    timeout: Duration,
    /// Whether an object has been read or written.
    has_existed: AtomicBool,
}

/// An object's bytes, or a part of them, and its ETag.
pub(crate) struct Fetched {
    pub bytes: Vec<u8>,
    pub tag: Option<String>,
}

impl Bucket {
    /// Reads the settings and chooses the source of credentials. Nothing is sent yet.
    pub fn open(
        location: &str,
        variables: HashMap<String, String>,
        timeout: Duration,
    ) -> Result<Self> {
        let variables = Variables::new(variables);
        let (name, prefix) = settings::parse(location)?;
        let settings = Settings::read(name, variables, timeout)?;
        let credentials = Arc::new(Credentials::new(Source::choose(&settings)?));
        let client = settings.client(credentials.clone())?;
        let location = location.trim_end_matches('/').to_owned();
        Ok(Self { client, credentials, prefix, location, timeout, has_existed: false.into() })
    }

    pub fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(Path::from(name).parts()).collect()
    }

    pub fn has_existed(&self) -> bool {
        self.has_existed.load(Relaxed)
    }

    /// Repeats the request until it succeeds, fails for good, or has failed for the timeout.
    pub async fn ask<T, F>(&self, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut pauses = BACKOFF.build();
        let mut failing_since = None;
        let mut has_renewed = false;
        loop {
            let failure = match self.credentials.refresh().await {
                Err(failure) => failure,
                Ok(generation) => match request().await {
                    Ok(value) => return Ok(value),
                    // Credentials can be revoked, or expire without having said when.
                    Err(failure) if failure.is_unauthorized() && !has_renewed => {
                        has_renewed = true;
                        self.credentials.expire(generation).await;
                        continue;
                    }
                    Err(failure) => failure,
                },
            };
            let failed_for = failing_since.get_or_insert_with(Instant::now).elapsed();
            let left = self.timeout.saturating_sub(failed_for);
            if !failure.is_transient() || left.is_zero() {
                return Err(self.explain(&failure).with_source(failure));
            }
            let asked = failure.retry_after().unwrap_or_default();
            let pause = asked.saturating_add(pauses.next().unwrap_or(left));
            tokio::time::sleep(pause.min(left)).await;
        }
    }

    fn explain(&self, failure: &Failure) -> Error {
        let location = &self.location;
        match failure.is_missing_bucket() {
            // Whoever has a vault open would take `NotFound` for a missing file.
            true if self.has_existed() => {
                Error::other(format!("the bucket of {location} does not exist any more"))
            }
            true => Error::not_found(format!("the bucket of {location} does not exist")),
            false => failure.explain(location),
        }
    }

    /// Returns up to `most` bytes of an object or of a range. `NotFound` means that the bucket is
    /// missing.
    pub async fn get(&self, name: &str, offset: Option<u64>, most: u64) -> Result<Option<Fetched>> {
        let path = self.path(name);
        let request = || async {
            let reply = self.client.get_opts(&path, get_options(offset, most)).await;
            let Some(reply) = unless_missing(reply)? else { return Ok(None) };
            let tag = reply.meta.e_tag.clone();
            let promised = reply.range.end - reply.range.start;
            // The transport hands the whole body over as one part.
            let body = reply.into_stream().try_next().await?;
            let mut bytes = body.map(Vec::from).unwrap_or_default();
            if (bytes.len() as u64) < promised.min(most) {
                return Err(Failure::Broken("an answer is shorter than it says".into()));
            }
            bytes.truncate(promised.min(most) as usize);
            self.has_existed.store(true, Relaxed);
            Ok(Some(Fetched { bytes, tag }))
        };
        self.ask(request).await
    }

    pub async fn size(&self, name: &str) -> Result<Option<u64>> {
        let path = self.path(name);
        let request = || async {
            match self.client.head(&path).await.map_err(Failure::from) {
                Ok(object) => Ok(Some(object.size)),
                // The answer to a HEAD has no error code, so a GET has to find out the cause.
                Err(failure) if failure.is_unexplained() && !failure.is_transient() => {
                    let reply = self.client.get_opts(&path, get_options(Some(0), 1)).await;
                    Ok(unless_missing(reply)?.map(|reply| reply.meta.size))
                }
                Err(failure) => Err(failure),
            }
        };
        self.ask(request).await
    }

    /// Writes an object, and returns `false` if the mode's condition fails. That may be because an
    /// earlier try, whose answer was lost, went through.
    pub async fn put(&self, name: &str, bytes: &[u8], mode: PutMode) -> Result<bool> {
        let path = self.path(name);
        let payload = PutPayload::from(bytes.to_vec());
        let request = || async {
            let reply = self.client.put_opts(&path, payload.clone(), mode.clone().into()).await;
            let Err(failure) = reply.map_err(Failure::from) else {
                self.has_existed.store(true, Relaxed);
                return Ok(true);
            };
            let is_unmet = match mode {
                PutMode::Overwrite => false,
                PutMode::Create => failure.is_failed_condition(),
                PutMode::Update(_) => failure.is_failed_condition() || failure.is_missing_object(),
            };
            if is_unmet { Ok(false) } else { Err(failure) }
        };
        self.ask(request).await
    }

    /// Deletes the objects in their order.
    pub async fn delete(&self, paths: &[Path]) -> Result<()> {
        for paths in paths.chunks(KEYS_PER_DELETE) {
            let request = || async {
                let paths = stream::iter(paths.to_vec()).map(Ok).boxed();
                let mut outcomes = self.client.delete_stream(paths);
                while let Some(outcome) = outcomes.next().await {
                    unless_missing(outcome)?;
                }
                Ok(())
            };
            self.ask(request).await?;
        }
        Ok(())
    }
}

fn get_options(offset: Option<u64>, most: u64) -> GetOptions {
    let range = offset.map(|offset| (offset..offset.saturating_add(most)).into());
    let mut options = GetOptions { range, ..GetOptions::default() };
    options.extensions.insert(Wanted(most));
    options
}

fn unless_missing<T>(reply: object_store::Result<T>) -> Result<Option<T>, Failure> {
    match reply.map_err(Failure::from) {
        Err(failure) if failure.is_missing_object() => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_longest_pauses_spread_from_one_second_to_two() {
        let pauses: BTreeSet<_> = BACKOFF.build().skip(10).take(200).collect();
        assert!(pauses.len() > 50);
        assert!(pauses.iter().all(|pause| (1.0..=2.0).contains(&pause.as_secs_f64())));
    }
}
