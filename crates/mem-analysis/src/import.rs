//! The kernel graph of a model or a SOMAS dump.

use std::fmt;
use std::io::{self, Write};

use kernel_graph::Graph;
use mem_formats::Undecodable;
use serde::Serialize;

use crate::error::Result;
use crate::units::count;
use crate::{Answer, ImportSettings, Input};

/// The answer of [`import`].
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ImportAnswer {
    /// How many kernels the graph has.
    pub kernels: usize,
    /// How many tensors.
    pub tensors: usize,
    /// How many of their sizes are only upper bounds.
    pub bounded_tensors: usize,
    /// What to know when planning it.
    pub caveats: Vec<String>,
    #[serde(skip)]
    graph: Graph,
    #[serde(skip)]
    undecodable: Option<Undecodable>,
}

/// Reads the graph.
///
/// # Errors
/// If the input has no kernels, or the model cannot be imported with these settings.
pub fn import(input: Input, settings: &ImportSettings) -> Result<ImportAnswer> {
    let caveat = input.caveat();
    let undecodable = input.undecodable;
    let loaded = input.into_graph(settings)?;
    if loaded.bounded_tensors > 0 {
        let tensors = count(loaded.bounded_tensors);
        tracing::warn!(
            "the sizes of {tensors} tensors are upper bounds, which the graph does not record"
        );
    }
    let padded = "Its sizes are padded already, so plan it with --profile aligned.";
    let padding_caveat = loaded.placement.is_some().then(|| padded.into());
    let kernels = loaded.graph.kernels().len();
    let tensors = loaded.graph.tensors().len();
    Ok(ImportAnswer {
        kernels,
        tensors,
        bounded_tensors: loaded.bounded_tensors,
        caveats: padding_caveat.into_iter().chain(caveat).collect(),
        graph: loaded.graph,
        undecodable,
    })
}

impl ImportAnswer {
    /// Writes graph JSON.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_graph(&self, out: impl Write) -> io::Result<()> {
        Undecodable::guard(self.undecodable, out, |out| {
            mem_formats::write_graph(out, &self.graph)
        })
    }
}

impl Answer for ImportAnswer {
    fn is_yes(&self) -> bool {
        true
    }
}

impl fmt::Display for ImportAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The graph has {} kernels and {} tensors.",
            count(self.kernels),
            count(self.tensors)
        )?;
        self.caveats
            .iter()
            .try_for_each(|caveat| write!(f, "\n{caveat}"))
    }
}
