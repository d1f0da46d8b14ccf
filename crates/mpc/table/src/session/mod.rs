//! One session of the three servers, from recovery until one of them is lost.
//!
//! Only the content is durable. Each session builds the oblivious memory from it under fresh keys,
//! so no lookup of an earlier session is ever repeated against the same layout.

mod choice;
mod exchange;
mod recent;
mod recover;
mod round;
mod snapshot;
mod work;

use std::convert::Infallible;
use std::sync::Arc;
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
    Record, RecordKind, SessionId, StateId, Step, TableHeader, TableId, TableSize,
};
use crate::service::{Event, Part, Service};
use crate::shares::{BatchLog, Inventory, SnapshotWriter, StateLocation};
use choice::Recovery;
use recent::RecentRequests;
pub(crate) use recover::StoredContent;
use snapshot::{Renewal, Renewed};

/// An idle session runs a round this often, and looks at the folder's settings as often.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// The round that confirms the last batch comes after this time, if no request comes first.
const CONFIRMATION: Duration = Duration::from_millis(10);
/// A table that has been used takes a snapshot at least this often, since the rounded count is as of the last one.
const SNAPSHOT_AGE: Duration = Duration::from_secs(3600);

struct Session<'a> {
    service: &'a Arc<Service>,
    engine: &'a mut Rep3,
    /// The second engine, while no snapshot is being taken on it.
    spare_engine: Option<Rep3>,
    renewal: Option<Renewal>,
    renewed_at: Instant,
    entropy: &'a Entropy,
    header: TableHeader,
    /// The latest step, under this session's id.
    state: StateId,
    log: BatchLog,
    recent: RecentRequests,
}

/// Serves until something fails or the server stops, and returns the cause.
pub(crate) fn run(service: &Arc<Service>, channels: Channels) -> Error {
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
        service: &'a Arc<Service>,
        engine: &'a mut Rep3,
        entropy: &'a Entropy,
    ) -> Result<(Self, Records)> {
        let folder = &service.folder;
        let me = engine.me();
        engine.net().agree(PROTOCOL)?;
        let spare_engine = engine.detach();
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
            Recovery::Create(size) => {
                let header = TableHeader::new(new_table_id, size, folder.operators());
                let outcomes = snapshot::outcomes(&RecentRequests::default());
                let draft = snapshot::draft(folder, header, &Replicated::default(), outcomes)?;
                (finish(draft, StateId { step: Step::FIRST, session: session_id })?, Step::FIRST)
            }
            Recovery::Resume(state, lacking) => {
                (catch_up(service, net, &inventory, state, lacking)?, state.step)
            }
        };
        tracing::info!(%step, "the three servers have agreed on a state");
        folder.outdate_backups_after(step)?;
        let (stored, log) =
            net.while_busy(|| (StoredContent::read(&location, me), BatchLog::resume(location, me)));
        let StoredContent { header, rows, changes, recent } = stored?;
        if agreed_size.is_none() {
            folder.save_size(Some(header.size()))?;
        }
        let state = StateId { step, session: session_id };
        let (renewal, renewed_at) = (None, Instant::now());
        let mut session = Self {
            service,
            engine,
            spare_engine,
            renewal,
            renewed_at,
            entropy,
            header,
            state,
            log: log?,
            recent,
        };
        session.confirm_snapshot()?;
        let mut records = snapshot::build(session.engine, header, rows)?;
        records.replay(session.engine, &changes)?;
        if header.operators != folder.operators() {
            records = session.refresh(records)?;
        }
        Ok((session, records))
    }

    fn size(&self) -> TableSize {
        self.header.size()
    }

    /// Draws fresh shares of everything, and lets go of the old ones, so that a server that has been replaced
    /// holds nothing that fits.
    fn refresh(&mut self, records: Records) -> Result<Records> {
        let since = Instant::now();
        let rows = records.drain(self.engine)?;
        self.recent.refresh(self.engine)?;
        self.header.operators = self.service.folder.operators();
        let records = self.renew(rows, since)?;
        let note = "the three servers have drawn fresh shares; take a new backup, and destroy the older ones";
        (self.service.report)(Event::Note(note.into()));
        Ok(records)
    }

    /// Waits until all three servers hold the log's file, and retires the older files.
    fn confirm_snapshot(&mut self) -> Result<()> {
        let wanted = exchange::share_backups(self.engine.net(), &self.service.folder)?;
        self.engine.net().while_busy(|| self.log.confirm_snapshot(&wanted))
    }

    /// Makes a draft the file of the next step. Returns the old file, which frees its room when it is dropped.
    fn switch_to(&mut self, draft: SnapshotWriter) -> Result<BatchLog> {
        self.state.step.advance();
        self.renewed_at = Instant::now();
        let log = self.engine.net().while_busy(|| {
            finish(draft, self.state).and_then(|at| BatchLog::resume(at, self.service.folder.me))
        })?;
        let old = std::mem::replace(&mut self.log, log);
        self.confirm_snapshot().map(|()| old)
    }

    /// Makes these rows the content, while the requests wait. They have done so since `since`.
    fn renew(&mut self, rows: Replicated, since: Instant) -> Result<Records> {
        let outcomes = snapshot::outcomes(&self.recent);
        let draft = self
            .engine
            .net()
            .while_busy(|| snapshot::draft(&self.service.folder, self.header, &rows, outcomes))?;
        self.switch_to(draft)?;
        let records = snapshot::build(self.engine, self.header, rows)?;
        self.service.metrics.count_pause(since.elapsed());
        Ok(records)
    }

    fn start_renewal(
        &mut self,
        records: &Records,
        capacity: u64,
        exports: Vec<Part>,
    ) -> Result<()> {
        let engine = self
            .spare_engine
            .take()
            .ok_or_else(|| Error::other("the servers have no second connection"))?;
        tracing::info!(capacity, exports = exports.len(), "a snapshot has begun");
        let header = TableHeader { capacity, ..self.header };
        let content = (records.freeze(), &self.recent);
        self.renewal =
            Some(Renewal::start(self.service.clone(), engine, header, content, exports)?);
        Ok(())
    }

    /// Switches to the snapshot that is being taken, if there is one, and waits for it if need be.
    fn finish_renewal(&mut self, records: &mut Records) -> Result<()> {
        let Some(renewal) = self.renewal.take() else { return Ok(()) };
        let since = Instant::now();
        let Renewed { engine, header, records: renewed, draft } =
            self.engine.net().while_busy(|| renewal.finish())?;
        (self.spare_engine, self.header) = (Some(engine), header);
        let old = (self.switch_to(draft)?, std::mem::replace(records, renewed));
        // Freeing them takes a while. If no thread can be started, it happens here.
        let _ = std::thread::Builder::new().spawn(|| drop(old));
        tracing::info!(pause = ?since.elapsed(), "the snapshot has taken over");
        self.service.inbox.open(self.size());
        self.service.metrics.count_pause(since.elapsed());
        Ok(())
    }

    /// Runs one round after another. Whatever decides the next step of the protocol is the same at
    /// all three servers, because it comes from the rounds.
    fn serve(mut self, mut records: Records) -> Result<Infallible> {
        let service = self.service;
        let mut status = ServerStatus::zeroed();
        let mut settings_read_at: Option<Instant> = None;
        let mut shared_lists = None;
        let mut capacity = self.header.capacity;
        let (mut is_open, mut is_old) = (false, false);
        let mut exports = Vec::new();
        loop {
            if service.stop.load(Ordering::Relaxed) {
                let message = format!("server {} was stopped", service.folder.me);
                return Err(Error::new(ErrorKind::Unreachable, message));
            }
            // A snapshot starts while a quarter of the memory's life is left. The requests wait for it only if
            // there might be no room for one more batch.
            let is_spent = records.room() < round::batch_limit(self.size()) as u64;
            let is_due = records.room() < records.lifetime() / 4 || capacity > self.header.capacity;
            if self.renewal.is_none() && (is_spent || is_due || is_old || !exports.is_empty()) {
                self.start_renewal(&records, capacity, std::mem::take(&mut exports))?;
            }
            if is_spent {
                is_old = false;
                self.finish_renewal(&mut records)?;
                continue;
            }
            let is_stale = records.operations() > 0 && self.renewed_at.elapsed() > SNAPSHOT_AGE;
            status.wants_snapshot = u64::from(is_stale && self.renewal.is_none());
            status.is_renewed = u64::from(self.renewal.as_ref().is_some_and(Renewal::is_ready));
            if settings_read_at.is_none_or(|time| time.elapsed() >= HEARTBEAT) {
                settings_read_at = Some(Instant::now());
                service.loads.drop_idle();
                service.exports.drop_idle();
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
            self.run_counts(&records, round.counts)?;
            exports.extend(round.exports.into_iter().map(|request| request.part));
            is_old = round.statuses.iter().any(|status| status.wants_snapshot != 0);
            if round.statuses.iter().all(|status| status.is_renewed != 0) {
                self.finish_renewal(&mut records)?;
            }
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

fn finish(mut draft: SnapshotWriter, state: StateId) -> Result<StateLocation> {
    draft.push(&Record::public(RecordKind::State, state))?;
    draft.finish(state.step)
}
