//! `veilram completions` and `veilram man`.

use std::path::PathBuf;

use serde_json::json;
use veilram_error::Result;
use veilram_system::files::cannot;

use crate::output::Output;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(&self, mut command: clap::Command, output: Output) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "veilram", &mut script);
        let script = String::from_utf8_lossy(&script);
        output.result(&json!({"script": script}), script.trim_end())
    }
}

#[derive(clap::Args)]
pub struct Man {
    /// The folder for the pages, such as ~/.local/share/man/man1; it is made if need be
    dir: PathBuf,
}

impl Man {
    pub fn run(&self, command: clap::Command, output: Output) -> Result<()> {
        veilram_destination::check_outside_storage(&self.dir)?;
        let written = std::fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(command, &self.dir));
        written.map_err(cannot("write in", &self.dir))?;
        output.done(
            &json!({"folder": self.dir.to_string_lossy()}),
            format!("Wrote the man pages to {}.", self.dir.display()),
        )
    }
}
