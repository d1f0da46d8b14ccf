//! What the parties tell each other in the clear.

use veilram_circuit::{Audience, Party, Uint};
use veilram_error::{Error, Result};

use crate::limits;

const ALL_NAMES_BYTES: usize = 1 << 28;

/// Calls the run off if this party's own input is at fault.
pub(crate) fn checked<T>(party: &Party, outcome: Result<T>) -> Result<T> {
    outcome.inspect_err(|_| party.call_off())
}

pub(crate) fn impossible(owner: usize) -> Error {
    Error::tampered(format!("party {owner} broke the protocol: its public input is impossible"))
}

/// Tells everyone a size that `owner` knows.
pub(crate) fn count(party: &Party, owner: usize, own: usize, limit: usize) -> Result<usize> {
    let bytes = party.publish(owner, &(own as u64).to_le_bytes(), 8)?;
    let count =
        bytes.try_into().map(u64::from_le_bytes).ok().filter(|&count| count <= limit as u64);
    count.map(|count| count as usize).ok_or_else(|| impossible(owner))
}

/// Tells everyone the names that `owner` knows. They have to be sorted, so that their order in a
/// file stays secret.
pub(crate) fn names(
    party: &Party,
    owner: usize,
    own: &[String],
    limit: usize,
) -> Result<Vec<String>> {
    let joined: String = own.iter().flat_map(|name| [name, "\0"]).collect();
    let fits = if joined.len() <= ALL_NAMES_BYTES {
        Ok(())
    } else {
        Err(Error::invalid("the names have more than 256 MiB together"))
    };
    checked(party, fits)?;
    let joined = String::from_utf8(party.publish(owner, joined.as_bytes(), ALL_NAMES_BYTES)?)
        .map_err(|_| impossible(owner))?;
    let names: Vec<_> = joined.split_terminator('\0').take(limit + 1).map(str::to_owned).collect();
    match names.len() <= limit
        && names.is_sorted_by(|a, b| a < b)
        && names.iter().all(|name| name.len() <= limits::NAME_BYTES)
    {
        true => Ok(names),
        false => Err(impossible(owner)),
    }
}

/// Takes in so many numbers of `owner`, who alone has to give them.
pub(crate) fn input(
    party: &Party,
    owner: usize,
    own: &[u128],
    count: usize,
    width: usize,
) -> Result<Vec<Uint>> {
    if party.is(owner) {
        party.input(owner, own, width)
    } else {
        party.input(owner, &vec![0; count], width)
    }
}

/// Shows numbers to parties 0 and 1, and not to a helper.
pub(crate) fn reveal_to_both(party: &Party, values: &[Uint]) -> Result<Option<Vec<u128>>> {
    Ok(party.reveal_to(values, Audience::Only(0))?.or(party.reveal_to(values, Audience::Only(1))?))
}
