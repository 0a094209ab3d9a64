//! `npumem dump`.
