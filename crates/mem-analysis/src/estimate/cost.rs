//! What a kernel takes in time.

use crate::card::Speeds;

/// A kernel's arithmetic, the bytes that it moves, and the random numbers that it draws.
pub(super) type Cost = (f64, f64, f64);

/// A kernel takes as long as its slowest part. Nothing is fused.
pub fn seconds((flops, moved_bytes, random_numbers): (f64, f64, f64), speeds: &Speeds) -> f64 {
    let working = (flops / speeds.flops).max(random_numbers / speeds.random_numbers);
    working.max(moved_bytes / speeds.memory_bytes_per_second)
}

pub(super) fn is_random((.., random_numbers): Cost) -> bool {
    random_numbers > 0.0
}
