//! CANN's C ABI over host memory. It depends on nothing but `std`, so one `rustc` call builds it.
//!
//! Handles and device addresses are plain numbers here, which the C ABI passes as it does pointers.
//! Every function has the safety contract of its namesake in CANN.
#![allow(unsafe_code, non_snake_case)]

mod capture;
mod context;
mod debug;
mod memory;
#[cfg(feature = "recent")]
mod pages;
mod runtime;
mod streams;
#[cfg(feature = "torch_npu")]
mod torch_npu;

/// How many calls have broken one of CANN's rules.
#[unsafe(no_mangle)]
extern "C" fn standinViolations() -> u64 {
    runtime::lock().violations
}

/// How many allocations, streams, events, registrations and uses of a device are not yet released.
#[unsafe(no_mangle)]
extern "C" fn standinLiveObjects() -> u64 {
    let runtime = runtime::lock();
    let handles = runtime.streams.len() + runtime.events.len() + runtime.registered.len();
    let memory = runtime.blocks.len() + runtime.pinned.len() + runtime.reservations.len();
    (handles + memory + runtime.device_uses.iter().sum::<usize>()) as u64
}

/// From now on, plays a chip that reserves addresses but cannot map pages.
#[unsafe(no_mangle)]
extern "C" fn standinRefuseMapping() {
    runtime::lock().refuses_mapping = true;
}
