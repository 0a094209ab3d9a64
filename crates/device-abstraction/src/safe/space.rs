use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::buffer::Backing;
use super::{Context, DeviceBuffer};
use crate::error::invalid;
use crate::mock::refuse_inside_kernel;
use crate::raw::{RawPage, VirtualMemory};
use crate::{DeviceAddress, DeviceError, Result};

/// Reserved addresses, with memory behind only the pages that are mapped.
///
/// Touching an unmapped page is a device fault. Unmapping does not wait: the caller must know that no
/// queued work uses the page.
pub struct AddressSpace(Arc<Inner>);

struct Inner {
    context: Context,
    base: DeviceAddress,
    pages: u64,
    page_size: u64,
    mapped: Mutex<BTreeMap<u64, RawPage>>,
}

fn virtual_memory(context: &Context) -> Result<&dyn VirtualMemory> {
    context
        .device()
        .virtual_memory()
        .ok_or(DeviceError::Unsupported("virtual memory"))
}

impl AddressSpace {
    pub(super) fn reserve(context: &Context, pages: u64, page_size: u64) -> Result<Self> {
        let memory = virtual_memory(context)?;
        let granularity = memory.granularity();
        if !page_size.is_multiple_of(granularity) {
            return invalid(format!(
                "the page size {page_size} is not a multiple of {granularity}"
            ));
        }
        let Some(bytes @ 1..) = pages.checked_mul(page_size) else {
            return invalid(format!("cannot reserve {pages} pages of {page_size} bytes"));
        };
        let base = memory.reserve(bytes)?;
        Ok(Self(Arc::new(Inner {
            context: context.clone(),
            base,
            pages,
            page_size,
            mapped: Mutex::default(),
        })))
    }

    /// The whole range, mapped or not. It and its slices keep the range and its pages allocated.
    pub fn buffer(&self) -> DeviceBuffer {
        DeviceBuffer {
            backing: self.0.clone(),
            address: self.0.base,
            len: self.0.pages * self.0.page_size,
        }
    }

    /// Whether page number `page` has memory behind it.
    pub fn is_mapped(&self, page: u64) -> bool {
        self.0.mapped.lock().contains_key(&page)
    }

    /// Puts new memory behind an unmapped page.
    pub fn map(&self, page: u64) -> Result<()> {
        refuse_inside_kernel()?;
        let mut mapped = self.0.mapped.lock();
        self.0.check_vacant(&mapped, page)?;
        let physical = virtual_memory(&self.0.context)?.alloc_page(self.0.page_size)?;
        self.0.attach(&mut mapped, page, physical)
    }

    /// Returns a mapped page's memory to the driver. After an error, ask [`Self::is_mapped`].
    pub fn unmap(&self, page: u64) -> Result<()> {
        refuse_inside_kernel()?;
        self.0.release(&mut self.0.mapped.lock(), page)
    }

    /// Moves the memory behind page `from` to the unmapped page `to`, so no other process can take it.
    /// After an error `to` is unmapped, and `from` may be.
    pub fn move_page(&self, from: u64, to: u64) -> Result<()> {
        refuse_inside_kernel()?;
        let mut mapped = self.0.mapped.lock();
        self.0.check_vacant(&mapped, to)?;
        let physical = self.0.detach(&mut mapped, from)?;
        self.0.attach(&mut mapped, to, physical)
    }
}

impl Inner {
    fn check_vacant(&self, mapped: &BTreeMap<u64, RawPage>, page: u64) -> Result<()> {
        if page >= self.pages {
            invalid(format!(
                "page {page} is outside a range of {} pages",
                self.pages
            ))
        } else if mapped.contains_key(&page) {
            invalid(format!("page {page} is already mapped"))
        } else {
            Ok(())
        }
    }

    fn attach(
        &self,
        mapped: &mut BTreeMap<u64, RawPage>,
        page: u64,
        physical: RawPage,
    ) -> Result<()> {
        let memory = virtual_memory(&self.context)?;
        // SAFETY: the page is vacant and in the reservation; `physical` is ours, unmapped and of this size.
        let result = unsafe {
            memory.map(
                self.base.offset(page * self.page_size),
                self.page_size,
                physical,
            )
        };
        if let Err(error) = result {
            // SAFETY: `physical` is still ours and unmapped.
            self.context
                .note_drop(unsafe { memory.free_page(physical) });
            return Err(error);
        }
        mapped.insert(page, physical);
        Ok(())
    }

    fn detach(&self, mapped: &mut BTreeMap<u64, RawPage>, page: u64) -> Result<RawPage> {
        let Some(&physical) = mapped.get(&page) else {
            return invalid(format!("page {page} is not mapped"));
        };
        // SAFETY: a mapping starts here. Its addresses stay reserved, so later use faults on the device.
        unsafe { virtual_memory(&self.context)?.unmap(self.base.offset(page * self.page_size)) }?;
        mapped.remove(&page);
        Ok(physical)
    }

    fn release(&self, mapped: &mut BTreeMap<u64, RawPage>, page: u64) -> Result<()> {
        let physical = self.detach(mapped, page)?;
        // SAFETY: `physical` is ours and was just unmapped.
        unsafe { virtual_memory(&self.context)?.free_page(physical) }
    }
}

impl Backing for Inner {
    fn context(&self) -> &Context {
        &self.context
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let mut mapped = std::mem::take(self.mapped.get_mut());
        for page in mapped.keys().copied().collect::<Vec<_>>() {
            self.context.note_drop(self.release(&mut mapped, page));
        }
        if mapped.is_empty() {
            // SAFETY: the reservation is ours, has no mapping left, and no buffer refers to it.
            let result = virtual_memory(&self.context)
                .and_then(|memory| unsafe { memory.unreserve(self.base) });
            self.context.note_drop(result);
        }
    }
}

impl fmt::Debug for AddressSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "AddressSpace({}, {} pages of {} bytes)",
            self.0.base, self.0.pages, self.0.page_size
        )
    }
}
