//! The first stage: from bytes to a [`Program`].

pub(crate) mod decode;
mod external;
mod lower;
mod modules;
#[allow(unreachable_pub, reason = "generated")]
mod proto;
mod sort;
mod stream;

use crate::Error;
use crate::ir::Program;

/// Reads the model that runs from the source's position to its end.
pub(crate) fn read(source: &mut dyn stream::Source) -> Result<Program, Error> {
    let (model, graph) = stream::read(source)?;
    lower::lower(&model, &graph)
}
