//! The command line, run as a user runs it.

mod corpus;
mod doctor;
mod dump;
mod graphs;
mod keys;
mod lifetimes;
mod manual;
mod models;
mod replay;
mod run;
mod user;
mod who;
