//! Why a logged request failed, and what would help.

use mem_formats::{Message, MessageFigures, Obstacle, Shortage};
use mem_trace::DeviceKind;

use super::allocator;
use super::found::{Found, found, how_to_record, process_lister};
use crate::recorded::{BEYOND_ANY_DEVICE, Cause, DRIVER_SHARE, FEWER_TENSORS};
use crate::units::{count, rough_size};

/// vLLM prints hundredths of a GiB, so a figure is off by up to this.
const ROUNDING_BYTES: u64 = (1 << 30) / 200;
/// A context that is advised is a multiple of vLLM's block of tokens.
const BLOCK_TOKENS: u64 = 16;

pub(super) fn explain(message: &Message, is_expandable: bool) -> Found {
    let figures = &message.figures;
    let lister = process_lister(message.device_kind);
    let request = figures.requested.map_or("more memory".into(), rough_size);
    let of_card = match figures.free.zip(figures.total) {
        Some((free, total)) => format!(
            " The card had {} free of {}.",
            rough_size(free),
            rough_size(total)
        ),
        None => String::new(),
    };
    match message.shortage {
        _ if figures.requested >= Some(BEYOND_ANY_DEVICE)
            && message.shortage != Shortage::KvCache =>
        {
            found(
                Cause::NotDeviceMemory,
                format!(
                    "Cause: a wrong size, and no lack of memory. No machine has room for {request}."
                ),
                "Print the shapes at the line that asks. Look for a broadcast that was not meant, or a size that is negative, has overflowed or was read from a damaged tensor.",
            )
        }
        Shortage::TorchBlock | Shortage::MindSporeBlock => {
            allocator::explain(message, is_expandable)
        }
        Shortage::PoolBlock(obstacle) => of_pool(obstacle, figures, lister),
        Shortage::Workspace => found(
            Cause::OutsideAllocator,
            format!(
                "Cause: an operator's workspace. torch_npu takes its {request} from the driver, beside the tensors' allocator.{of_card} The message does not say who held the rest."
            ),
            format!(
                "Set TASK_QUEUE_ENABLE=1, with which workspaces come from the tensors' allocator, or hold less, by {FEWER_TENSORS}. Under vLLM, lower gpu_memory_utilization. To see who held the card, {}.",
                how_to_record(message)
            ),
        ),
        Shortage::Driver => {
            let (module, buffers) = match message.device_kind {
                DeviceKind::Npu => (
                    "npu",
                    " HCCL takes twice HCCL_BUFFSIZE for each communicator, so lower that or make fewer groups.",
                ),
                _ => ("cuda", ""),
            };
            found(
                Cause::OutsideAllocator,
                format!(
                    "Cause: a request outside the framework's allocator. The driver refused {request} to the runtime or a library, such as that of collectives. What the allocator keeps, even unused, is lost to them. The message does not say who held the card."
                ),
                format!(
                    "Look for other processes with {lister}. If there are none, leave room: call `torch.{module}.empty_cache()` before that call, cap the allocator with `set_per_process_memory_fraction`, or hold less.{buffers}"
                ),
            )
        }
        Shortage::Opening => found(
            Cause::OtherProcess,
            format!(
                "Cause: another process. The job failed as it opened the card, before it held anything there.{of_card}"
            ),
            format!(
                "Look for other processes with {lister}, such as those of an earlier run, and check that each rank takes a card of its own."
            ),
        ),
        Shortage::Host => found(
            Cause::NotDeviceMemory,
            format!(
                "Cause: the host's memory, and not the card's. The host or its container could not give {request}."
            ),
            "Check the host's free memory and the container's limit. Use fewer workers, less prefetching, less pinned or offloaded memory, or load the weights once for all ranks. A larger card does not help.",
        ),
        Shortage::KvCache => kv_cache(figures),
        Shortage::Share => share(message, lister),
    }
}

/// The pool knew its figures to the byte, so its word stands.
fn of_pool(obstacle: Obstacle, figures: &MessageFigures, lister: &str) -> Found {
    let has_room = figures
        .requested
        .zip(figures.free)
        .is_some_and(|(request, free)| request <= free);
    let (cause, advice) = match obstacle {
        Obstacle::LiveData if has_room => (
            Cause::Limit,
            format!("Raise the pool's limit, or hold less, by {FEWER_TENSORS}."),
        ),
        Obstacle::LiveData => (
            Cause::LiveData,
            format!("The job must hold less, by {FEWER_TENSORS}."),
        ),
        Obstacle::Holes => (
            Cause::Fragmentation,
            "Guide the pool by a recording, or hold less.".into(),
        ),
        Obstacle::Others => (
            Cause::OtherProcess,
            format!("Look for other processes with {lister}."),
        ),
    };
    let text = format!("Cause: {}, as the pool itself found.", cause.words());
    found(
        cause,
        text,
        advice + " To see who held the memory, give the pool's recording.",
    )
}

/// vLLM's own figure, or else in proportion to the room.
pub(super) fn possible_tokens(figures: &MessageFigures) -> Option<u64> {
    let scaled = || in_proportion(figures.wanted_tokens?, figures.free?, figures.requested?);
    figures.possible_tokens.or_else(scaled)
}

fn in_proportion(tokens: u64, room: u64, needed: u64) -> Option<u64> {
    let scaled = (u128::from(tokens) * u128::from(room)).checked_div(needed.into())?;
    Some(scaled.min(tokens.into()) as u64)
}

/// In hundredths, rounded down.
pub(super) fn possible_share(message: &Message) -> Option<f64> {
    let figures = Some(&message.figures).filter(|_| message.shortage == Shortage::Share)?;
    let free = figures.free?.saturating_sub(ROUNDING_BYTES);
    Some(in_proportion(100, free, figures.total?)? as f64 / 100.0)
}

fn kv_cache(figures: &MessageFigures) -> Found {
    const MORE_ROOM: &str = "raise gpu_memory_utilization if nothing else uses the card, raise tensor_parallel_size, or quantise the weights";
    let request = figures
        .wanted_tokens
        .map_or("The longest request".into(), |tokens| {
            format!("A request of {} tokens", count(tokens))
        });
    let possible = possible_tokens(figures);
    let text = match (figures.requested.zip(figures.free), possible) {
        (Some((needed, room)), _) => format!("{request} needs {}, and the weights and activations leave {} of vLLM's share of the card.", rough_size(needed), rough_size(room)),
        (None, Some(tokens)) => format!("{request} does not fit in the {} that the weights and activations leave room for.", count(tokens)),
        (None, None) if figures.wanted_tokens.or(figures.requested).is_some() => format!("{request} needs more than the weights and activations leave. The message is cut before it says how much that is."),
        (None, None) => "The weights and activations take all of vLLM's share of the card, and leave none for it.".into(),
    };
    let surely = || {
        let room = figures.free?.saturating_sub(ROUNDING_BYTES);
        let tokens = in_proportion(
            figures.wanted_tokens?,
            room,
            figures.requested? + ROUNDING_BYTES,
        )?;
        Some(tokens / BLOCK_TOKENS * BLOCK_TOKENS).filter(|_| figures.possible_tokens.is_none())
    };
    let advice = match (possible.filter(|&tokens| tokens > 0), surely()) {
        (Some(tokens), None) => format!(
            "Set max_model_len to {tokens} or less. To keep the context, {MORE_ROOM} or the cache."
        ),
        (Some(tokens), Some(safe)) => format!(
            "In proportion, about {tokens} tokens fit. As the figures are rounded, set max_model_len to {safe} or less. To keep the context, {MORE_ROOM} or the cache."
        ),
        (None, _) => format!(
            "Make room: {MORE_ROOM}. A lower max_model_len, max_num_batched_tokens or max_num_seqs needs fewer activations."
        ),
    };
    found(
        Cause::KvCache,
        format!("Cause: the KV cache. {text}"),
        advice,
    )
}

fn share(message: &Message, lister: &str) -> Found {
    let figures = &message.figures;
    let (free, total) = (figures.free.unwrap_or(0), figures.total.unwrap_or(0));
    let held = total.saturating_sub(free);
    let facts = format!(
        "{} of the card's {} was taken before vLLM loaded anything, so its share{} was more than the {} that was free.",
        rough_size(held),
        rough_size(total),
        figures
            .requested
            .map_or(String::new(), |bytes| format!(" of {}", rough_size(bytes))),
        rough_size(free)
    );
    let lower = format!(
        "gpu_memory_utilization to {:.2} or less",
        possible_share(message).unwrap_or(0.0)
    );
    if held <= total / DRIVER_SHARE {
        let text = format!(
            "Cause: a share that leaves too little for the driver and the runtime. {facts}"
        );
        return found(Cause::OutsideAllocator, text, format!("Set {lower}."));
    }
    let advice = format!(
        "Look for other processes with {lister}, such as an earlier server. To run beside them, set {lower}, which must still hold the weights."
    );
    found(
        Cause::OtherProcess,
        format!("Cause: another process. {facts}"),
        advice,
    )
}
