//! Stored formats, with the checksums and seals that they need put on. The first byte picks one.
#![no_main]

mod file;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((format, bytes)) = input.split_first() else { return };
    match format % 4 {
        0 => veilram_vault::fuzz::stored(bytes),
        1 => veilram_fs::fuzz::stored(bytes),
        2 => veilram_library::fuzz::stored(bytes),
        _ => veilram_table::fuzz::stored(bytes, file::holding),
    }
});
