//! Records three steps on the mock device, and guides a hundred by their plan.

use mem_guide::mem_adapter::device_abstraction::mock::MockDevice;
use mem_guide::mem_adapter::{self, Pool, PoolBuilder, PoolStats};
use mem_guide::{Guide, Recorder};

fn train(builder: PoolBuilder, steps: u32) -> mem_adapter::Result<PoolStats> {
    let mock = MockDevice::new(1 << 30);
    let stream = mock.context().create_stream()?;
    let pool = builder.build(mock.context())?;
    for _ in 0..steps {
        let input = pool.alloc(&stream, 20 << 20)?;
        let hidden = pool.alloc(&stream, 10 << 20)?;
        pool.free(input)?;
        pool.free(pool.alloc(&stream, 30 << 20)?)?;
        pool.free(hidden)?;
    }
    Ok(pool.stats())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let recorder = Recorder::new();
    let plain = train(recorder.attach(Pool::builder()), 3)?;
    let guide = Guide::new(&recorder.recording())?;
    let guided = train(guide.attach(Pool::builder()), 100)?;
    println!(
        "on the mock, {} MiB unguided and {} MiB guided; {} of {} requests followed the plan",
        plain.peak_reserved_bytes >> 20,
        guided.peak_reserved_bytes >> 20,
        guided.followed_requests,
        guided.guided_requests
    );
    Ok(())
}
