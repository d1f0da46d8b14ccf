//! Binomial tail bounds, from which every padding parameter is derived.
//!
//! All arithmetic goes through `libm`, so each platform computes the same sizes.

/// The natural logarithm of the chance that exactly `hits` of `trials` succeed.
pub fn ln_binomial(trials: u64, chance: f64, hits: u64) -> f64 {
    let n = trials as f64;
    let k = hits as f64;
    libm::lgamma(n + 1.0) - libm::lgamma(k + 1.0) - libm::lgamma(n - k + 1.0)
        + k * libm::log(chance)
        + (n - k) * libm::log1p(-chance)
}

/// Returns the least room that a bin needs if `balls` are thrown uniformly into `bins`, `repeats`
/// times over. The chance that any bin ever overflows is then at most 2^-`security_bits`.
pub fn bin_room(balls: u64, bins: u64, repeats: u64, security_bits: u32) -> u64 {
    if bins <= 1 || balls == 0 {
        return balls;
    }
    let chance = 1.0 / bins as f64;
    // By the union bound, each bin of each repeat may use an equal part of the allowed chance.
    let ln_allowed = -f64::from(security_bits) * std::f64::consts::LN_2
        - libm::log(bins as f64 * repeats as f64);
    let mut low = balls.div_ceil(bins);
    let mut high = balls;
    while low < high {
        let room = low + (high - low) / 2;
        if ln_at_least(balls, chance, room + 1) <= ln_allowed {
            high = room;
        } else {
            low = room + 1;
        }
    }
    low
}

/// An upper bound on ln P(X >= hits), for `hits` above the mean. The ratio of one term to the
/// one before falls from there on, so a geometric series dominates the tail.
fn ln_at_least(trials: u64, chance: f64, hits: u64) -> f64 {
    let ratio = (trials - hits) as f64 / (hits + 1) as f64 * chance / (1.0 - chance);
    ln_binomial(trials, chance, hits) - libm::log1p(-ratio)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chance that one bin gets more than `room` balls, by Pascal's rule alone.
    fn exact_overflow(balls: usize, bins: u64, room: u64) -> f64 {
        let chance = 1.0 / bins as f64;
        let mut load = vec![0.0; balls + 1];
        load[0] = 1.0;
        for thrown in 1..=balls {
            for k in (1..=thrown).rev() {
                load[k] = load[k] * (1.0 - chance) + load[k - 1] * chance;
            }
            load[0] *= 1.0 - chance;
        }
        load.iter().skip(room as usize + 1).sum()
    }

    #[test]
    fn room_is_enough_and_tight() {
        for (balls, bins, repeats, bits) in
            [(3000, 4, 1, 40), (2048, 128, 7, 40), (500, 2, 1, 80), (4000, 1000, 1, 80)]
        {
            let room = bin_room(balls, bins, repeats, bits);
            let allowed = 0.5f64.powi(bits as i32) / (bins * repeats) as f64;
            assert!(exact_overflow(balls as usize, bins, room) <= allowed);
            assert!(exact_overflow(balls as usize, bins, room - 2) > allowed);
        }
    }

    #[test]
    fn few_balls_get_room_for_all() {
        assert_eq!(bin_room(0, 8, 1, 40), 0);
        assert_eq!(bin_room(10, 2, 1, 40), 10);
        assert_eq!(bin_room(1000, 1, 1, 40), 1000);
    }
}
