//! For the parsers that take a path.

use std::path::PathBuf;

pub fn holding(bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(format!("veilram-fuzz-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    path
}
