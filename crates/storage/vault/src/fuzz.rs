//! What `fuzz/` feeds: the stored formats, past the checksums that would stop it.

use std::sync::Arc;

use veilram_crypto::{Key, checksum};
use veilram_store::MemoryStore;

use crate::checkpoint::{Manifest, StoredRoot};
use crate::context::{Context, Epoch};
use crate::format::parse_either;
use crate::format::{HistoryPage, MAGIC, Notice, decode};
use crate::geometry::Geometry;
use crate::keys::Keychain;
use crate::log::Frames;
use crate::server::{EpochName, LocalServer, Period};
use crate::{MemoryHeadStore, Settings, record};

pub fn stored(bytes: &[u8]) {
    let server = LocalServer::over(Arc::new(MemoryStore::default())).unwrap();
    let settings = Settings::seeded(Arc::new(MemoryHeadStore::default()), 0);
    let context = Arc::new(Context::new(
        server,
        settings,
        Keychain::new(Key::from_bytes([0; 32])),
        Default::default(),
    ));
    let _ = (parse_either(bytes).map(drop), StoredRoot::open(&context, bytes.to_vec()).map(drop));
    let body = [&MAGIC[..], bytes].concat();
    let _ = StoredRoot::open(&context, [&body[..], &checksum(&body)].concat().repeat(2));
    let _ = (Manifest::decode(2, bytes), Manifest::decode(3, bytes));
    let _ = (decode::<HistoryPage>(bytes), decode::<Notice>(bytes));

    let geometry = Geometry::choose(16, 1000, 1 << 20).unwrap();
    let epoch = Epoch::new(&context, &Key::from_bytes([0; 32]), EpochName::default(), geometry);
    Frames::new(&epoch, Period(0), bytes.len() as u64 % 700, &mut bytes.to_vec()).for_each(drop);
    record::in_results(bytes, geometry.result_size())
        .for_each(|record| drop((record.key(), record.value().map(<[u8]>::to_vec))));
}
