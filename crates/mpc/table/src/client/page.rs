//! The web page, served to this machine alone. Its source is in `clients/js/page`.
//!
//! The browser splits each request, and this relays the three parts over the pinned connections. The tokens stay
//! here, and a secret from the page's link stands in for them.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderName};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use serde_json::json;
use veilram_crypto::checksum;
use veilram_error::Result;
use veilram_http::{
    BINARY, JSON, LastUse, Refusal, Routes, Server, protect_page, read_body, response,
};

use super::caller::Caller;
use super::failure::CallError;
use super::parts::fresh;
use super::transport::RequestHead;
use crate::format::{Attempt, BODY_LIMIT, Position, SINCE_HEADER};

const FILES: [(&str, &str, &str); 3] = [
    ("", "text/html; charset=utf-8", include_str!("../../../../../clients/js/page/index.html")),
    (
        "style.css",
        "text/css; charset=utf-8",
        include_str!("../../../../../clients/js/page/style.css"),
    ),
    (
        "main.js",
        "text/javascript; charset=utf-8",
        include_str!("../../../../../clients/js/page/bundle.js"),
    ),
];
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// The server of the page, which runs until it is dropped.
pub struct Page {
    /// The link that opens the page. Whoever has it, and is on this machine, can use the table.
    pub link: String,
    _server: Server,
}

struct Relay {
    caller: Caller,
    /// The hash of the `Authorization` that the page sends.
    secret: [u8; 32],
    address: Arc<OnceLock<SocketAddr>>,
}

impl Page {
    /// Starts to listen on loopback. Port 0 takes any that is free.
    pub fn serve(config: &Path, port: u16, timeout: Duration) -> Result<Self> {
        let (secret, address) = (hex::encode(fresh::<32>()?), Arc::<OnceLock<_>>::default());
        let caller = Caller::new(config, timeout)?;
        let relay = Relay {
            caller,
            secret: checksum(format!("Bearer {secret}").as_bytes()),
            address: address.clone(),
        };
        let server = Server::start(&format!("127.0.0.1:{port}"), None, relay)?;
        // A browser sends no fragment, so the secret is in no log and no `Referer`.
        Ok(Self {
            link: format!("http://{}/#{secret}", address.get_or_init(|| server.address)),
            _server: server,
        })
    }
}

impl Routes for Relay {
    type Body = Full<Bytes>;

    async fn respond(
        &self,
        request: Request<Incoming>,
        last_use: &LastUse,
    ) -> Response<Full<Bytes>> {
        let (head, body) = request.into_parts();
        let mut response =
            self.route(&head, body, last_use).await.unwrap_or_else(Refusal::into_response);
        protect_page(response.headers_mut(), POLICY);
        response
    }
}

impl Relay {
    async fn route(
        &self,
        head: &Parts,
        body: Incoming,
        last_use: &LastUse,
    ) -> Result<Response<Full<Bytes>>, Refusal> {
        let header =
            |name: HeaderName| head.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        // A name that someone has pointed at this machine is refused, and so is any other site's request.
        let own = |host: &&str| {
            self.address.get().is_some_and(|own| {
                [own.to_string(), format!("localhost:{}", own.port())].iter().any(|own| own == host)
            })
        };
        let host = header(header::HOST).filter(own);
        if host.is_none()
            || header(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != host)
        {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "other_origin",
                "this page answers only to its own address",
            ));
        }
        let path = head.uri.path().trim_start_matches('/');
        if let Some((_, kind, content)) = FILES.iter().find(|file| file.0 == path) {
            return Ok(response(kind, Full::from(*content)));
        }
        if checksum(header(header::AUTHORIZATION).unwrap_or_default().as_bytes()) != self.secret {
            let message = "open the whole link that `veilram table page` has printed";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "no_secret", message));
        }
        last_use.renew();
        let servers = self.caller.servers();
        let (number, route) = match path.split_once('/') {
            None if path == "servers" => {
                let addresses: Vec<_> = servers.iter().map(|server| &server.address).collect();
                return Ok(response(JSON, json!(addresses).to_string().into()));
            }
            None if path == "health" => {
                let probes = join_all(servers.iter().map(|server| server.trouble())).await;
                return Ok(response(JSON, json!(probes).to_string().into()));
            }
            Some((number, route @ ("v2/table" | "v2/requests" | "v2/count"))) => {
                (number, format!("/{route}"))
            }
            _ => return Err(Refusal::no_route()),
        };
        let server = number
            .parse()
            .ok()
            .and_then(|number: usize| servers.get(number))
            .ok_or_else(Refusal::no_route)?;
        let since = header(HeaderName::from_static(SINCE_HEADER))
            .and_then(|digits| digits.parse().ok())
            .map(Position);
        let body = read_body(body, Attempt::BYTES + BODY_LIMIT).await?;
        let sent = server
            .send(
                &mut None,
                &RequestHead { method: head.method.clone(), path: &route, since },
                body.into(),
            )
            .await;
        let (status, answer) =
            sent.map_err(CallError::into_error).inspect_err(|_| self.caller.reload())?;
        let mut response = response(BINARY, Full::from(answer));
        *response.status_mut() = status;
        Ok(response)
    }
}
