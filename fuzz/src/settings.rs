//! Addresses, keys, heads, paths, and the files that hold them. The first byte picks the parser.
#![no_main]

mod file;

use veilram_channels::Peers;
use veilram_tls::{Identity, PublicKey};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((parser, bytes)) = input.split_first() else { return };
    let text = &*String::from_utf8_lossy(bytes);
    match parser % 8 {
        0 => drop(text.parse::<veilram_remote::Address>()),
        1 => drop(text.parse::<veilram_library::Address>()),
        2 => drop((text.parse::<PublicKey>(), text.parse::<veilram_vault::Head>())),
        3 => drop(veilram_fs::VaultPath::parse(text)),
        4 => drop(Peers::load(&file::holding(bytes))),
        5 => drop(Identity::load(&file::holding(bytes))),
        6 => veilram_table::fuzz::settings(&file::holding(bytes)),
        _ => drop(veilram_programs::Evaluation::parse_input(text, 70, "left")),
    }
});
