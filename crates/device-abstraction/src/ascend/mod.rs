//! The shim over Ascend's runtime (RTS). CANN is loaded at run time, so this builds anywhere.
//!
//! Memory, streams and events go through the runtime's public `aclrt*` entry points, because CANN is
//! retiring their `rt*` twins. The calls that exist only as `rt*` are resolved one by one, and a missing one
//! costs only its own feature.
//!
//! Each call binds the device's context to the calling thread, and puts back any other that was current.
//! The libraries are never unloaded and `aclFinalize` is never called, since a framework may share them.
//!
//! **This module has been tested against a stand-in library only, never on hardware.**
//! [`conformance::run`](crate::conformance::run) checks it on a card.
//!
//! ```no_run
//! let context = device_abstraction::ascend::Cann::load()?.open(0)?;
//! println!("{}: {} bytes free", context.info(), context.memory_info()?.free);
//! # Ok::<(), device_abstraction::DeviceError>(())
//! ```

mod capabilities;
mod device;
mod loader;
mod status;
mod sys;

use std::collections::BTreeMap;
use std::path::Path;
use std::ptr::null;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::safe::WeakContext;
use crate::{Context, Result};
use device::AscendDevice;
use loader::Loaded;

/// The most addresses that the driver gives one reservation on the 310B, 310P, 910, 910B and 910_93.
pub(crate) const MAX_RESERVATION: u64 = 128 << 30;

/// The CANN runtime, loaded and initialised. Clones share it.
#[derive(Clone, Debug)]
pub struct Cann {
    loaded: Arc<Loaded>,
    opened: Arc<Mutex<BTreeMap<u32, WeakContext>>>,
}

impl Cann {
    /// Loads CANN from the loader's search path, then from `ASCEND_HOME_PATH`, `ASCEND_TOOLKIT_HOME` and the
    /// usual places of installation. As with [`load_from`](Self::load_from), that runs the library's code.
    pub fn load() -> Result<Self> {
        Self::initialise(loader::load(&loader::default_folders())?)
    }

    /// Loads CANN from the folder that holds its libraries, and from nowhere else.
    ///
    /// Loading runs the library's code with this process's rights, and nothing checks that it is CANN.
    /// Pass only a folder that you trust as you would a program.
    pub fn load_from(folder: impl AsRef<Path>) -> Result<Self> {
        // An empty folder would mean the loader's search path.
        Self::initialise(loader::load(&[Path::new(".").join(folder)])?)
    }

    fn initialise(loaded: Loaded) -> Result<Self> {
        // SAFETY: a null path asks for the default configuration.
        match unsafe { (loaded.api.aclInit)(null()) } {
            // The framework got there first. Its message would otherwise turn up in a later error.
            status::ALREADY_INITIALISED => drop(loaded.api.take_message()),
            code => loaded.api.check("aclInit", code)?,
        }
        Ok(Self {
            loaded: Arc::new(loaded),
            opened: Arc::default(),
        })
    }

    /// The library that was loaded: a bare file name if the loader's search path found it.
    pub fn library(&self) -> &Path {
        &self.loaded.path
    }

    /// The optional functions that this CANN lacks.
    pub fn missing_functions(&self) -> Vec<&'static str> {
        self.loaded.api.missing_optional()
    }

    /// How many devices this process can see.
    pub fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: the pointer is to a live `u32`.
        let code = unsafe { (self.loaded.api.aclrtGetDeviceCount)(&mut count) };
        self.loaded.api.check("aclrtGetDeviceCount", code)?;
        Ok(count)
    }

    /// Opens a device in its default context, which is shared with all other users in this process.
    /// While it is open, this value and its clones return the same [`Context`] for it.
    pub fn open(&self, index: u32) -> Result<Context> {
        let count = self.device_count()?;
        if index >= count {
            return crate::error::invalid(format!(
                "there is no Ascend device {index}: this process sees {count}; check ASCEND_RT_VISIBLE_DEVICES"
            ));
        }
        let open = || {
            Ok(Context::new(Arc::new(AscendDevice::open(
                self.loaded.clone(),
                index,
            )?)))
        };
        self.opened
            .lock()
            .entry(index)
            .or_default()
            .get_or_open(open)
    }

    /// Uses the context that is current on this thread. A framework that made a context of its own needs
    /// this before it can share streams.
    ///
    /// # Safety
    ///
    /// That context is not destroyed until the result and everything made from it are dropped.
    pub unsafe fn adopt_current_context(&self) -> Result<Context> {
        Ok(Context::new(Arc::new(AscendDevice::in_current_context(
            self.loaded.clone(),
            false,
        )?)))
    }
}
