//! What `fuzz/` feeds: the catalogue and the messages.

use crate::catalogue::Catalogue;
use crate::format::{Entry, Padding, Reply, Request};
use crate::limits::MAX_BLOCKS;

pub fn stored(bytes: &[u8]) {
    let Ok(entries) = postcard::from_bytes::<Vec<Entry>>(bytes) else { return };
    // Only the owner can seal a catalogue, and `publish` keeps to this limit.
    if entries.iter().all(|entry| entry.blocks <= MAX_BLOCKS) {
        let catalogue = Catalogue::new(entries, Padding::Auto);
        let _ = (catalogue.select("a", true), catalogue.select("é", true), catalogue.memory());
        let _ = Reply::Listing(catalogue.listing()).encode();
    }
}

pub fn messages(mut bytes: &[u8]) {
    let _ = Request::receive(&mut std::io::Read::chain(bytes, std::io::repeat(0)));
    while Reply::receive(&mut bytes).is_ok() {}
}
