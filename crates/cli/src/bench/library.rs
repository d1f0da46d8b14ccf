//! The library's benchmark: a file for each entry, on a folder on disk, read over TLS.

use std::io::{Cursor, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde_json::json;
use veilram_crypto::{Entropy, Stream};
use veilram_error::{Error, Result};
use veilram_library::{
    Address, BlockLayout, Date, Document, Gateway, PrivateFolder, Publication, Reader, Resources,
    Rights,
};
use veilram_store::{FolderStore, Meter, Observed};
use veilram_tls::{Identity, Listener};

use super::gauges::StorageGauge;
use super::{Args, Measured, content, write_content};
use crate::library::Layout;

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn measure(args: &Args, entries: u32) -> Result<Measured> {
    if args.rtt.is_some() || args.bandwidth.is_some() || args.empty {
        return Err(Error::invalid(
            "the library's benchmark takes no --rtt, --bandwidth or --empty",
        ));
    }
    let named =
        args.layout.as_deref().map_or(Ok(Layout::Auto), |name| Layout::from_str(name, true));
    let arrangement =
        named.map_err(|_| Error::invalid("the layout must be auto, arrays or partitions"))?.into();
    let layout = BlockLayout { block_size: args.entry_size, arrangement, ..BlockLayout::default() };
    // The gateway's command does this too.
    veilram_kernel::use_one_heap();
    let scratch = layout.check().and_then(|()| args.scratch_folder())?;
    let folder = PrivateFolder::create(&scratch.path().join("gateway"), None)?;
    let (meter, gauge) = (Arc::new(Meter::default()), Arc::new(StorageGauge::default()));
    let store = Observed::wrap(Arc::new(FolderStore::create(folder.store()?)?), gauge.clone());
    let store = Observed::wrap(store, meter.clone());

    let start = Instant::now();
    let document = |entry: u32| Document::new(entry.to_string(), args.entry_size, Date::UNKNOWN);
    let files: Vec<_> = (0..entries).map(document).collect();
    let open = |name: &str| {
        let entry = name.parse().expect("the names are numbers");
        Ok(Box::new(Cursor::new(content(entry, 1, args.entry_size))) as Box<dyn Read>)
    };
    folder.publish(store.clone(), Publication::new(layout, &files, &open), &mut |_, _| Ok(()))?;
    let resources = Resources { ram: args.ram, cache: args.cache.unwrap_or(0) };
    let gateway = Arc::new(Gateway::open(&folder, store, resources, &|_, _| Ok(()))?);
    gateway.settle()?;
    let init_time = start.elapsed();
    let init = meter.traffic();

    let listener = Listener::bind("127.0.0.1:0")?;
    let host = listener.socket_address()?.to_string();
    let address =
        Address { host, key: folder.identity()?.public_key(), is_attested: false }.to_string();
    let stopper = listener.stopper()?;
    let served = gateway.clone();
    std::thread::spawn(|| veilram_library::serve(listener, served, TIMEOUT));
    let connect = |_| {
        let identity = Identity::generate(&Entropy::from_os()?)?;
        folder.allow(identity.public_key(), &Rights::default())?;
        Reader::connect(&address, identity, TIMEOUT)
    };
    let readers = (0..args.clients).map(connect).collect::<Result<Vec<_>>>()?;

    let start = Instant::now();
    let clients = super::in_parallel((0..).zip(readers), |(number, reader)| {
        read(reader, args, entries, number, start)
    });
    // The refresh or the evictions that are still due count too.
    let ended = gateway.rest()?;
    let time = start.elapsed();
    let traffic = meter.traffic();
    stopper.stop();
    gateway.stop();
    let clients = clients?;
    Ok(Measured {
        entries,
        time,
        bytes: traffic.bytes() - init.bytes(),
        rounds: u64::from(args.accesses) * 2,
        wrong_answers: clients.iter().map(|client| client.1).sum(),
        latencies: clients.into_iter().flat_map(|client| client.0).collect(),
        init_time,
        init_bytes: init.bytes(),
        details: json!({
            "ram": args.ram,
            "offered_per_second": args.rate,
            "layout": gateway.arrangement(),
            "period": gateway.round_reads(),
            "refreshes": ended,
            "peak_stored_bytes": gauge.peak(),
        }),
    })
}

/// Returns the latencies and the number of wrong answers. At a fixed rate, a batch is timed from
/// when it was due, so a stall counts against all that queue behind it.
fn read(
    mut reader: Reader,
    args: &Args,
    entries: u32,
    number: u32,
    start: Instant,
) -> Result<(Vec<Duration>, u64)> {
    let mut random = Stream::seeded(u64::from_le_bytes(Entropy::from_os()?.bytes()));
    let mut latencies = Vec::new();
    let mut wrong = 0;
    let mut expected = vec![0; args.entry_size as usize];
    for first in (0..args.accesses)
        .step_by(args.batch as usize)
        .skip(number as usize)
        .step_by(args.clients as usize)
    {
        let due = args
            .rate
            .map_or_else(Instant::now, |rate| start + Duration::from_secs(first.into()) / rate);
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        for _ in first..args.accesses.min(first.saturating_add(args.batch)) {
            let entry = random.below(entries);
            write_content(entry, 1, &mut expected);
            wrong += u64::from(reader.read(&entry.to_string(), &mut |_, _| Ok(()))? != expected);
        }
        latencies.push(due.elapsed());
    }
    Ok((latencies, wrong))
}
