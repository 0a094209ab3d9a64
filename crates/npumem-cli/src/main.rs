//! The `npumem` command line.

fn main() {}
