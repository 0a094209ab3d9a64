//! Shows the mock catching a missing wait between two streams, and passing once the wait is there.

use device_abstraction::mock::MockDevice;
use device_abstraction::{DeviceError, Result};

fn step(wait: bool) -> Result<()> {
    let mock = MockDevice::new(1 << 30);
    let context = mock.context();
    let compute = context.create_stream()?;
    let transfer = context.create_stream()?;
    let result = context.alloc(8)?;
    let mut host = context.alloc_pinned(8)?;

    let at = result.address();
    mock.launch(&compute, "loss", move |memory| {
        Ok(memory.write_f32(at, &[0.25, 0.5])?)
    })?;
    if wait {
        let computed = context.create_event()?;
        compute.record(&computed)?;
        transfer.wait(&computed)?;
    }
    transfer.download(&result, &mut host, 0)?;
    mock.check()
}

fn main() -> Result<(), DeviceError> {
    if let Err(bug) = step(false) {
        println!("without the wait, {bug}");
    }
    step(true)?;
    println!("with the wait, the mock device found nothing");
    Ok(())
}
