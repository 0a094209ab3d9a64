//! Checks offsets against buffers by one sweep over time. It shares no logic with the packer.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::Buffer;

/// Two buffers that hold the same bytes at the same time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Clash {
    /// Their indices, the one that was there first in front.
    pub buffers: [usize; 2],
    /// Their names.
    pub names: [String; 2],
    /// The first instant at which both hold these bytes.
    pub time: i64,
    /// The addresses that both hold.
    pub byte_range: Range<u64>,
}

/// What is wrong with a set of offsets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum Violation {
    /// Two buffers overlap.
    #[error(
        "buffers `{}` and `{}` both hold bytes {}..{} at time {}; move one of them",
        .0.names[0], .0.names[1], .0.byte_range.start, .0.byte_range.end, .0.time
    )]
    Clash(Clash),
    /// An offset is not a multiple of its buffer's alignment.
    #[error(
        "buffer `{name}` lies at {offset}, which is not a multiple of its alignment {alignment}; move it"
    )]
    #[non_exhaustive]
    Misaligned {
        index: usize,
        name: String,
        offset: u64,
        alignment: u64,
    },
    /// A fixed buffer lies elsewhere.
    #[error("buffer `{name}` lies at {offset} but is fixed at {fixed}; move it back")]
    #[non_exhaustive]
    Moved {
        index: usize,
        name: String,
        offset: u64,
        fixed: u64,
    },
    /// A buffer makes no sense, or ends past 2^64.
    #[error("buffer `{name}` {problem}")]
    #[non_exhaustive]
    Malformed {
        index: usize,
        name: String,
        problem: String,
    },
    /// There are more or fewer offsets than buffers.
    #[error("there are {offsets} offsets for {buffers} buffers; give one for each")]
    #[non_exhaustive]
    Count { buffers: usize, offsets: usize },
}

impl Violation {
    /// The indices of the buffers at fault.
    pub fn buffers(&self) -> &[usize] {
        match self {
            Violation::Clash(clash) => &clash.buffers,
            Violation::Misaligned { index, .. }
            | Violation::Moved { index, .. }
            | Violation::Malformed { index, .. } => std::slice::from_ref(index),
            Violation::Count { .. } => &[],
        }
    }
}

struct Tenancy {
    time: Range<i64>,
    bytes: Range<u64>,
    buffer: usize,
}

/// Checks anyone's plan in O(n log n), and returns its peak.
///
/// # Errors
/// The first buffer that breaks a constraint of its own, or else the earliest clash.
pub fn verify(buffers: &[Buffer], offsets: &[u64]) -> Result<u64, Violation> {
    let _span = tracing::debug_span!("verify").entered();
    if buffers.len() != offsets.len() {
        return Err(Violation::Count {
            buffers: buffers.len(),
            offsets: offsets.len(),
        });
    }
    let mut tenancies = Vec::with_capacity(buffers.len());
    let mut peak = 0;
    for (index, (buffer, &offset)) in buffers.iter().zip(offsets).enumerate() {
        let end = check_alone(index, buffer, offset)?;
        for (time, held) in buffer.holdings() {
            tenancies.push(Tenancy {
                time,
                bytes: offset + held.start..offset + held.end,
                buffer: index,
            });
            peak = peak.max(end);
        }
    }
    tenancies.sort_unstable_by_key(|tenancy| (tenancy.time.start, tenancy.buffer));

    // The latest tenant of each address, by its start. Those that have left are dropped when met.
    let mut tenants: BTreeMap<u64, &Tenancy> = BTreeMap::new();
    for new in &tenancies {
        while let Some((&start, &old)) = tenants.range(..new.bytes.end).next_back()
            && old.bytes.end > new.bytes.start
        {
            if old.time.end > new.time.start {
                let pair = [old.buffer, new.buffer];
                return Err(Violation::Clash(Clash {
                    buffers: pair,
                    names: pair.map(|index| buffers[index].name().to_owned()),
                    time: new.time.start,
                    byte_range: start.max(new.bytes.start)..old.bytes.end.min(new.bytes.end),
                }));
            }
            tenants.remove(&start);
        }
        tenants.insert(new.bytes.start, new);
    }
    Ok(peak)
}

/// Returns the buffer's end.
fn check_alone(index: usize, buffer: &Buffer, offset: u64) -> Result<u64, Violation> {
    let name = || buffer.name().to_owned();
    let malformed = |problem| Violation::Malformed {
        index,
        name: name(),
        problem,
    };
    if let Some(problem) = buffer.fault() {
        return Err(malformed(problem));
    }
    if !offset.is_multiple_of(buffer.alignment()) {
        return Err(Violation::Misaligned {
            index,
            name: name(),
            offset,
            alignment: buffer.alignment(),
        });
    }
    if let Some(fixed) = buffer.fixed_offset().filter(|&fixed| fixed != offset) {
        return Err(Violation::Moved {
            index,
            name: name(),
            offset,
            fixed,
        });
    }
    offset
        .checked_add(buffer.size())
        .ok_or_else(|| malformed(format!("at {offset} ends past 2^64; move it down")))
}
