//! The process's one table of allocators. A plug-in's functions have no argument that could carry it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Once, OnceLock};

use parking_lot::Mutex;

use crate::allocator::Allocator;
use crate::device::{Device, suffix_of};
use crate::error::{AllocatorError, Result};
use crate::gate;
use crate::guide::{GuideFiles, GuideReport};
use crate::settings::Settings;

/// The host, and then the cards.
const SLOTS: usize = 1 + 64;

static ALLOCATORS: [OnceLock<Box<Allocator>>; SLOTS] = [const { OnceLock::new() }; SLOTS];
/// By slot. The lock is held while an allocator opens.
static SETTINGS: Mutex<BTreeMap<usize, Settings>> = Mutex::new(BTreeMap::new());

#[inline]
fn slot_of(device: Device) -> Result<usize> {
    match device {
        Device::Host => Ok(0),
        Device::Ascend(index) if (index as usize) < SLOTS - 1 => Ok(1 + index as usize),
        Device::Ascend(index) => Err(AllocatorError::NoSuchDevice(index.into())),
        Device::Mock => Err(AllocatorError::Mock),
    }
}

impl Allocator {
    /// Changes the settings of a device whose allocator is not yet open. `change` must not call this crate.
    pub fn configure(device: Device, change: impl FnOnce(Settings) -> Settings) -> Result<()> {
        let slot = slot_of(device)?;
        watch_the_process();
        let _pass = gate::enter();
        let mut all = SETTINGS.lock();
        if ALLOCATORS[slot].get().is_some() {
            return Err(AllocatorError::AlreadyOpen(device));
        }
        let settings = all.entry(slot).or_default();
        *settings = change(settings.clone());
        Ok(())
    }

    /// Guides these devices' pools by any file that `replay` reads, which is planned now. Where a job recorded
    /// several files under that name, each rank and each card follows its own.
    pub fn set_guide(devices: &[Device], path: &Path) -> Result<GuideReport> {
        let mut files = GuideFiles::new(path);
        for &device in devices {
            let settings = Self::settings(device)?;
            let guide = files.plan(device, settings.rank, settings.padding_on(device))?;
            Self::configure(device, |settings| settings.guide_from(guide))?;
        }
        Ok(files.report)
    }

    pub(crate) fn settings(device: Device) -> Result<Settings> {
        let slot = slot_of(device)?;
        let _pass = gate::enter();
        Ok(SETTINGS.lock().get(&slot).cloned().unwrap_or_default())
    }

    /// The device's allocator. The first call that succeeds opens it, and fixes its settings.
    #[inline]
    pub fn open(device: Device) -> Result<&'static Self> {
        match Self::get(device)? {
            Some(allocator) => Ok(allocator),
            None => open_first(device),
        }
    }

    /// The device's allocator, if it is open.
    #[inline]
    pub fn get(device: Device) -> Result<Option<&'static Self>> {
        Ok(ALLOCATORS[slot_of(device)?].get().map(Box::as_ref))
    }

    /// Every allocator that is open, the host's first.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ALLOCATORS.iter().filter_map(OnceLock::get).map(Box::as_ref)
    }
}

#[cold]
fn open_first(device: Device) -> Result<&'static Allocator> {
    let slot = slot_of(device)?;
    watch_the_process();
    let _pass = gate::enter();
    let mut all = SETTINGS.lock();
    if let Some(allocator) = ALLOCATORS[slot].get() {
        return Ok(allocator);
    }
    let settings = all.entry(slot).or_default();
    let is_shared = Allocator::all().any(|other| other.records_to(settings.recording.as_deref()));
    let suffix = if is_shared {
        suffix_of(device)
    } else {
        String::new()
    };
    let allocator = Allocator::new(device, settings, &suffix)?;
    Ok(ALLOCATORS[slot].get_or_init(|| Box::new(allocator)))
}

extern "C" fn at_exit() {
    let _ = std::panic::catch_unwind(|| Allocator::all().for_each(Allocator::exit));
}

extern "C" fn after_fork_in_child() {
    gate::after_fork_in_child();
    Allocator::all().for_each(Allocator::after_fork);
}

fn watch_the_process() {
    static WATCHING: Once = Once::new();
    WATCHING.call_once(|| {
        // SAFETY: the handlers take no argument and do not unwind. The C library forgets them if we are unloaded.
        #[cfg(unix)]
        unsafe {
            libc::pthread_atfork(
                Some(gate::before_fork),
                Some(gate::after_fork_in_parent),
                Some(after_fork_in_child),
            );
            libc::atexit(at_exit);
        }
    });
}
