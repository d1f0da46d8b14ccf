//! What a peer, a client or a server sends. The first byte picks the protocol.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((protocol, bytes)) = input.split_first() else { return };
    match protocol % 3 {
        0 => veilram_channels::fuzz::messages(bytes),
        1 => veilram_remote::fuzz::messages(bytes),
        _ => veilram_library::fuzz::messages(bytes),
    }
});
