//! Stable matching (Gale and Shapley). Party 0 has the proposers' preferences and party 1 the
//! reviewers'. Both learn the proposer-optimal matching. The names on both sides are public.

use veilram_circuit::{Party, Uint};
use veilram_columns::bits_for;
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Init, Memory, Scheme, Setting, Shape};

use crate::program::Program;
use crate::{limits, public};

/// Leaves each reviewer holding its partner's offer, or zeros.
///
/// `choices` has a row for each proposer, best first. A choice names the reviewer, the proposer,
/// where in `scores` the reviewer's opinion of it stands, and whether more choices follow. A score
/// of zero is unacceptable. Every choice may be tried once, so the loop always runs that often, and
/// its length shows nothing.
fn gale_shapley(
    party: &Party,
    widths: Widths,
    [choices, scores, held]: &mut [Box<dyn Memory>; 3],
) -> Result<()> {
    let reviewers = held.shape().entries;
    let mut cursor = party.constant(0, widths.cursor);
    let mut next_newcomer = party.constant(reviewers.into(), widths.cursor);
    for _ in 0..choices.shape().entries {
        let [reviewer, proposer, opinion, has_more] = choices.read(&cursor)?.split(widths.choice());
        let score = scores.read(&opinion)?;
        let offer = Uint::join(party, [&score, &proposer, &has_more, &(&cursor + 1)]);

        // The reviewer keeps the better offer, and turns the other down.
        let mut rejected = offer.clone();
        held.apply(&reviewer, &mut |old| {
            rejected = old.resize(widths.name).less_than(&score).select(old, &offer);
            old ^ &offer ^ &rejected
        })?;

        // Whoever was turned down tries its next choice. If there is none, the next proposer starts.
        let [_, _, has_more, next_choice] = rejected.split(widths.offer());
        cursor = has_more.bit(0).select(&next_choice, &next_newcomer);
        party.when(&!has_more.bit(0), || {
            next_newcomer.assign(&(&next_newcomer + u128::from(reviewers)))
        });
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Widths {
    /// The width of a participant's number, and of a score.
    name: usize,
    /// The width of a position among the scores.
    opinion: usize,
    /// The width of a position among the choices. It is wide enough never to wrap when the cursor
    /// runs on past the last proposer.
    cursor: usize,
}

impl Widths {
    fn choice(self) -> [usize; 4] {
        [self.name, self.name, self.opinion, 1]
    }

    fn offer(self) -> [usize; 4] {
        [self.name, self.name, 1, self.cursor]
    }
}

/// The matching, with this party's input.
pub struct Matching {
    /// The names of the proposers, and those of the reviewers.
    names: [Vec<String>; 2],
    /// The choices of each name on each side, if this party has them.
    lists: [Vec<Vec<usize>>; 2],
}

impl Matching {
    /// Each party passes the sorted names of its own side, and none for the other.
    ///
    /// A party learns the other side's names only here. So `choices` is then called with a side
    /// that this party owns and the other side's names. It returns the choices of each name on
    /// that side, best first, as positions among the other side's names.
    pub fn prepare(
        party: &Party,
        own_names: [&[String]; 2],
        choices: impl Fn(usize, &[String]) -> Result<Vec<Vec<usize>>>,
    ) -> Result<Self> {
        let names_of = |owner: usize| {
            let names = public::names(party, owner, own_names[owner], limits::SIDE_NAMES)?;
            if names.is_empty() { Err(public::impossible(owner)) } else { Ok(names) }
        };
        let names = [names_of(0)?, names_of(1)?];
        let lists_of = |owner: usize| match party.is(owner) {
            true => public::checked(party, choices(owner, &names[1 - owner])),
            false => Ok(Vec::new()),
        };
        Ok(Self { lists: [lists_of(0)?, lists_of(1)?], names })
    }

    fn counts(&self) -> [usize; 2] {
        [self.names[0].len(), self.names[1].len()]
    }

    fn widths(&self) -> Widths {
        let [proposers, reviewers] = self.counts();
        let pairs = proposers * reviewers;
        Widths {
            name: bits_for(proposers.max(reviewers)),
            opinion: bits_for(pairs),
            cursor: bits_for((pairs + 1) * reviewers),
        }
    }

    /// Returns the content of `choices` and of `scores`. Proposers and opinions count from 1, so
    /// that a choice of zeros gets the score zero.
    fn own_tables(&self) -> [Vec<u128>; 2] {
        let [proposers, reviewers] = self.counts();
        let widths = self.widths();
        let opinion = |proposer: usize, reviewer: usize| 1 + reviewer * proposers + proposer;
        let mut choices = vec![0; proposers * reviewers];
        let mut scores = vec![0; 1 + proposers * reviewers];
        for (proposer, list) in self.lists[0].iter().enumerate() {
            for (rank, &reviewer) in list.iter().enumerate() {
                let fields = [
                    reviewer,
                    proposer + 1,
                    opinion(proposer, reviewer),
                    usize::from(rank + 1 < list.len()),
                ];
                let fields = fields.into_iter().zip(widths.choice()).rev();
                choices[proposer * reviewers + rank] =
                    fields.fold(0, |packed, (field, width)| packed << width | field as u128);
            }
        }
        for (reviewer, list) in self.lists[1].iter().enumerate() {
            for (rank, &proposer) in list.iter().enumerate() {
                scores[opinion(proposer, reviewer)] = (proposers - rank) as u128;
            }
        }
        [choices, scores]
    }
}

impl Program for Matching {
    /// Each proposer, with its reviewer if it has one.
    type Output = Vec<(String, Option<String>)>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        let [proposers, reviewers] = self.counts().map(|count| count as u64);
        let widths = self.widths();
        let proposals = proposers * reviewers;
        vec![
            (
                Shape { entries: proposals, width: widths.choice().iter().sum() },
                Demand::reads(proposals),
            ),
            (Shape { entries: proposals + 1, width: widths.name }, Demand::reads(proposals)),
            (
                Shape { entries: reviewers, width: widths.offer().iter().sum() },
                Demand { reads: reviewers, ..Demand::changes(proposals) },
            ),
        ]
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let proposals = self.counts().iter().product::<usize>() as f64;
        let widths = self.widths();
        (setting.additions(3.0, widths.cursor)
            + setting.gates((3 * widths.cursor + 2 * widths.name) as f64, 3.0))
            * proposals
    }

    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>> {
        let arrays = self.arrays();
        let tables = self.own_tables();
        let widths = self.widths();
        let table = |owner: usize| {
            let (shape, demand) = arrays[owner];
            scheme.array(
                party,
                shape,
                Init::Private { owner, bytes: &shape.to_bytes(&tables[owner]) },
                demand,
            )
        };
        let mut memories =
            [table(0)?, table(1)?, scheme.array(party, arrays[2].0, Init::Zeros, arrays[2].1)?];
        gale_shapley(party, widths, &mut memories)?;

        let partner = |reviewer| {
            Ok(memories[2]
                .read(&party.constant(reviewer as u128, widths.name))?
                .slice(widths.name..2 * widths.name))
        };
        let partners: Vec<_> = (0..self.counts()[1]).map(partner).collect::<Result<_>>()?;
        Ok(public::reveal_to_both(party, &partners)?.map(|partners| {
            let reviewer_of = |proposer| {
                partners
                    .iter()
                    .position(|&partner| partner == proposer)
                    .map(|at| self.names[1][at].clone())
            };
            self.names[0].iter().cloned().zip((1..).map(reviewer_of)).collect()
        }))
    }
}
