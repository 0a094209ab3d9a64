//! ONNX Runtime, on memory that we own.
//!
//! `ort` copies a borrowed tensor when it is bound, so tensors and runs go through the C API.

use std::ffi::{CString, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use npumem::graph::{DType, Tensor};
use npumem_capi::ffi::{NPUMEM_HOST, npumem_alloc, npumem_release};
use ort::environment::Environment;
use ort::memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType};
use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::sys::{
    ONNXTensorElementDataType as ElementType, OrtAllocator, OrtMemoryInfo, OrtStatusPtr, OrtValue,
};
use ort::{AsPointer, api};
use prost::Message;

use crate::proto;

/// The first version of the allocator's layout with `Reserve`.
const ALLOCATOR_VERSION: u32 = 18;

static ENVIRONMENT: OnceLock<Result<Environment, String>> = OnceLock::new();
/// The address of the description of CPU memory, which is never freed.
static CPU: OnceLock<usize> = OnceLock::new();

fn check(status: OrtStatusPtr) -> Result<()> {
    // SAFETY: the status comes straight from ONNX Runtime, and is used once.
    unsafe { ort::Error::result_from_status(status) }.map_err(|error| anyhow!("{error}"))
}

fn cpu() -> *const OrtMemoryInfo {
    CPU.get().map_or(null(), |&address| {
        std::ptr::with_exposed_provenance(address)
    })
}

/// Loads `libonnxruntime.so`, once. Its own allocations then come from npumem's C library, which counts them.
pub fn load_onnx_runtime(library: &Path) -> Result<()> {
    let loaded = ENVIRONMENT.get_or_init(|| load(library).map_err(|error| format!("{error:#}")));
    loaded
        .as_ref()
        .map(drop)
        .map_err(|error| anyhow!("{error}"))
}

fn load(library: &Path) -> Result<Environment> {
    unsafe extern "system" fn alloc(_: *mut OrtAllocator, size: usize) -> *mut c_void {
        // SAFETY: the host ignores the stream.
        unsafe { npumem_alloc(size, NPUMEM_HOST, null_mut()) }
    }
    unsafe extern "system" fn reserve(_: *const OrtAllocator, size: usize) -> *mut c_void {
        // SAFETY: `alloc` does not use the allocator.
        unsafe { alloc(null_mut(), size) }
    }
    unsafe extern "system" fn free(_: *mut OrtAllocator, block: *mut c_void) {
        npumem_release(block);
    }
    unsafe extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
        cpu()
    }

    let environment = ort::init_from(library)
        .with_context(|| format!("cannot load {}", library.display()))?
        .build()?;
    let memory = MemoryInfo::new(
        AllocationDevice::CPU,
        0,
        AllocatorType::Device,
        MemoryType::Default,
    )?;
    CPU.get_or_init(|| Box::leak(Box::new(memory)).ptr().expose_provenance());
    let allocator = Box::leak(Box::new(OrtAllocator {
        version: ALLOCATOR_VERSION,
        Alloc: Some(alloc),
        Free: Some(free),
        Info: Some(info),
        Reserve: Some(reserve),
    }));
    // SAFETY: the allocator and its description are never freed.
    check(unsafe { (api().RegisterAllocator)(environment.ptr().cast_mut(), allocator) })?;
    Ok(environment)
}

pub(crate) fn element_type(tensor: &Tensor) -> Result<ElementType> {
    Ok(match tensor.dtype() {
        Some(DType::Float32) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        Some(DType::Float16) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
        Some(DType::Float64) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,
        Some(DType::Int64) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,
        Some(DType::Int32) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
        Some(DType::Int8) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
        Some(DType::UInt8) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,
        Some(DType::Bool) => ElementType::ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
        other => bail!(
            "`{}` has the type {other:?}, which this example lacks",
            tensor.name()
        ),
    })
}

/// A tensor of the graph, and where its bytes are.
pub(crate) type Operand<'a> = (&'a Tensor, *mut u8);

/// ONNX Runtime's name for an operand. It does not own the bytes.
struct View {
    name: CString,
    value: *mut OrtValue,
}

impl View {
    fn new(&(tensor, data): &Operand<'_>) -> Result<Self> {
        let name = CString::new(tensor.name())?;
        let shape: Vec<i64> = tensor
            .shape()
            .unwrap_or(&[])
            .iter()
            .map(|&dim| dim as i64)
            .collect();
        let mut value = null_mut();
        // SAFETY: the shape is copied, and `data` is only stored.
        check(unsafe {
            (api().CreateTensorWithDataAsOrtValue)(
                cpu(),
                data.cast(),
                tensor.bytes() as usize,
                shape.as_ptr(),
                shape.len(),
                element_type(tensor)?,
                &mut value,
            )
        })?;
        Ok(Self { name, value })
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: the value is ours.
        unsafe { (api().ReleaseValue)(self.value) }
    }
}

/// A model that runs node by node, as written, on one thread.
#[derive(Debug)]
pub(crate) struct Program(Session);

impl Program {
    pub(crate) fn new(model: &proto::Model) -> Result<Self> {
        let Some(Ok(environment)) = ENVIRONMENT.get() else {
            bail!("call `load_onnx_runtime` first");
        };
        let build = || -> ort::Result<Session> {
            Session::builder(environment)?
                .with_optimization_level(GraphOptimizationLevel::Disable)?
                .with_intra_threads(1)?
                .with_prepacking(false)?
                .with_env_allocators()?
                .commit_from_memory(&model.encode_to_vec())
        };
        Ok(Self(build().map_err(|error| anyhow!("{error}"))?))
    }

    /// # Safety
    ///
    /// Each operand has as many bytes as its tensor, and nothing else touches them during the call.
    pub(crate) unsafe fn run(
        &mut self,
        inputs: &[Operand<'_>],
        outputs: &[Operand<'_>],
    ) -> Result<()> {
        let views =
            |operands: &[Operand<'_>]| operands.iter().map(View::new).collect::<Result<Vec<_>>>();
        let names = |views: &[View]| {
            views
                .iter()
                .map(|view| view.name.as_ptr())
                .collect::<Vec<_>>()
        };
        let inputs = views(inputs)?;
        let outputs = views(outputs)?;
        let read: Vec<_> = inputs.iter().map(|view| view.value.cast_const()).collect();
        let mut written: Vec<_> = outputs.iter().map(|view| view.value).collect();
        // SAFETY: names and values are alive and equal in number, and the caller vouches for the bytes.
        check(unsafe {
            (api().Run)(
                self.0.ptr_mut(),
                null(),
                names(&inputs).as_ptr(),
                read.as_ptr(),
                read.len(),
                names(&outputs).as_ptr(),
                written.len(),
                written.as_mut_ptr(),
            )
        })
    }
}
