//! What torch_npu needs beyond the runtime's core, and the switches that its tests use.

use std::time::Duration;

use crate::memory::allocate;
use crate::runtime::{NOT_SUPPORTED, call, call_in_context, lock, put, require};
use crate::streams::aclrtCreateStream;

/// Sets each device's size. Call it before the first allocation.
#[unsafe(no_mangle)]
extern "C" fn standinSetCapacity(bytes: usize) {
    lock().capacity = Some(bytes);
}

/// Holds up each `aclrtMemcpyAsync`, so that launches pile up in torch_npu's task queue.
#[unsafe(no_mangle)]
extern "C" fn standinDelayCopies(milliseconds: u64) {
    lock().copy_delay = Duration::from_millis(milliseconds);
}

/// How many copies have begun after such a delay.
#[unsafe(no_mangle)]
extern "C" fn standinCopiesBegun() -> u64 {
    lock().delayed_copies
}

/// Makes one `aclrtMemcpyAsync` fail, as a launch in torch_npu's task queue may.
#[unsafe(no_mangle)]
extern "C" fn standinFailNextCopy() {
    lock().fails_next_copy = true;
}

/// Plays a 950 under CANN 9.1, whose kernels need no padding. Call it before the first use of a card.
#[unsafe(no_mangle)]
extern "C" fn standinPlay950() {
    lock().is_950 = true;
}

#[unsafe(no_mangle)]
extern "C" fn aclsysGetCANNVersion(_package: i32, version: Option<&mut [u8; 6]>) -> i32 {
    match version {
        Some(version) if lock().is_950 => *version = *b"9.1.0\0",
        _ => return NOT_SUPPORTED,
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMallocAlign32(address: Option<&mut usize>, size: usize, policy: i32) -> i32 {
    allocate(address, size, policy, 0)
}

/// No other module of CANN holds memory here.
#[unsafe(no_mangle)]
extern "C" fn aclrtGetMemUsageInfo(
    _device: u32,
    _modules: usize,
    _most: usize,
    count: Option<&mut usize>,
) -> i32 {
    call(|_| put(count, 0))
}

/// How many calls have obtained, mapped, unmapped or returned device memory.
#[unsafe(no_mangle)]
extern "C" fn standinMemoryCalls() -> u64 {
    lock().memory_calls
}

/// The log goes nowhere, so its arguments are not read.
#[unsafe(no_mangle)]
extern "C" fn aclAppLog() {}

#[unsafe(no_mangle)]
extern "C" fn aclrtCreateStreamWithConfig(
    stream: Option<&mut usize>,
    _priority: u32,
    _flags: u32,
) -> i32 {
    aclrtCreateStream(stream)
}

// These four concern only kernels, and none can run here.

#[unsafe(no_mangle)]
extern "C" fn aclSetCompileopt(_option: i32, value: usize) -> i32 {
    call(|_| require(value != 0, "a null value"))
}

#[unsafe(no_mangle)]
extern "C" fn aclrtSetDeviceSatMode(mode: i32) -> i32 {
    call_in_context(|_| require(matches!(mode, 0 | 1), "an unknown mode"))
}

#[unsafe(no_mangle)]
extern "C" fn aclrtSetOpExecuteTimeOut(_seconds: u32) -> i32 {
    call(|_| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetSysParamOpt(_option: i32, value: Option<&mut i64>) -> i32 {
    call(|_| put(value, 0))
}

/// A stub that succeeded would give wrong results silently, and torch_npu ignores some errors.
macro_rules! aborting {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> ! {
            eprintln!("the CANN stand-in does not implement {}", stringify!($name));
            std::process::abort()
        }
    )*};
}

aborting! {
    MsprofGetHashId MsprofRegisterCallback MsprofReportAdditionalInfo MsprofReportApi MsprofReportCompactInfo
    MsprofSysCycleTime aclCreateDataBuffer aclCreateTensorDesc aclDestroyDataBuffer aclDestroyTensorDesc
    aclGetDeviceCapability aclGetTensorDescDimV2 aclGetTensorDescFormat aclGetTensorDescNumDims aclGetTensorDescType
    aclSetTensorDescName aclSetTensorFormat aclSetTensorPlaceMent aclSetTensorShape aclmdlFinalizeDump
    aclmdlInitDump aclmdlSetDump aclopCompileAndExecute aclopCreateAttr aclopDestroyAttr aclopSetAttrBool
    aclopSetAttrDataType aclopSetAttrFloat aclopSetAttrInt aclopSetAttrListBool aclopSetAttrListFloat
    aclopSetAttrListInt aclopSetAttrListListInt aclopSetAttrString aclrtBinaryGetFunction aclrtBinaryLoadFromData
    aclrtCreateEventWithFlag aclrtDeviceCanAccessPeer aclrtDeviceEnablePeerAccess aclrtDeviceGetBareTgid
    aclrtEventElapsedTime aclrtGetFunctionAddr aclrtMemExportToShareableHandle aclrtMemImportFromShareableHandle
    aclrtMemSetPidToShareableHandle aclrtProcessReport aclrtResetEvent rtDevBinaryRegister rtFunctionRegister
    rtGetC2cCtrlAddr rtKernelLaunch HcclAllGather HcclAllReduce HcclBroadcast HcclCommDestroy HcclCommInitAll
    HcclCommInitRootInfo HcclGetRootInfo HcclRecv HcclReduceScatter HcclSend
}
