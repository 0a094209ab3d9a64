//! The builder of a page.

use std::io::{self, Write};

use kernel_graph::Graph;
use mem_reuse::{Buffer, Plan};

use crate::content::Content;

/// One page, ready to be written.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report {
    content: Content,
    has_every_offset: bool,
}

impl Report {
    /// Buffers at their offsets: a plan of plain lifetimes, or where a pool put a trace's allocations.
    pub fn of_buffers(title: impl Into<String>, buffers: &[Buffer], offsets: &[u64]) -> Self {
        Self {
            content: Content::of_buffers(title, buffers, offsets),
            has_every_offset: buffers.len() == offsets.len(),
        }
    }

    /// The plan of a graph, with its kernels, operator types and modules.
    pub fn of_plan(title: impl Into<String>, graph: &Graph, plan: &Plan) -> Self {
        Self {
            content: Content::of_plan(title, graph, plan),
            has_every_offset: true,
        }
    }

    /// Draws a line at the least possible peak.
    pub fn lower_bound(mut self, bytes: u64) -> Self {
        self.content.lower_bound = Some(bytes);
        self
    }

    /// Draws a line at the capacity, less a plan's weights.
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.content.capacity = Some(bytes);
        self
    }

    /// Adds a figure to those at the top.
    pub fn fact(mut self, label: impl Into<String>, value: impl Into<String>) -> Self {
        self.content.facts.push((label.into(), value.into()));
        self
    }

    /// Adds a sentence under the title.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.content.notes.push(text.into());
        self
    }

    /// Writes the page.
    ///
    /// # Errors
    /// If `out` fails, or there was not one offset for each buffer.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        if !self.has_every_offset {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "give one offset for each buffer",
            ));
        }
        crate::page::write(out, &self.content)
    }
}
