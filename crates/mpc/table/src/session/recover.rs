//! Coming to one state after a meeting, and restoring a server that lacks it.
//!
//! Each of a server's two shares is also at one other server. So it gets back exactly what it had,
//! and learns nothing new.

use bytemuck::{Pod, Zeroable};
use veilram_channels::Channels;
use veilram_error::Result;
use veilram_rep3::Replicated;

use super::choice::Offer;
use super::exchange::{receive_any, send_any};
use super::ledger::Ledger;
use crate::journal::{Begin, Kind, Place, Reader, Record, Snapshot, State, Survey};
use crate::{Folder, Size};

/// Only a backup offers more than two states.
const MAX_STATES: usize = 1 << 22;

/// Zeros stand for what a server does not know.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    own: Begin,
    has_history: u64,
    confirmed: u64,
}

pub(super) fn exchange_offers(
    net: &mut Channels,
    size: Option<Size>,
    survey: &Survey,
) -> Result<Vec<Offer>> {
    let Size { capacity, value_size } = size.unwrap_or(Size { capacity: 0, value_size: 0 });
    let own = Begin { table: survey.table.unwrap_or_default(), capacity, value_size };
    let heading =
        Heading { own, has_history: survey.has_history.into(), confirmed: survey.confirmed };
    let headings = net.gather(&[heading])?.concat();
    // Each file's first state, which any backup of that file has, and then the latest.
    let firsts = survey.states.chunk_by(|a, b| a.1 == b.1).map(|file| &file[0]);
    let places = firsts.chain(survey.states.iter().rev()).take(MAX_STATES);
    let states: Vec<_> = places.map(|place| place.0).collect();
    net.others().for_each(|peer| send_any(net, peer, &states));
    let offer = |(server, Heading { own, has_history, confirmed })| {
        let states =
            if server == net.me() { states.clone() } else { receive_any(net, server, MAX_STATES)? };
        Ok(Offer {
            size: own.size().check().ok(),
            table: Some(own.table).filter(|table| *table != [0; 2]),
            has_history: has_history != 0,
            confirmed,
            states: states.into_iter().collect(),
        })
    };
    let offers = headings.into_iter().enumerate().map(offer).collect::<Result<_>>()?;
    net.flush().map(|()| offers)
}

/// Calls `visit` for each record up to a state, but for the confirmations.
fn read_to(
    place: &Place,
    me: usize,
    mut visit: impl FnMut(Record) -> Result<Option<()>>,
) -> Result<()> {
    let mut reader = Reader::open(&place.path, me)?;
    while reader.offset < place.end {
        let record = reader.next()?.ok_or_else(|| reader.damaged())?;
        if record.kind != Kind::Confirmed {
            visit(record)?.ok_or_else(|| reader.damaged())?;
        }
    }
    Ok(())
}

/// Sends a server the share that it has in common with this one.
pub(super) fn help_restore(net: &mut Channels, lacking: usize, place: &Place) -> Result<()> {
    let (is_next, first_step) = (lacking == (net.me() + 1) % 3, place.first_step);
    net.send(lacking, &[first_step]);
    read_to(place, net.me(), |record| {
        net.send(lacking, &record.header());
        net.send(lacking, &record.public);
        net.send(lacking, if is_next { &record.shares.next } else { &record.shares.own });
        net.flush().map(Some)
    })
}

pub(super) fn be_restored(net: &mut Channels, folder: &Folder, goal: State) -> Result<Place> {
    let helpers = [(folder.me + 2) % 3, (folder.me + 1) % 3];
    let mut snapshot = Snapshot::start(&folder.path, folder.me, from_both(net, helpers, 1)?[0])?;
    loop {
        let header = from_both(net, helpers, 4)?;
        let (kind, public, words) =
            Record::parse_header([header[0], header[1], header[2], header[3]])
                .ok_or_else(|| net.protocol_violation(&helpers, "a record is malformed"))?;
        let public = from_both(net, helpers, public)?;
        let shares = Replicated {
            own: net.receive_vec(helpers[0], words)?,
            next: net.receive_vec(helpers[1], words)?,
        };
        let record = Record { kind, public, shares };
        snapshot.push(&record)?;
        if record.read_as(Kind::State) == Some(goal) {
            return net.while_busy(|| snapshot.finish());
        }
    }
}

fn from_both<T: Pod + PartialEq>(
    net: &mut Channels,
    helpers: [usize; 2],
    count: usize,
) -> Result<Vec<T>> {
    let message = net.receive_vec(helpers[0], count)?;
    match net.receive_vec::<T>(helpers[1], count)? == message {
        true => Ok(message),
        false => Err(net.protocol_violation(&helpers, "their records differ")),
    }
}

/// A file's content up to a state.
pub(crate) struct Stored {
    pub begin: Begin,
    pub rows: Replicated,
    pub changes: Replicated,
    pub ledger: Ledger,
}

impl Stored {
    pub fn read(place: &Place, me: usize) -> Result<Self> {
        let (rows, changes, ledger) = Default::default();
        let mut stored = Self { begin: Begin::zeroed(), rows, changes, ledger };
        read_to(place, me, |record| Ok(stored.absorb(&record))).map(|()| stored)
    }

    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        if self.begin.capacity == 0 {
            self.begin = record.read_as(Kind::Begin)?;
            return self.begin.size().check().ok().map(drop);
        }
        let shape = self.begin.size().shape();
        let is_whole = record.shares.words().is_multiple_of(shape.stride());
        let fits = self.rows.words() + record.shares.words() <= shape.capacity * shape.stride();
        match record.kind {
            Kind::Rows => (is_whole && fits).then(|| self.rows.append(&record.shares)),
            Kind::Changes => is_whole.then(|| self.changes.append(&record.shares)),
            Kind::Outcomes => self.ledger.absorb(record),
            Kind::State => Some(()),
            Kind::Begin | Kind::Confirmed => None,
        }
    }
}
