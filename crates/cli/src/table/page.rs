//! `veilram table page`.

use std::io::IsTerminal;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use serde_json::json;
use veilram_error::Result;
use veilram_table::Page;

use super::client::{Connection, as_bad_input};
use crate::output::{Output, announce};
use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "P")]
    port: Option<u16>,
    /// Only print the link, and start no browser
    #[arg(long)]
    no_open: bool,
}

impl Args {
    pub fn run(self, output: Output) -> Result<()> {
        let Connection { client, timeout } = self.connection;
        let page = Page::serve(&client, self.port.unwrap_or(0), timeout).map_err(as_bad_input)?;
        let (stop, stopped) = mpsc::channel();
        signals::on_termination(move || stop.send(()).unwrap_or_default())?;
        output.result(&json!({"url": page.link}), &page.link)?;
        output.finish(None)?;
        announce("open this link in a browser on this machine; Ctrl-C ends the page");
        // Other users can see a program's arguments, so the browser gets the link through a private file.
        let wants_browser = !self.no_open && std::io::stdout().is_terminal();
        let _opener = wants_browser.then(|| open(&page.link));
        let _ = stopped.recv();
        Ok(())
    }
}

/// Tries to start a browser. If that fails, the link has been printed anyway.
fn open(link: &str) -> std::io::Result<tempfile::NamedTempFile> {
    let file = tempfile::Builder::new().suffix(".html").tempfile()?;
    std::fs::write(&file, format!(r#"<meta http-equiv="refresh" content="0; url={link}">"#))?;
    let program = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    Command::new(program)
        .arg(file.path())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .map(|_| file)
}
