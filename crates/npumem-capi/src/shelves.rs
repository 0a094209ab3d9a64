//! Knows blocks by their addresses and streams by their handles, with few locks that threads share.

use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashMap;
use npumem::adapter::Block;
use npumem::device::Stream;
use npumem::device::raw::RawStream;
use parking_lot::Mutex;

use crate::error::{AllocatorError, Result};
use crate::gate::{Pass, SLOTS};

/// The blocks that the threads of one slot allocated. Most are freed by the same thread, so few locks are shared.
#[derive(Default)]
#[repr(align(128))]
struct Shelf {
    blocks: HashMap<usize, Block>,
    last_stream: Option<&'static Stream>,
}

pub(crate) struct Shelves {
    shelves: [Mutex<Shelf>; SLOTS],
    /// A bit for each shelf that has ever had a block.
    used_shelves: AtomicU64,
    /// Each is adopted once and never dropped, as that would wait for it.
    streams: Mutex<HashMap<RawStream, &'static Stream>>,
}

impl Shelves {
    pub(crate) fn new() -> Self {
        Self {
            shelves: std::array::from_fn(|_| Mutex::default()),
            used_shelves: AtomicU64::new(0),
            streams: Mutex::default(),
        }
    }

    /// Returns its address.
    #[inline]
    pub(crate) fn put(&self, pass: &Pass, block: Block) -> usize {
        let address = block.address().get() as usize;
        if self.used_shelves.load(Ordering::Relaxed) & 1 << pass.slot == 0 {
            self.used_shelves
                .fetch_or(1 << pass.slot, Ordering::Relaxed);
        }
        self.shelves[pass.slot].lock().blocks.insert(address, block);
        address
    }

    #[inline]
    pub(crate) fn take(&self, pass: &Pass, address: usize) -> Result<Block> {
        self.search(pass, address, |shelf| shelf.blocks.remove(&address))
    }

    pub(crate) fn get(&self, pass: &Pass, address: usize) -> Result<Block> {
        self.search(pass, address, |shelf| shelf.blocks.get(&address).copied())
    }

    #[inline]
    pub(crate) fn stream(
        &self,
        pass: &Pass,
        raw: RawStream,
        adopt: impl FnOnce() -> Stream,
    ) -> &'static Stream {
        let last = &mut self.shelves[pass.slot].lock().last_stream;
        if let Some(stream) = last.filter(|stream| stream.raw() == raw) {
            return stream;
        }
        let adopt = || &*Box::leak(Box::new(adopt()));
        last.insert(self.streams.lock().entry(raw).or_insert_with(adopt))
    }

    /// Looks on the thread's own shelf first.
    #[inline]
    fn search(
        &self,
        pass: &Pass,
        address: usize,
        look: impl Fn(&mut Shelf) -> Option<Block>,
    ) -> Result<Block> {
        let mut slot = pass.slot;
        let mut unseen = self.used_shelves.load(Ordering::Relaxed);
        while let Some(shelf) = self.shelves.get(slot) {
            if let Some(block) = look(&mut shelf.lock()) {
                return Ok(block);
            }
            unseen &= !(1 << slot);
            slot = unseen.trailing_zeros() as usize;
        }
        Err(AllocatorError::NotMine(address))
    }
}
