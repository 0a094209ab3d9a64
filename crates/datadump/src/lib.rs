//! Tensor dumps for Ascend: configuration, wire format, files and statistics.

#![forbid(unsafe_code)]
