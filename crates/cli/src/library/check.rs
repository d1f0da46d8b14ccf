//! `library check`.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::json;
use veilram_error::{Error, Result};
use veilram_library::{Checked, PrivateFolder};

use super::store::open_store;
use crate::output::{Output, count, note, with_progress};

#[derive(clap::Args)]
pub struct Check {
    /// The gateway's private folder
    dir: PathBuf,
}

impl Check {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let folder = PrivateFolder::open(&self.dir)?;
        let store = open_store(&folder.store()?, timeout, false)?;
        let Checked { files, bytes, damaged_files, damage, has_checked_partitions } =
            with_progress("checking", |show| folder.check(store, show))?;
        let json = json!({
            "files": files,
            "bytes": bytes,
            "damaged": damaged_files,
            "checked_partitions": has_checked_partitions,
        });
        if !damage.is_empty() {
            damaged_files.iter().for_each(|name| note(format_args!("damaged: {name}")));
            let error = Error::tampered(format!("there is damage in {}", damage.join("; and in ")));
            return output.result(&json, "").and(Err(error));
        }
        let also = if has_checked_partitions { " and the partitions are" } else { " is" };
        let size = HumanBytes(bytes);
        output
            .done(&json, format!("The master copy{also} whole: {}, {size}.", count(files, "file")))
    }
}
