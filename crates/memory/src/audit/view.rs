//! The questions that are asked of one party's view.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use veilram_base::audit::{Draw, Opening, chi_square, judge, same_shape};
use veilram_net::Received;

use super::bits::same_bit_frequencies;

pub(super) struct View {
    pub received: Vec<Received>,
    pub opened: Vec<Opening>,
}

impl View {
    /// For a picture: the kind of value of which it was shown most, or else its messages.
    pub fn places(&self) -> (String, Vec<f64>) {
        let of_kind = |kind| self.opened.iter().filter(move |seen| seen.kind == kind);
        let kinds: BTreeSet<_> =
            self.opened.iter().filter(|seen| seen.range > 2).map(|seen| seen.kind).collect();
        match kinds.into_iter().max_by_key(|&kind| of_kind(kind).count()) {
            Some(kind) => (
                format!("the {kind}"),
                of_kind(kind).map(|seen| seen.value as f64 / seen.range as f64).collect(),
            ),
            None => {
                let first_bytes =
                    self.received.iter().map(|message| f64::from(message.bytes[0]) / 256.0);
                ("the first byte of each message".into(), first_bytes.collect())
            }
        }
    }
}

/// Each claim with its verdict. `first` is the same party's view of the first workload.
pub(super) fn examine(view: &View, first: Option<&View>) -> Vec<(String, (bool, String))> {
    let mut findings = Vec::new();
    if let Some(first) = first {
        let messages = |view: &View| {
            view.received
                .iter()
                .map(|message| (message.from, message.bytes.len()))
                .collect::<Vec<_>>()
        };
        let openings = |view: &View| {
            view.opened
                .iter()
                .map(|seen| (seen.kind, seen.structure, seen.range))
                .collect::<Vec<_>>()
        };
        findings.extend([
            (
                "the same messages as in the first workload".into(),
                same_shape(&messages(first), &messages(view)),
            ),
            (
                "their bits are set as often".into(),
                judge(same_bit_frequencies(&first.received, &view.received)),
            ),
            ("the same openings".into(), same_shape(&openings(first), &openings(view))),
        ]);
    }
    let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    view.opened.iter().for_each(|opening| by_kind.entry(opening.kind).or_default().push(opening));
    for (kind, openings) in by_kind {
        let draws: Vec<_> =
            openings.iter().flat_map(|opening| draws(opening.value, opening.range)).collect();
        findings.push((format!("{kind} are uniform"), judge(chi_square(&draws))));
        if kind.starts_with("tags") {
            let repeats = openings.len()
                - openings.iter().map(|opening| opening.value).collect::<HashSet<_>>().len();
            findings.push((
                format!("{kind} never repeat"),
                (repeats == 0, format!("{repeats} repeats in {}", openings.len())),
            ));
        } else if kind.starts_with("places") {
            findings.push((
                format!("successive {kind} are unrelated"),
                judge(chi_square(&distances(openings))),
            ));
        } else if kind == "positions" {
            findings.extend(examine_positions(openings));
        }
    }
    findings
}

/// Positions of which each set-up has its own, and shows equally many.
fn examine_positions(positions: Vec<&Opening>) -> Vec<(String, (bool, String))> {
    let distinct: HashSet<_> = positions.iter().map(|seen| (seen.structure, seen.value)).collect();
    let repeats = positions.len() - distinct.len();
    let each = positions.iter().take_while(|seen| seen.structure == positions[0].structure).count();
    let shift = |(a, b): (&&Opening, &&Opening)| Draw {
        value: ((b.value + a.range - a.value) % a.range) as u64,
        range: a.range as u64,
    };
    let shifts: Vec<_> = positions.iter().zip(&positions[each..]).map(shift).collect();
    let verdict = (repeats == 0, format!("{repeats} repeats in {}", positions.len()));
    let mut findings = vec![
        ("no position comes twice in a set-up".into(), verdict),
        ("positions are unrelated to the last set-up's".into(), judge(chi_square(&shifts))),
    ];
    if repeats == 0 {
        findings.push((
            "successive positions are unrelated".into(),
            judge(chi_square(&distances(positions))),
        ));
    }
    findings
}

/// A tag is tested 16 bits at a time.
fn draws(value: u128, range: u128) -> Vec<Draw> {
    match range.ilog2() {
        bits @ 32.. => (0..bits)
            .step_by(16)
            .map(|shift| Draw { value: (value >> shift) as u64 & 0xffff, range: 1 << 16 })
            .collect(),
        _ => vec![Draw { value: value as u64, range: range as u64 }],
    }
}

/// How far each second place of a table lies behind the one before.
fn distances(mut places: Vec<&Opening>) -> Vec<Draw> {
    places.sort_by_key(|place| place.structure);
    let pairs =
        places.chunk_by(|a, b| a.structure == b.structure).flat_map(|table| table.as_chunks().0);
    pairs
        .map(|[a, b]| Draw {
            value: ((b.value + a.range - a.value - 1) % a.range) as u64,
            range: a.range as u64 - 1,
        })
        .collect()
}
