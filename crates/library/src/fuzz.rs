//! What `fuzz/` feeds: the catalogue and the messages.

use crate::catalogue::Catalogue;
use crate::wire::{Reply, Request};

pub fn stored(bytes: &[u8]) {
    if let Ok(catalogue) = postcard::from_bytes::<Catalogue>(bytes) {
        let _ =
            (catalogue.find("a"), catalogue.memory(), Reply::Listing(catalogue.listing()).encode());
    }
}

pub fn messages(mut bytes: &[u8]) {
    let _ = Request::receive(&mut std::io::Read::chain(bytes, std::io::repeat(0)));
    while Reply::receive(&mut bytes).is_ok() {}
}
