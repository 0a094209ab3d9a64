//! Packs buffers with an alignment, a gap and a fixed offset, and says how good the plan is.

use mem_reuse::{Buffer, Gap, PackError, Search, pack};

fn main() -> Result<(), PackError> {
    let buffers = [
        Buffer::new("table", 0..6, 4096).with_gap(Gap::empty(2..4)),
        Buffer::new("scratch", 2..4, 3000).with_alignment(256),
        Buffer::new("mailbox", 0..6, 512).with_fixed_offset(0),
    ];
    let packing = pack(&buffers, &Search::new())?;
    for (buffer, offset) in buffers.iter().zip(packing.offsets()) {
        println!("{:8} at {offset}", buffer.name());
    }
    println!(
        "peak {}, lower bound {}",
        packing.peak_bytes(),
        packing.lower_bound_bytes()
    );
    Ok(())
}
