//! A memory plan or trace as one offline HTML page.

#![forbid(unsafe_code)]
