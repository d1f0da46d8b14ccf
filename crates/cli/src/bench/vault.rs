//! The vault's benchmark: the product's own settings, on a folder on disk, or behind a server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use veilram_crypto::{Entropy, PasswordCost, Stream};
use veilram_error::{Error, Result};
use veilram_remote::{Address, ConnectOptions, Location, Server, SimulatedNetwork, Stopper};
use veilram_store::{FolderStore, Observed, Store};
use veilram_tls::Identity;
use veilram_vault::server::{LocalServer, VaultServer};
use veilram_vault::{
    BlockId, FolderHeadStore, LayoutName, Load, Op, Settings, Shape, ShapeRequest, Vault,
};

use super::gauges::{StorageGauge, with_peak};
use super::{Args, Measured, content};

fn id(entry: u32) -> BlockId {
    std::array::from_fn(|at| entry.to_le_bytes()[at % 4])
}

/// `vault serve` on loopback, until it is dropped.
struct Served(Stopper, Option<std::thread::JoinHandle<()>>);

impl Served {
    fn start(
        store: Arc<dyn Store>,
        connect: &ConnectOptions,
    ) -> Result<(Self, Arc<dyn VaultServer>)> {
        let identity = Identity::generate(&Entropy::from_os()?)?;
        let server = Server::bind(store, identity.clone(), "127.0.0.1:0", connect.timeout)?;
        let address = Address::of(&identity, server.socket_address()?.to_string());
        let served = Self(server.stopper()?, Some(std::thread::spawn(|| server.run())));
        Ok((served, Location::Server(address, None).server(connect, false)?))
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.0.stop();
        self.1.take().map(std::thread::JoinHandle::join);
    }
}

pub fn measure(args: &Args, entries: u32) -> Result<Measured> {
    if args.clients > entries {
        return Err(Error::invalid("each client needs an entry of its own"));
    }
    // The vault's commands do this too.
    veilram_kernel::use_one_heap();
    let folder = args.scratch_folder()?;
    let (mut connect, gauge) =
        (ConnectOptions::new(Duration::from_secs(30)), Arc::new(StorageGauge::default()));
    connect.network =
        SimulatedNetwork { rtt: args.rtt.unwrap_or_default(), bandwidth: args.bandwidth };
    let meter = connect.meter.clone();
    let store = Arc::new(FolderStore::create(folder.path().join("vault"))?);
    let store = Observed::wrap(store, gauge.clone());
    let (_served, server) = match args.rtt.is_some() || args.bandwidth.is_some() {
        true => Served::start(store, &connect).map(|(served, server)| (Some(served), server))?,
        false => (None, LocalServer::over(Observed::wrap(store, meter.clone()))?),
    };
    let mut settings = Settings::new(Arc::new(FolderHeadStore::new(folder.path().join("state"))))?;
    // The password is a random key, so stretching it would add nothing but noise to the memory.
    settings.ram = args.ram;
    settings.cache_folder = Some(folder.path().join("cache"));
    settings.password_cost = PasswordCost::MINIMAL;
    let password: [u8; 32] = settings.entropy.bytes();

    let shape = shape(args, entries)?;

    let start = Instant::now();
    let vault = Vault::create(server, &password, shape, settings)?;
    if !args.empty {
        let mut numbers = 0..;
        let mut next = |value: &mut Vec<u8>| {
            let entry = numbers.next().unwrap_or_default();
            *value = content(entry, 1, args.entry_size);
            Ok(id(entry))
        };
        vault.load(Load { count: entries.into(), next: &mut next })?;
    }
    settle(&vault, entries)?;
    vault.rest()?;
    vault.warm_up()?;
    let init_time = start.elapsed();
    let init = meter.traffic();
    let init_trips = vault.round_trips();

    let start = Instant::now();
    let (clients, peak_cache) = with_peak(
        || vault.cache_bytes(),
        || super::in_parallel(0..args.clients, |number| run_client(&vault, args, entries, number)),
    );
    let clients = clients?;
    // The merging and syncing that is still due counts too.
    vault.rest()?;
    let time = start.elapsed();
    let traffic = meter.traffic();
    Ok(Measured {
        entries,
        time,
        bytes: traffic.bytes() - init.bytes(),

        rounds: vault.round_trips() - init_trips,
        wrong_answers: clients.iter().map(|client| client.wrong_answers).sum(),
        latencies: clients.into_iter().flat_map(|client| client.latencies).collect(),
        init_time,
        init_bytes: init.bytes(),
        details: json!({
            "ram": args.ram,
            "layout": shape.layout.name().as_str(),
            "peak_cache_bytes": peak_cache,
            "written_bytes_per_access": (traffic.written_bytes - init.written_bytes) as f64 / f64::from(args.accesses),
            "peak_stored_bytes": gauge.peak(),
        }),
    })
}

fn shape(args: &Args, entries: u32) -> Result<Shape> {
    let request = |layout, cache| ShapeRequest {
        layout: Some(layout),
        capacity: Some(args.entry_size.saturating_mul(entries.into())),
        block_size: Some(args.entry_size),
        cache,
    };
    let partitions =
        || request(LayoutName::Partitions, args.cache.or(Some(0))).resolve(0, args.ram);
    let levels = || request(LayoutName::Levels, args.cache).resolve(0, args.ram);
    match args.layout.as_deref().map(str::parse).transpose()? {
        Some(LayoutName::Levels) => levels(),
        None if args.cache.is_none() => partitions().or_else(|_| levels()),
        _ => partitions(),
    }
}

/// Reads until the runs of the load are gone, whose short lives would flatter the figures.
fn settle(vault: &Vault, entries: u32) -> Result<()> {
    let (most, _) = vault.room()?;
    let mut ids = (0..entries).cycle().map(id);
    (0..vault.settling_accesses()?.div_ceil(most)).try_for_each(|_| {
        vault.read_many(&ids.by_ref().take(most as usize).collect::<Vec<_>>()).map(drop)
    })
}

#[derive(Default)]
struct Client {
    latencies: Vec<Duration>,

    wrong_answers: u64,
}

/// Each client has its own share of the entries, so that it knows every right answer.
fn run_client(vault: &Vault, args: &Args, entries: u32, number: u32) -> Result<Client> {
    let share = |total: u32| total / args.clients + u32::from(number < total % args.clients);
    let mut versions = vec![u32::from(!args.empty); share(entries) as usize];
    let mut random = Stream::seeded(u64::from_le_bytes(vault.entropy().bytes()));
    let mut client = Client::default();
    let accesses = share(args.accesses);
    for first in (0..accesses).step_by(args.batch as usize) {
        let steps: Vec<_> = (first..accesses.min(first.saturating_add(args.batch)))
            .map(|access| {
                let own = random.below(versions.len() as u32);
                let entry = own * args.clients + number;
                let before = versions[own as usize];
                versions[own as usize] += access % 2;
                (
                    entry,
                    before,
                    (access % 2 == 1).then(|| content(entry, before + 1, args.entry_size)),
                )
            })
            .collect();
        let ops: Vec<_> = (steps.iter())
            .map(|(entry, _, value)| {
                value.as_ref().map_or(Op::Read(id(*entry)), |v| Op::Write(id(*entry), v))
            })
            .collect();
        let start = Instant::now();
        let answers = vault.batch(&ops)?;
        client.latencies.push(start.elapsed());
        for (&(entry, before, _), answer) in steps.iter().zip(answers) {
            client.wrong_answers +=
                u64::from(answer != (before > 0).then(|| content(entry, before, args.entry_size)));
        }
    }
    Ok(client)
}
