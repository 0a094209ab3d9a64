//! The text formats of npumem: lifetimes, graphs, plans and traces.

#![forbid(unsafe_code)]
