//! Size classes. The store can count the reads of a fetch, so it learns the class and no more.

use std::collections::BTreeSet;

use crate::format::{Entry, Padding};

/// The fewest members of a class that [`Padding::Auto`] makes.
const MIN_CLASS: usize = 8;

impl Padding {
    /// Puts the entries into classes among themselves.
    pub(crate) fn classify(self, entries: &mut [Entry]) {
        let sizes: Vec<_> = entries.iter().map(|entry| (entry.blocks, entry.is_upload)).collect();
        for (entry, reads) in entries.iter_mut().zip(self.apply_with_uploads(&sizes)) {
            entry.reads = reads;
        }
    }

    /// Like [`Self::apply`], for sizes of which some are marked as uploads. Those never count towards a class, or
    /// a reader could upload seven files of each size and so leave every file of the owner's alone in its class.
    pub(crate) fn apply_with_uploads(self, sizes: &[(u64, bool)]) -> Vec<u64> {
        let sizes_where = |is_wanted: &dyn Fn(u64, bool) -> bool| -> Vec<u64> {
            sizes
                .iter()
                .filter(|&&(size, is_upload)| is_wanted(size, is_upload))
                .map(|it| it.0)
                .collect()
        };
        if self != Self::Auto {
            return self.apply(&sizes_where(&|_, _| true));
        }
        let published = self.apply(&sizes_where(&|_, is_upload| !is_upload));
        let classes: BTreeSet<_> = published.iter().copied().collect();
        let class_of = |size| classes.range(size..).next().copied();
        let beyond =
            self.apply(&sizes_where(&|size, is_upload| is_upload && class_of(size).is_none()));
        let mut published = published.iter().copied();
        let mut beyond = beyond.into_iter().map(u64::next_power_of_two);
        let padded = |&(size, is_upload): &(u64, bool)| match is_upload {
            true => class_of(size).or_else(|| beyond.next()),
            false => published.next(),
        };
        sizes.iter().filter_map(padded).collect()
    }

    /// Returns the blocks of a whole master. They are rounded up by at most a 32nd, so that the difference
    /// between two masters does not give the size of a file.
    pub(crate) fn of_master(self, blocks: u64) -> u64 {
        let step = if self == Self::None { 1 } else { 1 << blocks.max(32).ilog2() >> 5 };
        blocks.next_multiple_of(step)
    }

    /// Returns the blocks of an update that writes the entries from block `first` on. The classes of its
    /// files are added up and rounded, and one that writes none looks like a file of the smallest class.
    pub(crate) fn of_update(self, entries: &[Entry], first: u64) -> u64 {
        let written = entries.iter().filter(|entry| entry.first >= first).map(|entry| entry.reads);
        let smallest = entries.iter().map(|entry| entry.reads).min().unwrap_or(1);
        let blocks = written.sum::<u64>().max(smallest);
        if self == Self::None { blocks } else { blocks.next_power_of_two() }
    }

    /// Returns the padded size for each of `sizes`, which are in blocks.
    pub(crate) fn apply(self, sizes: &[u64]) -> Vec<u64> {
        match self {
            Self::Auto if sizes.len() >= MIN_CLASS => cheapest_classes(sizes),
            Self::Auto | Self::Max => {
                vec![sizes.iter().copied().max().unwrap_or(0); sizes.len()]
            }
            Self::Pow2 => sizes.iter().map(|size| size.next_power_of_two()).collect(),
            Self::None => sizes.to_vec(),
        }
    }
}

/// Cuts the sorted sizes into runs of at least [`MIN_CLASS`], each padded to its largest member,
/// so that the padded sizes have the least sum. A run that is twice as long can be cut at no cost,
/// so only shorter runs are tried.
fn cheapest_classes(sizes: &[u64]) -> Vec<u64> {
    // The sort is stable, so the same files get the same classes in every edition.
    let mut order: Vec<_> = (0..sizes.len()).collect();
    order.sort_by_key(|&index| sizes[index]);

    // `best[end]` holds the least cost of the `end` smallest sizes, and where their last run
    // starts.
    let mut best: Vec<Option<(u64, usize)>> = vec![None; sizes.len() + 1];
    best[0] = Some((0, 0));
    for end in MIN_CLASS..=sizes.len() {
        let largest = sizes[order[end - 1]];
        let starts = end.saturating_sub(2 * MIN_CLASS - 1)..=end - MIN_CLASS;
        let with_run_from = |start: usize| {
            let (cost, _) = best[start]?;
            Some((cost + (end - start) as u64 * largest, start))
        };
        best[end] = starts.filter_map(with_run_from).min();
    }

    // The runs are read back from the last to the first.
    let mut padded = vec![0; sizes.len()];
    let mut end = sizes.len();
    while let Some((_, start)) = best[end].filter(|_| end > 0) {
        for &index in &order[start..end] {
            padded[index] = sizes[order[end - 1]];
        }
        end = start;
    }
    padded
}
