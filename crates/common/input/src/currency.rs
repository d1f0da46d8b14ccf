//! The currency that an amount is written with.

const SIGNS: &str = "$€£¥￥₹₩₽₺₪₫₴₦₱฿";
const NAMES: [&str; 26] = [
    "AUD", "BRL", "CAD", "CHF", "CNY", "CZK", "DKK", "EUR", "GBP", "HKD", "HUF", "INR", "JPY",
    "MXN", "NOK", "NZD", "PLN", "SEK", "SGD", "USD", "ZAR", "Ft", "Kč", "kr", "zł", "円",
];

/// Splits a cell into its currency, which stands before or behind the digits, and the rest.
pub(crate) fn split(cell: &str) -> Option<(&str, String)> {
    let is_part = |c: char| c.is_alphabetic() || SIGNS.contains(c);
    let (before, rest) = cell.split_at(cell.find(is_part)?);
    let (currency, after) = rest.split_at(rest.find(|c| !is_part(c)).unwrap_or(rest.len()));
    // A sign may have a country before it, as in US$.
    let country = currency.strip_suffix(|c| SIGNS.contains(c));
    let is_known = NAMES.contains(&currency)
        || country.is_some_and(|it| {
            ["", "A", "AU", "C", "CA", "CN", "HK", "NZ", "R", "S", "US"].contains(&it)
        });
    let has_digit = |text: &str| text.contains(|c: char| c.is_ascii_digit());
    let is_beside =
        has_digit(before) != has_digit(after) && !(has_digit(after) && before.contains(['.', ',']));
    (is_known && is_beside).then(|| (currency, [before.trim(), after.trim()].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_currency_beside_the_digits_is_taken_off() {
        for (cell, currency, rest) in [
            ("-$1,200.00", "$", "-1,200.00"),
            ("(US$ 5)", "US$", "(5)"),
            ("5,10\u{a0}€", "€", "5,10"),
            ("CHF -3", "CHF", "-3"),
        ] {
            assert_eq!(split(cell), Some((currency, rest.into())));
        }
        for cell in ["5", "1e3", "1$50", "$", "5k", "5M$x", "12 kg", "3k€", "5M$"] {
            assert_eq!(split(cell), None, "{cell}");
        }
    }
}
