//! The planner against brute force, naive models and a symbolic machine.

mod decoding;
mod graph_cases;
mod graph_properties;
mod machine;
mod mutations;
mod naive;
mod packing;
mod random_graph;
mod reorder;
mod rooms;
mod updates;
mod verifier;

/// How many seeds a property gets. `NPUMEM_SEED_FACTOR` multiplies that, for a longer hunt.
fn seeds(usual: u64) -> u64 {
    let factor = std::env::var("NPUMEM_SEED_FACTOR");
    usual * factor.map_or(1, |factor| factor.parse().unwrap())
}
