//! The usual planner, as a peer: largest first, longer life on ties, into the lowest gap.
//!
//! Reads a plain `id,lower,upper,size` file and prints the peak as JSON.

use std::cmp::Reverse;
use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args()
        .nth(1)
        .ok_or("usage: greedy LIFETIMES.csv")?;
    let mut buffers: Vec<[u64; 3]> = Vec::new();
    for line in std::fs::read_to_string(path)?.lines().skip(1) {
        let numbers: Vec<u64> = line
            .split(',')
            .skip(1)
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        buffers.push(
            numbers
                .try_into()
                .map_err(|_| format!("not four cells: {line}"))?,
        );
    }
    buffers.sort_by_key(|&[lower, upper, size]| Reverse((size, upper - lower)));

    // Kept in order of offset, so that one scan finds the lowest gap.
    let mut placed: Vec<[u64; 4]> = Vec::with_capacity(buffers.len());
    for [lower, upper, size] in buffers {
        let mut offset = 0;
        for &[start, end, _, _] in placed
            .iter()
            .filter(|other| other[2] < upper && lower < other[3])
        {
            if start >= offset + size {
                break;
            }
            offset = offset.max(end);
        }
        placed.insert(
            placed.partition_point(|other| other[0] <= offset),
            [offset, offset + size, lower, upper],
        );
    }
    println!(
        "{{\"peak_bytes\": {}}}",
        placed.iter().map(|block| block[1]).max().unwrap_or(0)
    );
    Ok(())
}
