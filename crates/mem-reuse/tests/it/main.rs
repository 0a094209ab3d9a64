//! The planner against brute force, naive models and a symbolic machine.

mod graph_cases;
mod graph_properties;
mod machine;
mod naive;
mod packing;
mod random_graph;
mod reorder;
mod verifier;
