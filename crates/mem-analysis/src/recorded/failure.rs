//! Why the recorded job ran out of memory.

use std::sync::Arc;

use mem_adapter::Pool;
use mem_trace::{Recording, Room};
use serde::Serialize;

use super::{Owner, owners};
use crate::units::{count, rough_size};

/// How many of the unused pieces an answer lists.
const PIECES_LISTED: usize = 32;
/// PyTorch asks the driver for up to this much more than a request.
const SEGMENT_SLACK: u64 = 20 << 20;
/// A driver and its libraries take up to this part of a card, even if the job is alone on it.
const DRIVER_SHARE: u64 = 16;
/// Our pool holds whole pages of this size.
const PAGE: u64 = 2 << 20;
/// No device has this much.
const BEYOND_ANY_DEVICE: u64 = 1 << 44;

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The live blocks and the request are more than there was.
    LiveData,
    /// Enough was unused, but in pieces, kept for other requests, or lost to rounding.
    Fragmentation,
    /// The device is large enough, and something outside this allocator held it.
    OtherProcess,
    /// The device had room, so a limit was set on the process.
    Limit,
    /// It depends on the size of the device, which the file does not give.
    Undetermined,
}

/// A request that the recorded job was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RecordedFailure {
    /// Its size.
    pub requested_bytes: u64,
    /// The line or operator that made it.
    pub requested_by: Arc<str>,
    /// Its stack, innermost first.
    pub stack: Vec<Arc<str>>,
    /// When, in events from the start.
    pub time: i64,
    /// How many requests were refused in all. This is the last.
    pub refusals: usize,
    /// How many allocations succeeded after it.
    pub allocations_after: usize,
    /// What was live.
    pub live_bytes: u64,
    /// The part of that which was already freed, and waited for another stream.
    pub waiting_bytes: u64,
    /// What the allocator held.
    pub reserved_bytes: Option<u64>,
    /// What the driver had left.
    pub device_free_bytes: Option<u64>,
    /// How many pieces the unused part of the reserved memory lay in.
    pub unused_piece_count: Option<usize>,
    /// The largest of them.
    pub unused_pieces: Vec<u64>,
    /// Why it was refused.
    pub cause: Cause,
    /// That in words, with figures.
    pub cause_text: String,
    /// Who held the live bytes.
    pub owners: Vec<Owner>,
    #[serde(skip)]
    pub(crate) known_room: Option<Room>,
}

/// The figures that decide the cause.
struct Figures {
    requested: u64,
    live: u64,
    reserved: Option<u64>,
    largest_piece: u64,
    device_free: Option<u64>,
    /// The size of the device, and whether it is only the capacity that was asked about.
    device: Option<(u64, bool)>,
}

impl RecordedFailure {
    pub(super) fn of(recording: &Recording, capacity: Option<u64>) -> Option<Self> {
        let refusal = recording.refusals().last()?;
        let origin = &recording.origins()[refusal.origin];
        let pieces = recording.unused_pieces(refusal.time);
        let figures = Figures {
            requested: refusal.bytes,
            live: recording
                .live_at(refusal.time)
                .map(|block| block.bytes)
                .sum(),
            reserved: recording.reserved_at(refusal.time),
            largest_piece: pieces.iter().flatten().copied().max().unwrap_or(0),
            device_free: refusal.device_free_bytes,
            device: recording
                .device_bytes()
                .map(|bytes| (bytes, false))
                .or(capacity.map(|bytes| (bytes, true))),
        };
        let (cause, cause_text) = match refusal.room {
            Some(room) => figures.explain_within(room),
            None => figures.explain(),
        };
        Some(Self {
            requested_bytes: refusal.bytes,
            requested_by: origin.name.clone(),
            stack: origin.stack.clone(),
            time: refusal.time,
            refusals: recording.refusals().len(),
            allocations_after: recording
                .allocations()
                .iter()
                .filter(|block| block.allocated_at > refusal.time)
                .count(),
            live_bytes: figures.live,
            waiting_bytes: recording
                .live_at(refusal.time)
                .filter(|block| block.freed_at <= refusal.time)
                .map(|block| block.bytes)
                .sum(),
            reserved_bytes: figures.reserved,
            device_free_bytes: figures.device_free,
            unused_piece_count: pieces.as_ref().map(Vec::len),
            unused_pieces: pieces.into_iter().flatten().take(PIECES_LISTED).collect(),
            cause,
            cause_text,
            owners: owners::by_name(recording, refusal.time),
            known_room: refusal.room,
        })
    }

    /// What the job is known to have had: its allocator's memory, and the driver's free memory if that is given.
    pub(crate) fn room(&self) -> u64 {
        if let Some(room) = self.known_room {
            return room.bytes();
        }
        let held = self.reserved_bytes.unwrap_or(0).max(self.live_bytes);
        held.saturating_add(self.device_free_bytes.unwrap_or(0))
    }

    /// The live blocks and the request.
    pub(crate) fn needed(&self) -> u64 {
        self.live_bytes + self.requested_bytes
    }

    pub(crate) fn headline(&self) -> String {
        let mut text = format!(
            "The job ran out of memory: {} was refused ({}).",
            rough_size(self.requested_bytes),
            self.requested_by
        );
        if self.refusals > 1 {
            text += &format!(" That is the last of {} refusals.", count(self.refusals));
        }
        if self.allocations_after > 0 {
            text += &match self.allocations_after {
                1 => " It went on, with one more allocation.".into(),
                more => format!(" It went on, with {} more allocations.", count(more)),
            };
        }
        text
    }
}

impl Figures {
    fn needed(&self) -> u64 {
        self.live + self.requested
    }

    fn held(&self) -> u64 {
        self.reserved.unwrap_or(0).max(self.live)
    }

    /// For our own pool, which records what it could have held.
    fn explain_within(&self, room: Room) -> (Cause, String) {
        let needed = rough_size(self.needed());
        let limit = rough_size(room.limit_bytes);
        let available = rough_size(room.available_bytes);
        let highest_limit = room.available_bytes / PAGE * PAGE;
        if self.needed() <= room.bytes() {
            self.fragmentation(room.bytes() - self.live)
        } else if self.needed() <= room.limit_bytes {
            let text = format!(
                "Cause: another process, or memory outside the pool. The job needed {needed}, and they left it {available}."
            );
            (Cause::OtherProcess, text)
        } else if self.needed() <= highest_limit {
            let mut text = format!(
                "Cause: the pool's limit of {limit}. The live blocks and the request make {needed}, and the device had room for {available}."
            );
            if self.needed() > Pool::default_limit(room.available_bytes) {
                text += &format!(
                    " A limit that is enough leaves at most {} for collectives and workspaces, which is less than the default leaves them.",
                    rough_size(room.available_bytes - self.needed())
                );
            }
            (Cause::Limit, text)
        } else {
            self.live_data(highest_limit.max(room.bytes()))
        }
    }

    fn explain(&self) -> (Cause, String) {
        let request = rough_size(self.requested);
        let unused = self.held() - self.live;
        let free = self.device_free.unwrap_or(0);
        if self.reserved.is_some() && free >= self.requested + SEGMENT_SLACK {
            let text = format!(
                "Cause: a limit on the process, such as set_per_process_memory_fraction. The device had {} free, which is enough.",
                rough_size(free)
            );
            return (Cause::Limit, text);
        }
        if free >= self.requested && unused < self.requested {
            let text = format!(
                "Cause: rounding, on a device that was all but full. It had {} free for a request of {request}, and the allocator asks the driver for up to {} more than a request.",
                rough_size(free),
                rough_size(SEGMENT_SLACK)
            );
            return (Cause::Fragmentation, text);
        }
        if unused.saturating_add(free) >= self.requested {
            return self.fragmentation(unused.saturating_add(free));
        }
        if self.needed() >= BEYOND_ANY_DEVICE {
            return (
                Cause::LiveData,
                format!(
                    "Cause: the request itself. No device has room for {request}; check the shape that asks for it."
                ),
            );
        }
        let room = self.held().saturating_add(free);
        match (self.device, self.device_free) {
            (Some((device, _)), free) if self.needed() > device => {
                self.live_data(if free.is_some() { room } else { device })
            }
            (Some((device, _)), None) if self.held().saturating_add(self.requested) > device => {
                self.fragmentation(device - self.live)
            }
            (Some((device, _)), Some(_))
                if device.saturating_sub(room) <= device / DRIVER_SHARE =>
            {
                let (cause, text) = self.live_data(room);
                let rest = rough_size(device.saturating_sub(room));
                let usual = format!(
                    " The other {rest} of the card is no more than a driver and its libraries may take."
                );
                (cause, text + &usual)
            }
            (Some((device, _)), None) if device - self.needed() <= device / DRIVER_SHARE => {
                let text = format!(
                    "Cause: probably live data. The live blocks and the request make {} of the card's {}, and a driver and its libraries may take the rest. The file does not say what the device had free.",
                    rough_size(self.needed()),
                    rough_size(device)
                );
                (Cause::LiveData, text)
            }
            (Some((device, is_assumed)), _) => self.held_elsewhere(device, is_assumed),
            (None, Some(_)) => {
                let (cause, text) = self.live_data(room);
                (
                    cause,
                    text + " If the card is much larger than that, another process held the rest; --capacity with its size tells.",
                )
            }
            (None, None) => {
                let text = format!(
                    "The cause depends on the card's size, which the file does not give; name it with --capacity. Below {} it is live data, up to {} fragmentation, and above that another process.",
                    rough_size(self.needed()),
                    rough_size(self.held().saturating_add(self.requested))
                );
                (Cause::Undetermined, text)
            }
        }
    }

    fn fragmentation(&self, unused: u64) -> (Cause, String) {
        let request = rough_size(self.requested);
        let obstacle = if self.largest_piece >= self.requested {
            format!(
                "the allocator would not give its piece of {} to the request of {request}. It keeps each piece for one stream, graph pool and class of sizes, and max_split_size_mb can forbid a split",
                rough_size(self.largest_piece)
            )
        } else {
            format!("the request of {request} fitted no single piece of it")
        };
        let text = format!(
            "Cause: fragmentation. {} was not in use, which is enough, but {obstacle}.",
            rough_size(unused)
        );
        (Cause::Fragmentation, text)
    }

    fn held_elsewhere(&self, device: u64, is_assumed: bool) -> (Cause, String) {
        let needed = rough_size(self.needed());
        let amount = match self.device_free {
            Some(free) => rough_size(device.saturating_sub(self.held().saturating_add(free))),
            None => format!(
                "at least {}",
                rough_size(device - self.held() - self.requested)
            ),
        };
        let card = rough_size(device);
        let text = if is_assumed {
            format!(
                "Cause, if the card that ran the job has {card}: another process, or memory outside this allocator. \
                 The job needed {needed}, so {amount} was held elsewhere. On a card smaller than {needed}, the cause is live data."
            )
        } else {
            format!(
                "Cause: another process, or memory outside this allocator. The job needed {needed} of the card's {card}, so {amount} was held elsewhere."
            )
        };
        (Cause::OtherProcess, text)
    }

    fn live_data(&self, room: u64) -> (Cause, String) {
        let text = format!(
            "Cause: live data. The live blocks and the request make {}, which is {} more than the {} that the job could have.",
            rough_size(self.needed()),
            rough_size(self.needed() - room),
            rough_size(room)
        );
        (Cause::LiveData, text)
    }
}
