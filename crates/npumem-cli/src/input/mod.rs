//! Opens an input and recognises it by its content.

mod model;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail};
use npumem::formats::{self, Encoding, Format, Lifetimes, PlanFile, ProfilerTrace, SomasDump};
use npumem::graph::Graph;
use npumem::onnx::Model;
use npumem::reuse::{Buffer, Placement, Profile, Rules};

pub(crate) use model::{Fold, ModelArgs};

use crate::output::printable;

const UNREADABLE: &str = "cannot read it (check the path, and that it is a file)";

/// The flag of every command that reads text.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct TextArgs {
    /// The encoding of text without a byte order mark, such as gbk or windows-1252.
    #[arg(long, value_name = "LABEL", default_value_t)]
    pub(crate) encoding: Encoding,
}

#[derive(Debug)]
pub(crate) enum Input {
    Lifetimes(Lifetimes),
    Trace(ProfilerTrace),
    Graph(Graph),
    Somas(SomasDump),
    Model(Box<Model>),
    Plan(PlanFile),
}

/// A graph from any source, with the rules that suit that source.
#[derive(Debug)]
pub(crate) struct LoadedGraph {
    pub(crate) graph: Graph,
    pub(crate) default_rules: Rules,
    /// MindSpore's own offsets, from a SOMAS dump.
    pub(crate) somas: Option<Placement>,
    /// How many of its sizes are only upper bounds.
    pub(crate) bounded_tensors: usize,
}

/// Plain lifetimes from any source.
#[derive(Debug)]
pub(crate) struct LoadedBuffers {
    lifetimes: Option<Lifetimes>,
    /// What replaces the file's own buffers: a trace's, or padded ones.
    derived: Option<Vec<Buffer>>,
    /// The device that a profiler trace was read for.
    pub(crate) device: Option<String>,
}

/// What messages call the input.
pub(crate) fn name(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Logs the importer's warnings about the model at `path`.
pub(crate) fn warn_of(path: &Path, warnings: &[String]) {
    const SHOWN: usize = 10;
    for warning in warnings.iter().take(SHOWN) {
        tracing::warn!("{}: {}", name(path), printable(warning));
    }
    if warnings.len() > SHOWN {
        tracing::warn!(
            "and {} more; `npumem plan --json` lists all",
            warnings.len() - SHOWN
        );
    }
}

pub(crate) fn read(path: &Path, encoding: Encoding) -> Result<Input> {
    let _span = tracing::debug_span!("read").entered();
    read_unnamed(path, encoding).with_context(|| name(path))
}

fn read_unnamed(path: &Path, encoding: Encoding) -> Result<Input> {
    if path == Path::new("-") {
        return parse(&formats::decompress(io::stdin().lock())?, path, encoding);
    }
    let mut file = BufReader::new(File::open(path).context(UNREADABLE)?);
    let metadata = file.get_ref().metadata()?;
    // A model on disk is not read whole, since its weights can be skipped.
    if Model::is_signature(file.fill_buf().context(UNREADABLE)?) && metadata.is_file() {
        return Ok(Input::Model(Model::read(file)?.into()));
    }
    formats::check_size(metadata.len())?;
    parse(&formats::decompress(file)?, path, encoding)
}

/// For an input that can only be text. The caller adds its [`name`] to an error.
pub(crate) fn read_text<T>(
    path: &Path,
    encoding: Encoding,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let bytes = if path == Path::new("-") {
        formats::decompress(io::stdin().lock())?
    } else {
        let file = File::open(path).context(UNREADABLE)?;
        formats::check_size(file.metadata()?.len())?;
        formats::decompress(BufReader::new(file))?
    };
    parse_text(&bytes, path, encoding, parse)
}

/// Warns of bytes that do not decode.
fn parse_text<T>(
    bytes: &[u8],
    path: &Path,
    encoding: Encoding,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T> {
    let (parsed, undecodable) = formats::parse_text(bytes, encoding, parse)?;
    if let Some(undecodable) = undecodable {
        tracing::warn!("{}: names are damaged, as {undecodable}", name(path));
    }
    Ok(parsed)
}

fn parse(bytes: &[u8], path: &Path, encoding: Encoding) -> Result<Input> {
    if Model::is_signature(bytes) {
        return Ok(Input::Model(Model::from_bytes(bytes)?.into()));
    }
    let mut is_text = false;
    let parsed = parse_text(bytes, path, encoding, |text| {
        is_text = true;
        Ok(match Format::detect(text) {
            Format::Graph => Input::Graph(formats::parse_graph(text)?),
            Format::Plan => Input::Plan(PlanFile::parse(text)?),
            Format::Somas => Input::Somas(SomasDump::parse(text)?),
            Format::ProfilerTrace => Input::Trace(ProfilerTrace::parse(text)?),
            _ => Input::Lifetimes(Lifetimes::parse(text)?),
        })
    });
    if is_text {
        parsed
    } else {
        parsed.context("it is no ONNX model, lifetime CSV, graph, SOMAS dump or trace")
    }
}

/// Reads a plan. We write those as UTF-8, whatever the encoding of their input.
pub(crate) fn read_written(path: &Path) -> Result<Input> {
    read(path, Encoding::default())
}

pub(crate) fn read_plan(path: &Path) -> Result<PlanFile> {
    match read_written(path)? {
        Input::Plan(plan) => Ok(plan),
        other => bail!(
            "{}: it is {}; give the plan JSON that `npumem plan --output` wrote",
            name(path),
            other.kind()
        ),
    }
}

impl Input {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Input::Lifetimes(_) => "a lifetime CSV",
            Input::Trace(_) => "a profiler trace",
            Input::Graph(_) => "a graph",
            Input::Somas(_) => "a SOMAS dump",
            Input::Model(_) => "an ONNX model",
            Input::Plan(_) => "a plan",
        }
    }

    /// `path` is for messages.
    pub(crate) fn into_graph(self, path: &Path, model_args: &ModelArgs) -> Result<LoadedGraph> {
        model_args.refuse_unless_model(&self, path)?;
        let mut bounded_tensors = 0;
        let (graph, somas) = match self {
            Input::Graph(graph) => (graph, None),
            Input::Model(model) => {
                let imported = model
                    .import(&model_args.options()?)
                    .with_context(|| name(path))?;
                bounded_tensors = imported.bounded().len();
                warn_of(path, imported.warnings());
                (imported.into_graph(), None)
            }
            Input::Somas(dump) => {
                let (graph, placement) = dump.into_parts();
                (graph, Some(placement))
            }
            other => bail!(
                "{}: it is {}, which has no kernels; give a graph, an ONNX model or a SOMAS dump",
                name(path),
                other.kind()
            ),
        };
        Ok(LoadedGraph {
            graph,
            default_rules: somas.as_ref().map_or_else(Rules::new, Placement::rules),
            somas,
            bounded_tensors,
        })
    }

    /// `path` is for messages, and `device` picks from a profiler trace.
    pub(crate) fn into_buffers(self, path: &Path, device: Option<&str>) -> Result<LoadedBuffers> {
        match self {
            Input::Lifetimes(lifetimes) if device.is_none() => Ok(LoadedBuffers {
                lifetimes: Some(lifetimes),
                derived: None,
                device: None,
            }),
            Input::Lifetimes(_) => {
                bail!(
                    "{}: it is a lifetime CSV, which has no devices; remove --trace-device",
                    name(path)
                )
            }
            Input::Trace(trace) => {
                let (device, buffers) = trace.into_buffers(device).with_context(|| name(path))?;
                Ok(LoadedBuffers {
                    lifetimes: None,
                    derived: Some(buffers),
                    device: Some(device),
                })
            }
            other => bail!(
                "{}: it is {}; give a lifetime CSV or a profiler trace",
                name(path),
                other.kind()
            ),
        }
    }
}

impl LoadedBuffers {
    pub(crate) fn buffers(&self) -> &[Buffer] {
        self.derived
            .as_deref()
            .or(self.lifetimes.as_ref().map(Lifetimes::buffers))
            .unwrap_or_default()
    }

    pub(crate) fn ignored_columns(&self) -> &[String] {
        self.lifetimes
            .as_ref()
            .map_or(&[], Lifetimes::ignored_columns)
    }

    /// Names the file and, if they are known, the rows of these buffers.
    pub(crate) fn place(&self, path: &Path, indices: &[usize]) -> String {
        let rows: Vec<String> = indices
            .iter()
            .filter_map(|&index| Some(self.lifetimes.as_ref()?.row(index)?.to_string()))
            .collect();
        match rows.len() {
            0 => name(path),
            1 => format!("{}: row {}", name(path), rows[0]),
            _ => format!("{}: rows {}", name(path), rows.join(" and ")),
        }
    }

    /// Pads and aligns the buffers as `profile` says.
    pub(crate) fn apply(&mut self, profile: Option<Profile>, path: &Path) -> Result<()> {
        let Some(profile) = profile.filter(|&profile| profile != Profile::Exact) else {
            return Ok(());
        };
        let pad = |(index, buffer): (usize, &Buffer)| {
            let too_large = || {
                format!(
                    "{}: padding buffer `{}` passes 2^64; check its size and alignment",
                    self.place(path, &[index]),
                    buffer.name()
                )
            };
            buffer.clone().padded(profile).with_context(too_large)
        };
        self.derived = Some(
            self.buffers()
                .iter()
                .enumerate()
                .map(pad)
                .collect::<Result<_>>()?,
        );
        Ok(())
    }
}
