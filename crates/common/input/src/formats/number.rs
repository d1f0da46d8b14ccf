//! A workbook's numbers and dates as text.
//!
//! What a format adds to an id or to a fraction is kept. What it hides or groups is not, so that no digit is lost
//! and the decimal mark is always a point.

use crate::currency;

/// From here on, floating point lacks some whole numbers.
pub(super) const INEXACT: f64 = (1u64 << 53) as f64;

/// Writes a number with the 15 digits that a spreadsheet shows, or a whole number with all of them.
pub(super) fn plain(number: f64) -> String {
    let shown = format!("{number:.14e}").parse().ok().filter(|_| number.fract() != 0.0);
    (shown.unwrap_or(number) + 0.0).to_string()
}

/// Adds zeros until the fraction has so many digits.
pub(super) fn with_decimals(mut text: String, decimals: usize) -> String {
    let missing =
        decimals.saturating_sub(text.split_once('.').map_or(0, |(_, fraction)| fraction.len()));
    if missing > 0 && !text.contains('.') {
        text.push('.');
    }
    text + &"0".repeat(missing)
}

/// Whether a number meets a condition such as `<=999`. Whatever else stands in brackets is none.
fn meets(number: f64, condition: &str) -> bool {
    let (relation, bound) = condition.split_at(condition.find(|c| !"<=>".contains(c)).unwrap_or(0));
    match bound
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|_| !relation.is_empty())
        .and_then(|bound| number.partial_cmp(&bound))
    {
        None => true,
        Some(order) => relation.contains(['<', '=', '>'][(order as i8 + 1) as usize]),
    }
}

/// Splits the section of one of Excel's formats that applies into its characters, each with whether it is a literal.
fn tokens(number: f64, format: &str) -> Vec<(char, bool)> {
    let (mut rest, mut tokens, mut applies) = (format.chars(), Vec::new(), true);
    while let Some(next) = rest.next() {
        match next {
            ';' if applies => break,
            ';' => (tokens, applies) = (Vec::new(), true),
            '"' => tokens.extend(rest.by_ref().take_while(|&c| c != '"').map(|c| (c, true))),
            '\\' => tokens.extend(rest.next().map(|c| (c, true))),
            '[' => {
                let inside: String = rest.by_ref().take_while(|&c| c != ']').collect();
                let currency =
                    inside.strip_prefix('$').unwrap_or_default().chars().take_while(|&c| c != '-');
                tokens.extend(currency.map(|c| (c, true)));
                applies &= meets(number, &inside);
            }
            '_' | '*' => _ = rest.next(),
            _ => tokens.push((next, !"0#?.,%/Ee@".contains(next))),
        }
    }
    if applies { tokens } else { Vec::new() }
}

/// Gives an amount the currency of a sample, on the same side. Without it, two currencies would add up.
pub(super) fn with_currency(amount: String, sample: &str) -> String {
    match currency::split(sample.trim()) {
        Some((sign, _)) if sample.trim().ends_with(sign) => format!("{amount} {sign}"),
        Some((sign, _)) => format!("{sign}{amount}"),
        None => amount,
    }
}

/// Writes a number that has one of Excel's formats.
pub(super) fn formatted(number: f64, format: &str) -> String {
    let tokens = tokens(number, format);
    let code: String =
        tokens.iter().filter(|(_, is_literal)| !is_literal).map(|(c, _)| c).collect();
    let decimals =
        code.split_once('.').map_or(0, |(_, rest)| rest.chars().take_while(|&c| c == '0').count());
    if code.contains('%') {
        return with_decimals(plain(number * 100.0), decimals) + "%";
    }
    if code.contains(['E', 'e']) {
        return plain(number);
    }
    if code.is_empty()
        || !code.chars().all(|c| c == '0' || c == '#')
        || number < 0.0
        || number.fract() != 0.0
    {
        let sample: String =
            tokens.iter().map(|&(c, is_literal)| if is_literal { c } else { '0' }).collect();
        return with_currency(with_decimals(plain(number), decimals), &sample);
    }
    // A pattern such as 00000 or 000-0000 is filled from the right, and its first place takes all that is left.
    let (mut digits, mut places, mut reversed) = (plain(number), code.len(), String::new());
    for &(token, is_literal) in tokens.iter().rev() {
        places -= usize::from(!is_literal);
        reversed.extend(if is_literal {
            Some(token)
        } else {
            digits.pop().or((token == '0').then_some('0'))
        });
        if places == 0 {
            reversed.extend(digits.drain(..).rev());
        }
    }
    reversed.trim().chars().rev().collect()
}

/// Writes a moment in ISO 8601 with a space, and without the parts of its time that are zero.
pub(super) fn moment(iso: &str) -> String {
    let iso = if iso.contains('.') { iso.trim_end_matches('0').trim_end_matches('.') } else { iso };
    iso.strip_suffix("T00:00:00").unwrap_or(iso).replacen('T', " ", 1)
}

/// Writes a time of day, or a duration.
pub(super) fn clock(seconds: f64) -> String {
    let (sign, millis) =
        (if seconds < 0.0 { "-" } else { "" }, (seconds.abs() * 1e3).round() as u64);
    moment(&format!(
        "{sign}{:02}:{:02}:{:02}.{:03}",
        millis / 3_600_000,
        millis / 60_000 % 60,
        millis / 1000 % 60,
        millis % 1000
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_adds_to_a_number_and_never_takes_from_it() {
        for (number, format, text) in [
            (0.1 + 0.2, "General", "0.3"),
            (1234567890123456.0, "General", "1234567890123456"),
            (123456789012.0, "0.00E+00", "123456789012"),
            (501.0, "00000", "00501"),
            (1234567.0, "000", "1234567"),
            (12345678.0, r"000\-00\-0000", "012-34-5678"),
            (42.0, r#""ID-"0000"#, "ID-0042"),
            (-1200.5, r###""$"#,##0.00_);[Red]\("$"#,##0.00\)"###, "$-1200.50"),
            (5.0, "#,##0.00\\ [$€-407]", "5.00 €"),
            (2125551234.0, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(212) 555-1234"),
            (5551234.0, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-1234"),
            (3.125, "0.0", "3.125"),
            (0.07, "0.0%", "7.0%"),
        ] {
            assert_eq!(formatted(number, format), text);
        }
    }
}
