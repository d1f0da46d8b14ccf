//! Which snapshots to keep, by restic's rules.

use std::collections::HashMap;

use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

use super::catalogue::Snapshot;

/// How many snapshots to keep of each machine's backups to each path. A snapshot stays if any rule keeps
/// it. The rules by time keep the last snapshot in each of the last so many hours, days and so on that
/// have one, by this machine's time zone. Weeks begin on Monday.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is a count of what it names")]
pub struct KeepPolicy {
    pub last: u32,
    pub hourly: u32,
    pub daily: u32,
    pub weekly: u32,
    pub monthly: u32,
    pub yearly: u32,
}

/// Returns, for each rule, the period that a time lies in. For the first, each snapshot is its own.
fn periods(index: usize, time: &Zoned) -> [(i64, i64); 6] {
    let (year, day) = (time.year().into(), i64::from(time.day_of_year()));
    let week = time.date().iso_week_date();
    [
        (0, index as i64),
        (year, 24 * day + i64::from(time.hour())),
        (year, day),
        (week.year().into(), week.week().into()),
        (year, time.month().into()),
        (year, 0),
    ]
}

impl KeepPolicy {
    /// Returns for each of the snapshots, which come oldest first, whether it stays.
    pub(super) fn keeps(self, snapshots: &[Snapshot], zone: &TimeZone) -> Vec<bool> {
        let Self { last, hourly, daily, weekly, monthly, yearly } = self;
        let fresh = [last, hourly, daily, weekly, monthly, yearly].map(|left| (left, None));
        let mut groups = HashMap::new();
        let mut keeps = vec![false; snapshots.len()];
        for (index, snapshot) in snapshots.iter().enumerate().rev() {
            // What was kept of others' writes is in no other snapshot, so the next must not displace it.
            let rules = groups
                .entry((&snapshot.host, snapshot.path.names(), snapshot.is_kept))
                .or_insert(fresh);
            let time =
                Timestamp::try_from(snapshot.time).unwrap_or(Timestamp::MAX).to_zoned(zone.clone());
            for ((left, latest), period) in rules.iter_mut().zip(periods(index, &time)) {
                if *left > 0 && latest.replace(period) != Some(period) {
                    *left -= 1;
                    keeps[index] = true;
                }
            }
        }
        keeps
    }
}
