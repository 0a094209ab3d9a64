//! The importer, through its public interface.

mod corpus;
mod load;
mod reference;
