//! The environment's variables, some of which are secrets.

use std::collections::HashMap;
use std::path::PathBuf;

use veilram_error::Result;
use veilram_system::files::cannot;
use zeroize::Zeroizing;

/// The variables that are set, which an empty one is not. The values are wiped when this is
/// dropped.
pub(crate) struct Variables(HashMap<String, Zeroizing<String>>);

impl Variables {
    pub fn new(all: HashMap<String, String>) -> Self {
        let set = all.into_iter().filter(|(_, value)| !value.is_empty());
        Self(set.map(|(name, value)| (name, value.into())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.as_str())
    }

    /// Returns the value of the first of `names` that is set.
    pub fn first(&self, names: &[&str]) -> Option<&str> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn is_on(&self, name: &str) -> bool {
        matches!(self.get(name), Some("1" | "true"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Expands `~/`, and makes the path absolute so that it survives a change of working folder.
    pub fn path(&self, written: &str) -> Result<PathBuf> {
        let path = match written.strip_prefix("~/").zip(self.get("HOME")) {
            Some((rest, home)) => PathBuf::from(home).join(rest),
            None => PathBuf::from(written),
        };
        std::path::absolute(&path).map_err(cannot("find", &path))
    }
}

/// Whether the text can stand in a URL or a header as it is. `object_store` panics on other text.
pub(crate) fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() && !br#""<>\^`{|}"#.contains(&byte))
}
