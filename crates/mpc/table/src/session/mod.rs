//! One meeting of the three servers, from recovery until one of them is lost.
//!
//! Only the content is durable. Each meeting builds the oblivious structure from it under fresh
//! keys, so nothing is ever asked of an old table again.

mod choice;
mod exchange;
mod inbox;
mod ledger;
mod recover;
mod round;
mod work;

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_memory::giga::records::Records;
use veilram_rep3::{Rep3, Replicated};

use crate::journal::{Begin, Journal, Kind, MAX_WORDS, Place, Record, Snapshot, State, Survey};
use crate::server::Service;
use crate::{Event, Size};
use choice::Start;
pub(crate) use inbox::{Inbox, Work};
use ledger::Ledger;
pub(crate) use recover::Stored;
use round::Standing;

/// An idle round comes this often, and so does a look at the folder's settings.
const HEARTBEAT: Duration = Duration::from_millis(250);
/// The round that confirms the last batch comes sooner.
const CONFIRMATION: Duration = Duration::from_millis(10);

struct Session<'a> {
    service: &'a Service,
    engine: &'a mut Rep3,
    entropy: &'a Entropy,
    begin: Begin,
    state: State,
    journal: Journal,
    ledger: Ledger,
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
    fn recover(
        service: &'a Service,
        engine: &'a mut Rep3,
        entropy: &'a Entropy,
    ) -> Result<(Self, Records)> {
        let (folder, me) = (&service.folder, engine.me());
        engine.net().agree("table service 2")?;
        let coins = engine.random_words(4);
        let coins = engine.open(&coins)?;
        let (meeting, table, net) = ([coins[0], coins[1]], [coins[2], coins[3]], engine.net());
        exchange::return_tokens(net, folder)?;
        // Now, since a server that is told to go back to a backup loses its own list.
        exchange::deposit_tokens(net, folder, entropy)?;

        let (wish, survey) = (folder.size()?, net.while_busy(|| Survey::take(&folder.path, me))?);
        let (place, step) = match choice::choose(&recover::exchange_offers(net, wish, &survey)?)? {
            Start::Create(Size { capacity, value_size }) => {
                let (begin, state) =
                    (Begin { table, capacity, value_size }, State { step: 0, meeting });
                (
                    write_snapshot(
                        service,
                        begin,
                        &Replicated::default(),
                        &Ledger::default(),
                        state,
                    )?,
                    0,
                )
            }
            Start::Resume(state, lacking) => {
                (catch_up(service, net, &survey, state, lacking)?, state.step)
            }
        };
        let (stored, journal) =
            net.while_busy(|| (Stored::read(&place, me), Journal::resume(place)));
        let Stored { begin, rows, changes, ledger } = stored?;
        if wish.is_none() {
            folder.save_size(Some(begin.size()))?;
        }
        let state = State { step, meeting };
        let mut session =
            Self { service, engine, entropy, begin, state, journal: journal?, ledger };
        let mut records = session.build(rows)?;
        records.replay(session.engine, &changes)?;
        Ok((session, records))
    }

    fn size(&self) -> Size {
        self.begin.size()
    }

    /// Waits until all three hold the journal's file, and builds the memory from its snapshot.
    fn build(&mut self, rows: Replicated) -> Result<Records> {
        let wanted = exchange::share_backups(self.engine.net(), &self.service.folder)?;
        let journal = &mut self.journal;
        self.engine.net().while_busy(|| journal.confirm_snapshot(&wanted))?;
        let shape = self.size().shape();
        let plan = shape.plan(self.engine.net().link());
        let records = Records::open(self.engine, shape, plan, rows)?;
        self.engine.net().flush().map(|()| records)
    }

    /// Makes these rows the content, in one step.
    fn renew(&mut self, rows: Replicated, since: Instant) -> Result<Records> {
        self.state.step += 1;
        let Self { service, begin, state, ref ledger, .. } = *self;
        let write =
            || write_snapshot(service, begin, &rows, ledger, state).and_then(Journal::resume);
        self.journal = self.engine.net().while_busy(write)?;
        let records = self.build(rows)?;
        service.metrics.count_pause(since.elapsed());
        Ok(records)
    }

    fn serve(mut self, mut records: Records) -> Result<std::convert::Infallible> {
        let service = self.service;
        let (mut deposited, mut looked, mut standing) = (None, None::<Instant>, Standing::zeroed());
        let (mut capacity, mut is_open) = (self.begin.capacity, false);
        loop {
            if service.stop.load(Ordering::Relaxed) {
                let message = format!("server {} was stopped", service.folder.me);
                return Err(Error::new(ErrorKind::Unreachable, message));
            }
            if capacity > self.begin.capacity
                || records.room() < round::batch_limit(self.size()) as u64
            {
                let (since, rows) = (Instant::now(), records.drain(self.engine)?);
                self.begin.capacity = capacity;
                records = self.renew(rows, since)?;
                service.inbox.open(self.size());
            }
            if looked.is_none_or(|looked| looked.elapsed() >= HEARTBEAT) {
                looked = Some(Instant::now());
                service.loads.drop_idle();
                standing.capacity = service.folder.size()?.map_or(0, |size| size.capacity);
                let news = Some((service.gate.edition()?, service.folder.backups()?));
                standing.has_news = u64::from(std::mem::replace(&mut deposited, news) != news);
            }
            let patience =
                if self.journal.is_confirmed && is_open { HEARTBEAT } else { CONFIRMATION };
            let mut round =
                round::agree(self.engine.net(), service, self.begin.size(), standing, patience)?;
            // A server takes part in a round only after it has synced the one before.
            self.journal.confirm()?;
            if round.standings.iter().any(|standing| standing.has_news != 0) {
                exchange::deposit_tokens(self.engine.net(), &service.folder, self.entropy)?;
                let wanted = exchange::share_backups(self.engine.net(), &service.folder)?;
                self.journal.keep_only(&wanted)?;
                standing.has_news = 0;
            }
            capacity = capacity.max(
                round
                    .standings
                    .iter()
                    .fold(standing.capacity, |least, theirs| least.min(theirs.capacity)),
            );
            service.position.store(self.ledger.position(), Ordering::Relaxed);
            if !std::mem::replace(&mut is_open, true) {
                service.inbox.open(self.size());
                (service.report)(Event::Serving);
            }
            self.ledger.trim();
            round.refuse_too_old(&self.ledger);
            self.run_batch(&mut records, round.operations)?;
            if let Some(load) = round.load {
                let since = Instant::now();
                records = self.run_load(records, load)?;
                service.inbox.rest_from_loads(since.elapsed());
            }
        }
    }
}

/// Where this server has the state, once the one that lacks it has been restored.
fn catch_up(
    service: &Service,
    net: &mut Channels,
    survey: &Survey,
    state: State,
    lacking: Option<usize>,
) -> Result<Place> {
    let Some(place) = survey.place_of(state).filter(|_| lacking != Some(net.me())) else {
        (service.report)(Event::Note("taking this server's shares from the other two".into()));
        return recover::be_restored(net, &service.folder, state);
    };
    lacking.map_or(Ok(()), |lacking| recover::help_restore(net, lacking, &place)).map(|()| place)
}

fn write_snapshot(
    service: &Service,
    begin: Begin,
    rows: &Replicated,
    ledger: &Ledger,
    state: State,
) -> Result<Place> {
    let stride = begin.size().shape().stride();
    let chunk = MAX_WORDS / 8 / stride * stride;
    let mut snapshot = Snapshot::start(&service.folder.path, service.folder.me, state.step)?;
    snapshot.push(&Record::public(Kind::Begin, begin))?;
    for first in (0..rows.words()).step_by(chunk) {
        snapshot.push(&Record::secret(
            Kind::Rows,
            rows.slice(first..rows.words().min(first + chunk)),
        ))?;
    }
    snapshot.push(&ledger.origin())?;
    ledger.records(0).try_for_each(|record| snapshot.push(&record))?;
    snapshot.push(&Record::public(Kind::State, state))?;
    snapshot.finish()
}
