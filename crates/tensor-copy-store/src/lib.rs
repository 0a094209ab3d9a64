//! Which tensors are copies of one another, and refreshing them.

#![forbid(unsafe_code)]
