//! Each program against the plain algorithm: widely in the clear, and on every scheme.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fmt::Debug;

use veilram_channels::{Options, Transport, run_local};
use veilram_circuit::{Clear, Party};
use veilram_crypto::{Entropy, Stream};
use veilram_error::Result;
use veilram_memory::{Scheme, Setting, start_party};
use veilram_programs::{Bfs, Graph, Matching, Program, Question, Scrypt, ScryptCost, Search};

type Way = (usize, Scheme);

const CLEAR: &[Way] = &[(1, Scheme::Auto)];
const FAST: &[Way] = &[(2, Scheme::Auto), (3, Scheme::Auto)];
const EVERY: &[Way] = &[
    (2, Scheme::Scan),
    (2, Scheme::Sqrt),
    (2, Scheme::Circuit),
    (3, Scheme::Scan),
    (3, Scheme::Giga),
    (3, Scheme::Dpf),
    (3, Scheme::Circuit),
];

/// Requires the result at the `receivers` and nowhere else, and a fair estimate of the traffic.
fn check<P: Program<Output: PartialEq + Debug + Sync>>(
    ways: &[Way],
    receivers: &[usize],
    expected: P::Output,
    prepare: impl Fn(&Party) -> Result<P> + Sync,
) {
    for &(parties, scheme) in ways {
        let play = |party: Party| {
            let program = prepare(&party)?;
            let is_receiver = receivers.iter().any(|&receiver| party.is(receiver));
            assert_eq!(
                program.run(&party, scheme)?.as_ref(),
                is_receiver.then_some(&expected),
                "{parties} parties, {scheme:?}"
            );
            party.close()?;
            Ok((party.cost().bytes as f64, program.estimate(scheme, Setting::of(&party)?).bytes))
        };
        if parties == 1 {
            play(Party::new(Clear::new(false))).unwrap();
            continue;
        }
        let costs = run_local(parties, Transport::InProcess, &Options::default(), |channels| {
            let entropy = Entropy::seeded(channels.me() as u64);
            play(start_party(channels, &entropy)?)
        });
        let (sent, estimated) = costs
            .unwrap()
            .into_iter()
            .fold((0.0, 0.0), |(sent, _), (own, estimated)| (sent + own, estimated));
        assert!(
            (sent - estimated).abs() < 0.4 * sent + 200e3,
            "{parties} parties, {scheme:?}: {sent} against {estimated}"
        );
    }
}

fn own<'a, T: ?Sized>(party: &Party, inputs: [&'a T; 2], nothing: &'a T) -> [&'a T; 2] {
    [0, 1].map(|owner| if party.is(owner) { inputs[owner] } else { nothing })
}

fn check_search(ways: &[Way], length: u32) {
    let mut random = Stream::seeded(length.into());
    let mut sorted: Vec<u128> = (0..length).map(|_| random.below(2 * length).into()).collect();
    sorted.sort();
    sorted[length as usize - 1] |= u128::MAX * u128::from(length % 2);
    let queries: Vec<_> = (0..2 * length.min(12))
        .map(u128::from)
        .chain([u128::MAX, sorted[length as usize - 1]])
        .collect();
    let expected = queries
        .iter()
        .map(|query| sorted.iter().position(|entry| entry == query).map(|at| at as u64))
        .collect();
    check(ways, &[1], expected, |party| {
        let [sorted, queries] = own(party, [&sorted[..], &queries], &[]);
        Search::prepare(party, 128, sorted, queries)
    });
}

#[test]
fn search() {
    (1..=33).for_each(|length| check_search(CLEAR, length));
    check_search(EVERY, 21);
}

/// The vertices from 100 on are out of reach, and the parties' edges alternate.
fn check_bfs(ways: &[Way], vertices: u32, count: u32, is_split: bool, max_hops: Option<usize>) {
    let is_directed = count.is_multiple_of(3);
    let mut random = Stream::seeded(count.into());
    let mut edges = [Vec::new(), Vec::new()];
    for number in 0..count {
        let ends = [(); 2].map(|()| {
            format!("v{}", random.below(vertices) + if number % 5 == 4 { 100 } else { 0 })
        });
        edges[usize::from(is_split && number % 2 == 1)].push(ends);
    }
    let start = edges[usize::from(is_split && count % 4 == 2)][0][0].clone();
    let all = edges.concat();
    let graphs = edges.map(|pairs| {
        let names = Vec::from_iter(BTreeSet::from_iter(pairs.concat()));
        let position = |name: String| names.binary_search(&name).unwrap() as u32;
        let pairs: Vec<_> = pairs.into_iter().map(|ends| ends.map(position)).collect();
        (names, pairs)
    });
    let mut hops = HashMap::from([(&start, 0)]);
    let mut queue = VecDeque::from([&start]);
    while let Some(vertex) = queue.pop_front() {
        let both_ways =
            all.iter().flat_map(|[a, b]| [(a, b), if is_directed { (a, b) } else { (b, a) }]);
        for (_, next) in both_ways.filter(|(from, _)| *from == vertex) {
            if !hops.contains_key(next) {
                hops.insert(next, hops[vertex] + 1);
                queue.push_back(next);
            }
        }
    }
    let is_near = |hops: &u64| max_hops.is_none_or(|most| *hops <= most as u64);
    let names = BTreeSet::from_iter(all.as_flattened());
    let expected = names
        .into_iter()
        .map(|name| (name.clone(), hops.get(name).copied().filter(is_near)))
        .collect::<Vec<_>>();
    let question = Question { start: &start, is_directed, max_hops, shares_names: true };
    ways.iter().for_each(|&way| {
        check(&[way], &[0, 1], expected.clone(), |party| {
            let own = [0, 1].map(|owner| match party.is(owner) {
                true => Graph { names: &graphs[owner].0, pairs: &graphs[owner].1 },
                false => Graph::default(),
            });
            Bfs::prepare(party, own, question, way.1)
        })
    });
}

#[test]
fn bfs() {
    for count in 1..30 {
        let max_hops = (count % 5 < 2).then_some(count as usize % 4);
        check_bfs(&FAST[..1], 2 + count / 2, count, count % 2 == 0, max_hops);
    }
    check_bfs(EVERY, 7, 14, true, Some(2));
    check_bfs(FAST, 40, 69, false, None);
    check_bfs(FAST, 300, 700, true, Some(3));
}

/// Deferred acceptance in simultaneous rounds, which is not the program's order.
fn plain_matching([proposers, reviewers]: &[Vec<Vec<u32>>; 2]) -> Vec<Option<u32>> {
    let mut tried = vec![0; proposers.len()];
    loop {
        let wanted: Vec<_> =
            proposers.iter().zip(&tried).map(|(list, &at)| list.get(at).copied()).collect();
        let favourite = |reviewer: u32| {
            reviewers[reviewer as usize]
                .iter()
                .find(|&&suitor| wanted[suitor as usize] == Some(reviewer))
        };
        let rejected: Vec<_> = (0..wanted.len())
            .filter(|&at| {
                wanted[at].is_some_and(|reviewer| favourite(reviewer) != Some(&(at as u32)))
            })
            .collect();
        if rejected.is_empty() {
            return wanted;
        }
        rejected.into_iter().for_each(|at| tried[at] += 1);
    }
}

/// With `is_alike`, all want the same, which takes the most turns.
fn check_matching(ways: &[Way], counts: [u32; 2], is_complete: bool, is_alike: bool) {
    let mut random = Stream::seeded((100 * counts[0] + counts[1]).into());
    let lists = [0, 1].map(|side| {
        let others = counts[1 - side];
        let list = |_| {
            let length = if is_complete { others } else { random.below(others + 1) };
            if is_alike { (0..length).rev().collect() } else { random.permutation(others, length) }
        };
        (0..counts[side]).map(list).collect::<Vec<_>>()
    });
    let name = |side: usize, number: u32| format!("{}{number:03}", ["p", "r"][side]);
    let names =
        [0, 1].map(|side| Vec::from_iter((0..counts[side]).map(|number| name(side, number))));
    let choices = |side: usize, _: &[String]| {
        let positions = |list: &Vec<u32>| list.iter().map(|&other| other as usize).collect();
        Ok(lists[side].iter().map(positions).collect())
    };
    let expected = (0..)
        .zip(plain_matching(&lists))
        .map(|(proposer, partner)| (name(0, proposer), partner.map(|partner| name(1, partner))))
        .collect();
    check(ways, &[0, 1], expected, |party| {
        Matching::prepare(party, own(party, [&names[0][..], &names[1]], &[]), choices)
    });
}

#[test]
fn matching() {
    for counts in (1..=9).flat_map(|proposers| (1..=9).map(move |reviewers| [proposers, reviewers]))
    {
        [(true, true), (true, false), (false, false)].into_iter().for_each(
            |(is_complete, is_alike)| check_matching(CLEAR, counts, is_complete, is_alike),
        );
    }
    check_matching(EVERY, [7, 4], false, false);
    check_matching(EVERY, [3, 5], true, true);
}

#[test]
fn matching_of_33_pairs() {
    check_matching(FAST, [33, 33], true, false);
}

#[test]
fn matching_of_100_pairs() {
    check_matching(&[(2, Scheme::Sqrt)], [100, 100], true, false);
}

fn check_scrypt(ways: &[Way], inputs: [&[u8]; 2], cost: ScryptCost, expected: Vec<u8>) {
    check(ways, &[0], expected, |party| Scrypt::prepare(party, cost, own(party, inputs, &[])));
}

#[test]
fn scrypt_gives_the_first_vector_of_rfc_7914() {
    let key = "77d6576238657b203b19ca42c18a0497f16b4844e3074ae8dfdffa3fede21442\
               fcd0069ded0948f8326a753a0fc81f17e8d3e0fb2e0d3628cf35e20c38d18906";
    check_scrypt(
        EVERY,
        [b"", b""],
        ScryptCost { blocks: 16, block_size: 1, passes: 1, length: 64 },
        hex::decode(key).unwrap(),
    );
}

/// The lengths lie around SHA-256's block and its padding.
#[test]
fn scrypt_agrees_with_the_library() {
    for (at, length) in [1, 51, 52, 55, 56, 64, 65, 119, 120].into_iter().enumerate() {
        let password = (0..length as u8).collect::<Vec<_>>();
        let salt = vec![0xa7; length];
        let log_blocks = 1 + at as u8 % 3;
        let block_size = 1 + at % 4;
        let passes = 1 + at % 2;
        let mut key = vec![0; length];
        let parameters = scrypt::Params::new(log_blocks, block_size as u32, passes as u32).unwrap();
        scrypt::scrypt(&password, &salt, &parameters, &mut key).unwrap();
        check_scrypt(
            if at == 5 { FAST } else { CLEAR },
            [&password, &salt],
            ScryptCost { blocks: 1 << log_blocks, block_size, passes, length },
            key,
        );
    }
}
