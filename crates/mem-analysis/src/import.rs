//! The kernel graph of a model or a SOMAS dump.

use std::path::{Path, PathBuf};

use mem_formats::Undecodable;
use serde::{Deserialize, Serialize};

use crate::answer::{Answer, to_json};
use crate::error::Result;
use crate::note::{Note, Setting, Spelling};
use crate::options::{ModelOptions, TextOptions};
use crate::output::{check_writable, write_file};
use crate::question::{Asker, Question};
use crate::units::count;
use crate::verdict::Conclusion;

/// Writes the kernel graph of an ONNX model or a SOMAS dump.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// An ONNX model or a SOMAS dump.
    pub input: PathBuf,
    /// Where to write the graph JSON; `-` is standard output.
    #[arg(long, short, value_name = "GRAPH.json")]
    pub output: PathBuf,
    /// How to read the input.
    #[command(flatten)]
    #[serde(flatten)]
    pub text: TextOptions,
    /// How to read a model.
    #[command(flatten)]
    #[serde(flatten)]
    pub model: ModelOptions,
}

/// The answer to [`ImportOptions`].
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ImportAnswer {
    /// How many kernels the graph has.
    pub kernels: usize,
    /// How many tensors.
    pub tensors: usize,
    /// How many of their sizes are only upper bounds.
    pub bounded_tensors: usize,
    #[serde(skip)]
    conclusion: Conclusion,
}

impl Question for ImportOptions {
    type Answer = ImportAnswer;

    fn ask(&self, asker: &Asker) -> Result<ImportAnswer> {
        self.model.validate()?;
        check_writable(&self.outputs(), &[&self.input])?;
        let input = self.text.open(&self.input, asker)?;
        let mut conclusion = Conclusion::default();
        conclusion.caveats.extend(input.caveat());
        let undecodable = input.undecodable;
        let loaded = input.into_graph(&self.model)?;
        if loaded.bounded_tensors > 0 {
            let tensors = count(loaded.bounded_tensors);
            tracing::warn!(
                "the sizes of {tensors} tensors are upper bounds, which the graph does not record"
            );
        }
        if loaded.placement.is_some() {
            let text = "Its sizes are padded already, so plan it with no more padding.";
            conclusion.caveat(Note::with(text, [Setting::is("profile", "aligned")]));
        }
        write_file(&self.output, asker, |out| {
            Undecodable::guard(undecodable, out, |out| {
                mem_formats::write_graph(out, &loaded.graph)
            })
        })?;
        Ok(ImportAnswer {
            kernels: loaded.graph.kernels().len(),
            tensors: loaded.graph.tensors().len(),
            bounded_tensors: loaded.bounded_tensors,
            conclusion,
        })
    }

    fn outputs(&self) -> Vec<&Path> {
        vec![&self.output]
    }
}

impl Answer for ImportAnswer {
    fn conclusion(&self) -> &Conclusion {
        &self.conclusion
    }

    fn figures_text(&self) -> Vec<String> {
        let (kernels, tensors) = (count(self.kernels), count(self.tensors));
        vec![format!(
            "The graph has {kernels} kernels and {tensors} tensors."
        )]
    }

    fn json(&self, spelling: Spelling) -> String {
        to_json(self, &self.conclusion, spelling)
    }
}
