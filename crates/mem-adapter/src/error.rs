//! Errors, and the diagnosis of running out of memory.

use std::collections::BTreeMap;
use std::fmt;

use bytesize::ByteSize;
use device_abstraction::{DeviceAddress, DeviceError, MemoryInfo};

const OWNERS_SHOWN: usize = 5;

/// The result of a call to an arena or a pool.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to an arena or a pool failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no room. The allocator is still usable.
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),
    /// The device has too little free memory to set the allocator up.
    #[error(
        "more than {} must be free on the device, but {} of {} is; set a lower limit, or stop other processes",
        ByteSize(*needed), ByteSize(device.free), ByteSize(device.total)
    )]
    DeviceTooFull {
        /// The bytes that the settings ask for.
        needed: u64,
        /// What the driver reports.
        device: MemoryInfo,
    },
    /// The block was freed, or its arena was reset or released.
    #[error("the block at {0} is stale: it was already freed, or its arena was reset or released")]
    Stale(DeviceAddress),
    /// The block was made by another arena or pool.
    #[error("the block at {0} belongs to another allocator; return it to the one that made it")]
    Foreign(DeviceAddress),
    /// The arena has been released.
    #[error("the arena has been released; call `initialize` first")]
    Released,
    /// The device cannot map pages of the size that was set.
    #[error("cannot map pages of {asked} bytes; choose a multiple of {smallest}")]
    PageSize {
        /// The size that was set.
        asked: u64,
        /// The device's smallest page.
        smallest: u64,
    },
    /// The pool has no room for another stream.
    #[error(
        "a pool serves at most {most} streams at once, and each of them has blocks that are live or still in use; free those, or reuse a stream"
    )]
    TooManyStreams {
        /// How many it serves.
        most: usize,
    },
    /// Only the newest dynamic block can grow.
    #[error(
        "the block at {0} is not the newest dynamic one, so it cannot grow; allocate the largest first"
    )]
    CannotGrow(DeviceAddress),
    /// The arena only counts bytes.
    #[error("a dry run has no memory to read or write")]
    DryRun,
    /// An arena's limit is too small for one block.
    #[error("a limit of {bytes} bytes holds no block; the least is 1024")]
    LimitTooSmall {
        /// The limit.
        bytes: u64,
    },
    /// The arena cannot be released yet.
    #[error("a pool still lives in the arena; drop it before the release")]
    HasPools,
    /// A device call failed.
    #[error(transparent)]
    Device(Box<DeviceError>),
}

impl Error {
    /// The diagnosis, if this is a failure to find room.
    pub fn out_of_memory(&self) -> Option<&OutOfMemory> {
        if let Self::OutOfMemory(diagnosis) = self {
            Some(diagnosis)
        } else {
            None
        }
    }
}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Self {
        Self::Device(Box::new(error))
    }
}

/// What stands in the way of an allocation. Each has its own remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Live blocks and the request together are more than the limit.
    LiveData,
    /// Enough bytes are free, but they lie in pieces between live blocks.
    Holes,
    /// Freed blocks are still in use on the device, and the request asked not to wait.
    PendingFrees,
    /// The memory is held outside this allocator, usually by other processes.
    OtherProcesses,
    /// The arena's dynamic end is kept at its high-water mark, for a graph that ran earlier.
    DynamicMark,
    /// Pools in the arena, other than the one asked, hold the room, whether or not they use it.
    OtherPools,
    /// The request is within the limit that was set, but not within the whole pages that it was rounded down to.
    PageRounding,
}

/// The live blocks that share a tag.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TagTotal {
    /// The tag; empty for blocks without one.
    pub tag: String,
    /// The bytes that they occupy.
    pub bytes: u64,
    /// How many they are.
    pub blocks: u64,
}

/// Why there was no room, with the numbers. All sizes are bytes, rounded as blocks are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// What stands in the way.
    pub cause: Cause,
    /// The size of the request.
    pub requested: u64,
    /// The most that the allocator may hold. For a pool in an arena, that leaves out the arena's other blocks.
    pub limit: u64,
    /// The size of the pages that the pool maps, if it does.
    pub page_size: Option<u64>,
    /// What live blocks occupy.
    pub live: u64,
    /// What has been freed but may still be in use on the device.
    pub pending: u64,
    /// The largest free piece of what the allocator holds.
    pub largest_hole: u64,
    /// The driver's account of the device, if it gave one.
    pub device: Option<MemoryInfo>,
    /// What is held on the device outside this allocator.
    pub held_by_others: u64,
    /// The few largest owners of live blocks, largest first.
    pub largest_owners: Vec<TagTotal>,
}

/// How much an allocator could hold, were each obstacle gone in turn.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub(crate) now: u64,
    pub(crate) without_mark: u64,
    pub(crate) without_pools: u64,
    pub(crate) without_others: u64,
}

impl Room {
    /// Why `needed` bytes in all cannot be held.
    pub(crate) fn cause(self, needed: u64) -> Cause {
        match needed {
            _ if needed <= self.now => Cause::Holes,
            _ if needed <= self.without_mark => Cause::DynamicMark,
            _ if needed <= self.without_pools => Cause::OtherPools,
            _ if needed <= self.without_others => Cause::OtherProcesses,
            _ => Cause::LiveData,
        }
    }
}

pub(crate) fn largest_owners<'a>(blocks: impl Iterator<Item = (&'a str, u64)>) -> Vec<TagTotal> {
    let mut totals = BTreeMap::<&str, (u64, u64)>::new();
    for (tag, bytes) in blocks {
        let total = totals.entry(tag).or_default();
        *total = (total.0 + bytes, total.1 + 1);
    }
    let mut totals: Vec<_> = totals.into_iter().collect();
    totals.sort_by_key(|(_, (bytes, _))| std::cmp::Reverse(*bytes));
    totals.truncate(OWNERS_SHOWN);
    totals
        .into_iter()
        .map(|(tag, (bytes, blocks))| TagTotal {
            tag: tag.into(),
            bytes,
            blocks,
        })
        .collect()
}

impl From<OutOfMemory> for Error {
    fn from(diagnosis: OutOfMemory) -> Self {
        tracing::debug!(%diagnosis);
        Self::OutOfMemory(Box::new(diagnosis))
    }
}

impl std::error::Error for OutOfMemory {}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.cause {
            Cause::LiveData => {
                "live data leaves no room; free tensors, shrink the batch or raise the limit"
            }
            Cause::Holes => {
                "the free memory lies in holes between live blocks; hold less, guide the pool by a recording, or make long-lived blocks persistent"
            }
            Cause::PendingFrees => {
                "freed blocks are still in use on the device; retry, or let the request wait"
            }
            Cause::OtherProcesses => {
                "other processes or allocators hold the memory; stop them or use another device"
            }
            Cause::DynamicMark => {
                "the arena keeps room for an earlier graph; reset it in recycle mode"
            }
            Cause::OtherPools => {
                "other pools in the arena hold the room; trim or drop them, or share one pool"
            }
            Cause::PageRounding => {
                let page = self.page_size.unwrap_or(1).max(1);
                let enough = self
                    .live
                    .saturating_add(self.requested)
                    .div_ceil(page)
                    .saturating_mul(page);
                &format!(
                    "the limit is rounded down to whole pages of {}; raise it to at least {enough} bytes, \
                     or do without virtual memory",
                    ByteSize(page)
                )
            }
        };
        let [requested, limit, live, pending, hole] = [
            self.requested,
            self.limit,
            self.live,
            self.pending,
            self.largest_hole,
        ]
        .map(ByteSize);
        write!(
            f,
            "out of memory for {requested} ({} bytes): {why}",
            self.requested
        )?;
        write!(
            f,
            "\n  limit {limit}, live {live}, pending {pending}, largest hole {hole}"
        )?;
        if let Some(device) = self.device {
            let [total, free, others] =
                [device.total, device.free, self.held_by_others].map(ByteSize);
            write!(
                f,
                "\n  device {total}, free {free}, held by others {others}"
            )?;
        }
        self.largest_owners.iter().try_for_each(|owner| {
            let tag = if owner.tag.is_empty() {
                "(no tag)"
            } else {
                &owner.tag
            };
            let plural = if owner.blocks == 1 { "" } else { "s" };
            write!(
                f,
                "\n  {} in {} block{plural}: {tag}",
                ByteSize(owner.bytes),
                owner.blocks
            )
        })
    }
}
