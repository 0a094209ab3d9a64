//! What can be wrong with a graph.

/// Why a graph was refused. Every variant names the culprit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum GraphError {
    /// Two tensors, or two kernels, have one name.
    #[error("two {kind}s are named `{name}`; give each a name of its own")]
    #[non_exhaustive]
    RepeatedName { kind: &'static str, name: String },
    /// A reference leads nowhere.
    #[error(
        "{user} refers to the {kind} `{name}`, which is not declared; declare it or correct the name"
    )]
    #[non_exhaustive]
    UnknownName {
        user: String,
        kind: &'static str,
        name: String,
    },
    /// A shape's size does not fit in 64 bits.
    #[error("tensor `{tensor}` has 2^64 bytes or more; check its shape")]
    #[non_exhaustive]
    TooLarge { tensor: String },
    /// A tensor is an output twice.
    #[error(
        "tensor `{tensor}` is produced by both `{first}` and `{second}`; to update it in place, give the \
         second an output of its own that `overwrites` it"
    )]
    #[non_exhaustive]
    TwoProducers {
        tensor: String,
        first: String,
        second: String,
    },
    /// A tensor that needs a producer has none.
    #[error(
        "no kernel produces tensor `{tensor}`; list it in a kernel's outputs, or give it the role `input`, \
         `weight` or `external`"
    )]
    #[non_exhaustive]
    NoProducer { tensor: String },
    /// A kernel reads a tensor that its own stream has not produced yet.
    #[error(
        "kernel `{reader}` reads `{tensor}` before `{writer}` writes it on the same stream; put the writer first"
    )]
    #[non_exhaustive]
    ReadBeforeWrite {
        tensor: String,
        reader: String,
        writer: String,
    },
    /// Kernels wait for one another.
    #[error(
        "kernels wait for each other in a cycle: {}; remove one of these dependencies",
        cycle_text(kernels)
    )]
    #[non_exhaustive]
    Cycle { kernels: Vec<String> },
    /// An alias reaches past the tensor that it lies in.
    #[error(
        "tensor `{tensor}` ({bytes} bytes at offset {offset}) reaches past the {base_bytes} bytes of `{base}`; \
         shrink it or lower the offset"
    )]
    #[non_exhaustive]
    PastBase {
        tensor: String,
        bytes: u64,
        offset: u64,
        base: String,
        base_bytes: u64,
    },
    /// A tensor's role, aliases and kernels contradict each other.
    #[error("tensor `{tensor}` {problem}")]
    #[non_exhaustive]
    Inconsistent { tensor: String, problem: String },
    /// A kernel's time is negative, huge or not a number.
    #[error("kernel `{kernel}` takes {seconds} seconds; give a time from 0 to 1e18, or none")]
    #[non_exhaustive]
    Seconds { kernel: String, seconds: String },
    /// A schedule leaves a kernel out.
    #[error("the schedule never runs kernel `{kernel}`; list every kernel at least once")]
    #[non_exhaustive]
    NotScheduled { kernel: String },
    /// A schedule runs a kernel before one that it waits for.
    #[error("the schedule runs `{kernel}` before `{awaited}`, which it waits for; put that first")]
    #[non_exhaustive]
    ScheduledEarly { kernel: String, awaited: String },
}

fn cycle_text(kernels: &[String]) -> String {
    const SHOWN: usize = 8;
    let mut names: Vec<String> = kernels
        .iter()
        .take(SHOWN)
        .map(|name| format!("`{name}`"))
        .collect();
    if kernels.len() > SHOWN {
        names.push(format!("{} more", kernels.len() - SHOWN));
    }
    names.extend(names.first().cloned());
    names.join(" waits for ")
}
