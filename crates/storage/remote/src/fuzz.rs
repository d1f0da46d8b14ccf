//! What `fuzz/` feeds: a server's replies, and a client's requests, which are carried out.

use std::sync::Arc;
use std::time::Duration;

use veilram_store::MemoryStore;
use veilram_vault::server::{Hub, SessionId};

use crate::format::{Hello, Reply, Request};

pub fn messages(mut bytes: &[u8]) {
    let _ = (postcard::from_bytes::<Hello>(bytes), postcard::from_bytes::<Reply>(bytes));
    let hub = Hub::new(Arc::new(MemoryStore::default()), Duration::from_millis(1)).unwrap();
    let connection = hub.connect(SessionId(1));
    while let Ok(((request, body), rest)) = postcard::take_from_bytes::<(Request, &[u8])>(bytes) {
        let _ = crate::serve::answer(&connection, request, body);
        bytes = rest;
    }
    drop(connection);
    hub.halt();
}
