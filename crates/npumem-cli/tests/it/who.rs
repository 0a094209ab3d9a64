//! `npumem who`.
