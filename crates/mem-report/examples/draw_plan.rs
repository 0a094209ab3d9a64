//! Plans a chain of buffers and prints its page: `cargo run --example draw_plan > plan.html`.

use mem_report::Report;
use mem_report::mem_reuse::{Buffer, Search, pack};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let buffers: Vec<Buffer> = (0..40)
        .map(|at| Buffer::new(format!("t{at}"), at..at + 2 + at % 5, 1024 << (at % 4)))
        .collect();
    let packing = pack(&buffers, &Search::new())?;
    let report = Report::of_buffers("a chain", &buffers, packing.offsets())
        .lower_bound(packing.lower_bound_bytes());
    Ok(report.write(std::io::stdout())?)
}
