use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::buffer::Backing;
use super::{Context, DeviceBuffer};
use crate::error::invalid;
use crate::raw::{RawPage, VirtualMemory};
use crate::{DeviceAddress, DeviceError, Result};

/// Reserved addresses, with memory behind only the pages that are mapped.
///
/// Touching an unmapped page is a device fault. Unmapping does not wait: the caller must know that no
/// queued work uses the page.
#[derive(derive_more::Debug)]
#[debug("AddressSpace({}, {} pages of {} bytes)", _0.base, _0.pages, _0.page_size)]
pub struct AddressSpace(Arc<Inner>);

/// Pages that share one physical allocation.
#[derive(Clone, Copy)]
struct Run {
    physical: RawPage,
    pages: u64,
}

/// By their first page.
type Runs = BTreeMap<u64, Run>;

struct Inner {
    context: Context,
    base: DeviceAddress,
    pages: u64,
    page_size: u64,
    mapped: Mutex<Runs>,
}

fn virtual_memory(context: &Context) -> Result<&dyn VirtualMemory> {
    context
        .device()
        .virtual_memory()
        .ok_or(DeviceError::Unsupported("virtual memory"))
}

fn overlaps(mapped: &Runs, pages: &Range<u64>) -> bool {
    let last = mapped.range(..pages.end).next_back();
    last.is_some_and(|(first, run)| first + run.pages > pages.start)
}

impl AddressSpace {
    fn reserve(context: &Context, pages: u64, page_size: u64) -> Result<Self> {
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
        overlaps(&self.0.mapped.lock(), &(page..page.saturating_add(1)))
    }

    /// Puts new memory behind an unmapped page.
    pub fn map(&self, page: u64) -> Result<()> {
        self.map_run(page..page.saturating_add(1))
    }

    /// Puts one new piece of memory behind a run of unmapped pages, with as few driver calls as for one page.
    /// The run can then be moved or unmapped only as a whole, by its first page.
    pub fn map_run(&self, pages: Range<u64>) -> Result<()> {
        self.0.context.device().check_caller()?;
        let mut mapped = self.0.mapped.lock();
        self.0.check_vacant(&mapped, &pages)?;
        let count = pages.end - pages.start;
        let physical = virtual_memory(&self.0.context)?.alloc_page(count * self.0.page_size)?;
        self.0.attach(
            &mut mapped,
            pages.start,
            Run {
                physical,
                pages: count,
            },
        )
    }

    /// Returns a mapped page's memory to the driver. After an error, ask [`Self::is_mapped`].
    pub fn unmap(&self, page: u64) -> Result<()> {
        self.0.context.device().check_caller()?;
        self.0.release(&mut self.0.mapped.lock(), page)
    }

    /// Moves the memory behind page `from` to the unmapped page `to`, so no other process can take it.
    /// After an error `to` is unmapped, and `from` may be.
    pub fn move_page(&self, from: u64, to: u64) -> Result<()> {
        self.0.context.device().check_caller()?;
        let mut mapped = self.0.mapped.lock();
        let count = mapped.get(&from).map_or(1, |run| run.pages);
        self.0
            .check_vacant(&mapped, &(to..to.saturating_add(count)))?;
        let run = self.0.detach(&mut mapped, from)?;
        self.0.attach(&mut mapped, to, run)
    }
}

impl Inner {
    fn check_vacant(&self, mapped: &Runs, pages: &Range<u64>) -> Result<()> {
        if pages.is_empty() || pages.end > self.pages {
            invalid(format!(
                "pages {pages:?} are empty or outside a range of {} pages",
                self.pages
            ))
        } else if overlaps(mapped, pages) {
            invalid(format!("a page of {pages:?} is already mapped"))
        } else {
            Ok(())
        }
    }

    fn attach(&self, mapped: &mut Runs, first: u64, run: Run) -> Result<()> {
        let memory = virtual_memory(&self.context)?;
        let address = self.base.offset(first * self.page_size);
        // SAFETY: the pages are vacant and in the reservation; the run is ours, unmapped and of this size.
        if let Err(error) = unsafe { memory.map(address, run.pages * self.page_size, run.physical) }
        {
            // SAFETY: the run is still ours and unmapped.
            self.context
                .note_drop(unsafe { memory.free_page(run.physical) });
            return Err(error);
        }
        mapped.insert(first, run);
        Ok(())
    }

    fn detach(&self, mapped: &mut Runs, first: u64) -> Result<Run> {
        let Some(&run) = mapped.get(&first) else {
            return invalid(format!(
                "page {first} is not mapped, or is not the first of its run"
            ));
        };
        // SAFETY: a mapping starts here. Its addresses stay reserved, so later use faults on the device.
        unsafe { virtual_memory(&self.context)?.unmap(self.base.offset(first * self.page_size)) }?;
        mapped.remove(&first);
        Ok(run)
    }

    fn release(&self, mapped: &mut Runs, first: u64) -> Result<()> {
        let run = self.detach(mapped, first)?;
        // SAFETY: the run is ours and was just unmapped.
        unsafe { virtual_memory(&self.context)?.free_page(run.physical) }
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

impl Context {
    /// Reserves addresses for `pages` pages of `page_size` bytes, a multiple of [`Self::page_size`].
    pub fn reserve(&self, pages: u64, page_size: u64) -> Result<AddressSpace> {
        AddressSpace::reserve(self, pages, page_size)
    }
}
