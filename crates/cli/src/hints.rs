//! Errors as the command prints them: the cause, and then what to type to get past it.

use veilram_error::{Error, Remedy};

pub fn with_hint(error: &Error) -> String {
    match error.remedy() {
        None => error.to_string(),
        Some(Remedy::GrowVault) => format!("{error}; delete something, or run `vault grow`"),
        Some(Remedy::ReplaceFile) => format!("{error}; --force replaces it"),
        Some(Remedy::ReplaceFolder) => format!("{error}, or replace it and all in it with --force"),
        Some(Remedy::ReplaceLocalFolder) => {
            format!("{error} (--force replaces the folder and deletes all in it)")
        }
        Some(Remedy::UpdateFolder) => {
            format!("{error}; --update copies a folder's content into it")
        }
        Some(Remedy::RemoveRecursively) => format!("{error}; -r removes it all"),
        Some(Remedy::RaiseRam { mebibytes }) => {
            format!("{error}; it needs --ram {mebibytes}MiB or more")
        }
        Some(Remedy::AllowEmpty) => format!("{error} --allow-empty backs it up as it is"),
        Some(Remedy::NameRecoveryFile) => {
            format!("{error}; --recovery-file FILE writes the new one")
        }
        Some(Remedy::NameNewPassword) => format!("{error}; --new-password-file FILE replaces it"),
        Some(Remedy::KeepAllowed) => format!("{error}, or give --keep-allowed if you trust them"),
        Some(Remedy::RaiseTimeout) => format!("{error}, or raise --timeout"),
    }
}
