//! `veilram mpc sum`, whose third party leaves after the set-up.

use std::path::PathBuf;
use std::time::Instant;

use serde_json::Value;
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_input::{Amounts, DecimalMark, Numbers};
use veilram_memory::socs::HELPER;
use veilram_memory::{Scheme, Setting};
use veilram_programs::Sum;

use super::session::{Outcome, Session};
use crate::dialect::DialectArgs;
use crate::machine;
use crate::output::note;

pub const TRUST: &str = "Unlike in the other programs, party 1 knows which rows are used, and a \
    third party is needed to set up. That helper sees no data, but together with party 1 it would \
    learn the whole column, and together with party 0 the picks. All are trusted to follow the \
    protocol. Two runs that differ by one row reveal that row's value, so party 0 should limit \
    how often it takes part. With --local one process plays them all, which hides nothing. No outside party has \
    audited this code.";

#[derive(clap::Args)]
pub struct Args {
    /// Party 0's table: CSV or TSV with a header, or JSON Lines
    #[arg(long, value_name = "FILE", requires = "column")]
    table: Option<PathBuf>,
    /// The column to add up; party 0 decides, and the others' is ignored
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// The column's decimal mark [default: as its numbers show]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Mark>,
    /// Party 1's row numbers, from 0, one a line and none twice
    #[arg(long, value_name = "FILE")]
    picks: Option<PathBuf>,
    /// The fewest picks; the higher of the two parties' numbers holds
    #[arg(long, value_name = "N", default_value_t = Sum::MIN_PICKS)]
    min_picks: u64,
    #[command(flatten)]
    dialect: DialectArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Mark {
    Point,
    Comma,
}

impl Mark {
    pub fn get(self) -> DecimalMark {
        match self {
            Self::Point => DecimalMark::Point,
            Self::Comma => DecimalMark::Comma,
        }
    }
}

impl Args {
    pub fn run(&self, session: &Session) -> Result<()> {
        let common = session.common;
        if session.parties() != 3 || common.scheme != Scheme::Auto {
            let message =
                "sum runs on SOCS-ORAM alone, with three parties, of which the last only helps";
            return session.checked(Err(Error::invalid(message)));
        }
        let mark = self.decimal.map(Mark::get);
        let dialect = session.checked(self.dialect.get())?;
        let column = self.column.as_deref().unwrap_or_default();
        let table = session
            .input(0, "--table", &self.table, |path| Amounts::read(path, &dialect, column, mark))?;
        let picks = session
            .input(1, "--picks", &self.picks, |path| Numbers::read(path, &dialect, 64, false))?;
        table.iter().flat_map(|table| &table.remarks).for_each(note);
        picks.iter().flat_map(|picks| &picks.remarks).for_each(note);
        let column = table.map(|table| table.values).unwrap_or_default();
        let picks = picks.map(|picks| picks.values).unwrap_or_default();

        session.run_on_channels("sum", |mut net| {
            let sum = Sum::prepare(&mut net, &column, &picks, self.min_picks)?;
            let entropy = Entropy::from_os()?;
            let setting = Setting { parties: 2, link: net.link() };
            if common.estimate {
                return net
                    .close()
                    .map(|()| Outcome::expected(sum.estimate(setting), setting, Some("socs")));
            }
            // The helper keeps no array, so only two parties count.
            machine::check_memory(
                sum.estimate(setting).memory * if session.is_local() { 2.0 } else { 1.0 },
            )
            .inspect_err(|_| drop(net.call_off()))?;
            let start = Instant::now();
            let array = sum.set_up(&mut net, &entropy)?;
            // The helper leaves now, so its traffic has to be counted before that.
            let dealt = net.gather(&[net.traffic().bytes])?[HELPER][0];
            net.dismiss_last_party()?;
            if net.me() == HELPER {
                return Ok(Outcome::measured(
                    None,
                    start,
                    [dealt, net.traffic().rounds, 0],
                    Some("socs"),
                ));
            }
            session.compute(net, |party| {
                let number = |text: &str| text.parse().map_or(Value::Null, Value::Number);
                let total = sum.run(party, &entropy, array)?.map(|total| Amounts::to_text(&total));
                let report = total.map(|total| (number(&total), total));
                let [bytes, rounds, gates] = super::session::joint_cost(party)?;
                Ok(Outcome::measured(
                    report,
                    start,
                    [bytes.saturating_add(dealt), rounds, gates],
                    Some("socs"),
                ))
            })
        })
    }
}
