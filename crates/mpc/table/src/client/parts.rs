//! Splitting a secret into three random parts.

use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::Result;

/// Draws random bytes. They come from the system each time, so that a forked process never repeats
/// those of its parent.
pub(super) fn fresh<const N: usize>() -> Result<[u8; N]> {
    Ok(Entropy::from_os()?.bytes())
}

/// Splits `secret` into three parts whose XOR it is, each behind a copy of `prefix`. Any two parts
/// are uniformly random.
pub(super) fn split(prefix: &[u8], secret: &[u8]) -> Result<[Vec<u8>; 3]> {
    let mut random = Stream::new(&Key::from_bytes(fresh()?), 0);
    let mut parts = [(); 3].map(|()| [prefix, secret].concat());
    let [first, second, last] = parts.each_mut().map(|part| &mut part[prefix.len()..]);
    for part in [first, second] {
        random.fill(part);
        last.iter_mut().zip(&*part).for_each(|(byte, mask)| *byte ^= mask);
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_fresh_and_join_to_the_secret() {
        let secret = [7; 40];
        let [parts, again] = [(); 2].map(|()| split(b"id", &secret).unwrap());
        let joined: Vec<_> = (2..42).map(|at| parts[0][at] ^ parts[1][at] ^ parts[2][at]).collect();
        assert_eq!(joined, secret);
        let mut all: Vec<_> =
            parts.iter().chain(&again).map(|part| part.strip_prefix(b"id").unwrap()).collect();
        all.push(&secret);
        assert_eq!(all.iter().collect::<std::collections::HashSet<_>>().len(), 7);
    }
}
