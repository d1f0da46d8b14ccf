//! Results on standard output; messages and progress on standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;
use serde_json::{Value, json};
use veilram_error::{Error, ErrorKind, Result, Skipped};

use crate::hints::with_hint;

pub const READY: &str = "ready: ";

/// The result in JSON waits here until the command ends, since a failure has to be in the same object.
static RESULT: Mutex<Option<Value>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a result on standard output, as JSON if `--json` was given and otherwise as text.
    pub fn result(self, json: &Value, text: impl Display) -> Result<()> {
        if !self.json {
            return print(text.to_string());
        }
        *RESULT.lock() = Some(json.clone());
        Ok(())
    }

    /// Reports the end of a command whose only result is its effect: as JSON, or else in a message
    /// on standard error.
    pub fn done(self, json: &Value, message: impl Display) -> Result<()> {
        if self.json {
            return self.result(json, "");
        }
        tell("", message);
        Ok(())
    }

    /// Ends the command. With `--json`, this prints one object, with the result and the `error` if there are any.
    pub fn finish(self, error: Option<&Error>) -> Result<()> {
        let mut json = RESULT.lock().take();
        if let Some(error) = error.filter(|_| self.json) {
            let kind = error.kind();
            json.take_if(|json| !json.is_object());
            json.get_or_insert_default()["error"] =
                json!({"kind": kind.name(), "message": with_hint(error), "exit": kind.exit_code()});
        }
        json.map_or(Ok(()), |json| print(json.to_string()))
    }

    /// [`Self::done`] for a command that goes on past what it cannot do. Each entry that it left
    /// out is named, in JSON under `skipped`, and any at all make the exit code 8.
    pub fn done_except(
        self,
        json: Value,
        message: impl Display,
        skipped: &[Skipped],
    ) -> Result<()> {
        self.done_with_exceptions(json, message, skipped, "left out")
    }

    /// [`Self::done_except`], with other words than "left out" for what became of those entries.
    pub fn done_with_exceptions(
        self,
        mut json: Value,
        message: impl Display,
        skipped: &[Skipped],
        fate: &str,
    ) -> Result<()> {
        for Skipped { path, cause } in skipped {
            note(format_args!("{fate} {}: {cause}", path.display()));
        }
        json["skipped"] = (skipped.iter())
            .map(|entry| json!({"path": entry.path.to_string_lossy(), "cause": entry.cause}))
            .collect();
        self.done(&json, message)?;
        let left_out = match skipped.len() {
            0 => return Ok(()),
            1 => format!("1 entry was {fate}"),
            many => format!("{many} entries were {fate}"),
        };
        Err(Error::new(ErrorKind::Incomplete, left_out))
    }
}

/// Prints a line on standard output. It is no failure if the reader has seen enough and closed the
/// pipe, as `head` does.
pub fn print(text: String) -> Result<()> {
    let line_end = if text.is_empty() { "" } else { "\n" };
    match write!(io::stdout(), "{text}{line_end}") {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("cannot write the output", cause))
        }
        _ => Ok(()),
    }
}

pub fn note(message: impl Display) {
    tell("veilram: ", message);
}

/// Prints the line that tells scripts that a server or a mount is ready.
pub fn announce(what: impl Display) {
    tell(READY, what);
}

/// Writes a line to standard error in one call. A process that is killed then leaves no half line in its
/// log, which would hide the start of the next one's first.
fn tell(prefix: &str, message: impl Display) {
    let line = format!("{prefix}{}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Escapes control characters, so that a file's name cannot break lines or steer the terminal.
pub fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// Runs `work` under a progress bar, which shows only on a terminal.
pub fn with_progress<T>(
    label: &'static str,
    work: impl FnOnce(&mut (dyn FnMut(u64, u64) + Send)) -> T,
) -> T {
    let style = |template| ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = ProgressBar::no_length().with_message(label).with_finish(ProgressFinish::AndClear);
    bar.set_style(style("{spinner} {msg} {bytes}"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(150));
    }
    let mut known_total = 0;
    work(&mut |done, total| {
        if total != known_total {
            known_total = total;
            bar.set_length(total);
            bar.set_style(style(
                "{spinner} {msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
            ));
        }
        bar.set_position(done);
    })
}

/// Writes a number with its noun, as in "1 file" and "2 files".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
