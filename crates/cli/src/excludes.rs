//! The flags by which a user leaves entries of a local tree out.

use std::path::{Path, PathBuf};

use veilram_error::Result;
use veilram_fs::Selection;
use veilram_system::text;

const MAX_PATTERNS_SIZE: u64 = 16 << 20;

#[derive(clap::Args)]
#[group(skip)]
pub struct Excludes {
    /// Leave out what matches this pattern, in gitignore's syntax; it may be given several times
    #[arg(short, long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Read such patterns from a file, one on each line; those of --exclude come after them
    #[arg(long, value_name = "FILE", alias = "exclude-file")]
    exclude_from: Vec<PathBuf>,
}

impl Excludes {
    pub fn patterns(&self) -> Result<Vec<String>> {
        let mut patterns = Vec::new();
        for file in &self.exclude_from {
            patterns.extend(text::read(file, MAX_PATTERNS_SIZE)?.lines().map(String::from));
        }
        patterns.extend(self.exclude.iter().cloned());
        Ok(patterns)
    }

    pub fn select<'a>(&self, top: &Path) -> Result<Selection<'a>> {
        Selection::new(top, &self.patterns()?)
    }
}
