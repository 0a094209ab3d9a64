//! The rows of a SOMAS dump, as written.

use std::collections::BTreeMap;

use kernel_graph::Lifelong;

use crate::Error;
use crate::error::quoted;

/// `%3P`, `%4T` or `%5CT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ref {
    Parameter(u64),
    Tensor(u64),
    Control(u64),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Row<'a> {
    /// A parameter's source; empty for a tensor.
    pub(super) name: &'a str,
    pub(super) aligned: u64,
    pub(super) original: u64,
    pub(super) offset: u64,
    pub(super) lifelong: Option<Lifelong>,
}

#[derive(Debug)]
pub(super) struct Node<'a> {
    pub(super) line: usize,
    pub(super) name: &'a str,
    pub(super) is_collective: bool,
    pub(super) inputs: Vec<Ref>,
    pub(super) outputs: Vec<Ref>,
    pub(super) workspaces: Vec<Ref>,
    pub(super) control_inputs: Vec<Ref>,
    pub(super) control_outputs: Vec<Ref>,
    pub(super) stream: u32,
}

#[derive(Debug, Default)]
pub(super) struct Syntax<'a> {
    pub(super) rows: BTreeMap<Ref, Row<'a>>,
    pub(super) nodes: Vec<Node<'a>>,
    pub(super) unions: Vec<Vec<Ref>>,
    pub(super) contiguous: Vec<Vec<Ref>>,
    pub(super) stream_groups: Vec<Vec<u32>>,
    pub(super) total: u64,
}

pub(super) fn fault(line: usize, problem: impl std::fmt::Display) -> Error {
    Error::at(
        format!("line {line}"),
        format!("{problem}; use an unchanged somas_tensor_offset dump"),
    )
}

impl<'a> Syntax<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Error> {
        let mut this = Self::default();
        let mut section = "";
        let mut total = None;
        for (line, content) in (1..).zip(text.lines().map(str::trim)) {
            if content.starts_with("All ") {
                section = content;
            } else if let Some(size) = content.strip_prefix("Total Memory Size after reused:") {
                total = Some(number(size.trim(), "", "").map_err(|problem| fault(line, problem))?);
            } else if !content.is_empty() && !content.starts_with("index:") {
                this.read(section, line, content)
                    .map_err(|problem| fault(line, problem))?;
            }
        }
        this.total = total.ok_or_else(|| {
            fault(
                text.lines().count(),
                "the dump ends before `Total Memory Size after reused`",
            )
        })?;
        Ok(this)
    }

    fn read(&mut self, section: &str, line: usize, content: &'a str) -> Result<(), String> {
        let cells: Vec<&str> = content.split('\t').map(str::trim).collect();
        let cell = |at: usize| {
            cells
                .get(at)
                .copied()
                .ok_or_else(|| format!("the row ends after {at} tab-separated cells"))
        };
        let field = |key: &str| {
            cells
                .iter()
                .find_map(|cell| cell.strip_prefix(key)?.strip_prefix('[')?.strip_suffix(']'))
        };
        let required =
            |key: &str| field(key).ok_or_else(|| format!("the node has no `{key}[...]`"));
        match section {
            "All Parameters:" => {
                let size = number(cell(1)?, "#", "S")?;
                self.declare(
                    cell(0)?,
                    Row {
                        name: cell(2).unwrap_or(""),
                        original: size,
                        ..Row::default()
                    },
                )?;
            }
            "All Tensors:" => {
                let lifelong = match cell(5)? {
                    "LifeLongNone" => None,
                    "LifeLongGraphAll" => Some(Lifelong::Always),
                    "LifeLongGraphStart" => Some(Lifelong::FromStart),
                    "LifeLongGraphEnd" => Some(Lifelong::ToEnd),
                    other => return Err(format!("{} is no lifelong kind", quoted(other))),
                };
                let aligned = number(cell(1)?, "#", "S")?;
                let original = number(cell(2)?, "#", "S")?;
                self.declare(
                    cell(0)?,
                    Row {
                        name: "",
                        aligned,
                        original,
                        offset: number(cell(3)?, "&", "")?,
                        lifelong,
                    },
                )?;
            }
            "All Nodes:" => self.nodes.push(Node {
                line,
                name: cell(1)?,
                is_collective: cell(2)? == "1",
                inputs: self.declared(required("inputs")?)?,
                outputs: self.declared(required("outputs")?)?,
                workspaces: self.declared(required("workspace")?)?,
                control_inputs: references(field("ctrl_inputs").unwrap_or(""))?,
                control_outputs: references(field("ctrl_outputs").unwrap_or(""))?,
                stream: number(required("streamID")?, "@", "")?,
            }),
            "All Union Tensors Info:" => self.unions.push(self.declared(bracketed(content)?)?),
            // The processed lists are the original ones less those that a union repeats.
            "All Original Contiguous Tensors Info:" => {
                self.contiguous.push(self.declared(bracketed(content)?)?)
            }
            "All Stream Groups:" => {
                self.stream_groups.push(
                    content
                        .split_whitespace()
                        .map(|stream| number(stream, "stm", ""))
                        .collect::<Result<_, _>>()?,
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn declare(&mut self, name: &str, row: Row<'a>) -> Result<(), String> {
        self.rows
            .insert(reference(name)?, row)
            .map_or(Ok(()), |_| Err(format!("{} is listed twice", quoted(name))))
    }

    fn declared(&self, list: &str) -> Result<Vec<Ref>, String> {
        let known = |name| match reference(name)? {
            id @ (Ref::Parameter(_) | Ref::Tensor(_)) if self.rows.contains_key(&id) => Ok(id),
            _ => Err(format!(
                "{} is not among the tensors and parameters",
                quoted(name)
            )),
        };
        words(list).map(known).collect()
    }
}

fn number<T: std::str::FromStr>(text: &str, prefix: &str, suffix: &str) -> Result<T, String> {
    let digits = text
        .strip_prefix(prefix)
        .and_then(|rest| rest.strip_suffix(suffix));
    digits
        .and_then(|digits| digits.parse().ok())
        .ok_or_else(|| format!("{} should look like `{prefix}512{suffix}`", quoted(text)))
}

fn reference(text: &str) -> Result<Ref, String> {
    let control = number(text, "%", "CT").map(Ref::Control);
    control
        .or_else(|_| number(text, "%", "P").map(Ref::Parameter))
        .or_else(|_| number(text, "%", "T").map(Ref::Tensor))
}

fn words(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|word| !word.is_empty())
}

fn references(list: &str) -> Result<Vec<Ref>, String> {
    words(list).map(reference).collect()
}

fn bracketed(content: &str) -> Result<&str, String> {
    let inside = content
        .split_once('[')
        .and_then(|(_, rest)| rest.strip_suffix(']'));
    inside.ok_or_else(|| format!("{} has no list in brackets", quoted(content)))
}
