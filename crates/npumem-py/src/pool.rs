//! The pools behind `npumem.torch.install`, and the compiled shims that join them to PyTorch.
#![allow(unsafe_code, reason = "a shim is foreign code")]

use std::collections::BTreeMap;
use std::error::Error as _;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::PathBuf;

use libloading::Library;
use npumem_capi::{Allocator, AllocatorError, Device, GuideReport};
use pyo3::prelude::*;

use crate::Error;

fn raise(error: AllocatorError) -> PyErr {
    Error::new_err(error.with_causes())
}

#[derive(FromPyObject)]
enum Guide {
    /// The peak that a dry run expects.
    Bytes(u64),
    File(PathBuf),
}

/// The host's pool, or those of some cards. Calls let go of Python's lock, which a launch queue may need.
#[pyclass(frozen)]
pub(crate) struct Pools(Vec<Device>);

impl Pools {
    fn each_open(
        &self,
        py: Python<'_>,
        action: impl Fn(&Allocator) -> Result<(), AllocatorError> + Sync,
    ) -> PyResult<()> {
        let is_ours = |allocator: &&Allocator| self.0.contains(&allocator.device());
        py.detach(|| Allocator::all().filter(is_ours).try_for_each(&action))
            .map_err(raise)
    }
}

#[pymethods]
impl Pools {
    /// Without cards, the host's.
    #[new]
    fn new(cards: Vec<u32>) -> Self {
        if cards.is_empty() {
            return Self(vec![Device::Host]);
        }
        Self(cards.into_iter().map(Device::Ascend).collect())
    }

    /// Returns the warnings, and the cards that have no guide of their own.
    fn configure(
        &self,
        py: Python<'_>,
        record: Option<PathBuf>,
        guide: Option<Guide>,
        limit: Option<u64>,
        learn: bool,
        rank: Option<u32>,
    ) -> PyResult<(Vec<String>, Vec<u32>)> {
        let card = |device| match device {
            Device::Ascend(index) => Some(index),
            _ => None,
        };
        let configured = py.detach(|| {
            record
                .as_deref()
                .map_or(Ok(()), Allocator::check_recording)?;
            for &device in &self.0 {
                Allocator::configure(device, |settings| settings.rank(rank).guide(None))?;
            }
            let mut report = GuideReport::default();
            let mut expected = None;
            match guide {
                Some(Guide::File(path)) => report = Allocator::set_guide(&self.0, &path)?,
                Some(Guide::Bytes(bytes)) => expected = Some(bytes),
                None => {}
            }
            for &device in &self.0 {
                Allocator::configure(device, |settings| {
                    let settings = settings.recording(record.clone());
                    let settings = settings.learning(learn).expected_bytes(expected);
                    limit
                        .into_iter()
                        .fold(settings, npumem_capi::Settings::limit)
                })?;
            }
            Ok(report)
        });
        let report = configured.map_err(raise)?;
        let warnings = report.warnings.iter().map(ToString::to_string).collect();
        Ok((
            warnings,
            report.sharing.into_iter().filter_map(card).collect(),
        ))
    }

    /// Tells the recording of the tensors from before the pool.
    fn note_earlier(&self, py: Python<'_>, bytes: u64) -> PyResult<()> {
        let note = || Allocator::configure(self.0[0], |settings| settings.earlier_bytes(bytes));
        py.detach(note).map_err(raise)
    }

    /// The fields of `NpumemStats`, for the first of them.
    fn stats(&self, py: Python<'_>) -> PyResult<BTreeMap<String, u64>> {
        let allocator = Allocator::get(self.0[0]).map_err(raise)?;
        let stats = py.detach(|| allocator.map(Allocator::stats).unwrap_or_default());
        let fields = serde_json::to_value(stats).and_then(serde_json::from_value);
        fields.map_err(|error| Error::new_err(error.to_string()))
    }

    fn reset_peaks(&self, py: Python<'_>) -> PyResult<()> {
        self.each_open(py, |allocator| {
            allocator.reset_peaks();
            Ok(())
        })
    }

    fn trim(&self, py: Python<'_>) -> PyResult<()> {
        self.each_open(py, |allocator| allocator.trim().map(drop))
    }

    fn end_recordings(&self, py: Python<'_>) -> PyResult<()> {
        self.each_open(py, Allocator::end_recording)
    }

    fn describe_child(&self, py: Python<'_>, rank: Option<u32>, is_helper: bool) -> PyResult<()> {
        self.each_open(py, |allocator| {
            allocator.describe_child(rank, is_helper);
            Ok(())
        })
    }
}

/// One of `shims/`, compiled. It is never unloaded, as PyTorch keeps its allocator.
#[pyclass(frozen)]
pub(crate) struct Shim(&'static Library);

/// Null, or why a shim's function failed. It lasts until the thread's next call.
type Reason = *const c_char;

impl Shim {
    /// # Safety
    ///
    /// `Function` is the type that the shim's source gives `npumem_torch_{name}`.
    unsafe fn function<Function: Copy>(&self, name: &str) -> PyResult<Function> {
        // SAFETY: the caller vouches for the type, and the library stays loaded.
        let found = unsafe { self.0.get::<Function>(format!("npumem_torch_{name}")) };
        Ok(*found.map_err(unloadable)?)
    }

    /// For a function of no arguments.
    fn call(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        // SAFETY: each name that this is given has that type.
        let function = unsafe { self.function::<extern "C" fn() -> Reason>(name) }?;
        py.detach(|| outcome(function()))
    }
}

fn outcome(reason: Reason) -> PyResult<()> {
    if reason.is_null() {
        return Ok(());
    }
    // SAFETY: a shim gives null or a C string, and this thread has made no call since.
    let reason = unsafe { CStr::from_ptr(reason) };
    Err(Error::new_err(reason.to_string_lossy().into_owned()))
}

fn unloadable(error: libloading::Error) -> PyErr {
    let cause = error.source().map(ToString::to_string);
    Error::new_err(cause.unwrap_or_else(|| error.to_string()))
}

#[pymethods]
impl Shim {
    /// `native` is this library's own file, whose C functions the shim calls.
    #[new]
    fn new(native: PathBuf, shim: PathBuf) -> PyResult<Self> {
        #[cfg(unix)]
        {
            use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
            // SAFETY: it is loaded already, so this runs no code, and only makes its functions visible.
            let own = unsafe { Library::open(Some(&native), RTLD_NOW | RTLD_GLOBAL) };
            std::mem::forget(own.map_err(unloadable)?);
        }
        // SAFETY: it was compiled from our own source, whose initialisers only make empty state.
        let library = unsafe { Library::new(&shim) }.map_err(unloadable)?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// Raises if PyTorch's allocator can no longer be replaced.
    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, "check")
    }

    /// `advice` follows a diagnosis. The `sharing` cards follow `guide`, and have no file of their own.
    fn install(
        &self,
        py: Python<'_>,
        advice: &str,
        guide: &str,
        sharing: Vec<u32>,
    ) -> PyResult<()> {
        type Install = extern "C" fn(*const c_char, *const c_char, u64) -> Reason;
        let (advice, guide) = (CString::new(advice)?, CString::new(guide)?);
        let sharing = sharing.iter().fold(0, |bits, card| bits | 1 << card);
        // SAFETY: both shims give it that type.
        let install = unsafe { self.function::<Install>("install") }?;
        py.detach(|| outcome(install(advice.as_ptr(), guide.as_ptr(), sharing)))
    }

    /// From now on, each request notes its stack. `module_call` is the address of the code that calls a module, or 0
    /// to stop.
    fn name_owners(&self, module_call: usize) -> PyResult<()> {
        // SAFETY: both shims give it that type, and only compare the address.
        let name_owners = unsafe { self.function::<extern "C" fn(usize)>("name_owners") }?;
        name_owners(module_call);
        Ok(())
    }

    /// The address of PyTorch's allocator for the CPU.
    fn allocator(&self) -> PyResult<usize> {
        // SAFETY: the CPU's shim gives it that type.
        let allocator = unsafe { self.function::<extern "C" fn() -> *mut c_void>("allocator") }?;
        Ok(allocator().expose_provenance())
    }

    /// Hands the cards' pools the frees that had to wait.
    fn settle(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, "settle")
    }
}
