//! What the tests of several crates share.

mod seaweed;
mod sshd;
pub mod store;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

pub use seaweed::Seaweed;
pub use sshd::Sshd;

/// Variables that keep a test away from the AWS profiles of whoever runs it.
pub const NO_AWS_FILES: [(&str, &str); 2] =
    [("AWS_CONFIG_FILE", "/dev/null"), ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")];

/// Says that a test was skipped, which `.ci/run` treats as a failure.
pub fn skip(needed: impl Display) {
    // The test runner would swallow what `println!` writes.
    let _ = writeln!(std::io::stdout(), "\nSKIPPED: a test needs {needed}");
}

/// Finds a file of outside test data in `shared/vectors` beside the checkout. If it is missing, the
/// test is reported as skipped.
pub fn outside_vectors(name: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/vectors").join(name);
    if !path.exists() {
        skip(format_args!("../shared/vectors/{name}"));
    }
    path.exists().then_some(path)
}

/// Finds a program in the checkout's `.tools/bin` or on the `PATH`. If it is missing, the test is
/// reported as skipped.
pub fn outside_program(name: &str) -> Option<PathBuf> {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../.tools/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::iter::once(tools).chain(std::env::split_paths(&path));
    let found = folders.map(|folder| folder.join(name)).find(|program| program.is_file());
    if found.is_none() {
        skip(format_args!("the program {name}"));
    }
    found
}
