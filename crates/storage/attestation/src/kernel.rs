//! Asking Linux for a quote, through the files of `configfs-tsm`.

use std::path::PathBuf;
use std::{fs, io};

use parking_lot::Mutex;
use veilram_error::{Error, Result};

use crate::stand_in;

const REPORTS: &str = "/sys/kernel/config/tsm/report";

/// An entry of the kernel's, which makes one quote at a time.
pub struct QuoteSource(Mutex<PathBuf>);

impl QuoteSource {
    /// Fails if this is no confidential VM.
    pub fn open() -> Result<Self> {
        let reports = stand_in::folder().map_or(REPORTS.into(), |folder| folder.join("report"));
        let entry = reports.join("veilram");
        match fs::create_dir(&entry) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                let why = format!(
                    "cannot make a quote in {}: {cause}; an attested gateway needs root in a VM \
                     under Intel TDX or AMD SEV-SNP, with Linux 6.7 or later",
                    reports.display()
                );
                Err(Error::other(why).with_source(cause))
            }
            _ => Ok(Self(Mutex::new(entry))),
        }
    }

    /// Returns a quote that holds `data`.
    pub fn quote(&self, data: &[u8; 64]) -> Result<Vec<u8>> {
        let entry = self.0.lock();
        // The kernel counts the writes, and so shows whether another process has used the entry.
        let generation = || {
            let count = fs::read_to_string(entry.join("generation"))?;
            count.trim().parse::<u64>().map_err(io::Error::other)
        };
        let ask = || {
            let before = generation()?;
            fs::write(entry.join("inblob"), data)?;
            let quote = fs::read(entry.join("outblob"))?;
            match generation()? == before + 1 {
                true => Ok(quote),
                false => {
                    Err(io::Error::other("another process has asked for one at the same time"))
                }
            }
        };
        ask().map_err(|cause| Error::other(format!("cannot make a quote: {cause}")))
    }
}
