//! What `fuzz/` feeds: the stored formats, past the checksums that would stop it.

use std::sync::Arc;

use veilram_crypto::{Key, checksum};
use veilram_store::MemoryStore;

use crate::context::{Context, Epoch};
use crate::history::History;
use crate::log::{Frames, Notice, records};
use crate::manifest::{Manifest, decode};
use crate::root::Root;
use crate::server::LocalServer;
use crate::{MemoryMemo, Settings, Shape};

pub fn stored(bytes: &[u8]) {
    let server = LocalServer::over(Arc::new(MemoryStore::default())).unwrap();
    let settings = Settings::seeded(Arc::new(MemoryMemo::default()), 0);
    let context = Arc::new(Context::new(server, settings, Key::from_bytes([0; 32])));
    let _ = (Root::parse_either(bytes).map(drop), Root::open(&context, bytes.to_vec()).map(drop));
    let body = [&crate::root::MAGIC[..], bytes].concat();
    let _ = Root::open(&context, [&body[..], &checksum(&body)].concat().repeat(2));
    let _ = (decode::<Manifest>(bytes), decode::<History>(bytes), decode::<Notice>(bytes));

    let geometry =
        crate::geometry::Geometry::choose(Shape { block_size: 16, capacity: 1000 }, 1 << 20)
            .unwrap();
    let epoch = Epoch::new(&context, [0; 16], geometry);
    Frames::new(&epoch, 0, bytes.len() as u64 % 700, &mut bytes.to_vec()).for_each(drop);
    records(geometry, bytes)
        .for_each(|record| drop((record.key(), record.value().map(<[u8]>::to_vec))));
}
