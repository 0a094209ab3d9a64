//! Opens an input and recognises it by its content.

mod buffers;
mod folder;
mod graph;
mod profile;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Instant;

use kernel_graph::Graph;
use mem_formats::{
    self as formats, Encoding, Format, Lifetimes, Log, PlanFile, SomasDump, Undecodable,
};
use mem_trace::{DeviceKind, Recording};
use onnx_import::Model;

pub use buffers::OtherDevice;
pub(crate) use buffers::{LoadedBuffers, kind_name, legacy_name};
pub(crate) use folder::{files_in, is_log};
pub(crate) use graph::warn_of;

use crate::error::{AnalysisError, InFile, Result};
use crate::hints;
use crate::note::Note;
use crate::options::{Subject, TextOptions};
use crate::question::Asker;

/// Enough of a file to tell what it is.
const START_BYTES: usize = 1 << 16;

/// What was read, and where its text first failed to decode.
type Decoded<T> = (T, Option<Undecodable>);

/// A file that has been read and recognised.
#[derive(Debug)]
pub struct Input {
    path: PathBuf,
    pub(crate) content: Content,
    /// When reading began, as a time limit counts from there.
    pub(crate) opened: Instant,
    pub(crate) undecodable: Option<Undecodable>,
}

#[derive(Debug)]
pub(crate) enum Content {
    Lifetimes(Lifetimes),
    /// One for each device.
    Recordings(Vec<Recording>),
    Graph(Graph),
    Somas(SomasDump),
    Model(Box<Model>),
    Plan(PlanFile),
    Log(Log),
}

/// What messages call the input at `path`.
pub(crate) fn input_name(path: &Path) -> String {
    if is_standard_stream(path) {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> AnalysisError {
    |source| AnalysisError::Unreadable {
        file: input_name(path),
        source,
    }
}

impl TextOptions {
    pub(crate) fn open(&self, path: &Path, asker: &Asker) -> Result<Input> {
        let input = Input::open(path, self.encoding())?;
        input.caveat().inspect(|note| asker.warn(note));
        asker.go_on().map(|()| input)
    }
}

impl Input {
    /// Reads a file, the folder of an Ascend profile, or standard input for `-`. Gzip is unpacked.
    ///
    /// # Errors
    /// If it cannot be read, is damaged, or is of no known kind.
    pub fn open(path: impl AsRef<Path>, encoding: Encoding) -> Result<Self> {
        let _span = tracing::debug_span!("read").entered();
        let path = path.as_ref();
        let opened = Instant::now();
        let (content, undecodable) = if path.is_dir() && !is_standard_stream(path) {
            read(&profile::find_in(path)?, encoding)
        } else {
            profile::point_to_neighbour(path)?;
            read(path, encoding)
        }?;
        Ok(Self {
            path: path.into(),
            content,
            undecodable,
            opened,
        })
    }

    /// Reads a file's bytes. `name` is for messages.
    ///
    /// # Errors
    /// As [`open`](Self::open).
    pub fn from_bytes(name: &str, bytes: &[u8], encoding: Encoding) -> Result<Self> {
        let opened = Instant::now();
        let bytes = formats::decompress(bytes).in_file(name)?;
        let (content, undecodable) = parse(&bytes, name, None, encoding)?;
        Ok(Self {
            path: name.into(),
            content,
            undecodable,
            opened,
        })
    }

    pub(crate) fn of_recording(name: &str, recording: Recording) -> Self {
        Self::of(name, Content::Recordings(vec![recording]))
    }

    /// A graph that is in memory already. `name` is for messages.
    pub fn of_graph(name: &str, graph: Graph) -> Self {
        Self::of(name, Content::Graph(graph))
    }

    fn of(name: &str, content: Content) -> Self {
        Self {
            path: name.into(),
            content,
            undecodable: None,
            opened: Instant::now(),
        }
    }

    /// What it is a job on, if it is one.
    pub(crate) fn subject(&self, device: Option<&str>) -> Subject {
        match &self.content {
            Content::Model(_) => Subject::Job(DeviceKind::Npu),
            Content::Recordings(devices) => {
                let chosen =
                    buffers::choose(devices, device).map(|index| devices[index].device_kind());
                Subject::Job(chosen.unwrap_or_default())
            }
            _ => Subject::Packing,
        }
    }

    /// What it is, such as "an ONNX model".
    fn kind(&self) -> &'static str {
        match &self.content {
            Content::Lifetimes(_) => "a lifetime CSV",
            Content::Recordings(devices) => {
                devices.first().map_or("a recording", buffers::kind_name)
            }
            Content::Graph(_) => "a graph",
            Content::Somas(_) => "a SOMAS dump",
            Content::Model(_) => "an ONNX model",
            Content::Plan(_) => "a plan",
            Content::Log(_) => "a log with an out-of-memory message, which `replay` explains",
        }
    }

    /// What messages call it.
    pub(crate) fn name(&self) -> String {
        input_name(&self.path)
    }

    /// Without the folder, as reports get passed around.
    pub(crate) fn title(&self) -> String {
        input_name(self.path.file_name().map_or(&self.path, Path::new))
    }

    /// What every answer about it must say.
    pub(crate) fn caveat(&self) -> Option<Note> {
        Some(damage(&input_name(&self.path), self.undecodable?))
    }

    pub(crate) fn has_lifetimes(&self) -> bool {
        matches!(self.content, Content::Lifetimes(_) | Content::Recordings(_))
    }

    pub(crate) fn has_several_devices(&self) -> bool {
        matches!(&self.content, Content::Recordings(devices) if devices.len() > 1)
    }

    pub(crate) fn wrong(&self, remedy: impl Into<Note>) -> AnalysisError {
        wrong_kind(&self.name(), self.kind(), remedy)
    }
}

fn wrong_kind(file: &str, kind: &str, remedy: impl Into<Note>) -> AnalysisError {
    let mut problem = remedy.into();
    problem.text = format!("it is {kind}; {}", problem.text);
    AnalysisError::option(file, problem)
}

/// Reads an input that can only be text, and hands it to `parse`.
///
/// # Errors
/// If it cannot be read, or `parse` fails.
pub fn read_text<T, E>(
    path: &Path,
    encoding: Encoding,
    asker: &Asker,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T>
where
    E: From<formats::Error> + Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let name = input_name(path);
    let bytes = if is_standard_stream(path) {
        formats::decompress(io::stdin().lock())
    } else {
        let file = File::open(path).map_err(unreadable(path))?;
        let length = file.metadata().map_err(unreadable(path))?.len();
        formats::check_size(length).and_then(|()| formats::decompress(BufReader::new(file)))
    };
    let (parsed, undecodable) =
        formats::parse_text(&bytes.in_file(&name)?, encoding, parse).in_file(&name)?;
    undecodable.inspect(|&it| asker.warn(&damage(&name, it)));
    Ok(parsed)
}

fn damage(file: &str, undecodable: Undecodable) -> Note {
    let text = format!("Some names in {file} are damaged, as {undecodable}.");
    Note::with(text, hints::settings_for(&undecodable))
}

fn read(path: &Path, encoding: Encoding) -> Result<Decoded<Content>> {
    let name = input_name(path);
    if is_standard_stream(path) {
        let bytes = formats::decompress(io::stdin().lock()).in_file(&name)?;
        return parse(&bytes, &name, None, encoding);
    }
    let file = File::open(path).map_err(unreadable(path))?;
    let metadata = file.metadata().map_err(unreadable(path))?;
    let mut file = BufReader::with_capacity(START_BYTES, file);
    let start = file.fill_buf().map_err(unreadable(path))?;
    formats::refuse_foreign_file(start).in_file(&name)?;
    // These two are not read whole, since most of their bytes can be skipped.
    if metadata.is_file() && Model::is_signature(start) {
        return Ok((
            Content::Model(Model::read(file).in_file(&name)?.into()),
            None,
        ));
    }
    if metadata.is_file() && profile::is_database(start) {
        return Ok((profile::read_database(path, &name)?, None));
    }
    formats::check_size(metadata.len()).in_file(&name)?;
    parse(
        &formats::decompress(file).in_file(&name)?,
        &name,
        Some(path),
        encoding,
    )
}

/// `None` if the bytes are of no binary format.
fn parse_binary(bytes: &[u8], name: &str) -> Result<Option<Content>> {
    formats::refuse_foreign_file(bytes).in_file(name)?;
    let content = if Model::is_signature(bytes) {
        Content::Model(Model::from_bytes(bytes).in_file(name)?.into())
    } else if bytes.starts_with(Recording::MAGIC) {
        Content::Recordings(vec![Recording::from_bytes(bytes).in_file(name)?])
    } else if formats::is_pickle(bytes) {
        Content::Recordings(formats::read_snapshot(bytes).in_file(name)?)
    } else if profile::is_database(bytes) {
        profile::read_database_bytes(bytes, name)?
    } else {
        return Ok(None);
    };
    Ok(Some(content))
}

/// `path` is given if the file may have neighbours.
fn parse(
    bytes: &[u8],
    name: &str,
    path: Option<&Path>,
    encoding: Encoding,
) -> Result<Decoded<Content>> {
    if let Some(content) = parse_binary(bytes, name)? {
        return Ok((content, None));
    }
    let mut is_text = false;
    let parsed = formats::parse_text(bytes, encoding, |text| {
        is_text = true;
        parse_any_text(text, path, encoding)
            .or_else(|error| formats::refuse_foreign_text(text).and(Err(error)))
    });
    // A log may look like anything, so it is what has a message and is nothing else.
    if parsed.is_err()
        && let Some(log) = Log::from_bytes(bytes, encoding)
    {
        return Ok((Content::Log(log), None));
    }
    match parsed.in_file(name) {
        Err(AnalysisError::Content { source, .. }) if !is_text => {
            let place = format!(
                "{name}: it is no ONNX model, lifetime CSV, graph, SOMAS dump or recording"
            );
            Err(AnalysisError::content(place, source))
        }
        parsed => parsed,
    }
}

fn parse_any_text(
    text: &str,
    path: Option<&Path>,
    encoding: Encoding,
) -> Result<Content, formats::Error> {
    Ok(match Format::detect(text) {
        Format::Graph => Content::Graph(formats::parse_graph(text)?),
        Format::Plan => Content::Plan(PlanFile::parse(text)?),
        Format::Somas => Content::Somas(SomasDump::parse(text)?),
        Format::ProfilerTrace => Content::Recordings(formats::parse_chrome_trace(text)?),
        Format::AscendProfile => Content::Recordings(profile::parse_table(text, path, encoding)?),
        _ => Content::Lifetimes(Lifetimes::parse(text)?),
    })
}
