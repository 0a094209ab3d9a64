//! Takes host memory from the process's allocator, and shows the diagnosis when it runs out.
#![allow(unsafe_code)]

use npumem_capi::npumem::device::raw::RawStream;
use npumem_capi::{Allocator, Device, Result};

fn main() -> Result<()> {
    Allocator::configure(Device::Host, |settings| settings.limit(64 << 20))?;
    let allocator = Allocator::open(Device::Host)?;
    // SAFETY: the host ignores the stream.
    let alloc = |bytes| unsafe { allocator.alloc(bytes, RawStream(0)) };
    let address = alloc(48 << 20)?;
    if let Err(error) = alloc(48 << 20) {
        println!("{error}");
    }
    allocator.free(address)?;
    println!("{} bytes went back to the system", allocator.trim()?);
    Ok(())
}
