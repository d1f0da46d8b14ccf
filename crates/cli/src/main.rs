//! The `veilram` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    let launcher = std::env::current_exe().map_or("veilram".into(), Into::into);
    veilram_cli::main(vec![launcher], std::env::args_os().skip(1).collect()).into()
}
