//! A flight recorder of kernel launches and their addresses.

#![forbid(unsafe_code)]
