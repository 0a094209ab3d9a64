//! The search against symbolic execution, brute force and worked cases.

mod brute_force;
mod cases;
mod generate;
mod offload;
mod symbolic;
