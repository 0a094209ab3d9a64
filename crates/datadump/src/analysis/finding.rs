//! What a scan finds.

use serde::Serialize;

use super::{BadValues, Place};
use crate::read::{DumpedLaunch, OverflowRecord};
use crate::{Statistics, TensorDesc};

/// How a bad value came to be in a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Provenance {
    /// The kernel made it: its inputs are clean, or hold only deliberate values.
    #[display("this kernel made it: its inputs have no such value")]
    Kernel,
    /// The kernel made some: it took in deliberate values, and gave more.
    #[display("this kernel made some: the deliberate values in its inputs are too few")]
    #[serde(rename = "kernel")]
    KernelBesideMask,
    /// It is first seen in an output, and the dump lacks some or all of that kernel's inputs.
    #[display(
        "this kernel made it, unless it came in an input that the dump lacks or the kernel wrote over"
    )]
    KernelOrItsInputs,
    /// It is first seen in an input. It came in a graph input or a weight, or from a kernel that was not dumped.
    #[display(
        "it arrives in a graph input or a weight, or from a kernel or step that was not dumped"
    )]
    GraphInput,
    /// It is in an input, and for want of an order another candidate may have made it.
    #[display("this kernel received it")]
    Input,
}

/// What became of a bad value in the rest of its step, on its rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It reached the step's last kernel, its loss, or the gradient of a parameter.
    Lasted,
    /// This kernel took it in and gave ordinary values, and no later one received it.
    DiedOut(DumpedLaunch),
    /// It is last seen in this kernel, and the dump does not show what read it.
    LastSeen(DumpedLaunch),
}

/// A −infinity or −65504 in a dump of msprobe that did no harm, and is taken for a mask.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mask {
    /// Where it first appears.
    pub place: Place,
    /// The kernel in which it died out, if the dump shows one.
    pub died_out_in: Option<DumpedLaunch>,
}

/// A bad tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// The tensor.
    pub place: Place,
    /// Its type and shapes.
    pub desc: TensorDesc,
    /// Where its bad values come from.
    pub origin: Provenance,
    /// Their kinds.
    pub kinds: BadValues,
    /// Its figures, if the dump has its values.
    pub statistics: Option<Statistics>,
    /// The host coordinates and the value of the first such element, if the dump has its values.
    pub element: Option<(Vec<u64>, f64)>,
    /// Whether the dump has only the device's flag for the kernel, which does not tell NaN from an overflow.
    pub is_flag: bool,
}

/// An overflow that the device reported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// The step, if the folders give it.
    pub step: Option<u64>,
    /// The kernel with the record's ids, if it was dumped.
    pub kernel: Option<DumpedLaunch>,
    /// The report.
    pub record: OverflowRecord,
}
