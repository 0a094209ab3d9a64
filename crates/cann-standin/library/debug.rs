//! The dump and overflow-debug calls. Ids are fixed and distinct, so that swapped outputs show.

use crate::runtime::{Outcome, Runtime, call_in_context, put, require};

const STREAM_ID: u32 = 3;
const DEBUG_TASK_ID: u32 = 40;
const LAST_TASK_ID: u32 = 41;
/// The device whose task scheduler reaches only memory of its own kind.
const LIMITED_DEVICE: usize = 1;
const MEMORY_TS: u32 = 0x40;

fn register(runtime: &mut Runtime, target: usize, mode: u32, buffer: usize) -> Outcome {
    require(
        target != 0 && (1..=3).contains(&mode),
        "a null handle or an unknown mode",
    )?;
    runtime.visit(buffer, 2048, |_, _| {})?;
    require(
        runtime.device()? != LIMITED_DEVICE || runtime.scheduler_memory.contains(&buffer),
        "the task scheduler cannot reach the buffer",
    )?;
    runtime
        .registered
        .insert(target)
        .then_some(())
        .ok_or((507_029, "already registered"))
}

fn unregister(runtime: &mut Runtime, target: usize) -> Outcome {
    runtime
        .registered
        .remove(&target)
        .then_some(())
        .ok_or((507_030, "not registered"))
}

#[unsafe(no_mangle)]
extern "C" fn rtGetRtCapability(kind: i32, feature: i32, answer: Option<&mut i64>) -> i32 {
    call_in_context(|runtime| {
        require((kind, feature) == (1, 0), "an unknown capability")?;
        put(answer, i64::from(runtime.device()? == LIMITED_DEVICE))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rtMalloc(address: Option<&mut usize>, size: u64, kind: u32, _module: u16) -> i32 {
    call_in_context(|runtime| {
        require(
            size > 0 && kind == MEMORY_TS,
            "a size of 0 or another kind of memory",
        )?;
        let base = runtime.new_block(size as usize)?;
        runtime.mappings.insert(base, base);
        runtime.scheduler_memory.insert(base);
        put(address, base)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rtFree(address: usize) -> i32 {
    call_in_context(|runtime| {
        require(
            runtime.scheduler_memory.remove(&address),
            "not from rtMalloc",
        )?;
        runtime.mappings.remove(&address);
        runtime.free_block(address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rtDatadumpInfoLoad(message: usize, length: u32) -> i32 {
    call_in_context(|runtime| {
        require(length > 0, "an empty message")?;
        runtime.visit(message, length as usize, |_, _| {})
    })
}

#[unsafe(no_mangle)]
extern "C" fn rtDebugRegister(
    model: usize,
    mode: u32,
    buffer: usize,
    stream_id: Option<&mut u32>,
    task_id: Option<&mut u32>,
) -> i32 {
    call_in_context(|runtime| {
        require(
            !runtime.streams.contains_key(&model),
            "a stream is not a model",
        )?;
        register(runtime, model, mode, buffer)?;
        put(stream_id, STREAM_ID).and(put(task_id, DEBUG_TASK_ID))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rtDebugUnRegister(model: usize) -> i32 {
    call_in_context(|runtime| unregister(runtime, model))
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn rtDebugRegisterForStream(
    stream: usize,
    mode: u32,
    buffer: usize,
    stream_id: Option<&mut u32>,
    task_id: Option<&mut u32>,
) -> i32 {
    call_in_context(|runtime| {
        runtime.stream(stream)?;
        register(runtime, stream, mode, buffer)?;
        put(stream_id, STREAM_ID).and(put(task_id, DEBUG_TASK_ID))
    })
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn rtDebugUnRegisterForStream(stream: usize) -> i32 {
    call_in_context(|runtime| unregister(runtime, stream))
}

#[unsafe(no_mangle)]
extern "C" fn rtModelGetTaskId(
    model: usize,
    task_id: Option<&mut u32>,
    stream_id: Option<&mut u32>,
) -> i32 {
    call_in_context(|_| {
        require(model != 0, "a null model")?;
        put(task_id, LAST_TASK_ID).and(put(stream_id, STREAM_ID))
    })
}

#[cfg(feature = "recent")]
#[unsafe(no_mangle)]
extern "C" fn rtGetTaskIdAndStreamID(
    task_id: Option<&mut u32>,
    stream_id: Option<&mut u32>,
) -> i32 {
    call_in_context(|_| put(task_id, LAST_TASK_ID).and(put(stream_id, STREAM_ID)))
}
