//! `npumem replay`.
