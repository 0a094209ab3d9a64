//! Why a request was refused, by the figures at that moment.

use mem_trace::Room;
use serde::Serialize;

use crate::units::rough_size;

/// PyTorch asks the driver for up to this much more than a request.
pub(crate) const SEGMENT_SLACK: u64 = 20 << 20;
/// A driver and its libraries take up to this part of a card, even if the job is alone on it.
pub(crate) const DRIVER_SHARE: u64 = 16;
/// Our pool holds whole pages of this size.
const PAGE: u64 = 2 << 20;
/// No device has this much.
pub(crate) const BEYOND_ANY_DEVICE: u64 = 1 << 44;
pub(crate) const FEWER_TENSORS: &str =
    "a smaller batch, recomputation, lower precision or sharding";

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The live blocks and the request are more than there was.
    LiveData,
    /// Enough was unused, but in pieces, kept for other requests, or lost to rounding.
    Fragmentation,
    /// Enough was unused, but in the private pools of captured graphs, which no other request can have.
    PrivatePool,
    /// The device is large enough, and something outside this allocator held it.
    OtherProcess,
    /// The device had room, so a limit was set on the process.
    Limit,
    /// The runtime or a library asked the driver itself, or held much of the card.
    OutsideAllocator,
    /// A server has too little room for its KV cache.
    KvCache,
    /// The host ran out, or the size is a mistake.
    NotDeviceMemory,
    /// It depends on a figure that the file does not give, such as the size of the device.
    Undetermined,
}

impl Cause {
    /// The no of a job that died of it, on a card that is no smaller than any that is asked about.
    pub(crate) fn as_verdict(self, is_card_asked: bool) -> String {
        let card = if is_card_asked {
            ", on a card that was no smaller"
        } else {
            ""
        };
        let otherwise = match self {
            Self::OtherProcess => {
                " With the card to itself, it would get past that failure, and may fit."
            }
            Self::Limit => " Without its limit, it would get past that failure, and may fit.",
            _ => "",
        };
        let how = if otherwise.is_empty() {
            ""
        } else {
            " as it was run"
        };
        format!("Does not fit{how}: the job ran out of memory{card}.{otherwise}")
    }

    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::LiveData => "live data",
            Self::Fragmentation => "fragmentation",
            Self::PrivatePool => "private pools",
            Self::OtherProcess => "another process",
            Self::Limit => "a limit",
            Self::OutsideAllocator => "outside the allocator",
            Self::KvCache => "the KV cache",
            Self::NotDeviceMemory => "not the card's memory",
            Self::Undetermined => "cause not shown",
        }
    }
}

/// The figures that decide the cause.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) requested: u64,
    pub(crate) live: u64,
    pub(crate) reserved: Option<u64>,
    /// The part of the reserved memory that private pools hold and do not use.
    pub(crate) private_unused: u64,
    pub(crate) largest_piece: u64,
    pub(crate) device_free: Option<u64>,
    /// The size of the card that ran the job.
    pub(crate) device: Option<u64>,
}

impl Figures {
    fn needed(&self) -> u64 {
        self.live + self.requested
    }

    fn held(&self) -> u64 {
        self.reserved.unwrap_or(0).max(self.live)
    }

    /// For our own pool, which records what it could have held.
    pub(super) fn explain_within(&self, room: Room) -> (Cause, String) {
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
            let text = format!(
                "Cause: the pool's limit of {limit}. The live blocks and the request make {needed}, and the device had room for {available}."
            );
            (Cause::Limit, text)
        } else {
            self.live_data(highest_limit.max(room.bytes()))
        }
    }

    pub(crate) fn explain(&self) -> (Cause, String) {
        let request = rough_size(self.requested);
        let unused = (self.held() - self.live).saturating_sub(self.private_unused);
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
        if unused
            .saturating_add(free)
            .saturating_add(self.private_unused)
            >= self.requested
        {
            let text = format!(
                "Cause: private pools. Captured graphs or a MemPool hold {} that they do not use now, and no other request can have it. With that, the job needs {}.",
                rough_size(self.private_unused),
                rough_size(self.needed() + self.private_unused)
            );
            return (Cause::PrivatePool, text);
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
            (Some(device), free) if self.needed() > device => {
                self.live_data(if free.is_some() { room } else { device })
            }
            (Some(device), None) if self.held().saturating_add(self.requested) > device => {
                self.fragmentation(device - self.live)
            }
            (Some(device), Some(_)) if device.saturating_sub(room) <= device / DRIVER_SHARE => {
                let (cause, text) = self.live_data(room);
                let rest = rough_size(device.saturating_sub(room));
                let usual = format!(
                    " The other {rest} of the card is no more than a driver and its libraries may take."
                );
                (cause, text + &usual)
            }
            (Some(device), None) if device - self.needed() <= device / DRIVER_SHARE => {
                let text = format!(
                    "Cause: probably live data. The live blocks and the request make {} of the card's {}, and a driver and its libraries may take the rest. The file does not say what the device had free.",
                    rough_size(self.needed()),
                    rough_size(device)
                );
                (Cause::LiveData, text)
            }
            (Some(device), _) => self.held_elsewhere(device),
            (None, Some(_)) => {
                let (cause, text) = self.live_data(room);
                (
                    cause,
                    text + " If the card that ran it is much larger than that, another process held the rest.",
                )
            }
            (None, None) => {
                let text = format!(
                    "The cause depends on the card's size, which the file does not give. Below {} it is live data, up to {} fragmentation, and above that another process.",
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

    fn held_elsewhere(&self, device: u64) -> (Cause, String) {
        let needed = rough_size(self.needed());
        let amount = match self.device_free {
            Some(free) => rough_size(device.saturating_sub(self.held().saturating_add(free))),
            None => format!(
                "at least {}",
                rough_size(device - self.held() - self.requested)
            ),
        };
        let card = rough_size(device);
        let text = format!(
            "Cause: another process, or memory outside this allocator. The job needed {needed} of the card's {card}, so {amount} was held elsewhere."
        );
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
