//! The builder of a page.

use std::io::{self, Write};
use std::ops::RangeInclusive;

use kernel_graph::Graph;
use mem_reuse::{Buffer, Plan};

use crate::content::{Content, Curve, Table, Verdict};
use crate::parts::{Failure, Holding, Owner};

/// One page, ready to be written.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report {
    content: Content,
    has_every_offset: bool,
}

impl Report {
    /// Buffers at their offsets: a plan of plain lifetimes.
    pub fn of_buffers(title: impl Into<String>, buffers: &[Buffer], offsets: &[u64]) -> Self {
        Self::of_replay(
            title,
            buffers,
            &Vec::from_iter(offsets.iter().copied().map(Some)),
        )
    }

    /// Where a pool put a trace's allocations. One that got no address counts as live, and is not drawn.
    pub fn of_replay(
        title: impl Into<String>,
        buffers: &[Buffer],
        offsets: &[Option<u64>],
    ) -> Self {
        Self {
            content: Content::of_buffers(title, buffers, offsets.iter().copied()),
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

    /// Gives the verdict. `None` is unknown, and `unsettled` then says what would settle it.
    pub fn verdict(mut self, fits: Option<bool>, text: String, unsettled: Vec<String>) -> Self {
        self.content.verdict = Some(Verdict {
            fits,
            text,
            unsettled,
        });
        self
    }

    /// Adds a request that failed at `time`. The first one comes before the verdict, and the page opens at it.
    pub fn failure(mut self, time: i64, failure: Failure) -> Self {
        let time = self.content.time(time);
        self.content.failures.push((time, failure));
        self
    }

    /// Lists the weights in this order, each with its size and a remark.
    pub fn weights(mut self, weights: impl IntoIterator<Item = (String, u64, String)>) -> Self {
        self.content.weight_list.extend(weights);
        self
    }

    /// Ends the page with the answer as text.
    pub fn text(mut self, text: String) -> Self {
        self.content.text = text;
        self
    }

    /// Adds a labelled line under the verdict, such as the dimensions.
    pub fn setting(mut self, label: impl Into<String>, value: impl Into<String>) -> Self {
        self.content.settings.push((label.into(), value.into()));
        self
    }

    /// Draws what an allocator held, given from each time on, up to `end`.
    pub fn reserved(
        mut self,
        label: impl Into<String>,
        changes: &[(i64, u64)],
        end: Option<i64>,
    ) -> Self {
        let (times, bytes) = changes
            .iter()
            .take_while(|&&(time, _)| end.is_none_or(|end| time < end))
            .map(|&(time, bytes)| (self.content.time(time), bytes))
            .unzip();
        self.content.reserved.push(Curve {
            label: label.into(),
            times,
            bytes,
            end: end.map(|end| self.content.time(end)),
        });
        self
    }

    /// Says who made the buffers, and what each was to its job.
    pub fn owners(
        mut self,
        owners: impl IntoIterator<Item = Owner>,
        of_buffers: impl IntoIterator<Item = Holding>,
    ) -> Self {
        self.content
            .set_owners(Vec::from_iter(owners), &Vec::from_iter(of_buffers));
        self
    }

    /// Adds a table. Its first column is text, and the others are figures.
    pub fn table<const COLUMNS: usize>(
        mut self,
        title: impl Into<String>,
        headings: [&str; COLUMNS],
        rows: impl IntoIterator<Item = [String; COLUMNS]>,
    ) -> Self {
        self.content.tables.push(Table {
            title: title.into(),
            headings: headings.map(String::from).into(),
            rows: rows.into_iter().map(Vec::from).collect(),
        });
        self
    }

    /// Adds a point to the picture of extra time against budget, weights included. The least extra time within
    /// `budget_bytes` lies in `extra_percent`, which runs from a lower bound to the best schedule found.
    pub fn trade_off(mut self, budget_bytes: u64, extra_percent: RangeInclusive<f64>) -> Self {
        let (bound, found) = extra_percent.into_inner();
        self.content.trade_off.push((budget_bytes, found, bound));
        self
    }

    /// Adds a figure to those at the top. With none, the page shows those of its picture.
    pub fn fact(mut self, label: impl Into<String>, value: impl Into<String>) -> Self {
        self.content.facts.push((label.into(), value.into()));
        self
    }

    /// Adds a caveat.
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
