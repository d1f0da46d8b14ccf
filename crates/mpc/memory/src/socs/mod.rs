//! SOCS-ORAM (Kolesnikov, Peceny, Trieu and Wang), section 6.2: an array whose indexes one party
//! chooses in the clear, and whose entries stay XOR-shared between it and the owner.
//!
//! The chooser learns nothing of the entries. The owner learns how many accesses are made, and for
//! each a position that is uniform among those it has not seen. The helper only sends.
//!
//! Every entry lies at a secret position, and the owner's share of it is a pseudorandom function
//! of that position. An access moves it to a position of the *shelter*, by changing the chooser's
//! share alone.

mod bridge;
mod chooser;
mod helper;
mod owner;
mod pads;
mod plan;

use veilram_audit::Opening;
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};

use self::chooser::Chooser;
use self::owner::Owner;
pub use self::plan::{Content, HELPER, Pick, SocsPlan};
use crate::Shape;
use crate::hooks::Instruments;

enum Side {
    Owner(Box<Owner>),
    Chooser(Chooser),
    Helper,
}

/// One party's side of the array. It is not tied to a connection, so a helper may come and go.
pub struct Socs {
    plan: SocsPlan,
    side: Side,
    /// The owner's side of a new set-up, until the chooser has confirmed that it has its side too.
    unconfirmed: Option<Box<Owner>>,
    set_ups: u64,
    /// The accesses that were made since the last set-up.
    spent: u32,
    /// Whether an access was cut off. The two parties may then differ on which masks are used up,
    /// and a mask must never be used twice.
    is_broken: bool,
    pub(crate) instruments: Instruments,
}

impl Socs {
    /// Sets up among three parties. Only the owner's `content` is called.
    pub fn new(
        net: &mut Channels,
        entropy: &Entropy,
        plan: SocsPlan,
        content: Content,
    ) -> Result<Self> {
        Self::instrumented(net, entropy, plan, content, Instruments::default())
    }

    pub(crate) fn instrumented(
        net: &mut Channels,
        entropy: &Entropy,
        plan: SocsPlan,
        content: Content,
        instruments: Instruments,
    ) -> Result<Self> {
        plan.check()?;
        if net.parties() != 3 {
            return Err(Error::invalid("SOCS-ORAM needs a third party, to help with its set-up"));
        }
        let [owners, choosers] = agree(net, plan, 0)?;
        let side = match net.me() {
            HELPER if owners != choosers => Side::Helper,
            HELPER => helper::deal(net, entropy, plan, instruments.hooks).map(|()| Side::Helper)?,
            _ if [owners, choosers] != [0, 0] => return Err(out_of_step(net)),
            me if me == plan.owner => {
                let owner = Owner::await_seeds(net, plan)?;
                owner.hand_over(net, plan, content).map(|()| Side::Owner(owner.into()))?
            }
            _ => Side::Chooser(Chooser::set_up(net, plan)?),
        };
        Ok(Self {
            plan,
            side,
            unconfirmed: None,
            set_ups: 1,
            spent: 0,
            is_broken: false,
            instruments,
        })
    }

    /// Returns the sizes and roles.
    pub fn plan(&self) -> SocsPlan {
        self.plan
    }

    /// Returns how many accesses can be made without a helper.
    pub fn remaining(&self) -> usize {
        (self.plan.accesses - self.spent) as usize
    }

    /// Sets up again, once no access remains. Nobody sees the data. If it fails for either of the
    /// two, both call it again on new channels, and nothing is lost. A helper that has left takes
    /// part by `help`.
    pub fn renew(&mut self, net: &mut Channels, entropy: &Entropy) -> Result<()> {
        self.check_whole()?;
        if net.parties() != 3 {
            return Err(Error::invalid("setting up again needs the helper"));
        }
        let plan = self.plan;
        let [owners, choosers] = agree(net, plan, self.set_ups)?;
        // The last set-up's very last message was lost, so only the chooser has moved on.
        let owner_lags = choosers.checked_sub(owners) == Some(1);
        match &self.side {
            Side::Owner(_) if owner_lags && self.unconfirmed.is_some() => {}
            Side::Chooser(_) if owner_lags => return Ok(()),
            _ if owners != choosers => return Err(out_of_step(net)),
            _ if self.remaining() > 0 => {
                return Err(net.fail(Error::invalid("the array has accesses left")));
            }
            Side::Helper => helper::deal(net, entropy, plan, self.instruments.hooks)?,
            Side::Owner(old) => {
                let new = self.unconfirmed.insert(Owner::await_seeds(net, plan)?.into());
                old.pass_to(new, net, plan)?;
            }
            Side::Chooser(old) => self.side = Side::Chooser(old.renewed(net, plan)?),
        }
        if let Some(owner) = self.unconfirmed.take() {
            self.side = Side::Owner(owner);
        }
        self.set_ups += 1;
        self.spent = 0;
        Ok(())
    }

    /// Plays the helper in one set-up, the first or a later one. The helper keeps nothing.
    pub fn help(net: &mut Channels, entropy: &Entropy, plan: SocsPlan) -> Result<()> {
        Self::new(net, entropy, plan, &mut |_, _| {}).map(drop)
    }

    /// Makes accesses as if in order, in one round trip, and returns this party's shares of the
    /// entries as they were found. `values` are its shares of what a write would store, one for
    /// each access. Only the chooser's `picks` count. The helper knows the owner's shares, so it
    /// may be shown the chooser's only after they are blinded, as `access_numbers` does.
    ///
    /// If the helper is on the channels, it makes the same call, and the three set up again
    /// whenever that is due. If not, a batch that does not fit is refused whole.
    pub fn access(
        &mut self,
        net: &mut Channels,
        entropy: &Entropy,
        picks: &[Pick],
        values: &[u8],
    ) -> Result<Vec<u8>> {
        let plan = self.plan;
        let size = self.plan.entry_bytes();
        self.check_room(net.parties(), values.len() / size)?;
        if matches!(self.side, Side::Chooser(_)) {
            self.check_picks(picks, values.len() / size).inspect_err(|_| {
                net.call_off();
            })?;
        }
        let mut found = vec![0; values.len()];
        let mut done = 0;
        while done < values.len() / size {
            if self.remaining() == 0 {
                self.renew(net, entropy)?;
            }
            let first = self.spent;
            let count = self.remaining().min(values.len() / size - done);
            let bytes = done * size..(done + count) * size;
            let values = &values[bytes.clone()];
            let found = &mut found[bytes];
            self.is_broken = true;
            match &mut self.side {
                Side::Helper => {}
                Side::Owner(owner) => {
                    // Until a request has come, nothing is used up.
                    self.is_broken = false;
                    let request = Owner::await_request(net, plan, count)?;
                    self.is_broken = true;
                    let (positions, choices) = owner.answer(net, plan, request, values, found)?;
                    let instruments = &mut self.instruments;
                    let range = plan.positions() as usize;
                    instruments.note(
                        "positions",
                        self.set_ups,
                        range,
                        positions.iter().map(|&at| at.into()),
                    );
                    instruments.note(
                        "choices",
                        self.set_ups,
                        2,
                        (0..count).map(|at| pads::bit(&choices, at).into()),
                    );
                }
                Side::Chooser(chooser) => chooser.ask(
                    net,
                    plan,
                    first as usize,
                    &picks[done..][..count],
                    values,
                    found,
                )?,
            }
            self.is_broken = false;
            self.spent = first + count as u32;
            done += count;
        }
        Ok(found)
    }

    fn check_whole(&self) -> Result<()> {
        match self.is_broken {
            true => Err(Error::other("an access to this array was cut off, so it cannot go on")),
            false => Ok(()),
        }
    }

    fn check_room(&self, parties: usize, count: usize) -> Result<()> {
        self.check_whole()?;
        if parties < 3 && count > self.remaining() {
            return Err(Error::new(
                veilram_error::ErrorKind::Full,
                format!(
                    "{} of the {} provisioned accesses remain, and {count} were asked for; setting \
                     up again needs the helper. Nothing was changed",
                    self.remaining(),
                    self.plan.accesses
                ),
            ));
        }
        Ok(())
    }

    fn check_picks(&self, picks: &[Pick], count: usize) -> Result<()> {
        let entries = self.plan.shape.entries;
        let why = match picks.iter().find(|pick| u64::from(pick.index) >= entries) {
            Some(pick) => format!("the index {} is beyond {entries} entries", pick.index),
            None if picks.len() == count => return Ok(()),
            None => format!("there are {} indexes for {count} accesses", picks.len()),
        };
        Err(Error::invalid(why))
    }

    pub(crate) fn take_openings(&mut self) -> Option<Vec<Opening>> {
        self.instruments.openings.take()
    }
}

/// Returns how many set-ups the owner and the chooser have behind them.
fn agree(net: &mut Channels, plan: SocsPlan, set_ups: u64) -> Result<[u64; 2]> {
    let SocsPlan { shape: Shape { entries, width }, accesses, owner } = plan;
    net.agree(&format!(
        "socs 1, {entries} entries of {width} bits of party {owner}, {accesses} accesses"
    ))?;
    net.gather(&[set_ups]).map(|all| [all[owner][0], all[plan.chooser()][0]])
}

fn out_of_step(net: &mut Channels) -> Error {
    net.fail(Error::invalid("the owner's and the chooser's arrays are from different set-ups"))
}
