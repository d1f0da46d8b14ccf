//! How one instance of a vault runs.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use veilram_crypto::{Entropy, PasswordCost};
use veilram_error::Result;

use crate::clock::Clock;
use crate::geometry::DEFAULT_RAM;
use crate::history::{Head, HeadStore, Place};
use crate::sampler::{Sampler, Sound};

/// How an instance runs.
#[derive(Clone)]
pub struct Settings {
    /// The memory budget in bytes.
    pub ram: u64,
    /// A vault whose history lacks this head is refused.
    pub expect_head: Option<Head>,
    /// Names where the vault is kept, so that another vault in its place is noticed.
    pub place: Option<Place>,
    /// Hears what the user should know although nothing failed, as one line.
    pub notify: fn(&str),
    /// How long another process that holds the store's lock may be silent.
    pub timeout: Duration,
    /// How long an instance that shares the vault may be silent before its queries are taken over.
    /// Its merges are taken over after five times that.
    pub takeover_timeout: Duration,
    /// Where this machine remembers the last head that it saw.
    pub heads: Arc<dyn HeadStore>,
    /// Where this machine keeps its copies of logs and headers, and its scratch files. It must be out
    /// of the storage's sight.
    pub cache_folder: Option<PathBuf>,
    /// The source of fresh secrets.
    pub entropy: Arc<Entropy>,
    /// The source of the time.
    pub clock: Clock,
    /// The cost of new passwords.
    pub password_cost: PasswordCost,
    /// Whether merges, syncs and deletions have threads of their own. If not, callers do that work.
    pub threads: bool,
    /// Whether the partitions' work on an access is filled up to whole steps of time, for an instance whose
    /// callers hide their accesses from each other. It costs about a millisecond a batch.
    pub paces_work: bool,
    /// Only the audit replaces this.
    pub(crate) sampler: Arc<dyn Sampler>,
}

impl Settings {
    /// The product's settings.
    pub fn new(heads: Arc<dyn HeadStore>) -> Result<Self> {
        Ok(Self::with_entropy(heads, Entropy::from_os()?))
    }

    fn with_entropy(heads: Arc<dyn HeadStore>, entropy: Entropy) -> Self {
        Self {
            ram: DEFAULT_RAM,
            expect_head: None,
            place: None,
            notify: |line| {
                drop(std::io::stderr().write_all(format!("veilram: {line}\n").as_bytes()))
            },
            timeout: Duration::from_secs(30),
            takeover_timeout: Duration::from_secs(2),
            heads,
            cache_folder: None,
            entropy: Arc::new(entropy),
            clock: Clock::System,
            password_cost: PasswordCost::STANDARD,
            threads: true,
            paces_work: false,
            sampler: Arc::new(Sound),
        }
    }

    /// The product's settings, made predictable and quick. They are unsafe, and serve tests and the
    /// audit alone.
    pub fn seeded(heads: Arc<dyn HeadStore>, seed: u64) -> Self {
        Self {
            notify: |_| {},
            password_cost: PasswordCost::MINIMAL,
            threads: false,
            ..Self::with_entropy(heads, Entropy::seeded(seed))
        }
    }
}
