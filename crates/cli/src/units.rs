//! Sizes, times and rates as people write them.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Parses a decimal number and a unit, and returns the number times the unit's factor, rounded
/// down. It computes in integers, because floating point would get some sizes wrong by a byte.
fn scaled(text: &str, factor_of: impl Fn(&str) -> Option<u128>) -> Option<u64> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let product = digits.checked_mul(factor_of(&unit.trim().to_ascii_lowercase())?)?;
    (product / 10u128.checked_pow(fraction.len() as u32)?).try_into().ok()
}

/// Parses a number of bytes. `MB` is decimal, while `MiB`, `Mi` and a bare `M` are binary, as in
/// `dd`.
pub fn size(text: &str) -> Result<u64, String> {
    let factor = |unit: &str| {
        let Some(power) = unit.chars().next().and_then(|prefix| "kmgtp".find(prefix)) else {
            return matches!(unit, "" | "b").then_some(1);
        };
        match &unit[1..] {
            "b" => Some(1000u128.pow(power as u32 + 1)),
            "" | "i" | "ib" => Some(1024u128.pow(power as u32 + 1)),
            _ => None,
        }
    };
    scaled(text, factor)
        .filter(|&bytes| bytes > 0)
        .ok_or_else(|| "write a size above zero, such as 4KiB, 16GiB, 90MB or 512".into())
}

/// Parses a time. A number without a unit counts seconds.
pub fn time(text: &str) -> Result<Duration, String> {
    let factor = |unit: &str| match unit {
        "us" | "µs" => Some(1),
        "ms" => Some(1000),
        "" | "s" => Some(1_000_000),
        "m" | "min" => Some(60_000_000),
        "h" => Some(3_600_000_000),
        "d" => Some(86_400_000_000),
        _ => None,
    };
    scaled(text, factor)
        .map(Duration::from_micros)
        .ok_or_else(|| "write a time such as 50ms, 30s, 2m or 7d".into())
}

/// Parses a date, or a date with a time. Without an offset, it is this machine's local time.
pub fn moment(text: &str) -> Result<SystemTime, jiff::Error> {
    let local =
        |_| Ok(text.parse::<jiff::civil::DateTime>()?.to_zoned(TimeZone::system())?.timestamp());
    text.parse::<Timestamp>().or_else(local).map(Into::into)
}

/// Writes seconds since 1970 as a local date and time, if the calendar has them.
pub fn local_time(seconds: i64) -> Option<String> {
    let time = Timestamp::from_second(seconds).ok()?.to_zoned(TimeZone::system());
    Some(time.strftime("%Y-%m-%d %H:%M").to_string())
}

/// Parses the time of a simulated round trip.
pub fn round_trip(text: &str) -> Result<Duration, String> {
    Some(time(text)?)
        .filter(|time| time.as_secs() < 10)
        .ok_or_else(|| "write a time below 10s, such as 2ms".into())
}

/// Parses a rate, and returns it in bits a second.
pub fn rate(text: &str) -> Result<u64, String> {
    let factor = |unit: &str| {
        let prefix = ["bit/s", "bit", "bps"].iter().find_map(|suffix| unit.strip_suffix(suffix))?;
        ["", "k", "m", "g", "t"]
            .iter()
            .position(|known| *known == prefix)
            .map(|power| 1000u128.pow(power as u32))
    };
    scaled(text, factor)
        .filter(|&bits| bits >= 1_000_000)
        .ok_or_else(|| "write a rate of at least 1Mbit, such as 100Mbit or 1Gbit".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times() {
        for (text, bytes) in [
            ("512", 512),
            ("4KiB", 4096),
            ("90MB", 90_000_000),
            (" 1.5 gib", 3 << 29),
            ("2M", 2 << 20),
        ] {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "0", "-1", "MiB", "1,5GiB", "1.2.3", "4KiBs", "4é", "99999PiB", "1e9"] {
            assert!(size(text).is_err(), "{text}");
        }
        assert_eq!(time("50ms"), Ok(Duration::from_millis(50)));
        assert_eq!(time("1.5"), Ok(Duration::from_millis(1500)));
        assert!(time("soon").is_err());
        assert_eq!(round_trip("0.25ms"), Ok(Duration::from_micros(250)));
        assert_eq!((rate("1Gbit"), rate("2.5 Mbps")), (Ok(1_000_000_000), Ok(2_500_000)));
        assert!(rate("100MB").is_err() && rate("0Gbit").is_err());
    }
}
