//! The functions of CANN that are called, resolved once into a table.
#![allow(non_snake_case)]

use std::ffi::{c_char, c_void};

use libloading::Library;

/// A pointer or an opaque handle.
pub(super) type Ptr = *mut c_void;

pub(super) const HOST_TO_DEVICE: i32 = 1;
pub(super) const DEVICE_TO_HOST: i32 = 2;
pub(super) const DEVICE_TO_DEVICE: i32 = 3;
pub(super) const MALLOC_HUGE_FIRST: i32 = 0;
pub(super) const MEMORY_DDR: i32 = 0;
pub(super) const MEMORY_HBM: i32 = 1;
pub(super) const EVENT_SYNC: u32 = 0x1;
pub(super) const EVENT_STREAM_PROGRESS: u32 = 0x2;
/// Streams report the opposite value.
pub(super) const EVENT_COMPLETE: i32 = 1;
pub(super) const GRANULARITY_MINIMUM: i32 = 0;
pub(super) const FEATURE_TYPE_MEMORY: i32 = 1;
pub(super) const MEMORY_INFO_TS_LIMITED: i32 = 0;
pub(super) const CAPABILITY_SUPPORTED: i64 = 1;
/// Memory that the task scheduler can reach.
pub(super) const MEMORY_TS: u32 = 0x40;
/// Releases from before this argument existed ignore it.
pub(super) const MODULE_APPLICATION: u16 = 33;

/// `aclrtPhysicalMemProp`.
#[repr(C)]
pub(super) struct PhysicalProperties {
    handle_type: i32,
    allocation_type: i32,
    memory_attribute: i32,
    location_id: u32,
    location_type: i32,
    reserved: u64,
}

#[cfg(target_pointer_width = "64")]
const _: () =
    assert!(size_of::<PhysicalProperties>() == 32 && align_of::<PhysicalProperties>() == 8);

impl PhysicalProperties {
    /// Pinned HBM in 2 MiB pages, on this device.
    pub(super) fn huge_pages(device: u32) -> Self {
        Self {
            handle_type: 0,
            allocation_type: 0,
            memory_attribute: 4,
            location_id: device,
            location_type: 1,
            reserved: 0,
        }
    }
}

/// # Safety
///
/// `F` is the function pointer type of `name`, and the libraries are never unloaded.
unsafe fn find<F: Copy>(libraries: &[Library], name: &str) -> Option<F> {
    // SAFETY: passed on to the caller.
    libraries
        .iter()
        .find_map(|library| unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol))
}

macro_rules! api {
    (
        required { $($required:ident($($required_arg:ty),*);)* }
        optional { $($optional:ident($($optional_arg:ty),*) -> $result:ty;)* }
    ) => {
        #[derive(Debug)]
        pub(super) struct Api {
            $(pub(super) $required: unsafe extern "C" fn($($required_arg),*) -> i32,)*
            $(pub(super) $optional: Option<unsafe extern "C" fn($($optional_arg),*) -> $result>,)*
        }

        impl Api {
            /// The table, or every required function that is missing.
            pub(super) fn resolve(libraries: &'static [Library]) -> Result<Self, Vec<&'static str>> {
                // SAFETY: each field has the prototype of CANN's headers, and the libraries live for ever.
                let table = || unsafe {
                    Some(Self {
                        $($required: find(libraries, stringify!($required))?,)*
                        $($optional: find(libraries, stringify!($optional)),)*
                    })
                };
                table().ok_or_else(|| {
                    // SAFETY: the symbol is only tested for presence.
                    let is_missing = |name: &&str| unsafe { find::<Ptr>(libraries, name) }.is_none();
                    [$(stringify!($required)),*].into_iter().filter(is_missing).collect()
                })
            }

            pub(super) fn missing_optional(&self) -> Vec<&'static str> {
                [$(self.$optional.is_none().then_some(stringify!($optional))),*].into_iter().flatten().collect()
            }
        }
    };
}

api! {
    required {
        aclInit(*const c_char);
        aclrtGetDeviceCount(*mut u32);
        aclrtSetDevice(i32);
        aclrtResetDevice(i32);
        aclrtGetDevice(*mut i32);
        aclrtSynchronizeDevice();
        aclrtGetCurrentContext(*mut Ptr);
        aclrtSetCurrentContext(Ptr);
        aclrtGetMemInfo(i32, *mut usize, *mut usize);
        aclrtMalloc(*mut Ptr, usize, i32);
        aclrtFree(Ptr);
        aclrtMallocHost(*mut Ptr, usize);
        aclrtFreeHost(Ptr);
        aclrtMemcpy(Ptr, usize, Ptr, usize, i32);
        aclrtMemcpyAsync(Ptr, usize, Ptr, usize, i32, Ptr);
        aclrtMemset(Ptr, usize, i32, usize);
        aclrtMemsetAsync(Ptr, usize, i32, usize, Ptr);
        aclrtCreateStream(*mut Ptr);
        aclrtDestroyStream(Ptr);
        aclrtSynchronizeStream(Ptr);
        aclrtCreateEvent(*mut Ptr);
        aclrtDestroyEvent(Ptr);
        aclrtRecordEvent(Ptr, Ptr);
        aclrtStreamWaitEvent(Ptr, Ptr);
        aclrtSynchronizeEvent(Ptr);
    }
    optional {
        aclGetRecentErrMsg() -> *const c_char;
        aclrtGetSocName() -> *const c_char;
        aclrtCreateEventExWithFlag(*mut Ptr, u32) -> i32;
        aclrtQueryEventStatus(Ptr, *mut i32) -> i32;
        aclrtMemGetAllocationGranularity(*const PhysicalProperties, i32, *mut usize) -> i32;
        aclrtReserveMemAddress(*mut Ptr, usize, usize, Ptr, u64) -> i32;
        aclrtReleaseMemAddress(Ptr) -> i32;
        aclrtMallocPhysical(*mut Ptr, usize, *const PhysicalProperties, u64) -> i32;
        aclrtFreePhysical(Ptr) -> i32;
        aclrtMapMem(Ptr, usize, usize, Ptr, u64) -> i32;
        aclrtUnmapMem(Ptr) -> i32;
        rtEventQuery(Ptr) -> i32;
        rtGetRtCapability(i32, i32, *mut i64) -> i32;
        rtMalloc(*mut Ptr, u64, u32, u16) -> i32;
        rtFree(Ptr) -> i32;
        rtDatadumpInfoLoad(Ptr, u32) -> i32;
        rtDebugRegister(Ptr, u32, Ptr, *mut u32, *mut u32) -> i32;
        rtDebugUnRegister(Ptr) -> i32;
        rtDebugRegisterForStream(Ptr, u32, Ptr, *mut u32, *mut u32) -> i32;
        rtDebugUnRegisterForStream(Ptr) -> i32;
        rtModelGetTaskId(Ptr, *mut u32, *mut u32) -> i32;
        rtGetTaskIdAndStreamID(*mut u32, *mut u32) -> i32;
    }
}
