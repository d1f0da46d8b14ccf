//! What the servers tell each other beside the protocol: messages of any length, the sealed
//! copies of their lists of clients, and where their latest backups begin.

use bytemuck::Pod;
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_system::files::{read_if_there, replace};

use crate::folder::{Backups, ServerFolder};
use crate::format::Step;

const MAX_SEALED_TOKENS: usize = 8 << 20;

/// Sends a message whose length the receiver does not know.
pub(super) fn send_any<T: Pod>(net: &mut Channels, to: usize, message: &[T]) {
    net.send(to, &[message.len() as u64]);
    net.send(to, message);
}

pub(super) fn receive_any<T: Pod>(net: &mut Channels, from: usize, most: usize) -> Result<Vec<T>> {
    match net.receive_vec::<u64>(from, 1)?[0] {
        count if count <= most as u64 => net.receive_vec(from, count as usize),
        _ => Err(net.protocol_violation(&[from], "a message is too long")),
    }
}

/// Each server sends the other two the sealed lists that it keeps for them, and merges those that
/// it gets back into its own. The halves of the key come with them, for a server that has replaced another.
pub(super) fn return_tokens(net: &mut Channels, folder: &ServerFolder) -> Result<()> {
    for peer in net.others() {
        for path in folder.kept_for(peer) {
            let kept = read_if_there(&path)?.filter(|kept| kept.len() <= MAX_SEALED_TOKENS);
            send_any(net, peer, &kept.unwrap_or_default());
        }
    }
    let mut returned = Vec::new();
    for peer in net.others() {
        returned.push([
            receive_any(net, peer, MAX_SEALED_TOKENS)?,
            receive_any(net, peer, MAX_SEALED_TOKENS)?,
        ]);
    }
    folder.merge_tokens(returned)
}

/// Each server leaves a sealed copy of its present list with the other two.
pub(super) fn deposit_tokens(
    net: &mut Channels,
    folder: &ServerFolder,
    entropy: &Entropy,
) -> Result<()> {
    let tokens = folder.tokens()?;
    let sealed = folder.seal_tokens(&tokens, entropy);
    for (peer, half) in net.others().zip(folder.halves_of_tokens_key()) {
        send_any(net, peer, &sealed);
        send_any(net, peer, &half);
    }
    for peer in net.others() {
        for path in folder.kept_for(peer) {
            replace(path, receive_any::<u8>(net, peer, MAX_SEALED_TOKENS)?)?;
        }
    }
    // The list counts as deposited only once both others have said that they stored it.
    net.gather(b"kept")?;
    net.flush().and_then(|()| folder.note_deposited(&tokens))
}

/// Merges what the three servers know of their backups, and returns the snapshots that this server
/// has to keep for the other two. No server returns before all have called it.
pub(super) fn share_backups(net: &mut Channels, folder: &ServerFolder) -> Result<Vec<Step>> {
    let told = net.gather(&folder.backups()?.to_reports())?;
    net.flush()?;
    let told = told.iter().map(|reports| Backups::from_reports(reports));
    let backups = folder.merge_backups(told.fold(Backups::default(), Backups::merge))?;
    Ok(backups.of_others(folder.me).filter_map(|(_, snapshot)| snapshot).collect())
}
