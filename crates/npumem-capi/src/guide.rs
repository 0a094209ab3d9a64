//! Plans a user's file as a guide.

use std::path::Path;

use npumem::analysis::Input;
use npumem::guide::Guide;

use crate::{AllocatorError, Device, Result};

/// Takes whatever `replay` does, in the same way.
pub(crate) fn plan(path: &Path, _device: Device, padding_bytes: u64) -> Result<Guide> {
    let input = Input::open(path, Default::default());
    let recording = input
        .and_then(|input| input.into_recording(None))
        .map_err(Box::new)?;
    Guide::with_padding(&recording, padding_bytes).map_err(|source| AllocatorError::UselessGuide {
        path: path.into(),
        source,
    })
}
