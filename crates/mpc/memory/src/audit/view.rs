//! The questions that are asked of one party's view.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use veilram_audit::{Draw, Opening, Verdict};
use veilram_channels::{Received, Seen};

use super::bits::same_bit_frequencies;
use super::run::PartyRecord;

pub(super) struct View {
    pub received: Vec<Received>,
    pub opened: Vec<Opening>,
}

impl From<PartyRecord> for View {
    fn from(PartyRecord { transcript, opened }: PartyRecord) -> Self {
        Self { received: transcript.into_iter().filter_map(Seen::into_received).collect(), opened }
    }
}

impl View {
    /// Returns what to draw of this view, and its name: the kind of value that the party was shown
    /// most, or else its messages.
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

/// Returns each claim with its verdict. `first` is the same party's view of the first workload.
pub(super) fn examine(view: &View, first: Option<&View>) -> Vec<(String, Verdict)> {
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
                Verdict::same(&messages(first), &messages(view)),
            ),
            (
                "their bits are set as often".into(),
                same_bit_frequencies(&first.received, &view.received),
            ),
            ("the same openings".into(), Verdict::same(&openings(first), &openings(view))),
        ]);
    }
    let mut by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    view.opened.iter().for_each(|opening| by_kind.entry(opening.kind).or_default().push(opening));
    for (kind, openings) in by_kind {
        let draws: Vec<_> =
            openings.iter().flat_map(|opening| draws(opening.value, opening.range)).collect();
        findings.push((format!("{kind} are uniform"), Verdict::uniform(&draws)));
        if kind.starts_with("tags") {
            let repeats = openings.len()
                - openings.iter().map(|opening| opening.value).collect::<HashSet<_>>().len();
            findings.push((
                format!("{kind} never repeat"),
                Verdict::never(repeats, openings.len(), "repeated tags"),
            ));
        } else if kind.starts_with("places") {
            findings.push((
                format!("successive {kind} are unrelated"),
                Verdict::uniform(&distances(openings)),
            ));
        } else if kind == "positions" {
            findings.extend(examine_positions(openings));
        } else if kind == "leaves" {
            for tree in openings.chunk_by(|a, b| a.range == b.range) {
                let claim = format!("the steps between leaves of {} are uniform", tree[0].range);
                let steps: Vec<_> = tree.windows(2).map(|pair| step(pair[0], pair[1])).collect();
                findings.push((claim, Verdict::uniform(&steps)));
            }
        }
    }
    findings
}

/// Examines SOCS-ORAM's positions. Each set-up has its own, and shows equally many.
fn examine_positions(positions: Vec<&Opening>) -> Vec<(String, Verdict)> {
    let distinct: HashSet<_> = positions.iter().map(|seen| (seen.structure, seen.value)).collect();
    let repeats = positions.len() - distinct.len();
    let each = positions.iter().take_while(|seen| seen.structure == positions[0].structure).count();
    let shifts: Vec<_> =
        positions.iter().zip(&positions[each..]).map(|(a, b)| step(a, b)).collect();
    let verdict = Verdict::never(repeats, positions.len(), "repeated positions");
    let mut findings = vec![
        ("no position comes twice in a set-up".into(), verdict),
        ("positions are unrelated to the last set-up's".into(), Verdict::uniform(&shifts)),
    ];
    if repeats == 0 {
        findings.push((
            "successive positions are unrelated".into(),
            Verdict::uniform(&distances(positions)),
        ));
    }
    findings
}

/// Returns how far `to` lies behind `from`, in a circle.
fn step(from: &Opening, to: &Opening) -> Draw {
    Draw {
        value: ((to.value + from.range - from.value) % from.range) as u64,
        range: from.range as u64,
    }
}

/// Turns an opened value into draws. A wide one, such as a tag, is tested 16 bits at a time.
fn draws(value: u128, range: u128) -> Vec<Draw> {
    match range.ilog2() {
        bits @ 32.. => (0..bits)
            .step_by(16)
            .map(|shift| Draw { value: (value >> shift) as u64 & 0xffff, range: 1 << 16 })
            .collect(),
        _ => vec![Draw { value: value as u64, range: range as u64 }],
    }
}

/// Returns how far each second place of a table lies behind the one before.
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
