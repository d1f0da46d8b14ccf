//! Conditional writes, and the test that a server honours them.
//!
//! Some servers ignore conditions without a word, and two writers would then overwrite each other.
//! Others spell an ETag in one way and accept it only in another.

use futures_util::future::try_join;
use object_store::{PutMode, UpdateVersion};
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};

use crate::bucket::Bucket;

/// Where conditional writes are tried out.
pub(crate) const SCRATCH: &str = "lock";
/// How often a swap is tried whose condition fails though the object is as expected.
const SWAP_TRIES: usize = 3;

/// How a server wants an ETag to be written in `If-Match`.
#[derive(Clone, Copy)]
pub(crate) enum TagSpelling {
    /// In quotes, as HTTP specifies.
    Quoted,
    /// Without the quotes.
    Bare,
}

impl TagSpelling {
    fn if_match(self, tag: &str) -> PutMode {
        // A proxy may mark a tag as weak, and a weak tag never matches.
        let bare = tag.strip_prefix("W/").unwrap_or(tag).trim_matches('"');
        let tag = match self {
            Self::Quoted => format!("\"{bare}\""),
            Self::Bare => bare.to_owned(),
        };
        PutMode::Update(UpdateVersion { e_tag: Some(tag), version: None })
    }
}

impl Bucket {
    /// Refuses a server on which conditional writes do not work.
    pub async fn test_conditions(&self) -> Result<TagSpelling> {
        let name = format!("{SCRATCH}/{}", hex::encode(Entropy::from_os()?.bytes::<16>()));
        // This is no plain overwrite, since a stalled try of that could arrive late and undo the
        // next write.
        self.put(&name, b"first", PutMode::Create).await?;
        let outcome = self.test_conditions_on(&name).await;
        let deleted = self.delete(&[self.path(&name)]).await;
        outcome.and_then(|spelling| deleted.map(|()| spelling))
    }

    /// Tries a creation and an update that must fail, and an update that must succeed. Every
    /// content has the same length, so that a tag made of the size and the time is found out.
    async fn test_conditions_on(&self, name: &str) -> Result<TagSpelling> {
        let ignores = || self.unfit("ignores conditional writes (If-None-Match and If-Match)");
        let (is_created_again, first) =
            try_join(self.put(name, b"again", PutMode::Create), self.get(name, None, 5)).await?;
        if is_created_again {
            return Err(ignores());
        }
        let first = (first.filter(|found| found.bytes == b"first"))
            .ok_or_else(|| self.unfit("does not show what was just written"))?;
        let tag = first.tag.ok_or_else(|| self.gives_no_tags())?;
        for spelling in [TagSpelling::Quoted, TagSpelling::Bare] {
            // The write may have been made by a try whose answer was lost.
            if self.put(name, b"other", spelling.if_match(&tag)).await?
                || self.get(name, None, 5).await?.is_some_and(|now| now.bytes == b"other")
            {
                let is_stale_accepted = self.put(name, b"stale", spelling.if_match(&tag)).await?;
                return if is_stale_accepted { Err(ignores()) } else { Ok(spelling) };
            }
        }
        Err(self.refuses_its_tags())
    }

    /// Replaces the object if it holds `expected`, and says whether it did.
    pub async fn replace(
        &self,
        name: &str,
        expected: &[u8],
        bytes: &[u8],
        spelling: TagSpelling,
    ) -> Result<bool> {
        for _ in 0..SWAP_TRIES {
            let found = self.get(name, None, expected.len() as u64 + 1).await?;
            let Some(found) = found.filter(|found| found.bytes == expected) else {
                return Ok(false);
            };
            let tag = found.tag.ok_or_else(|| self.gives_no_tags())?;
            if self.put(name, bytes, spelling.if_match(&tag)).await? {
                return Ok(true);
            }
        }
        // `false` would say that another writer has won, and its absence would look like tampering.
        Err(self.refuses_its_tags())
    }

    fn gives_no_tags(&self) -> Error {
        self.unfit("sends no ETag with an object")
    }

    fn refuses_its_tags(&self) -> Error {
        self.unfit("does not accept its own ETag in If-Match")
    }

    fn unfit(&self, fault: &str) -> Error {
        Error::other(format!(
            "{} {fault}, so data could be lost there; use a server with working conditional writes",
            self.location
        ))
    }
}
