//! One decimal number as people write it, read exactly.

use num_bigint::{BigInt, Sign};

/// The most digits before the decimal mark, and the most behind it.
pub const DIGITS: u32 = 24;

/// What separates a number's fraction. The other of the two may group its digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

/// Spaces of several widths, and the Swiss apostrophe.
const GROUPING: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Removes the separators from the whole part of a number. Its digits have to be in groups of
/// three, or in the Indian manner of twos and a final three.
fn ungrouped(whole: &str, other_mark: char) -> Option<String> {
    let grouping = whole.chars().find(|c| *c == other_mark || GROUPING.contains(c));
    let groups: Vec<_> = whole.split(|c| Some(c) == grouping).collect();
    let is_sound = match &groups[..] {
        [first, middle @ .., last] => {
            let all_of =
                |length| first.len() <= length && middle.iter().all(|group| group.len() == length);
            first.starts_with(|c| c != '0') && last.len() == 3 && (all_of(3) || all_of(2))
        }
        _ => true,
    };
    Some(groups.concat()).filter(|digits| is_sound && is_digits(digits))
}

/// The number `sign` * `digits` * 10^`exponent`.
pub(crate) struct Decimal {
    sign: Sign,
    digits: String,
    exponent: i32,
}

impl Decimal {
    pub fn parse(text: &str, mark: DecimalMark) -> Option<Self> {
        // Spreadsheets mark text with a leading apostrophe, and accountants put losses in brackets.
        let text = text.strip_prefix('\'').unwrap_or(text);
        let in_brackets = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let (sign, text) = match in_brackets.or(text.strip_prefix(['-', '−'])) {
            Some(rest) => (Sign::Minus, rest),
            None => (Sign::Plus, text.strip_prefix('+').unwrap_or(text)),
        };
        let is_scientific = text.contains(['e', 'E']);
        let (text, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let [mark, other] = if mark == DecimalMark::Point { ['.', ','] } else { [',', '.'] };
        let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
        let digits =
            ungrouped(whole, other).filter(|_| !is_scientific || is_digits(whole))? + fraction;
        let exponent = i32::from(exponent.parse::<i16>().ok()?) - fraction.len() as i32;
        (!digits.is_empty() && is_digits(fraction)).then_some(Self { sign, digits, exponent })
    }

    /// Returns the number's digits, and how many of them it was written with behind the mark.
    pub fn units(&self) -> Option<(i128, u32)> {
        let digits: i128 = self.digits.parse().ok()?;
        let units = digits.checked_mul(10i128.checked_pow(self.exponent.max(0).unsigned_abs())?)?;
        Some((
            if self.sign == Sign::Minus { -units } else { units },
            self.exponent.min(0).unsigned_abs(),
        ))
    }

    /// Returns the number in units of 10^-`DIGITS`, or `None` if it has too many digits on either
    /// side of the mark.
    pub fn scaled(&self) -> Option<BigInt> {
        let significant = self.digits.trim_end_matches('0');
        let zeros =
            self.exponent + (self.digits.len() - significant.len() + DIGITS as usize) as i32;
        let significant = significant.trim_start_matches('0');
        if significant.is_empty() {
            return Some(BigInt::ZERO);
        }
        let zeros = u32::try_from(zeros)
            .ok()
            .filter(|zeros| zeros + significant.len() as u32 <= 2 * DIGITS)?;
        Some(
            BigInt::from_biguint(self.sign, significant.parse().ok()?)
                * BigInt::from(10).pow(zeros),
        )
    }
}

/// Writes a number of units of 10^-`DIGITS` in decimal, without needless zeros.
pub(crate) fn to_text(scaled: &BigInt) -> String {
    let digits = format!("{:0>1$}", scaled.magnitude().to_string(), DIGITS as usize + 1);
    let (whole, fraction) = digits.split_at(digits.len() - DIGITS as usize);
    let sign = if scaled.sign() == Sign::Minus { "-" } else { "" };
    format!("{sign}{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
}

#[cfg(test)]
mod tests {
    use super::DecimalMark::*;
    use super::*;

    fn read(text: &str, mark: DecimalMark) -> Option<String> {
        Decimal::parse(text, mark)?.scaled().as_ref().map(to_text)
    }

    #[test]
    fn usual_spellings_are_exact_and_others_are_refused() {
        for (text, mark, plain) in [
            ("-0.10", Point, "-0.1"),
            ("1,234,567.5", Point, "1234567.5"),
            ("1.234,5", Comma, "1234.5"),
            ("12,34,567", Point, "1234567"),
            ("1\u{202f}000", Comma, "1000"),
            ("(100)", Point, "-100"),
            ("−.5", Point, "-0.5"),
            ("1.5E-3", Point, "0.0015"),
            ("1e23", Point, "100000000000000000000000"),
            ("1e-24", Point, "0.000000000000000000000001"),
            ("-0e999", Point, "0"),
        ] {
            assert_eq!(read(text, mark).as_deref(), Some(plain), "{text}");
        }
        for text in [
            "",
            ".",
            "-",
            "1,5",
            "0,123",
            "1.2.3",
            "1e24",
            "1e-25",
            "e5",
            "--1",
            "1_0",
            "5%",
            "1 2",
            "NaN",
            "1 234,567",
            "1,234e2",
        ] {
            assert_eq!(read(text, Point), None, "{text}");
        }
    }
}
