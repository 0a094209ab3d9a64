//! The importer, through its public interface.

mod bindings;
mod bodies;
mod bounds;
mod build;
mod caveats;
mod corpus;
mod files;
mod load;
mod reference;
mod savings;
