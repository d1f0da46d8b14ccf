//! Errors as the command prints them: the cause, and then what to type to get past it.

use veilram_error::{Error, Remedy};

pub fn with_hint(error: &Error) -> String {
    match error.remedy() {
        None => error.to_string(),
        Some(Remedy::GrowVault) => format!("{error}; delete something, or run `vault grow`"),
        Some(Remedy::RaiseRam { mebibytes }) => {
            format!("{error}; it needs --ram {mebibytes}MiB or more")
        }
        Some(Remedy::RaiseTimeout) => format!("{error}, or raise --timeout"),
    }
}
