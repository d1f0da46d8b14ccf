//! A profile from AWS's `config` and `credentials` files.
//!
//! The files are INI with one addition: indented lines below a key without a value belong to that
//! key. They are named `OUTER.INNER` here, as in `s3.endpoint_url`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use veilram_error::{Error, Result};
use veilram_system::files::cannot;
use zeroize::Zeroizing;

use crate::variables::Variables;

const MAX_FILE_SIZE: u64 = 16 << 20;

type Section = HashMap<String, Zeroizing<String>>;

/// Which profile is meant, and where to look for it.
#[derive(Clone)]
pub(crate) struct ProfileFiles {
    pub name: String,
    /// Whether the user chose it, and it is not just the default.
    pub is_chosen: bool,
    pub config: Option<PathBuf>,
    credentials: Option<PathBuf>,
}

/// A profile's settings. It has none if it is the default and the files lack it.
pub(crate) struct Profile {
    pub config: Section,
    pub credentials: Section,
    /// The section that the profile's `services` names.
    services: Section,
}

impl ProfileFiles {
    pub fn new(variables: &Variables) -> Result<Self> {
        let path = |variable, default| {
            let written = variables.get(variable).or(variables.get("HOME").and(Some(default)));
            written.map(|written| variables.path(written)).transpose()
        };
        let chosen = variables.first(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        Ok(Self {
            name: chosen.unwrap_or("default").to_owned(),
            is_chosen: chosen.is_some(),
            config: path("AWS_CONFIG_FILE", "~/.aws/config")?,
            credentials: path("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?,
        })
    }

    pub fn read(&self) -> Result<Profile> {
        let name = self.name.as_str();
        let config = read_section(self.config.as_deref(), |header| {
            is_titled(header, "profile", name) || (header == name && name == "default")
        })?;
        let credentials = read_section(self.credentials.as_deref(), |header| header == name)?;
        if self.is_chosen && name != "default" && config.is_none() && credentials.is_none() {
            let files = [&self.config, &self.credentials].into_iter().flatten();
            let files: Vec<_> = files.map(|path| path.display().to_string()).collect();
            return Err(Error::invalid(format!(
                "AWS_PROFILE names the profile {name:?}, which is in none of the files {files:?}"
            )));
        }
        let config = config.unwrap_or_default();
        let credentials = credentials.unwrap_or_default();
        let mut profile = Profile { config, credentials, services: Section::new() };
        if let Some(services) = profile.get("services") {
            let is_meant = |header: &str| is_titled(header, "services", services);
            // Going on without it would send requests to Amazon in place of the user's server.
            profile.services = read_section(self.config.as_deref(), is_meant)?.ok_or_else(|| {
                Error::invalid(format!(
                    "the AWS profile {name:?} needs a section [services {services}], which is missing"
                ))
            })?;
        }
        Ok(profile)
    }
}

impl Profile {
    /// Looks a setting up. The credentials file wins over the config file.
    pub fn get(&self, key: &str) -> Option<&str> {
        value(&self.credentials, key).or(value(&self.config, key))
    }

    pub fn endpoint(&self) -> Option<&str> {
        let for_s3 = value(&self.services, "s3.endpoint_url").or(self.get("s3.endpoint_url"));
        for_s3.or(self.get("endpoint_url"))
    }
}

pub(crate) fn value<'a>(section: &'a Section, key: &str) -> Option<&'a str> {
    section.get(key).map(|value| value.as_str()).filter(|value| !value.is_empty())
}

/// Whether a section's header is `KIND NAME`, where the name may be quoted.
fn is_titled(header: &str, kind: &str, name: &str) -> bool {
    let words = header.split_once([' ', '\t']);
    words.is_some_and(|words| words.0 == kind && words.1.trim().trim_matches(['"', '\'']) == name)
}

/// Reads the section whose header `is_meant`. Returns `None` if there is no such file or section.
fn read_section(path: Option<&Path>, is_meant: impl Fn(&str) -> bool) -> Result<Option<Section>> {
    let Some(path) = path.filter(|path| path.is_file()) else { return Ok(None) };
    let bad = |why: &str| Error::invalid(format!("{} {why}", path.display()));
    if path.metadata().map_err(cannot("read", path))?.len() > MAX_FILE_SIZE {
        return Err(bad("has more than 16 MiB"));
    }
    let bytes = Zeroizing::new(std::fs::read(path).map_err(cannot("read", path))?);
    let text = str::from_utf8(&bytes).map_err(|_| bad("is not UTF-8"))?;
    // The message does not quote the line, which may hold a secret.
    parse(text.trim_start_matches('\u{feff}'), is_meant)
        .map_err(|line| bad(&format!("has neither [SECTION] nor KEY = VALUE in line {line}")))
}

/// Parses the section whose header `is_meant`, and returns the number of a bad line as the error.
/// Other sections are neither checked nor copied, so their secrets are not left in memory.
fn parse(text: &str, is_meant: impl Fn(&str) -> bool) -> Result<Option<Section>, usize> {
    let mut section = None;
    let mut is_inside = false;
    // This is the last key without a value, and its indentation.
    let mut outer: Option<(String, usize)> = None;
    for (number, line) in (1usize..).zip(text.lines()) {
        let indentation = line.len() - line.trim_start().len();
        let line = line.trim();
        if let Some(rest) = line.strip_prefix('[') {
            let (header, _) = rest.split_once(']').ok_or(number)?;
            is_inside = is_meant(header.trim());
            outer = None;
            if is_inside {
                section.get_or_insert_with(Section::new);
            }
        } else if is_inside && !line.is_empty() && !line.starts_with(['#', ';']) {
            let (key, value) = line.split_once(['=', ':']).ok_or(number)?;
            let mut key = key.trim().to_ascii_lowercase();
            let value = value.trim();
            match &outer {
                Some((name, depth)) if indentation > *depth => key = format!("{name}.{key}"),
                _ => outer = value.is_empty().then(|| (key.clone(), indentation)),
            }
            section.get_or_insert_with(Section::new).insert(key, value.to_owned().into());
        }
    }
    Ok(section)
}
