//! Lays weights, a planned region and run-time tensors on a mock device, until memory runs out.

use mem_adapter::device_abstraction::mock::MockDevice;
use mem_adapter::{Arena, Error, Pool, Request};

const GIB: u64 = 1 << 30;

fn main() -> Result<(), Error> {
    let mock = MockDevice::new(32 * GIB);
    let arena = Arena::builder().build(mock.context())?;
    arena.alloc_static(14 * GIB, "weights")?;
    arena.alloc_dynamic(6 * GIB, "prefill graph")?;

    let pool = Pool::builder().build_in(&arena)?;
    let stream = mock.context().create_stream()?;
    let refusal = loop {
        if let Err(error) = pool.alloc(&stream, Request::new(GIB).tag("kv cache")) {
            break error;
        }
    };
    println!(
        "On {}:\n{}\n\n{refusal}",
        mock.context().info(),
        arena.stats()
    );
    Ok(())
}
