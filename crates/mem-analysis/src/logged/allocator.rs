//! Why an allocator refused a block, by the totals in its message.
//!
//! A full card always has a little that is unused and a little that the driver holds, and either may be more than
//! the last request. But the job stopped there, and may have needed far more. So a part that is not live data is
//! the cause only if it is large, and would have served the request. Of several, the largest is.

use mem_formats::{Message, MessageFigures, Shortage};

use super::found::{Found, found, how_to_record, process_lister};
use crate::recorded::{Cause, DRIVER_SHARE, FEWER_TENSORS, Phase, SEGMENT_SLACK};
use crate::replay::expandable_setting;
use crate::units::rough_size;

/// A job's own driver, runtime and collectives take up to this part of a card.
const OWN_OUTSIDE_SHARE: u64 = 8;
/// On a small card they take up to this, unless that is over two fifths of it.
const OWN_OUTSIDE_BYTES: u64 = 3 << 29;
/// Unused memory is worth advice from this part of the card on.
const UNUSED_SHARE: u64 = 20;
/// So is any that leaves this part spare after the request. A driver may also refuse with that little spare.
const SPARE_SHARE: u64 = 50;
/// Without the request, only a holder of this part of the card is blamed.
const DOMINANT_SHARE: u64 = 4;
/// A launcher's processes have ids that are no further apart.
const NEIGHBOURING_IDS: u64 = 8;

struct Card<'a> {
    message: &'a Message,
    figures: &'a MessageFigures,
    total: u64,
    request: u64,
}

pub(super) fn explain(message: &Message, is_expandable: bool) -> Found {
    let figures = &message.figures;
    if figures.limit == Some(0) {
        let text = "Cause: a limit on the process. The request would have passed its per_process_memory_fraction.";
        return found(Cause::Limit, text, raise_limit(message));
    }
    let card = figures.total.or(figures.limit).map(|total| Card {
        message,
        figures,
        total,
        request: figures.requested.unwrap_or(0),
    });
    let explained = card.and_then(|card| match message.shortage {
        Shortage::MindSporeBlock => card.of_mindspore(),
        _ => card.of_torch(is_expandable),
    });
    explained.unwrap_or_else(|| undetermined(message))
}

fn raise_limit(message: &Message) -> String {
    let setting = match message.shortage {
        Shortage::MindSporeBlock => {
            "max_device_memory (the `max_size` of `mindspore.runtime.set_memory`)"
        }
        _ => "the share that `set_per_process_memory_fraction` sets",
    };
    format!("Raise {setting}, or hold less, by {FEWER_TENSORS}.")
}

fn undetermined(message: &Message) -> Found {
    let figures = &message.figures;
    let wanted = [
        ("the request", figures.requested),
        ("the card's size", figures.total.or(figures.limit)),
        ("what was free", figures.free),
        ("what was live", figures.live),
        ("what was reserved", figures.reserved),
    ];
    let missing = Vec::from_iter(wanted.iter().filter(|it| it.1.is_none()).map(|it| it.0));
    let why = match missing[..] {
        [] => "Its figures fit none of them".into(),
        _ => format!("It does not give {}", missing.join(", or ")),
    };
    found(
        Cause::Undetermined,
        format!(
            "The message cannot decide between live data, fragmentation and another process. {why}."
        ),
        format!(
            "Give the whole message, if it was cut. Otherwise {}.",
            how_to_record(message)
        ),
    )
}

impl Card<'_> {
    fn needed(&self) -> u64 {
        self.figures.live.unwrap_or(0) + self.request
    }

    fn unused(&self) -> u64 {
        let held = self.figures.live.unwrap_or(0) + self.figures.private_unused;
        self.figures.reserved.unwrap_or(0).saturating_sub(held)
    }

    fn usual_outside(&self) -> u64 {
        (self.total / OWN_OUTSIDE_SHARE).max(OWN_OUTSIDE_BYTES.min(self.total / 5 * 2))
    }

    /// All that this process held. In a container it is one of those listed: the smallest that holds its allocator.
    fn own_process(&self) -> Option<u64> {
        let figures = self.figures;
        let listed = || figures.processes.iter().map(|&(_, bytes)| bytes);
        let held = figures.reserved.or(figures.live);
        let smallest = || listed().filter(|&bytes| Some(bytes) >= held).min();
        let only = || listed().next().filter(|_| figures.processes.len() == 1);
        figures
            .own_process
            .or_else(|| held.and_then(|_| smallest()).or_else(only))
    }

    /// What was neither free nor the allocator's: this process's part of it if that is known, and the rest.
    fn outside(&self) -> (u64, u64) {
        let Some(free) = self.figures.free else {
            return (0, 0);
        };
        let used = self.total.saturating_sub(free);
        match (self.own_process(), self.figures.reserved) {
            (Some(own), held) => (
                own.saturating_sub(held.unwrap_or(own)),
                used.saturating_sub(own),
            ),
            (None, held) => (
                0,
                used.saturating_sub(held.or(self.figures.limit).unwrap_or(used)),
            ),
        }
    }

    fn of_torch(&self, is_expandable: bool) -> Option<Found> {
        let figures = self.figures;
        if self.request > self.total {
            return Some(self.too_large());
        }
        if let Some(limited) = self.limited() {
            return Some(limited);
        }
        let free = figures.free.unwrap_or(0);
        let unused = self.unused();
        let short = self.request.saturating_sub(free + unused);
        let (own_outside, others) = self.outside();
        let usual_of_others = match self.own_process() {
            Some(_) if figures.processes.len() + usize::from(figures.own_process.is_some()) > 1 => {
                self.total / DRIVER_SHARE
            }
            _ => self.usual_outside(),
        };
        let spare = (free + unused).saturating_sub(self.request);
        let is_much_unused =
            unused >= self.total / UNUSED_SHARE || unused.min(spare) >= self.total / SPARE_SHARE;
        // Without it, the job would still need its own driver and runtime.
        let would_fit = self.needed() <= self.total - self.total / SPARE_SHARE;
        let private = figures.private_unused;
        let candidates = [
            (Cause::Fragmentation, unused, short == 0 && is_much_unused),
            (
                Cause::PrivatePool,
                private,
                private >= short.max(self.total / UNUSED_SHARE),
            ),
            (
                Cause::OutsideAllocator,
                own_outside,
                would_fit && own_outside >= short && own_outside > self.usual_outside(),
            ),
            (
                Cause::OtherProcess,
                others,
                would_fit && others >= short && others > usual_of_others,
            ),
        ];
        let least = figures.requested.map_or(self.total / DOMINANT_SHARE, |_| 1);
        let blamed = candidates
            .into_iter()
            .filter(|&(_, bytes, is_enough)| is_enough && bytes >= least);
        let size = rough_size;
        Some(match blamed.max_by_key(|&(_, bytes, _)| bytes) {
            Some((Cause::Fragmentation, ..)) => self.fragmentation(is_expandable),
            Some((Cause::PrivatePool, ..)) => found(
                Cause::PrivatePool,
                format!(
                    "Cause: private pools. Captured graphs or a MemPool hold {} that they do not use now, and no other request can have it.",
                    size(private)
                ),
                "Capture fewer or smaller graphs, let them share one pool, or delete those that are no longer used. No setting of the allocator helps.",
            ),
            Some((Cause::OutsideAllocator, ..)) => found(
                Cause::OutsideAllocator,
                format!(
                    "Cause: memory outside the allocator. This process held {} beside PyTorch's, and its tensors needed only {} of the card's {}.",
                    size(own_outside),
                    size(self.needed()),
                    size(self.total)
                ),
                "Look for another framework in the process that takes the card's memory, such as JAX, TensorFlow or onnxruntime, and at the buffers of collectives and captured graphs.",
            ),
            Some(_) => self.other_process(others),
            None if figures
                .reserved
                .and(figures.free)
                .and(figures.requested)
                .is_some() =>
            {
                self.live_data(self.total.min(figures.reserved? + free))
            }
            None if figures.live.is_some() && self.needed() + self.usual_outside() > self.total => {
                self.live_data(self.total)
            }
            None => return None,
        })
    }

    /// MindSpore's pool has a size of its own, and its free bytes are what is left of that.
    fn of_mindspore(&self) -> Option<Found> {
        let figures = self.figures;
        let limit = figures.limit.unwrap_or(self.total);
        if self.request > self.total {
            return Some(self.too_large());
        }
        let unused = self.unused();
        if unused + figures.free.unwrap_or(0) >= self.request
            && unused >= limit / UNUSED_SHARE
            && unused > 0
        {
            let advice = "Set MS_ALLOC_CONF=enable_vmm:True, if it is not set yet, or give the tensors fewer different shapes.";
            return Some(found(Cause::Fragmentation, self.pieces(), advice));
        }
        if limit + self.usual_outside() < self.total
            && self.needed() + self.total / DRIVER_SHARE <= self.total
        {
            let text = format!(
                "Cause: the pool's limit of {}, on a card of {}. Either it was set, or other processes left no more as the job began.",
                rough_size(limit),
                rough_size(self.total)
            );
            return Some(found(Cause::Limit, text, raise_limit(self.message)));
        }
        (self.needed() + limit / UNUSED_SHARE > limit).then(|| self.live_data(limit))
    }

    fn too_large(&self) -> Found {
        let text = format!(
            "Cause: the request itself. {} is more than the {} that there is in all.",
            rough_size(self.request),
            rough_size(self.total)
        );
        let advice = format!(
            "No allocator can help. Check the shape that asks for it: attention's scores and the logits grow with the batch and the length, and can be made in parts. To see the line, {}.",
            how_to_record(self.message)
        );
        found(Cause::LiveData, text, advice)
    }

    fn limited(&self) -> Option<Found> {
        let figures = self.figures;
        let free = figures
            .free
            .filter(|&free| figures.requested.is_some_and(|it| free >= it))?;
        let held = figures.reserved.or(figures.live).unwrap_or(0);
        let text = match figures.limit.filter(|&limit| limit < self.total) {
            Some(limit) if held + self.request + SEGMENT_SLACK > limit => format!(
                "Cause: a limit of {} on the process. The allocator held {} and needed {} more, and the device had {} free.",
                rough_size(limit),
                rough_size(held),
                rough_size(self.request),
                rough_size(free)
            ),
            _ if free - self.request >= SEGMENT_SLACK.max(self.total / SPARE_SHARE) => format!(
                "Cause: probably a limit on the process, which the message leaves out. The device had {} free, which is enough. A shared or virtual card, or Windows when the host's memory is full, refuses in the same way.",
                rough_size(free)
            ),
            _ => return None,
        };
        Some(found(Cause::Limit, text, raise_limit(self.message)))
    }

    fn pieces(&self) -> String {
        let request = self
            .figures
            .requested
            .map_or(String::new(), |bytes| format!(" of {}", rough_size(bytes)));
        format!(
            "Cause: fragmentation. The allocator held {} that was not in use, but no single piece of it served the request{request}.",
            rough_size(self.unused())
        )
    }

    fn fragmentation(&self, is_expandable: bool) -> Found {
        let first = match is_expandable {
            true => "The log shows that expandable segments are on, so look at other streams, as each keeps its own unused memory. Or try".into(),
            false => format!("Set {}, if it is not set yet, or try", expandable_setting(self.message.device_kind)),
        };
        let spare = (self.unused() + self.figures.free.unwrap_or(0)).saturating_sub(self.request);
        let tight = match spare < self.total / UNUSED_SHARE {
            true => format!(
                " At best {} is left then, so the job may have to hold less too.",
                rough_size(spare)
            ),
            false => String::new(),
        };
        let advice = format!(
            "{first} npumem's pool, by `npumem.torch.install`.{tight} To see which allocators would get past the failure, {}.",
            how_to_record(self.message)
        );
        found(Cause::Fragmentation, self.pieces(), advice)
    }

    fn other_process(&self, others: u64) -> Found {
        let is_known = self.own_process().is_some();
        let who = if is_known {
            "another process"
        } else {
            "another process, or memory outside this allocator"
        };
        let needed = self.figures.live.map_or(String::new(), |_| {
            format!(", and the job needed {}", rough_size(self.needed()))
        });
        let text = format!(
            "Cause: {who}. {} of the card's {} was held elsewhere{needed}.",
            rough_size(others),
            rough_size(self.total)
        );
        let mut advice = format!(
            "Look for other processes on the card, with {}, such as those of an earlier run.",
            process_lister(self.message.device_kind)
        );
        let mut ids = Vec::from_iter(self.figures.processes.iter().map(|&(id, _)| id));
        ids.sort_unstable();
        if let Some([first, second]) = ids
            .array_windows()
            .find(|[first, second]| second - first <= NEIGHBOURING_IDS)
        {
            advice += &format!(
                " Processes {first} and {second} have neighbouring ids, so they are probably ranks that share this card by mistake. Call `set_device(local_rank)` first in each rank, and load checkpoints with `map_location=\"cpu\"`."
            );
        } else if !is_known {
            advice += " If there are none, look at the buffers of communication libraries.";
        }
        found(Cause::OtherProcess, text, advice)
    }

    fn live_data(&self, room: u64) -> Found {
        let (needed, size) = (self.needed(), rough_size);
        let is_whole = self.figures.reserved.and(self.figures.requested).is_some();
        let sure = if is_whole || needed > room {
            ""
        } else {
            "probably "
        };
        let what = self.figures.requested.map_or(
            "The live blocks make",
            |_| "The live blocks and the request make",
        );
        let mut text = format!("Cause: {sure}live data. {what} {}", size(needed));
        text += &match needed.checked_sub(room) {
            Some(over @ 1..) => format!(
                ", which is {} more than the {} that the job could have.",
                size(over),
                size(room)
            ),
            _ => format!(
                " of the {} that the job could have. What is left is too little to blame on fragmentation: the job stopped here, and may have needed far more.",
                size(room)
            ),
        };
        if self.figures.live > Some(self.total) {
            text += " More is allocated than the card has: Windows spills into the host's memory, and a sleeping vLLM still counts what it gave back.";
        }
        let ways = match self.message.origin.as_ref().and_then(Phase::of) {
            Some(Phase::Weights) => "It failed as it loaded or gathered weights, where a smaller batch does not help: lower their precision, or shard or offload them.".into(),
            Some(Phase::Optimizer) => "It failed in the optimiser's step, where a smaller batch does not help: shard or offload its state, keep that in 8 bits, or train fewer weights, as by LoRA.".into(),
            _ => format!("The job must hold less, by {FEWER_TENSORS}."),
        };
        let mut advice = format!("No allocator can help. {ways}");
        if self.figures.waiting >= self.request.max(self.total / SPARE_SHARE).max(1) {
            advice = format!(
                "The {} that waited for another stream would have been enough, so synchronise the streams before this request. Otherwise no allocator can help. {ways}",
                size(self.figures.waiting)
            );
        }
        found(
            Cause::LiveData,
            text,
            format!(
                "{advice} To see who held the memory, {}.",
                how_to_record(self.message)
            ),
        )
    }
}
