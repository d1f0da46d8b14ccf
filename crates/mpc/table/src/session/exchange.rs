//! What the servers tell each other beside the protocol: messages of any length, the sealed
//! copies of their lists of clients, and where their latest backups begin.

use bytemuck::Pod;
use veilram_channels::Channels;
use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_system::files::{read_if_there, replace};

use crate::Folder;
use crate::folder::Backups;

const MAX_SEALED_TOKENS: usize = 8 << 20;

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

/// Each gives the others back what it keeps for them.
pub(super) fn return_tokens(net: &mut Channels, folder: &Folder) -> Result<()> {
    for peer in net.others() {
        let kept = read_if_there(&folder.kept_for(peer))?;
        send_any(
            net,
            peer,
            &kept.filter(|kept| kept.len() <= MAX_SEALED_TOKENS).unwrap_or_default(),
        );
    }
    net.others()
        .try_for_each(|peer| folder.merge_tokens(receive_any(net, peer, MAX_SEALED_TOKENS)?))
}

/// Each leaves its present list with the others.
pub(super) fn deposit_tokens(net: &mut Channels, folder: &Folder, entropy: &Entropy) -> Result<()> {
    let tokens = folder.tokens()?;
    let sealed = folder.seal_tokens(&tokens, entropy);
    net.others().for_each(|peer| send_any(net, peer, &sealed));
    for peer in net.others() {
        replace(folder.kept_for(peer), receive_any::<u8>(net, peer, MAX_SEALED_TOKENS)?)?;
    }
    net.gather(b"kept")?;
    net.flush().and_then(|()| folder.note_deposited(&tokens))
}

/// Waits for the others, and returns the snapshots that their latest backups have.
pub(super) fn share_backups(net: &mut Channels, folder: &Folder) -> Result<Vec<u64>> {
    let told = net.gather(&folder.backups()?.to_words())?;
    net.flush()?;
    let told = told.iter().map(|words| Backups::from_words(words));
    let backups = folder.merge_backups(told.fold(Backups::default(), Backups::merge))?;
    Ok(backups.of_others(folder.me).filter_map(|(_, snapshot)| snapshot).collect())
}
