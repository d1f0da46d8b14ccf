//! One session of the three servers, from recovery until one of them is lost.
//!
//! Only the content is durable. Each session builds the oblivious memory from it under fresh keys,
//! so no lookup of an earlier session is ever repeated against the same layout.

mod choice;
mod exchange;
mod recent;
mod recover;
mod round;
mod work;

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_memory::giga::records::Records;
use veilram_rep3::{Rep3, Replicated};

use crate::format::peer::{PROTOCOL, ServerStatus};
use crate::format::{
    MAX_WORDS, Record, RecordKind, SessionId, StateId, Step, TableHeader, TableId, TableSize,
};
use crate::service::{Event, Service};
use crate::shares::{BatchLog, Inventory, SnapshotWriter, StateLocation};
use choice::Recovery;
use recent::RecentRequests;
pub(crate) use recover::StoredContent;

/// An idle session runs a round this often, and looks at the folder's settings as often.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// The round that confirms the last batch comes after this time, if no request comes first.
const CONFIRMATION: Duration = Duration::from_millis(10);

struct Session<'a> {
    service: &'a Service,
    engine: &'a mut Rep3,
    entropy: &'a Entropy,
    header: TableHeader,
    /// The latest step, under this session's id.
    state: StateId,
    log: BatchLog,
    recent: RecentRequests,
}

/// Serves until something fails or the server stops, and returns the cause.
pub(crate) fn run(service: &Service, channels: Channels) -> Error {
    let start = || {
        let entropy = Entropy::from_os()?;
        Ok((Rep3::new(channels, &entropy)?, entropy))
    };
    match start() {
        Err(error) => error,
        Ok((mut engine, entropy)) => {
            let session = Session::recover(service, &mut engine, &entropy);
            let Err(error) = session.and_then(|(session, records)| session.serve(records));
            engine.net().fail(error)
        }
    }
}

impl<'a> Session<'a> {
    /// Agrees with the other two servers on a state, and rebuilds the memory that has its content.
    fn recover(
        service: &'a Service,
        engine: &'a mut Rep3,
        entropy: &'a Entropy,
    ) -> Result<(Self, Records)> {
        let folder = &service.folder;
        let me = engine.me();
        engine.net().agree(PROTOCOL)?;
        let coins = engine.random_words(4);
        let coins = engine.open(&coins)?;
        let session_id = SessionId([coins[0], coins[1]]);
        let new_table_id = TableId([coins[2], coins[3]]);
        let net = engine.net();
        exchange::return_tokens(net, folder)?;
        // The lists are deposited before recovery can fail. An operator who is then told to go back
        // to a backup gets the latest list from the other two servers.
        exchange::deposit_tokens(net, folder, entropy)?;

        let agreed_size = folder.size()?;
        let inventory = net.while_busy(|| Inventory::take(&folder.path, me))?;
        let offers = recover::exchange_offers(net, agreed_size, &inventory)?;
        let (location, step) = match choice::choose(&offers)? {
            Recovery::Create(TableSize { capacity, value_size }) => {
                let header = TableHeader { id: new_table_id, capacity, value_size };
                let state = StateId { step: Step::FIRST, session: session_id };
                let location = write_snapshot(
                    service,
                    header,
                    &Replicated::default(),
                    &RecentRequests::default(),
                    state,
                )?;
                (location, state.step)
            }
            Recovery::Resume(state, lacking) => {
                (catch_up(service, net, &inventory, state, lacking)?, state.step)
            }
        };
        folder.outdate_backups_after(step)?;
        let (stored, log) =
            net.while_busy(|| (StoredContent::read(&location, me), BatchLog::resume(location)));
        let StoredContent { header, rows, changes, recent } = stored?;
        if agreed_size.is_none() {
            folder.save_size(Some(header.size()))?;
        }
        let state = StateId { step, session: session_id };
        let mut session = Self { service, engine, entropy, header, state, log: log?, recent };
        let mut records = session.build(rows)?;
        records.replay(session.engine, &changes)?;
        Ok((session, records))
    }

    fn size(&self) -> TableSize {
        self.header.size()
    }

    /// Waits until all three servers hold the log's file, retires the older files, and builds the
    /// memory from the snapshot's rows.
    fn build(&mut self, rows: Replicated) -> Result<Records> {
        let wanted = exchange::share_backups(self.engine.net(), &self.service.folder)?;
        let log = &mut self.log;
        self.engine.net().while_busy(|| log.confirm_snapshot(&wanted))?;
        let shape = self.size().shape();
        let plan = shape.plan(self.engine.net().link());
        let records = Records::open(self.engine, shape, plan, rows)?;
        self.engine.net().flush().map(|()| records)
    }

    /// Makes these rows the content, by writing a snapshot and building a new memory. The pause for
    /// clients began at `since`.
    fn renew(&mut self, rows: Replicated, since: Instant) -> Result<Records> {
        self.state.step.advance();
        let Self { service, header, state, ref recent, .. } = *self;
        let write =
            || write_snapshot(service, header, &rows, recent, state).and_then(BatchLog::resume);
        self.log = self.engine.net().while_busy(write)?;
        let records = self.build(rows)?;
        service.metrics.count_pause(since.elapsed());
        Ok(records)
    }

    /// Runs one round after another. Whatever decides the next step of the protocol is the same at
    /// all three servers, because it comes from the rounds.
    fn serve(mut self, mut records: Records) -> Result<Infallible> {
        let service = self.service;
        let mut status = ServerStatus::zeroed();
        let mut settings_read_at: Option<Instant> = None;
        let mut shared_lists = None;
        let mut capacity = self.header.capacity;
        let mut is_open = false;
        loop {
            if service.stop.load(Ordering::Relaxed) {
                let message = format!("server {} was stopped", service.folder.me);
                return Err(Error::new(ErrorKind::Unreachable, message));
            }
            // A new snapshot is due if the table has to grow, or if the memory might not have room
            // for one more batch.
            if capacity > self.header.capacity
                || records.room() < round::batch_limit(self.size()) as u64
            {
                let since = Instant::now();
                let rows = records.drain(self.engine)?;
                self.header.capacity = capacity;
                records = self.renew(rows, since)?;
                service.inbox.open(self.size());
            }
            if settings_read_at.is_none_or(|time| time.elapsed() >= HEARTBEAT) {
                settings_read_at = Some(Instant::now());
                service.loads.drop_idle();
                status.capacity = service.folder.size()?.map_or(0, |size| size.capacity);
                let lists = Some((service.authenticator.revision()?, service.folder.backups()?));
                status.has_news = u64::from(std::mem::replace(&mut shared_lists, lists) != lists);
            }
            let timeout = if self.log.is_confirmed && is_open { HEARTBEAT } else { CONFIRMATION };
            let mut round =
                round::agree(self.engine.net(), service, self.header.size(), status, timeout)?;
            // A server takes part in a round only after it has synced the batch before, so all
            // three now hold the last state.
            self.log.confirm()?;
            if round.statuses.iter().any(|status| status.has_news != 0) {
                exchange::deposit_tokens(self.engine.net(), &service.folder, self.entropy)?;
                let wanted = exchange::share_backups(self.engine.net(), &service.folder)?;
                self.log.keep_only(&wanted)?;
                status.has_news = 0;
            }
            let agreed_by_all = round
                .statuses
                .iter()
                .fold(status.capacity, |least, theirs| least.min(theirs.capacity));
            capacity = capacity.max(agreed_by_all);
            service.set_position(self.recent.position());
            if !std::mem::replace(&mut is_open, true) {
                service.inbox.open(self.size());
                (service.report)(Event::Serving);
            }
            self.recent.trim();
            round.refuse_too_old(&self.recent);
            self.run_batch(&mut records, round.operations)?;
            if let Some(load) = round.load {
                let since = Instant::now();
                records = self.run_load(records, load)?;
                service.inbox.delay_loads(since.elapsed());
            }
        }
    }
}

/// Restores the server that lacks the state, which may be this one. Returns where this server then
/// has the state.
fn catch_up(
    service: &Service,
    net: &mut Channels,
    inventory: &Inventory,
    state: StateId,
    lacking: Option<usize>,
) -> Result<StateLocation> {
    let Some(location) = inventory.locate(state).filter(|_| lacking != Some(net.me())) else {
        (service.report)(Event::Note("taking this server's shares from the other two".into()));
        return recover::be_restored(net, &service.folder, state);
    };
    lacking
        .map_or(Ok(()), |lacking| recover::help_restore(net, lacking, &location))
        .map(|()| location)
}

fn write_snapshot(
    service: &Service,
    header: TableHeader,
    rows: &Replicated,
    recent: &RecentRequests,
    state: StateId,
) -> Result<StateLocation> {
    let stride = header.size().shape().stride();
    let chunk = MAX_WORDS / 8 / stride * stride;
    let mut snapshot = SnapshotWriter::start(&service.folder.path, service.folder.me, state.step)?;
    snapshot.push(&Record::public(RecordKind::Begin, header))?;
    for first in (0..rows.words()).step_by(chunk) {
        snapshot.push(&Record::secret(
            RecordKind::Rows,
            rows.slice(first..rows.words().min(first + chunk)),
        ))?;
    }
    snapshot.push(&recent.origin())?;
    recent.records(0).try_for_each(|record| snapshot.push(&record))?;
    snapshot.push(&Record::public(RecordKind::State, state))?;
    snapshot.finish()
}
