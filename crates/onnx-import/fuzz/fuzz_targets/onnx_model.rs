//! A model that is read is imported or refused, under every kind of option.

#![no_main]

use onnx_import::{Folding, Model, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(model) = Model::from_bytes(bytes) else {
        return;
    };
    let value = [0, 1, 3, 64, 1 << 40][bytes.len() % 5];
    for options in [
        Options::literal(),
        Options::new(),
        Options::new().folding(Folding::Smallest),
    ] {
        let _ = model.import(
            &model
                .dims()
                .iter()
                .fold(options, |options, dim| options.dim(dim, value)),
        );
    }
});
