//! A small S3 server in memory, on loopback, whose answers a test can change.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_error::{ErrorKind, Result};
use veilram_s3::BucketStore;

pub const PATIENT: Duration = Duration::from_secs(60);
pub const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "key")];

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// The key's ID and the region that it was signed for.
    pub fn signer(&self) -> (&str, &str) {
        let scope = self.header("authorization").split_once("Credential=").unwrap().1;
        let parts: Vec<_> = scope.split('/').collect();
        (parts[0], parts[2])
    }

    pub fn read_head(stream: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = stream.lines();
        let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let words: Vec<_> = first.split(' ').map(str::to_owned).collect();
        let mut headers = HashMap::new();
        while let Some((name, value)) =
            lines.next().transpose()?.unwrap_or_default().split_once(": ")
        {
            headers.insert(name.to_owned(), value.to_owned());
        }
        Ok(Self { method: words[0].clone(), target: words[1].clone(), headers, body: Vec::new() })
    }
}

pub struct Reply {
    /// Zero hangs up without an answer.
    pub status: u16,
    pub headers: BTreeMap<&'static str, String>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: BTreeMap::new(), body: body.into() }
    }

    pub fn error(status: u16, code: &str, message: &str) -> Self {
        let fields = format!("<Code>{code}</Code><Message>{message}</Message>");
        Self::new(status, format!("<?xml version=\"1.0\"?>\n<Error>{fields}</Error>"))
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }
}

type BytesAndTag = (Vec<u8>, String);

/// The objects by their path, and how many writes there have been.
#[derive(Default)]
pub struct Objects(Mutex<(HashMap<String, BytesAndTag>, u32)>);

impl Objects {
    /// What S3 would do, but that listings are empty and deletions change nothing.
    pub fn answer(&self, request: &Request) -> Reply {
        let (objects, writes) = &mut *self.0.lock();
        let found = objects.get(&request.target);
        if request.target.contains("list-type") {
            return Reply::new(200, "<ListBucketResult></ListBucketResult>");
        }
        match (&request.method[..], found) {
            ("POST", _) => Reply::new(200, "<DeleteResult></DeleteResult>"),
            ("PUT", _) => {
                let wanted = request.headers.get("if-match");
                if (found.is_some() && request.header("if-none-match") == "*")
                    || (wanted.is_some() && wanted != found.map(|(_, tag)| tag))
                {
                    return Reply::error(412, "PreconditionFailed", "");
                }
                *writes += 1;
                let tag = format!("\"tag{writes}\"");
                objects.insert(request.target.clone(), (request.body.clone(), tag.clone()));
                Reply::new(200, "").with("etag", tag)
            }
            (_, None) => Reply::error(404, "NoSuchKey", ""),
            (_, Some((bytes, tag))) => {
                let range = request.header("range").trim_start_matches("bytes=").split_once('-');
                let Some((first, last)) = range else {
                    return Reply::new(200, &bytes[..]).with("etag", tag);
                };
                let first: usize = first.parse().unwrap();
                let last: usize = last.parse().unwrap();
                let range = format!("bytes {first}-{last}/{}", bytes.len());
                Reply::new(206, &bytes[first..=last]).with("content-range", range)
            }
        }
    }
}

pub struct Mock {
    pub url: String,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn plain() -> Self {
        Self::start(|_, request, objects| objects.answer(request))
    }

    /// `answer` gets each request with its number.
    pub fn start(
        answer: impl Fn(usize, &Request, &Objects) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let objects = Objects::default();
        let log = requests.clone();
        let url = listen(move |socket| {
            converse(socket, |request| {
                let mut log = log.lock();
                log.push(request.clone());
                let number = log.len() - 1;
                drop(log);
                answer(number, request, &objects)
            })
        });
        Self { url, requests }
    }

    pub fn store(&self, timeout: Duration) -> BucketStore {
        store_at(&self.url, timeout)
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    pub fn last(&self) -> Request {
        self.requests.lock().last().unwrap().clone()
    }
}

/// Serves each connection in a thread, and returns the URL.
pub fn listen(
    serve: impl Fn(std::net::TcpStream) -> io::Result<()> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let serve = Arc::new(serve);
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(socket));
        }
    });
    url
}

pub fn converse(stream: impl Read + Write, answer: impl Fn(&Request) -> Reply) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut request = Request::read_head(&mut stream)?;
        request.body = vec![0; request.header("content-length").parse().unwrap_or(0)];
        stream.read_exact(&mut request.body)?;
        let mut reply = answer(&request);
        if reply.status == 0 {
            return Ok(());
        }
        if !reply.headers.contains_key("transfer-encoding") {
            reply.headers.insert("content-length", reply.body.len().to_string());
        }
        let mut bytes = format!("HTTP/1.1 {} Status\r\n", reply.status).into_bytes();
        reply.headers.iter().try_for_each(|(name, value)| write!(bytes, "{name}: {value}\r\n"))?;
        bytes.extend(b"\r\n");
        if request.method != "HEAD" {
            bytes.extend(reply.body);
        }
        stream.get_mut().write_all(&bytes)?;
        stream.get_mut().flush()?;
    }
}

pub fn open(variables: &[(&str, &str)], timeout: Duration) -> Result<BucketStore> {
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    BucketStore::new("s3://bucket/v", variables.collect(), timeout)
}

pub fn store_at(url: &str, timeout: Duration) -> BucketStore {
    open(&[KEYS[0], KEYS[1], ("AWS_ENDPOINT_URL", url)], timeout).unwrap()
}

/// Returns the message.
#[track_caller]
pub fn assert_fails<T>(outcome: Result<T>, kind: ErrorKind, cause: &str) -> String {
    let error = outcome.err().expect("it has to fail");
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
    error.to_string()
}
