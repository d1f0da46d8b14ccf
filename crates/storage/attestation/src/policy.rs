//! The file that says which images are trusted.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use dcap_qvl::TcbStatus;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use veilram_error::{Error, Result};
use veilram_system::files::cannot;
use veilram_system::text;

const MAX_FILE: u64 = 1 << 20;
/// The most files of collateral.
pub const MAX_COLLATERAL: usize = 16;

/// The images that are trusted, and the collateral to check quotes with.
pub struct Policy {
    pub(crate) tdx: Vec<TdxImage>,
    pub(crate) snp: Vec<SnpImage>,
    /// The content of each file of collateral.
    pub collateral: Vec<Vec<u8>>,
}

/// A misspelt field would be a check that is not made, so unknown ones are refused.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    #[serde(default)]
    tdx: Vec<TdxImage>,
    #[serde(default)]
    snp: Vec<SnpImage>,
    #[serde(default)]
    collateral: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TdxImage {
    pub mrtd: Measurement,
    #[serde(default)]
    pub rtmrs: Vec<Measurement>,
    /// The patch levels that pass beside `UpToDate`.
    #[serde(default)]
    pub also_accept: Vec<TcbStatus>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SnpImage {
    pub measurement: Measurement,
    pub min_tcb: Option<PatchLevel>,
}

/// The versions of an AMD processor's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct PatchLevel {
    pub fmc: u8,
    pub bootloader: u8,
    pub tee: u8,
    pub snp: u8,
    pub microcode: u8,
}

impl PatchLevel {
    pub fn reaches(self, least: Self) -> bool {
        let parts =
            |level: Self| [level.fmc, level.bootloader, level.tee, level.snp, level.microcode];
        parts(self).into_iter().zip(parts(least)).all(|(own, least)| own >= least)
    }
}

pub(crate) struct Measurement(pub [u8; 48]);

impl<'de> Deserialize<'de> for Measurement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut bytes = [0; 48];
        hex::decode_to_slice(String::deserialize(deserializer)?.trim(), &mut bytes)
            .map_err(|_| D::Error::custom("a measurement is 96 hex digits"))?;
        Ok(Self(bytes))
    }
}

/// Reads a quote or a file of collateral.
pub fn read_binary(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(cannot("read", path))?;
    match bytes.len() as u64 <= MAX_FILE {
        true => Ok(bytes),
        false => Err(Error::invalid(format!("{} is larger than 1 MiB", path.display()))),
    }
}

impl Policy {
    /// Reads a policy, the collateral that it names, and `more` of that.
    pub fn load(path: &Path, more: &[PathBuf]) -> Result<Self> {
        let bad = |why: &str| Error::invalid(format!("{} {why}", path.display()));
        let PolicyFile { tdx, snp, collateral } = toml::from_str(&text::read(path, MAX_FILE)?)
            .map_err(|cause| bad(&format!("is no policy: {}", cause.message())))?;
        if tdx.is_empty() && snp.is_empty() {
            return Err(bad("trusts nothing; it needs a [[tdx]] or an [[snp]] table"));
        }
        if tdx.iter().any(|image| image.rtmrs.len() != 4) {
            return Err(bad(
                "has to give all four RTMRs of a TDX image, as `rtmrs`: the MRTD covers only the \
                 firmware, and not what it starts",
            ));
        }
        if collateral.len() + more.len() > MAX_COLLATERAL {
            return Err(bad(&format!("comes with more than {MAX_COLLATERAL} files of collateral")));
        }
        let beside = collateral.iter().map(|name| path.with_file_name("").join(name));
        let files = beside.chain(more.iter().cloned());
        Ok(Self {
            tdx,
            snp,
            collateral: files.map(|file| read_binary(&file)).collect::<Result<_>>()?,
        })
    }
}
