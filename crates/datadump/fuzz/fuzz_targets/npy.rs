//! A `.npy` file. The magic number is supplied if it is missing.

#![no_main]

const MAGIC: &[u8] = b"\x93NUMPY";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = [MAGIC, bytes.strip_prefix(MAGIC).unwrap_or(bytes)].concat();
    datadump_fuzz::read_every_way(
        "Add.add.3.7.1700000000000000.output.0.DefaultFormat.Float32.npy",
        &file,
    );
});
