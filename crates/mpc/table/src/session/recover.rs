//! Exchanging offers at the start of a session, and restoring a server that lacks the chosen state.
//!
//! Each of a server's two shares is also held by one other server. So a restored server gets back
//! exactly what it had, and learns nothing new.

use bytemuck::{Pod, Zeroable};
use veilram_channels::Channels;
use veilram_error::Result;
use veilram_rep3::Replicated;

use super::choice::Offer;
use super::exchange::{receive_any, send_any};
use super::recent::RecentRequests;
use crate::folder::ServerFolder;
use crate::format::peer::OfferHeader;
use crate::format::{Record, RecordKind, StateId, TableHeader, TableId, TableSize};
use crate::shares::{Inventory, RecordReader, SnapshotWriter, StateLocation};

/// A server offers at most this many states. Only one that was restored from a backup has many.
const MAX_STATES: usize = 1 << 22;

/// Tells the other two servers what this one has, and returns the offers of all three.
pub(super) fn exchange_offers(
    net: &mut Channels,
    size: Option<TableSize>,
    inventory: &Inventory,
) -> Result<Vec<Offer>> {
    let size = size.unwrap_or(TableHeader::zeroed().size());
    let table = TableHeader::new(inventory.table.unwrap_or_default(), size, [0; 2]);
    let own = OfferHeader {
        table,
        has_history: inventory.has_history.into(),
        confirmed: inventory.confirmed,
    };
    let headers = net.gather(&[own])?.concat();
    let states: Vec<_> = inventory.offered_states().take(MAX_STATES).collect();
    net.others().for_each(|peer| send_any(net, peer, &states));
    let offer = |(server, OfferHeader { table, has_history, confirmed })| {
        let states =
            if server == net.me() { states.clone() } else { receive_any(net, server, MAX_STATES)? };
        Ok(Offer {
            size: table.size().check().ok(),
            table: Some(table.id).filter(|id| *id != TableId::default()),
            has_history: has_history != 0,
            confirmed,
            states: states.into_iter().collect(),
        })
    };
    let offers = headers.into_iter().enumerate().map(offer).collect::<Result<_>>()?;
    net.flush().map(|()| offers)
}

/// Calls `visit` for each record up to a state, except the confirmations. `visit` returns `None`
/// for a record that makes no sense, which counts as damage.
fn read_to(
    location: &StateLocation,
    me: usize,
    mut visit: impl FnMut(Record) -> Result<Option<()>>,
) -> Result<()> {
    let mut reader = RecordReader::open(&location.path, me)?;
    while reader.offset < location.end {
        let record = reader.next()?.ok_or_else(|| reader.damaged())?;
        if record.kind != RecordKind::Confirmed {
            visit(record)?.ok_or_else(|| reader.damaged())?;
        }
    }
    Ok(())
}

/// Sends the lacking server all records up to a state, with the one share that it has in common
/// with this server.
pub(super) fn help_restore(
    net: &mut Channels,
    lacking: usize,
    location: &StateLocation,
) -> Result<()> {
    let is_next = lacking == (net.me() + 1) % 3;
    let first_step = location.first_step;
    net.send(lacking, &[first_step]);
    read_to(location, net.me(), |record| {
        net.send(lacking, &record.header());
        net.send(lacking, &record.public);
        net.send(lacking, if is_next { &record.shares.next } else { &record.shares.own });
        net.flush().map(Some)
    })
}

/// Writes a new file from what the other two servers send in [`help_restore`].
pub(super) fn be_restored(
    net: &mut Channels,
    folder: &ServerFolder,
    goal: StateId,
) -> Result<StateLocation> {
    let helpers = [(folder.me + 2) % 3, (folder.me + 1) % 3];
    let first_step = from_both(net, helpers, 1)?[0];
    let mut snapshot = SnapshotWriter::start(&folder.path, folder.me)?;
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
        if record.read_as(RecordKind::State) == Some(goal) {
            return net.while_busy(|| snapshot.finish(first_step));
        }
    }
}

/// Receives a public message from both helpers, and checks that they agree.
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
pub(crate) struct StoredContent {
    pub header: TableHeader,
    pub rows: Replicated,
    pub changes: Replicated,
    pub recent: RecentRequests,
}

impl StoredContent {
    pub fn read(location: &StateLocation, me: usize) -> Result<Self> {
        let mut content = Self::empty();
        read_to(location, me, |record| Ok(content.absorb(&record))).map(|()| content)
    }

    pub fn empty() -> Self {
        Self {
            header: TableHeader::zeroed(),
            rows: Replicated::default(),
            changes: Replicated::default(),
            recent: RecentRequests::default(),
        }
    }

    /// Takes in the file's next record. Returns `None` if that record cannot come here.
    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        if self.header.capacity == 0 {
            self.header = TableHeader::read(record)?;
            return self.header.size().check().ok().map(drop);
        }
        let shape = self.header.size().shape();
        let is_whole = record.shares.words().is_multiple_of(shape.stride());
        let fits = self.rows.words() + record.shares.words() <= shape.capacity * shape.stride();
        match record.kind {
            RecordKind::Rows => (is_whole && fits).then(|| self.rows.append(&record.shares)),
            RecordKind::Changes => is_whole.then(|| self.changes.append(&record.shares)),
            RecordKind::Flags | RecordKind::Outcomes => self.recent.absorb(record),
            RecordKind::State => Some(()),
            RecordKind::Begin | RecordKind::Confirmed => None,
        }
    }
}
