//! Records three launches, then looks for the cause of a fault just past a buffer.

use mem_recorder::device_abstraction::DeviceAddress;
use mem_recorder::{Launch, Recorder, Region};

fn main() {
    let recorder = Recorder::new();
    let [x, a, y] =
        [0x1000, 0x2000, 0x3000].map(|address| Region::new(DeviceAddress::new(address), 1000));
    recorder.record(Launch::new("MatMul-op0").inputs(&[x]).outputs(&[a]));
    recorder.record(Launch::new("Gelu-op1").inputs(&[a]).outputs(&[a]));
    recorder.record(Launch::new("Add-op2").inputs(&[x, a]).outputs(&[y]));

    let record = recorder.snapshot();
    let fault = DeviceAddress::new(0x23f0);
    print!("{}", record.to_text());
    for touch in record.who(fault).ending_before {
        let past = fault.get() - touch.region.end().get();
        println!(
            "{fault} is {past} bytes past {} {} of {}",
            touch.operand, touch.index, touch.launch.name
        );
    }
}
