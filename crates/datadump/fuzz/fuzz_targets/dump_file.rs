//! A device's dump file. The content decides the reader, so this reaches the tables of statistics too.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in [
        "Add.Default_Add-op1.3.7.1700000000000000",
        "Opdebug.Node_OpDebug.3.7.1700000000000000",
    ] {
        datadump_fuzz::read_every_way(name, bytes);
    }
});
