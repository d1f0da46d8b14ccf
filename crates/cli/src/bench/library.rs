//! The library's benchmark: a file for each entry, on a folder on disk, read over TLS.

use std::io::Cursor;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use veilram_crypto::{Entropy, Stream};
use veilram_error::{Error, Result};
use veilram_library::{Address, BlockLayout, Gateway, PrivateFolder, Publication, Reader};
use veilram_store::{FolderStore, Meter, Observed};
use veilram_tls::{Identity, Listener};

use super::gauges::StorageGauge;
use super::{Args, Measured, content, write_content};

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn measure(args: &Args, entries: u32) -> Result<Measured> {
    if args.rtt.is_some() || args.bandwidth.is_some() || args.empty {
        return Err(Error::invalid(
            "the library's benchmark takes no --rtt, --bandwidth or --empty",
        ));
    }
    let layout = BlockLayout { block_size: args.entry_size, ..BlockLayout::default() };
    let scratch = layout.check().and_then(|()| args.scratch_folder())?;
    let folder = PrivateFolder::create(&scratch.path().join("gateway"), None)?;
    let (meter, gauge) = (Arc::new(Meter::default()), Arc::new(StorageGauge::default()));
    let store = Observed::wrap(Arc::new(FolderStore::create(folder.store()?)?), gauge.clone());
    let store = Observed::wrap(store, meter.clone());

    let start = Instant::now();
    let files = (0..entries).map(|entry| (entry.to_string(), args.entry_size));
    let open = |name: &str| {
        let entry = name.parse().expect("the names are numbers");
        Ok(Cursor::new(content(entry, 1, args.entry_size)))
    };
    folder.publish(
        store.clone(),
        Publication { layout, force: false, files, open },
        &mut |_| Ok(()),
    )?;
    let gateway = Arc::new(Gateway::open(&folder, store, args.ram, &|_, _| Ok(()))?);
    let init_time = start.elapsed();
    let init = meter.traffic();

    let listener = Listener::bind("127.0.0.1:0")?;
    let host = listener.socket_address()?.to_string();
    let address = Address { host, key: folder.identity()?.public_key() }.to_string();
    let stopper = listener.stopper()?;
    let served = (gateway.clone(), folder.clone());
    std::thread::spawn(|| veilram_library::serve(listener, served.0, served.1, TIMEOUT));
    let connect = |_| {
        let identity = Identity::generate(&Entropy::from_os()?)?;
        folder.allow(identity.public_key(), "")?;
        Reader::connect(&address, identity, TIMEOUT)
    };
    let readers = (0..args.clients).map(connect).collect::<Result<Vec<_>>>()?;

    let start = Instant::now();
    let clients = super::in_parallel((0..).zip(readers), |(number, reader)| {
        read(reader, args, entries, number, start)
    });
    // The refresh that is still due counts too.
    let ended = gateway.rest();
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
