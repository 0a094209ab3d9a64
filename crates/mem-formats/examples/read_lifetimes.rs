//! Reads a lifetime CSV as a spreadsheet saved it, plans it, and writes the plan.

use mem_formats::mem_reuse::{Search, pack};
use mem_formats::{Lifetimes, write_lifetimes};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let lifetimes = Lifetimes::parse(
        "My buffers\r\nID;Lower;Upper;Size\r\na;0;2;4096,0\r\nb;1;3;1024\r\nc;2;4;2048\r\n",
    )?;
    let packing = pack(lifetimes.buffers(), &Search::new())?;
    Ok(write_lifetimes(
        std::io::stdout(),
        lifetimes.buffers(),
        packing.offsets(),
    )?)
}
