//! One driver allocation, handed out from both ends.

mod block;
mod builder;
mod lease;
mod report;
mod state;

use std::sync::Arc;

use device_abstraction::{Context, DeviceAddress, DeviceBuffer};
use parking_lot::{Mutex, MutexGuard};

pub use block::ArenaBlock;
pub use builder::ArenaBuilder;
pub(crate) use builder::{HUGE_PAGE, too_full_for_default};
pub(crate) use lease::Lease;
pub use report::{ArenaBlockInfo, ArenaDetails, ArenaStats};

use crate::{ALIGNMENT, Error, Result, footprint};
use block::End;
use state::{Holder, State};

/// A device's memory with static blocks growing down from the top and dynamic ones up from the bottom.
///
/// Static blocks, such as weights, live until [`release`](Self::release). Dynamic blocks, such as a graph's
/// planned region, live until [`reset_dynamic`](Self::reset_dynamic), so graphs that do not run together
/// overlay one another. Either kind can also be given back by [`free`](Self::free). Make one for each device; clones share it, on any thread.
#[derive(Clone, Debug)]
pub struct Arena(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    identity: u32,
    context: Context,
    settings: ArenaBuilder,
    shared: Mutex<Shared>,
}

#[derive(Debug, Default)]
struct Shared {
    /// `None` once released.
    state: Option<State>,
    /// For each end, how often its blocks have been made stale.
    epochs: [u64; 2],
    pools: usize,
}

impl Shared {
    fn state(&mut self) -> Result<&mut State> {
        self.state.as_mut().ok_or(Error::Released)
    }

    fn releasable_state(&mut self) -> Result<&mut State> {
        if self.pools > 0 {
            return Err(Error::HasPools);
        }
        self.state()
    }
}

impl ArenaBuilder {
    /// Takes the memory, in one driver allocation.
    pub fn build(self, context: &Context) -> Result<Arena> {
        let arena = Arena::new(context, self);
        arena.initialize().map(|()| arena)
    }
}

impl Arena {
    /// The default settings, to change.
    pub fn builder() -> ArenaBuilder {
        ArenaBuilder::default()
    }

    /// The size of an arena that is given none, on a device with so many bytes free.
    pub fn default_size(free_bytes: u64) -> u64 {
        builder::default_share(free_bytes)
    }

    fn new(context: &Context, settings: ArenaBuilder) -> Self {
        Self(Arc::new(Inner {
            identity: crate::new_identity(),
            context: context.clone(),
            settings,
            shared: Mutex::default(),
        }))
    }

    /// The device that it is on.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// Takes memory again after [`release`](Self::release), sized afresh. Otherwise it does nothing.
    pub fn initialize(&self) -> Result<()> {
        let mut shared = self.0.shared.lock();
        if shared.state.is_none() {
            shared.state = Some(State::new(self.0.settings.acquire(self.context())?));
        }
        Ok(())
    }

    /// Waits for the device, makes every block stale, and clears the statistics. The memory goes back to the
    /// driver as soon as no [`buffer`](Self::buffer) of it is left. Pools in the arena must be dropped first.
    pub fn release(&self) -> Result<()> {
        let has_memory = self
            .0
            .shared
            .lock()
            .releasable_state()?
            .memory
            .buffer
            .is_some();
        if has_memory {
            self.context().synchronize()?;
        }
        let mut shared = self.0.shared.lock();
        shared.releasable_state()?;
        shared.state = None;
        shared.epochs = shared.epochs.map(|epoch| epoch + 1);
        Ok(())
    }

    /// Takes a block from the top, or from room that a pool gave back. It may not pass the dynamic end's
    /// high-water mark.
    pub fn alloc_static(&self, bytes: u64, tag: &str) -> Result<ArenaBlock> {
        self.alloc(&mut self.0.shared.lock(), End::Static, bytes, tag)
    }

    /// Takes a block from the bottom, or from room that was freed there.
    pub fn alloc_dynamic(&self, bytes: u64, tag: &str) -> Result<ArenaBlock> {
        self.alloc(&mut self.0.shared.lock(), End::Dynamic, bytes, tag)
    }

    /// A dynamic block of at least `bytes` that starts where `block` does, which stays live. Only the newest
    /// dynamic block can grow beyond what it occupies.
    pub fn grow_dynamic(&self, block: ArenaBlock, bytes: u64, tag: &str) -> Result<ArenaBlock> {
        let mut shared = self.0.shared.lock();
        self.check(&shared, block)?;
        let occupied = footprint(block.size);
        let stats = shared.state()?.stats();
        let is_newest = block.address.offset(occupied) == stats.base.offset(stats.dynamic_bytes);
        if block.end != End::Dynamic || bytes > occupied && !is_newest {
            return Err(Error::CannotGrow(block.address));
        }
        if bytes > occupied {
            let state = shared.state()?;
            let more = footprint(bytes) - occupied;
            let offset = state
                .place_last(End::Dynamic, more)
                .ok_or_else(|| state.diagnose(self.context(), End::Dynamic, more))?;
            state.take(End::Dynamic, offset, more, Holder::Block(tag.into()));
        }
        Ok(ArenaBlock {
            size: block.size.max(bytes),
            ..block
        })
    }

    /// Gives a block back, in its latest size if it has grown. No queued work may touch it, and it must be freed only
    /// once. A stale block is left alone.
    pub fn free(&self, block: ArenaBlock) {
        let mut shared = self.0.shared.lock();
        if self.check(&shared, block).is_ok()
            && let Some(state) = &mut shared.state
        {
            state.free(block.end, block.address, footprint(block.size));
        }
    }

    fn alloc(&self, shared: &mut Shared, end: End, bytes: u64, tag: &str) -> Result<ArenaBlock> {
        let epoch = shared.epochs[end as usize];
        let state = shared.state()?;
        let size = footprint(bytes);
        let offset = state
            .place(end, size)
            .ok_or_else(|| state.diagnose(self.context(), end, size))?;
        Ok(ArenaBlock {
            arena: self.0.identity,
            end,
            epoch,
            address: state.take(end, offset, size, Holder::Block(tag.into())),
            size: bytes,
        })
    }

    /// The one zeroed static block in which kernels flag numeric overflow. It is made on first use.
    pub fn overflow_block(&self) -> Result<ArenaBlock> {
        let mut shared = self.0.shared.lock();
        // The wait is made with the arena unlocked, so the block's place is looked up again after it.
        let mut waited_in_epoch = None;
        loop {
            let epoch = shared.epochs[End::Dynamic as usize];
            let state = shared.state()?;
            if let Some(block) = state.overflow {
                return Ok(block);
            }
            let Some((buffer, offset)) = state
                .memory
                .buffer
                .as_ref()
                .zip(state.place(End::Static, ALIGNMENT))
            else {
                break;
            };
            let from_base = state.memory.size - offset - ALIGNMENT;
            if !state.may_have_held_data(from_base) || waited_in_epoch == Some(epoch) {
                // Cleared before it is taken, so that a failed fill takes nothing.
                buffer.slice(from_base, ALIGNMENT)?.fill(0)?;
                break;
            }
            MutexGuard::unlocked(&mut shared, || self.context().synchronize())?;
            waited_in_epoch = Some(epoch);
        }
        let block = self.alloc(&mut shared, End::Static, ALIGNMENT, "overflow")?;
        shared.state()?.overflow = Some(block);
        Ok(block)
    }

    /// Starts the dynamic end afresh, and makes its blocks stale. The high-water mark stays, except in
    /// [recycle mode](ArenaBuilder::recycle). This does not wait: order new work after the old yourself.
    pub fn reset_dynamic(&self) {
        let mut shared = self.0.shared.lock();
        shared.epochs[End::Dynamic as usize] += 1;
        if let Some(state) = &mut shared.state {
            state.reset_dynamic(self.0.settings.recycle);
        }
    }

    /// Whether the block is of this arena, and has not been made stale by a reset or a release.
    pub fn is_live(&self, block: ArenaBlock) -> bool {
        self.check(&self.0.shared.lock(), block).is_ok()
    }

    /// A live block's bytes, for copies and fills.
    pub fn buffer(&self, block: ArenaBlock) -> Result<DeviceBuffer> {
        let mut shared = self.0.shared.lock();
        self.check(&shared, block)?;
        slice(
            shared.state()?.memory.buffer.as_ref(),
            block.address,
            block.size,
        )
    }

    fn check(&self, shared: &Shared, block: ArenaBlock) -> Result<()> {
        if block.arena != self.0.identity {
            Err(Error::Foreign(block.address))
        } else if block.epoch != shared.epochs[block.end as usize] {
            Err(Error::Stale(block.address))
        } else {
            Ok(())
        }
    }

    /// Raises the peak without fragments to at least `bytes`, for a framework that measures it itself.
    pub fn update_used_peak(&self, bytes: u64) {
        if let Some(state) = &mut self.0.shared.lock().state {
            state.used_peak = state.used_peak.max(bytes);
        }
    }

    /// Raises the peak with fragments to at least `bytes`, for a framework that measures it itself.
    pub fn update_actual_peak(&self, bytes: u64) {
        if let Some(state) = &mut self.0.shared.lock().state {
            state.actual_peak = state.actual_peak.max(bytes);
        }
    }

    /// Its base, size, free room and peaks, all of one moment.
    pub fn stats(&self) -> ArenaStats {
        self.0
            .shared
            .lock()
            .state
            .as_ref()
            .map(State::stats)
            .unwrap_or_default()
    }

    /// Its live blocks.
    pub fn details(&self) -> ArenaDetails {
        self.0
            .shared
            .lock()
            .state
            .as_ref()
            .map(State::details)
            .unwrap_or_default()
    }
}

/// The part of `whole` at `address`. A dry run has no `whole`.
pub(crate) fn slice(
    whole: Option<&DeviceBuffer>,
    address: DeviceAddress,
    len: u64,
) -> Result<DeviceBuffer> {
    let whole = whole.ok_or(Error::DryRun)?;
    Ok(whole.slice(address.get() - whole.address().get(), len)?)
}
