//! Matching names against a pattern, as `find -name` does.

use std::ffi::OsStr;

use globset::{GlobBuilder, GlobMatcher};
use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, Result};

/// A shell's pattern for one name. Accents match whether they are composed or not.
pub struct NamePattern {
    matcher: GlobMatcher,
    ignores_case: bool,
}

fn normalise(text: &str, ignores_case: bool) -> String {
    let composed: String = text.nfc().collect();
    if ignores_case { composed.to_lowercase() } else { composed }
}

impl NamePattern {
    /// Fails if the pattern is malformed, or is one for a path.
    pub fn new(pattern: &str, ignores_case: bool) -> Result<Self> {
        if pattern.contains('/') {
            return Err(Error::invalid(format!("{pattern:?} has a slash, which no name has")));
        }
        let glob = GlobBuilder::new(&normalise(pattern, ignores_case)).build();
        let glob = glob.map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(Self { matcher: glob.compile_matcher(), ignores_case })
    }

    /// Whether a name matches.
    pub fn matches(&self, name: &OsStr) -> bool {
        self.matcher.is_match(normalise(&name.to_string_lossy(), self.ignores_case))
    }
}
