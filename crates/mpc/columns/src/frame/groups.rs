//! Grouping: the rows are sorted by their keys, and one scan leaves each group's totals in its last row.

use veilram_circuit::Uint;
use veilram_error::Result;

use super::kind::Kind;
use super::lazy::Lazy;
use super::series::{cell_of, in_order, masked, parts};
use super::statistic::{Statistic, Total};
use super::table::{Field, Frame, Named, check_names, moved};
use crate::bulk::Bulk;
use crate::column::{Column, bits_for};
use crate::permutation::Permutation;
use crate::scan::least;
use crate::sort::Sorted;

/// The fewest rows in a group that is shown, unless the parties agree on another number.
pub const MIN_COUNT: u64 = 5;

/// One column of a grouping's result.
#[derive(Clone, Copy, Debug)]
pub struct Aggregate<'a> {
    /// The name that it gets.
    pub name: &'a str,
    /// The column that it is about.
    pub column: &'a str,
    /// What it says about that.
    pub statistic: Statistic,
}

/// The rows of a frame, in groups.
struct Groups<'a> {
    bulk: &'a Bulk,
    /// The keys before the sort. Their top bit is set for a row that is in no group.
    keys: Column,
    /// The same, or no bits at all if the rows stay in their places as one group.
    sorted_by: Column,
    sorted: Sorted,
    /// For each sorted row, whether it is in the group of the row above.
    continues: Column,
    /// The same for being of that row's person.
    is_same_person: Column,
}

impl Frame {
    /// Returns a row for each combination of values in the columns `by`, or with none one row for all.
    ///
    /// A group of fewer than `min_count` rows is left out, and a figure about fewer values is missing. Rows
    /// with a missing key are in no group. Nobody learns how many groups there are until they are revealed.
    pub fn group(&self, by: &[&str], aggregates: &[Aggregate<'_>], min_count: u64) -> Result<Self> {
        self.group_people(by, aggregates, min_count, &[])
    }

    /// Does what [`Self::group`] does, where one person can have several rows. Those that are equal in the
    /// columns `person` count once towards `min_count`, and a row that lacks one of them is in no group.
    pub fn group_people<'a>(
        &self,
        by: &[&str],
        aggregates: &[Aggregate<'a>],
        min_count: u64,
        person: &[&str],
    ) -> Result<Self> {
        self.note(("group", by, aggregates, min_count, person), &[])?;
        let (bulk, count_bits) = (&self.bulk, bits_for(self.rows));
        let key_columns =
            by.iter().map(|name| self.named(name).cloned()).collect::<Result<Vec<Named>>>()?;
        let names: Vec<_> = aggregates.iter().map(|aggregate| aggregate.name.to_owned()).collect();
        check_names(key_columns.iter().map(|(name, _)| name).chain(&names))?;
        let kind = |aggregate: &Aggregate| {
            aggregate.statistic.kind(&self.field(aggregate.column)?.kind, count_bits)
        };
        let kinds = aggregates.iter().map(kind).collect::<Result<Vec<_>>>()?;
        // Each total is gathered once, however many figures need it.
        let [of_rows, of_values] = match person {
            [] => [Total::Rows, Total::Values],
            _ => [Total::People, Total::PeopleWithValues],
        };
        let mut wanted = vec![(of_rows, "")];
        let mut number_of = |total, column| {
            let one =
                (total, if matches!(total, Total::Rows | Total::People) { "" } else { column });
            wanted.iter().position(|&known| known == one).unwrap_or_else(|| {
                wanted.push(one);
                wanted.len() - 1
            })
        };
        let needs_of = |one: &Aggregate<'a>| {
            let guard = if one.statistic == Statistic::Size { of_rows } else { of_values };
            [guard]
                .iter()
                .chain(one.statistic.totals())
                .map(|&total| number_of(total, one.column))
                .collect()
        };
        let needs: Vec<Vec<_>> = aggregates.iter().map(needs_of).collect();

        let key_kinds: Vec<_> = key_columns.iter().map(|(_, field)| field.kind.clone()).collect();
        let person_kinds = person
            .iter()
            .map(|name| Ok(self.field(name)?.kind.clone()))
            .collect::<Result<Vec<_>>>()?;
        let keys = self.keys(&[person, by].concat(), &[&person_kinds[..], &key_kinds].concat())?;
        let groups = Groups::new(bulk, keys, person_kinds.iter().map(Kind::width).sum())?;
        let totals = groups.totals(self, &wanted)?;
        let fewest = min_count.max(1);
        let is_shown = bulk.map(&[&totals[0], &groups.continues.below()], |x| {
            (!x[0].below(fewest.into()) & !x[1].bit(0)).to_uint()
        })?;

        // The divisions, and all later steps, work on only as many rows as there can be groups.
        let combinations =
            key_kinds.iter().try_fold(1usize, |count, kind| count.checked_mul(kind.value_count()?));
        let most =
            (self.rows as u64 / fewest).min(combinations.unwrap_or(usize::MAX) as u64) as usize;
        let fillers = if most < self.rows { most } else { 0 };
        let picking = if most < self.rows {
            Permutation::picking(bulk, &is_shown, most)?
        } else {
            Permutation::NONE
        };
        let pick = move |bulk: &Bulk, column: &Column| {
            picking
                .apply(bulk, &Column::stack(&[column, &bulk.constant(0, fillers, column.width())]))
        };
        let picked = pick(bulk, &Column::join(totals.iter().chain([&is_shown])))?;
        let totals = picked.split(totals.iter().map(Column::width));
        let cells = bulk.map(&Vec::from_iter(&totals), |x| {
            let cell = |at: usize| {
                let totals: Vec<_> = needs[at].iter().map(|&number| &x[number]).collect();
                // With a least count of one, a count or a sum of nothing is zero, as in pandas.
                let is_too_few = totals[0].below(if min_count > 1 { min_count.into() } else { 0 });
                aggregates[at].statistic.finish(&totals[1..], &kinds[at], &!is_too_few)
            };
            Uint::join(x[0].party(), &(0..aggregates.len()).map(cell).collect::<Vec<_>>())
        })?;

        let order = groups.sorted.order;
        let mut columns =
            moved(&key_columns, move |bulk, column| pick(bulk, &order.apply(bulk, column)?));
        let cells = cells.split(kinds.iter().map(|kind| kind.width() + 1));
        columns.extend(
            names
                .into_iter()
                .zip(kinds.into_iter().zip(cells).map(|(kind, cells)| Field::ready(kind, cells))),
        );
        Ok(Self::new(bulk, most, Some(picked.top()), false, columns))
    }
}

impl<'a> Groups<'a> {
    /// The lowest `person_bits` of a key say whose row it is.
    fn new(bulk: &'a Bulk, all_keys: Column, person_bits: usize) -> Result<Self> {
        let (rows, group_bits) = (all_keys.rows, person_bits..all_keys.width());
        let (keys, no) = (all_keys.bits(group_bits.clone()), bulk.constant(0, rows, 1));
        if all_keys.width() == 1 {
            let sorted = Sorted { keys: all_keys, order: Permutation::NONE };
            return Ok(Self {
                bulk,
                keys: keys.clone(),
                sorted_by: keys.bits(0..0),
                sorted,
                continues: bulk.constant(1, rows, 1).above(),
                is_same_person: no,
            });
        }
        let sorted = bulk.sort(&all_keys)?;
        let is_same_person = if person_bits > 0 { bulk.repeats(&sorted.keys)? } else { no };
        let continues = bulk.repeats(&sorted.keys.bits(group_bits))?;
        Ok(Self { bulk, sorted_by: keys.clone(), keys, sorted, continues, is_same_person })
    }

    /// Returns each total so far in each row's group.
    fn totals(&self, frame: &Frame, wanted: &[(Total, &str)]) -> Result<Vec<Column>> {
        let bulk = self.bulk;
        let of_columns =
            wanted.iter().filter(|(total, _)| !matches!(total, Total::Rows | Total::People));
        let mut names: Vec<_> = of_columns.map(|&(_, name)| name).collect();
        names.sort_unstable();
        names.dedup();
        let fields = names.iter().map(|name| frame.field(name)).collect::<Result<Vec<_>>>()?;
        let unsorted = Lazy::force(bulk, fields.iter().map(|field| &field.cells))?;
        let all = Column::join([&self.keys.bits(0..0)].into_iter().chain(&unsorted));
        let sorted = self.sorted.apply(bulk, &all)?.split(unsorted.iter().map(Column::width));

        let is_grouped = bulk.map(&[&self.sorted.keys.top()], |x| !&x[0])?;
        let terms_of = |&(total, name): &(Total, &str)| {
            let at = names.partition_point(|&other| other < name);
            match total {
                Total::Rows => Ok(bulk.resize(&is_grouped, bits_for(is_grouped.rows))),
                Total::People => self.people(&is_grouped, &is_grouped),
                Total::PeopleWithValues => {
                    let has_any =
                        bulk.scan_down(&sorted[at].top(), &self.is_same_person, &|a, b| a | b)?;
                    self.people(&has_any, &is_grouped)
                }
                Total::Middles => self.middles(&unsorted[at], &fields[at].kind),
                _ => self.terms(total, &sorted[at], &is_grouped, &fields[at].kind),
            }
        };
        let terms = wanted.iter().map(terms_of).collect::<Result<Vec<_>>>()?;
        let widths: Vec<_> = terms.iter().map(Column::width).collect();
        let scanned =
            bulk.scan_down(&Column::join(&terms), &self.continues, &|earlier, later| {
                let mut end = 0;
                let combined = |(width, (total, _)): (&usize, &(Total, &str))| {
                    end += width;
                    let [a, b] = [earlier, later].map(|all| all.slice(end - width..end));
                    if matches!(total, Total::Least | Total::LeastComplement) {
                        least(&a, &b)
                    } else {
                        a + b
                    }
                };
                Uint::join(
                    later.party(),
                    &widths.iter().zip(wanted).map(combined).collect::<Vec<_>>(),
                )
            })?;
        Ok(scanned.split(widths))
    }

    /// Returns a term of one for each person whose last row has the bit.
    fn people(&self, counts: &Column, is_grouped: &Column) -> Result<Column> {
        self.bulk.map(&[counts, is_grouped, &self.is_same_person.below()], |x| {
            (&x[0] & &x[1] & !&x[2]).resize(bits_for(counts.rows))
        })
    }

    /// Returns each row's term of a total. That of a row without a value changes nothing.
    fn terms(
        &self,
        total: Total,
        cells: &Column,
        is_grouped: &Column,
        kind: &Kind,
    ) -> Result<Column> {
        let (count_bits, bits) = (bits_for(cells.rows), kind.width().max(2));
        let terms = self.bulk.map(&[cells, is_grouped], |x| {
            let (value, is_present) = parts(&x[0]);
            let counts = is_present & x[1].bit(0);
            match total {
                Total::Sum => {
                    as_number(&masked(&value, &counts), kind).sign_extend(bits + count_bits)
                }
                Total::Squares => as_number(&masked(&value, &counts), kind).sign_extend(2 * bits),
                Total::Least => !masked(&!in_order(kind, &value), &counts),
                Total::LeastComplement => !masked(&in_order(kind, &value), &counts),
                _ => counts.to_uint().resize(count_bits),
            }
        })?;
        Ok(match total {
            Total::Squares => self
                .bulk
                .resize(&self.bulk.product(&terms, &terms, 2 * bits)?, 2 * bits + count_bits),
            _ => terms,
        })
    }

    /// Returns terms whose sum in each group is twice its median. The rows are sorted once more, by key and
    /// value, which leaves each group in the same places.
    fn middles(&self, unsorted: &Column, kind: &Kind) -> Result<Column> {
        let bulk = self.bulk;
        let values = bulk.map(&[unsorted, &self.keys.top()], |x| {
            let (value, is_present) = parts(&x[0]);
            cell_of(in_order(kind, &value), &(is_present & !x[1].bit(0)))
        })?;
        let sorted =
            bulk.sort(&Column::join([&values, &self.sorted_by]))?.keys.bits(0..values.width());
        let ones = bulk.resize(&sorted.top(), bits_for(sorted.rows));
        let from_top = bulk.scan_down(&ones, &self.continues, &|a, b| a + b)?;
        let from_bottom = bulk.scan_up(&ones, &self.continues.below(), &|a, b| a + b)?;
        bulk.map(&[&sorted, &from_top, &from_bottom], |x| {
            let (value, is_present) = parts(&x[0]);
            let value = as_number(&masked(&in_order(kind, &value), &is_present), kind);
            let value = value.sign_extend(value.width() + 1);
            let lead = x[1].resize(x[1].width() + 1) - &x[2];
            let is_one_of_two = (&lead ^ 1).is_zero() ^ (!&lead).is_zero();
            masked(&(&value << 1), &lead.is_zero()) ^ masked(&value, &is_one_of_two)
        })
    }
}

/// Returns a value in two's complement, so that true is one.
fn as_number(value: &Uint, kind: &Kind) -> Uint {
    if kind.is_signed() { value.clone() } else { value.resize(2) }
}
