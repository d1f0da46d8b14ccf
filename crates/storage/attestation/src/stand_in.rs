//! The stand-ins of the tests. A release build has no way to select them.

use std::path::PathBuf;

/// Returns the folder that holds `report`, in place of the kernel's, and `root.der`, in place of AMD's.
pub(crate) fn folder() -> Option<PathBuf> {
    #[cfg(all(feature = "test-authority", debug_assertions))]
    return std::env::var_os("VEILRAM_TEST_AUTHORITY").map(PathBuf::from);
    #[cfg(not(all(feature = "test-authority", debug_assertions)))]
    None
}
