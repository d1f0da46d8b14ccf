//! The patterns by which a user leaves entries of a local tree out.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use veilram_error::{Error, Result};

/// Patterns in gitignore's syntax.
#[derive(Clone)]
pub struct Patterns(Gitignore);

impl Patterns {
    /// The patterns count from `top`. One that begins with the whole path of `top` counts from there too.
    pub fn new(top: &Path, patterns: &[String]) -> Result<Self> {
        let real_top = top.canonicalize().unwrap_or_else(|_| top.to_owned());
        let tops = [real_top, std::path::absolute(top).unwrap_or_default()];
        let invalid =
            |cause: ignore::Error| Error::invalid(format!("cannot exclude by a pattern: {cause}"));
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            let (negation, glob) = pattern.split_at(usize::from(pattern.starts_with('!')));
            let below = tops
                .iter()
                .filter_map(|top| glob.strip_prefix(top.to_str()?.trim_end_matches('/')));
            for glob in below.filter(|rest| rest.starts_with('/')).chain([glob]) {
                builder.add_line(None, &format!("{negation}{glob}")).map_err(invalid)?;
            }
        }
        builder.build().map(Self).map_err(invalid)
    }

    /// Whether they exclude an entry, by its path below the top. The folders above it are not looked at.
    pub fn exclude(&self, below: &Path, is_folder: bool) -> bool {
        self.0.matched(below, is_folder).is_ignore()
    }
}
