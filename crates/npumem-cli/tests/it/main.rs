//! The command line, run as a user runs it.

mod doctor;
mod dump;
mod replay;
mod run;
mod who;
