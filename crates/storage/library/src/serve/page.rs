//! The readers' page, and the three routes behind it. Its source is in `clients/js/library-page`.
//!
//! A browser is a reader whose private key lies in a cookie. A fetch has a request of one size, and an answer of
//! the padded blocks with a trailer of one size, so the network sees what it would of the command's.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use veilram_crypto::{Entropy, Key};
use veilram_error::{Error, Result};
use veilram_http::{
    BINARY, CertificateFiles, JSON, LastUse, Refusal, Routes, Server, protect_page, read_body,
    response, tls_config,
};
use veilram_tls::PublicKey;

use super::session::{Session, Sessions};
use crate::format::Found;
use crate::gateway::{FetchPart, Gateway};
use crate::limits::MAX_NAME;

const FILES: [(&str, &str, &str); 3] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../../../../clients/js/library-page/index.html"),
    ),
    ("/main.js", "text/javascript", include_str!("../../../../../clients/js/library-page/main.js")),
    ("/style.css", "text/css", include_str!("../../../../../clients/js/library-page/style.css")),
];
/// A document that is opened inherits this policy, and needs the sources for `blob:`.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src blob: data:; media-src blob:; object-src blob:; frame-src blob:; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'";
const COOKIE: &str = "__Host-veilram-reader";
/// Browsers keep a cookie for at most 400 days. Every visit renews it.
const COOKIE_SECONDS: u32 = 400 * 24 * 3600;
/// No form or link of another site can send this header.
const PAGE_HEADER: &str = "veilram-page";
const MAX_REQUESTS_EACH: usize = 16;
const TRAILER_BYTES: usize = 2048;

type Body = BoxBody<Bytes, Infallible>;

struct Page {
    gateway: Arc<Gateway>,
    sessions: Arc<Sessions>,
    timeout: Duration,
}

/// Serves the page at `listen` until the result is dropped. A browser may stop reading for `timeout`.
pub fn serve_page(
    listen: &str,
    certificate: Arc<CertificateFiles>,
    gateway: Arc<Gateway>,
    timeout: Duration,
) -> Result<Server> {
    let page = Page { gateway, sessions: Sessions::new(MAX_REQUESTS_EACH), timeout };
    Server::start(listen, Some(tls_config(certificate)?), page)
}

impl Routes for Page {
    type Body = Body;

    async fn respond(&self, request: Request<Incoming>, last_use: &LastUse) -> Response<Body> {
        let refused = |refusal: Refusal| refusal.into_response().map(BodyExt::boxed);
        let mut answer = self.route(request, last_use).await.unwrap_or_else(refused);
        protect_page(answer.headers_mut(), POLICY);
        answer
    }
}

impl Page {
    async fn route(
        &self,
        request: Request<Incoming>,
        last_use: &LastUse,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        if let Some((_, content_type, text)) = FILES.into_iter().find(|file| file.0 == path) {
            return Ok(response(content_type, Full::from(text).boxed()));
        }
        if head.method != "POST" || !head.headers.contains_key(PAGE_HEADER) {
            return Err(Refusal::no_route());
        }
        let body = read_body(body, MAX_NAME).await?;
        let gateway = self.gateway.clone();
        if path == "/join" {
            let key = blocking(move || gateway.folder()?.redeem(&body)).await?;
            return Ok(with_cookie(&key, "{}".into()));
        }
        let uninvited = || {
            let why = "This browser has no access to the library. Ask its owner for an invitation.";
            Refusal::new(StatusCode::FORBIDDEN, "unauthorized", why)
        };
        let key = key_in(&head.headers).ok_or_else(uninvited)?;
        let session = self.sessions.open(&gateway, PublicKey(key.public())).map_err(|error| {
            if error.kind() == veilram_error::ErrorKind::Unauthorized {
                uninvited()
            } else {
                error.into()
            }
        })?;
        last_use.renew();
        match path {
            "/files" => Ok(with_cookie(&key, blocking(move || Ok(listing(&session))).await?)),
            "/fetch" => Ok(self.fetch(session, &body)?),
            _ => Err(Refusal::no_route()),
        }
    }

    /// `padded_name` is filled up with zeros.
    fn fetch(&self, session: Session, padded_name: &[u8]) -> Result<Response<Body>> {
        let mark = hex::encode(Entropy::from_os()?.bytes::<16>());
        let mark_header =
            HeaderValue::try_from(&mark).map(|it| (HeaderName::from_static("veilram-mark"), it));
        let name = String::from_utf8_lossy(padded_name).trim_end_matches('\0').to_owned();
        let (sender, mut receiver) = mpsc::channel(1);
        let timeout = self.timeout;
        spawn_blocking(move || {
            let send = |bytes: &[u8]| {
                let frame = Ok(Frame::data(Bytes::copy_from_slice(bytes)));
                let sent = Handle::current().block_on(sender.send_timeout(frame, timeout));
                sent.map_err(|_| Error::other("the browser has stopped reading"))
            };
            let mut outcome = send_blocks(&session, &name, &send).unwrap_or_else(|error| {
                let message: String = error.to_string().chars().take(TRAILER_BYTES / 8).collect();
                json!({"error": message, "code": error.kind().name()})
            });
            outcome["mark"] = mark.into();
            let mut trailer = outcome.to_string().into_bytes();
            trailer.resize(TRAILER_BYTES, b' ');
            // If the browser is gone, nobody is left to tell.
            let _ = send(&trailer);
        });
        let frames = futures_util::stream::poll_fn(move |context| receiver.poll_recv(context));
        let mut answer = response(BINARY, StreamBody::new(frames).boxed());
        answer.headers_mut().extend(mark_header);
        Ok(answer)
    }
}

/// Sends a file's blocks, and returns where the file lies in them. A fetch that begins again sends more.
fn send_blocks(
    session: &Session,
    name: &str,
    send: &dyn Fn(&[u8]) -> Result<()>,
) -> Result<serde_json::Value> {
    let mut sent = 0;
    let mut last_start = None;
    session.gateway.fetch(&session.rights, (name, false), &mut Vec::new(), &mut |part| {
        session.check()?;
        match part {
            FetchPart::Start(start) => last_start = Some((start, sent)),
            FetchPart::Block(block) => {
                send(block)?;
                sent += block.len();
            }
            FetchPart::Wait | FetchPart::Listing(_) => {}
        }
        Ok(())
    })?;
    match last_start.filter(|(start, _)| start.found == Found::File) {
        Some((start, offset)) => Ok(json!({"offset": offset, "size": start.size})),
        None => Err(Error::not_found("The library no longer has this file.")),
    }
}

fn listing(session: &Session) -> String {
    let view = session.gateway.view(&session.rights);
    let files = view.catalogue.entries.iter().map(|entry| &entry.file);
    let rows: Vec<_> = files.map(|file| (&file.name, file.size, file.modified.seconds())).collect();
    serde_json::to_string(&rows).unwrap_or_default()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.map_err(|_| Error::other("the gateway has stopped"))?
}

fn key_in(headers: &HeaderMap) -> Option<Key> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies =
        lines.flat_map(|line| line.split(';')).filter_map(|it| it.trim().split_once('='));
    let (_, digits) = cookies.find(|(name, _)| *name == COOKIE)?;
    hex::decode(digits).ok()?.try_into().ok().map(Key::from_bytes)
}

fn with_cookie(key: &Key, json: String) -> Response<Body> {
    let mut answer = response(JSON, Full::from(json).boxed());
    let cookie = format!(
        "{COOKIE}={}; Max-Age={COOKIE_SECONDS}; Path=/; Secure; HttpOnly; SameSite=Strict",
        hex::encode(key.expose())
    );
    answer.headers_mut().extend(HeaderValue::try_from(cookie).map(|it| (header::SET_COOKIE, it)));
    answer
}
