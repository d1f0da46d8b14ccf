//! Runs a profile's `credential_process`.

use std::io::{self, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use zeroize::Zeroizing;

use super::keys::Keys;
use crate::failure::Failure;

const MAX_OUTPUT_SIZE: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Ends the program if nobody waits for it any more.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs the command line and reads the keys that it prints. No error quotes the arguments or the
/// output, which may hold secrets.
pub(super) async fn run(line: &str, timeout: Duration) -> Result<Keys, Failure> {
    let words = shlex::split(line).unwrap_or_default();
    let Some((program, arguments)) = words.split_first() else {
        return Err(Failure::Lasting(
            "its credential_process is empty or has an open quote".into(),
        ));
    };
    let failed =
        |why: String| Failure::Lasting(format!("its credential_process {program:?} {why}"));
    let cannot_run = |cause: io::Error| failed(format!("cannot be run: {cause}"));
    let mut command = Command::new(program);
    command.args(arguments).env_remove("VEILRAM_PASSWORD");
    // Standard input may be a file that is being stored. Prompts and errors go to the user.
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit());
    let mut running = Running(command.spawn().map_err(cannot_run)?);
    let pipe = running.0.stdout.take().expect("it is piped");
    let reader = std::thread::Builder::new().spawn(|| read_output(pipe)).map_err(cannot_run)?;
    let start = Instant::now();
    let status = loop {
        match running.0.try_wait().map_err(cannot_run)? {
            Some(status) if reader.is_finished() => break status,
            _ if start.elapsed() > timeout => {
                return Err(failed(format!("has not ended within the timeout of {timeout:?}")));
            }
            _ => tokio::time::sleep(POLL_INTERVAL).await,
        }
    };
    let output = reader.join().expect("reading does not panic").map_err(cannot_run)?;
    if output.len() > MAX_OUTPUT_SIZE {
        return Err(failed("prints more than 64 KiB".into()));
    }
    if !status.success() {
        return Err(failed(format!("failed ({status})")));
    }
    Keys::from_json(&output).map_err(|cause| failed(format!("is of no use: {cause}")))
}

fn read_output(pipe: ChildStdout) -> io::Result<Zeroizing<Vec<u8>>> {
    // A buffer that grew would leave copies behind.
    let mut output = Zeroizing::new(Vec::with_capacity(2 * MAX_OUTPUT_SIZE));
    pipe.take(MAX_OUTPUT_SIZE as u64 + 1).read_to_end(&mut output)?;
    Ok(output)
}
