//! The credentials that sign requests, fetched from one source and renewed before they expire.

mod keys;
mod process;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;

use self::keys::Keys;
pub(crate) use self::source::Source;
use crate::failure::Failure;

/// Credentials are renewed this long before they expire, or half way there if that is later.
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// A source whose credentials have expired by this machine's clock is not asked more often.
const SHORTEST_USE: Duration = Duration::from_secs(1);

pub(crate) struct Credentials {
    source: Source,
    /// This is locked during a fetch, so that all requests wait for the same one.
    schedule: tokio::sync::Mutex<Schedule>,
    /// The last keys are the current ones. Earlier ones stay until no request holds them, so that
    /// they can be wiped then.
    keys: parking_lot::Mutex<Vec<Keys>>,
}

/// When the keys have to be fetched again. The times are the wall clock's, which goes on while the
/// machine sleeps.
struct Schedule {
    /// How many fetches have succeeded.
    generation: u64,
    /// Whether the current keys can be used until they expire.
    is_valid: bool,
    expiry: Option<SystemTime>,
    renewal: Option<SystemTime>,
}

impl Credentials {
    pub fn new(source: Source) -> Self {
        let schedule = Schedule { generation: 0, is_valid: false, expiry: None, renewal: None };
        Self { source, schedule: schedule.into(), keys: Default::default() }
    }

    /// Fetches credentials if that is due. Returns a number that stands for the current ones.
    pub async fn refresh(&self) -> Result<u64, Failure> {
        let mut schedule = self.schedule.lock().await;
        let has_come = |time: Option<SystemTime>| time.is_some_and(|at| at <= SystemTime::now());
        if schedule.is_valid && !has_come(schedule.renewal) {
            return Ok(schedule.generation);
        }
        match self.source.fetch().await {
            Ok(fresh) => {
                schedule.generation += 1;
                schedule.is_valid = true;
                schedule.expiry = fresh.expiry;
                let mut keys = self.keys.lock();
                keys.retain(|old| old.is_in_use() && !old.is_same(&fresh));
                keys.push(fresh);
            }
            // An early renewal that fails is tried again while the old keys last.
            Err(_) if schedule.is_valid && !has_come(schedule.expiry) => {}
            Err(cause) => return Err(Failure::NoCredentials(self.source.name(), cause.into())),
        }
        schedule.renewal = schedule.expiry.map(renewal_time);
        Ok(schedule.generation)
    }

    /// Notes that the server has refused the credentials of this generation.
    pub async fn expire(&self, generation: u64) {
        let mut schedule = self.schedule.lock().await;
        schedule.is_valid &= schedule.generation != generation;
    }
}

fn renewal_time(expiry: SystemTime) -> SystemTime {
    let now = SystemTime::now();
    let left = expiry.duration_since(now).unwrap_or_default();
    now + SHORTEST_USE.max(left - RENEWAL_MARGIN.min(left / 2))
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.keys.lock().last().map(Keys::share).ok_or_else(|| object_store::Error::Generic {
            store: "S3",
            source: "no credentials have been fetched".into(),
        })
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
