//! A real S3 server on loopback, for as long as a test runs.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const CREDENTIALS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "test-key"), ("AWS_SECRET_ACCESS_KEY", "test-secret")];
const PORT_FLAGS: [&str; 8] = [
    "s3.port",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];

/// A SeaweedFS process. It makes a bucket when something is first put there.
pub struct Seaweed {
    process: Child,
    /// The port on which it serves S3.
    pub port: u16,
    _folder: tempfile::TempDir,
}

impl Seaweed {
    /// Starts a server. If `weed` is not installed, this returns `None` and the test is reported as
    /// skipped.
    pub fn start() -> Option<Self> {
        let program = crate::outside_program("weed")?;
        let folder = tempfile::tempdir().unwrap();
        // All listeners are open at once, so that their ports differ.
        let ports = PORT_FLAGS
            .map(|_| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|listener| listener.local_addr().unwrap().port());
        let data = folder.path().display();
        let process = Command::new(program)
            .args(["server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.peers=none"])
            .args(["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=64"])
            .args(["-s3", "-s3.port.iceberg=0", &format!("-dir={data}")])
            .args(["filer", "s3"].map(|part| format!("-{part}.localSocket={data}/{part}.sock")))
            .args(PORT_FLAGS.iter().zip(ports).map(|(flag, port)| format!("-{flag}={port}")))
            .envs(CREDENTIALS)
            .current_dir(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self { process, port: ports[0], _folder: folder };
        let start = Instant::now();
        while !server.answers() {
            assert!(server.process.try_wait().unwrap().is_none(), "weed ended");
            assert!(start.elapsed() < Duration::from_secs(120), "weed does not answer");
            std::thread::sleep(Duration::from_millis(100));
        }
        Some(server)
    }

    fn answers(&self) -> bool {
        TcpStream::connect(("127.0.0.1", self.port)).is_ok_and(|mut socket| {
            let request = b"GET /status HTTP/1.0\r\n\r\n";
            socket.write_all(request).and_then(|()| socket.read_exact(&mut [0; 8])).is_ok()
        })
    }

    /// Returns the environment variables that point an S3 client at this server.
    pub fn environment(&self) -> Vec<(String, String)> {
        let endpoint = format!("http://127.0.0.1:{}", self.port);
        let all = CREDENTIALS.into_iter().chain([("AWS_ENDPOINT_URL", endpoint.as_str())]);
        let all = all.chain(crate::NO_AWS_FILES);
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }
}

impl Drop for Seaweed {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
