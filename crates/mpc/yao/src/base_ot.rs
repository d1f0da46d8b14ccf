//! The 128 oblivious transfers from which all others are extended (Chou and Orlandi, 2015), on
//! the Ristretto group. The chooser learns one key of each pair, and the sender nothing.

use curve25519_dalek::ristretto::{CompressedRistretto, RistrettoPoint};
use curve25519_dalek::scalar::Scalar;
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::Result;

type Encoded = [u8; 32];

fn scalar(entropy: &Entropy) -> Scalar {
    Scalar::from_bytes_mod_order_wide(&entropy.bytes())
}

fn key(number: usize, offer: &Encoded, answer: &Encoded, secret: RistrettoPoint) -> u128 {
    let transcript = [&[number as u8][..], offer, answer, secret.compress().as_bytes()].concat();
    bytemuck::cast::<_, [u128; 2]>(blake3::derive_key("veilram base OT 1", &transcript))[0]
}

fn decode(channels: &mut Channels, point: Encoded) -> Result<RistrettoPoint> {
    let peer = 1 - channels.me();
    CompressedRistretto(point)
        .decompress()
        .ok_or_else(|| channels.protocol_violation(&[peer], "a point is not in the group"))
}

/// Plays the sender, and returns both keys of each transfer.
pub(crate) fn send(channels: &mut Channels, entropy: &Entropy) -> Result<Vec<[u128; 2]>> {
    let peer = 1 - channels.me();
    let secret = scalar(entropy);
    let point = RistrettoPoint::mul_base(&secret);
    let offer = point.compress().0;
    let shift = secret * point;
    channels.send(peer, &offer);
    let answers: Vec<Encoded> = channels.receive_vec(peer, 128)?;
    let keys = |(number, answer): (usize, &Encoded)| {
        let shared = secret * decode(channels, *answer)?;
        Ok([shared, shared - shift].map(|secret| key(number, &offer, answer, secret)))
    };
    answers.iter().enumerate().map(keys).collect()
}

/// Plays the chooser, and returns the key that each bit of `choices` picks.
pub(crate) fn choose(
    channels: &mut Channels,
    entropy: &Entropy,
    choices: u128,
) -> Result<Vec<u128>> {
    let peer = 1 - channels.me();
    let offer: Encoded = channels.receive_vec(peer, 1)?[0];
    let point = decode(channels, offer)?;
    let secrets: Vec<_> = (0..128).map(|_| scalar(entropy)).collect();
    let answer = |(number, secret): (usize, &Scalar)| {
        // Both answers are computed and one is taken without a branch, so that the timing does not
        // show the choice.
        let own = RistrettoPoint::mul_base(secret);
        let [zero, one] = [own, own + point].map(|answer| answer.compress().0);
        let mask = ((choices >> number) as u8 & 1).wrapping_neg();
        std::array::from_fn(|at| zero[at] ^ (zero[at] ^ one[at]) & mask)
    };
    let answers: Vec<Encoded> = secrets.iter().enumerate().map(answer).collect();
    channels.send(peer, &answers);
    channels.flush()?;
    Ok((0..128)
        .map(|number| key(number, &offer, &answers[number], secrets[number] * point))
        .collect())
}
