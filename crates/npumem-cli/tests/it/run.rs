//! `npumem run`.
