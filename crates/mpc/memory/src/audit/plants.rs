//! Messages that GigaDORAM sends only where an audit has planted them.

use veilram_audit::Leak;
use veilram_error::Result;
use veilram_rep3::{Rep3, Shared};

/// The number of queries after which the rare message is sent.
const RARE_QUERY: u64 = 48;

/// Lets the keys of a batch out. The messages go past the engine, so that only they show it.
pub(crate) fn on_query(engine: &mut Rep3, keys: &Shared, queries: u64) -> Result<()> {
    let words = match engine.leak {
        Some(Leak::OpenedSecret) => keys.words(),
        Some(Leak::RareMessage) if queries == RARE_QUERY => 1,
        _ => return Ok(()),
    };
    let (me, zeros) = (engine.me(), vec![0; words]);
    let keys = engine.reshare(zeros)? ^ &keys.slice(0..words);
    engine.net().send((me + 1) % 3, &keys.own);
    engine.net().receive_vec::<u64>((me + 2) % 3, words).map(drop)
}

/// Has the holders swap those halves of a level's rows that fall to a further lane.
pub(crate) fn on_rebuild(
    engine: &mut Rep3,
    half: &[u64],
    rows: usize,
    stride: usize,
) -> Result<()> {
    if engine.leak != Some(Leak::LaneMessage) {
        return Ok(());
    }
    engine.in_chunks(rows, stride, &mut [(); 0], |engine, chunk, _| {
        if engine.is_builder() || !engine.is_lane() {
            return Ok(());
        }
        let (partner, words) = (engine.partner(), &half[chunk.start * stride..chunk.end * stride]);
        engine.net().send(partner, words);
        engine.net().receive_vec::<u64>(partner, words.len()).map(drop)
    })
}
