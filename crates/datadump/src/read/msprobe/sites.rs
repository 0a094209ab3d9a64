//! Where in the model a kernel was called, from the files beside `dump.json`.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use hashbrown::HashMap;
use jiter::{Jiter, JsonValue};
use serde::Serialize;
use user_files::{Encoding, Text};

use super::json::{for_each_member, malformed};
use crate::names::{PARENT_FILE, STACK_FILE};
use crate::read::source::read_text_bytes;
use crate::{DumpError, Result};

/// Packages whose frames only pass a call on.
const FRAMEWORKS: [&str; 4] = ["torch", "torch_npu", "mindspore", "msprobe"];
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages", "dist-packages"];

/// One line of a Python stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Frame {
    /// The source file.
    pub file: String,
    /// The line in it.
    pub line: u64,
    /// The function.
    pub function: String,
    /// The text of the line.
    pub code: String,
}

impl Frame {
    /// Reads `File train.py, line 31, in forward, \n return x`.
    fn parse(text: &str) -> Option<Self> {
        let (place, code) = text.split_once('\n').unwrap_or((text, ""));
        let (file, rest) = place.strip_prefix("File ")?.rsplit_once(", line ")?;
        let (line, function) = rest.split_once(", in ")?;
        Some(Self {
            file: file.into(),
            line: line.parse().ok()?,
            function: function.trim_end_matches([',', ' ']).into(),
            code: code.trim().into(),
        })
    }

    /// The installed package that the file belongs to.
    fn package(&self) -> Option<&str> {
        let folders = self.file.split(['/', '\\']);
        folders
            .skip_while(|name| !PACKAGE_FOLDERS.contains(name))
            .nth(1)
    }

    fn is_framework(&self) -> bool {
        match self.package() {
            Some(package) => FRAMEWORKS.contains(&package),
            // msprobe and PyTorch also run from their source trees.
            None => [
                "/msprobe/core/",
                "/msprobe/pytorch/",
                "/msprobe/mindspore/",
                "/torch/nn/",
                "/lib/python3",
                "<frozen ",
            ]
            .iter()
            .any(|part| self.file.contains(part)),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}, in {}", self.file, self.line, self.function)?;
        if !self.code.is_empty() {
            write!(f, ": {}", self.code)?;
        }
        Ok(())
    }
}

/// Where in the model a kernel was called. A backward kernel has the lines of its forward call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Site {
    /// The module that the kernel ran in, or that it is, as msprobe names it.
    pub module: Option<String>,
    /// The calls that led to it, innermost first, without the framework's own.
    pub stack: Arc<[Frame]>,
}

impl Site {
    /// The innermost line outside installed packages, or failing that the innermost.
    pub fn source(&self) -> Option<&Frame> {
        let own = self.stack.iter().find(|frame| frame.package().is_none());
        own.or(self.stack.first())
    }
}

/// The sites of one `dump.json`.
#[derive(Default)]
pub(crate) struct Sites {
    stacks: HashMap<String, Arc<[Frame]>>,
    parents: HashMap<String, String>,
}

impl Sites {
    /// Reads what it can of the two files beside `dump`. They only add to an answer, so errors go to `problems`.
    pub(crate) fn beside(dump: &Path, encoding: Encoding, problems: &mut Vec<DumpError>) -> Self {
        let mut sites = Self::default();
        let path = dump.with_file_name(STACK_FILE);
        let stacks = read_members(&path, encoding, |key, value| sites.add_stack(key, value));
        let path = dump.with_file_name(PARENT_FILE);
        let parents = read_members(&path, encoding, |key, value| sites.add_parent(key, value));
        problems.extend(stacks.and(parents).err());
        sites
    }

    /// An entry is `number: [kernels, lines]`, or in older releases `kernel: lines`.
    fn add_stack(&mut self, key: String, value: &JsonValue<'_>) {
        let frames = |lines: &[JsonValue<'_>]| -> Arc<[Frame]> {
            let frames = texts(lines).filter_map(Frame::parse);
            frames.filter(|frame| !frame.is_framework()).collect()
        };
        let JsonValue::Array(items) = value else {
            return;
        };
        if let [JsonValue::Array(kernels), JsonValue::Array(lines)] = &items[..] {
            let stack = frames(lines);
            self.stacks
                .extend(texts(kernels).map(|kernel| (kernel.to_owned(), stack.clone())));
        } else {
            self.stacks.insert(key, frames(items));
        }
    }

    /// Under Megatron the value is `[parent, micro step]`.
    fn add_parent(&mut self, key: String, value: &JsonValue<'_>) {
        let items = match value {
            JsonValue::Array(items) => &items[..],
            other => std::slice::from_ref(other),
        };
        if let Some(parent) = texts(items).next() {
            self.parents.insert(key, parent.into());
        }
    }

    pub(crate) fn of(&self, kernel: &str) -> Site {
        let mut parts: Vec<_> = kernel.split('.').collect();
        let is_direction = |part: &&str| matches!(*part, "backward" | "parameters_grad");
        if let Some(direction) = parts.iter().rposition(is_direction) {
            parts[direction] = "forward";
        }
        let forward = parts.join(".");
        let module = if matches!(parts[0], "Module" | "Cell") {
            Some(kernel.to_owned())
        } else {
            let parent = self.parents.get(kernel).or(self.parents.get(&forward));
            parent.cloned()
        };
        let stack = self.stacks.get(&forward).or(self.stacks.get(kernel));
        Site {
            module,
            stack: stack.cloned().unwrap_or_default(),
        }
    }
}

fn texts<'v>(items: &'v [JsonValue<'_>]) -> impl Iterator<Item = &'v str> {
    items.iter().filter_map(|item| match item {
        JsonValue::Str(text) => Some(&**text),
        _ => None,
    })
}

fn read_members(
    path: &Path,
    encoding: Encoding,
    mut take: impl FnMut(String, &JsonValue<'_>),
) -> Result<()> {
    let bytes = read_text_bytes(path)?;
    let text = Text::decode(&bytes, encoding);
    let bytes = text.as_str().as_bytes();
    for_each_member(&mut Jiter::new(bytes), |key, json| {
        take(key, &json.next_value()?);
        Ok(())
    })
    .map_err(|error| malformed(path, bytes, error))
}
