//! msprobe's `dump.json`. What follows the first zero byte is its `stack.json` and its `construct.json`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let dump = parts.next().unwrap_or_default();
    let sites = parts.next().unwrap_or_default();
    let beside = [("stack.json", sites), ("construct.json", sites)];
    datadump_fuzz::read_every_way_beside("dump.json", dump, &beside);
});
