//! Each format: what is accepted, what it means, and how faults are reported.

mod ascend;
mod json;
mod lifetimes;
mod profiler;
mod snapshots;
mod somas;
