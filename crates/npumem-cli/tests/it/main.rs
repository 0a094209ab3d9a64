//! The command line, run as a user runs it.

#[path = "../../../mem-report/tests/browser/mod.rs"]
mod browser;
mod categories;
mod corpus;
mod doctor;
mod dump;
mod files;
mod graphs;
mod keys;
mod lifetimes;
mod messages;
mod model_answers;
mod models;
mod offload;
mod page;
mod profiles;
mod ranks;
mod recompute;
mod replay;
mod run;
mod snapshots;
mod user;
mod who;
