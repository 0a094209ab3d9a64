//! Reading a whole input, which may be gzipped, within limits.

use std::io::{Read, Take};

use flate2::read::MultiGzDecoder;

use crate::Error;

pub(crate) const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const MAX_BYTES: u64 = 4 << 30;
/// Real inputs shrink at most some fifty times, so more than this, past the first bytes, is refused.
const MAX_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// How much is unpacked between checks of those limits.
const EXPANSION_STEP_BYTES: u64 = 1 << 20;

/// Reads all of `source`, and expands it if it is gzip.
///
/// # Errors
/// If reading fails, the gzip data is damaged, or the result is over 4 GiB; or as soon as it is over both
/// 64 MiB and 200 times the compressed bytes read so far.
pub fn decompress(source: impl Read) -> Result<Vec<u8>, Error> {
    let mut source = source.take(MAX_BYTES + 1);
    let mut bytes = Vec::new();
    source.by_ref().take(2).read_to_end(&mut bytes)?;
    if bytes == GZIP_MAGIC {
        bytes = expand(source)?;
    } else {
        source.read_to_end(&mut bytes)?;
    }
    check_size(bytes.len() as u64)?;
    Ok(bytes)
}

/// Refuses a file by its length, as [`decompress`] would only after filling that much memory.
///
/// # Errors
/// If `bytes` is over 4 GiB.
pub fn check_size(bytes: u64) -> Result<(), Error> {
    if bytes > MAX_BYTES {
        return Err(Error::in_file(format!(
            "it holds more than the limit of {} GiB; split it",
            MAX_BYTES >> 30
        )));
    }
    Ok(())
}

/// `packed` is past its magic number. Stops early once the result is over [`MAX_BYTES`].
fn expand(packed: Take<impl Read>) -> Result<Vec<u8>, Error> {
    let allowance = packed.limit();
    let mut decoder = MultiGzDecoder::new(GZIP_MAGIC.chain(packed));
    let mut bytes = Vec::new();
    loop {
        let read = decoder
            .by_ref()
            .take(EXPANSION_STEP_BYTES)
            .read_to_end(&mut bytes)
            .map_err(|error| {
                Error::in_file(format!(
                    "its gzip data is damaged or cut short ({error}); copy or compress it again"
                ))
                .caused_by(error)
            })?;
        let expanded = bytes.len() as u64;
        let consumed = allowance - decoder.get_ref().get_ref().1.limit();
        if expanded > FREE_EXPANSION_BYTES.max(consumed * MAX_EXPANSION) {
            return Err(Error::in_file(format!(
                "its gzip data expands more than the limit of {MAX_EXPANSION} times; if that is right, unpack it first"
            )));
        }
        if read == 0 || expanded > MAX_BYTES {
            return Ok(bytes);
        }
    }
}
