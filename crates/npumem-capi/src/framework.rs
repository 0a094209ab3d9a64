//! The functions by which a pool works with a framework that queues its launches on the host.

use std::ffi::{c_int, c_void};
use std::ptr::with_exposed_provenance_mut;

use npumem::adapter::{Activity, PoolBuilder, QueuedEvent};
use npumem::device::{DeviceAddress, DeviceError, Result};

use crate::gate;

/// What a pool tells `NpumemFramework::observe`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
#[allow(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum NpumemChange {
    /// A block that was freed can be used again.
    NpumemReusable,
    /// Some addresses got memory.
    NpumemMapped,
    /// Some addresses lost their memory.
    NpumemUnmapped,
}

/// A framework's own functions. None is null, and none throws.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct NpumemFramework {
    /// Queues an event behind the stream's launches, and returns it; null on failure. The pool makes no call on a
    /// stream itself, so one that only uses a block may be of another card.
    pub record_event: unsafe extern "C" fn(device: c_int, stream: *mut c_void) -> *mut c_void,
    /// Gives 1 if the work before an event is finished, 0 if not, and -1 on failure. With `waits`, it waits for it.
    pub finish_event: unsafe extern "C" fn(event: *mut c_void, waits: c_int) -> c_int,
    /// Takes an event back. It must neither wait nor call this library.
    pub release_event: unsafe extern "C" fn(event: *mut c_void),
    /// A request is about to be refused, so other allocators should give back what they do not use.
    pub relieve: unsafe extern "C" fn(device: c_int),
    /// Learns of a change. It must neither wait nor call this library.
    pub observe:
        unsafe extern "C" fn(device: c_int, change: NpumemChange, address: *mut c_void, bytes: u64),
}

struct Event {
    framework: NpumemFramework,
    handle: usize,
}

fn failure() -> DeviceError {
    DeviceError::Driver {
        call: "the framework's event",
        code: -1,
        message: "its queue of launches has failed".into(),
    }
}

impl Event {
    fn finish(&self, waits: bool) -> Result<bool> {
        let event = with_exposed_provenance_mut(self.handle);
        // SAFETY: whoever set the functions vouches for them, and the event is not yet released.
        match gate::step_out(|| unsafe { (self.framework.finish_event)(event, waits.into()) }) {
            ..0 => Err(failure()),
            answer => Ok(answer > 0),
        }
    }
}

impl QueuedEvent for Event {
    fn is_done(&self) -> Result<bool> {
        self.finish(false)
    }

    fn wait(&self) -> Result<()> {
        self.finish(true).map(drop)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: as in `finish`, and this is the event's last use.
        unsafe { (self.framework.release_event)(with_exposed_provenance_mut(self.handle)) }
    }
}

impl NpumemFramework {
    pub(crate) fn attach(self, device: c_int, builder: PoolBuilder) -> PoolBuilder {
        let tell = move |change, address: DeviceAddress, bytes| {
            let address = with_exposed_provenance_mut(address.get() as usize);
            // SAFETY: whoever set the functions vouches for them.
            unsafe { (self.observe)(device, change, address, bytes) }
        };
        builder
            .queue_events(move |stream| {
                let stream = with_exposed_provenance_mut(stream.raw().0);
                // SAFETY: whoever set the functions vouches for them.
                match gate::step_out(|| unsafe { (self.record_event)(device, stream) })
                    .expose_provenance()
                {
                    0 => Err(failure()),
                    handle => Ok(Box::new(Event {
                        framework: self,
                        handle,
                    })),
                }
            })
            // SAFETY: whoever set the functions vouches for them.
            .before_refusing(move || gate::step_out(|| unsafe { (self.relieve)(device) }))
            .observer(move |activity| match activity {
                Activity::Freed {
                    block,
                    is_pending: false,
                    ..
                } => tell(NpumemChange::NpumemReusable, block.address(), block.size()),
                Activity::Reclaimed { address, bytes, .. } => {
                    tell(NpumemChange::NpumemReusable, address, bytes)
                }
                Activity::Mapped { address, bytes, .. } => {
                    tell(NpumemChange::NpumemMapped, address, bytes)
                }
                Activity::Unmapped { address, bytes, .. } => {
                    tell(NpumemChange::NpumemUnmapped, address, bytes)
                }
                _ => {}
            })
    }
}
