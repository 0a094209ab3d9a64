//! Allocation, copies and fills.

use std::collections::BTreeMap;

use crate::runtime::{
    BAD_ARGUMENT, NOT_SUPPORTED, OUT_OF_MEMORY, Outcome, Runtime, call_in_context, lock, put,
    require,
};
use crate::streams::Work;

const CAPACITY: usize = 1 << 30;
const CHUNK: usize = 64 << 10;

pub(crate) struct Block {
    device: usize,
    pub(crate) len: usize,
    /// How many ranges it is mapped to, if it is a page.
    pub(crate) mappings: usize,
    /// The chunks that have been accessed, so that a device may be larger than the host.
    chunks: BTreeMap<usize, Vec<u8>>,
}

impl Block {
    /// Some of its bytes, from `offset` on.
    fn bytes_at(&mut self, offset: usize) -> Option<&mut [u8]> {
        let within = offset % CHUNK;
        let len = self.len.checked_sub(offset - within)?.min(CHUNK);
        let chunk = self.chunks.entry(offset / CHUNK);
        chunk.or_insert_with(|| vec![0; len]).get_mut(within..)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    to: usize,
    from: usize,
    count: usize,
    kind: i32,
}

impl Runtime {
    fn free_bytes(&self) -> Outcome<usize> {
        Ok(self.capacity() - self.used_bytes[self.device()?])
    }

    fn capacity(&self) -> usize {
        self.capacity.unwrap_or(CAPACITY)
    }

    pub(crate) fn free_block(&mut self, key: usize) -> Outcome {
        let block = self
            .blocks
            .remove(&key)
            .ok_or((BAD_ARGUMENT, "not device memory"))?;
        self.used_bytes[block.device] -= block.len;
        self.memory_calls += 1;
        Ok(())
    }

    pub(crate) fn new_block(&mut self, len: usize) -> Outcome<usize> {
        if len > self.free_bytes()? {
            return Err((
                OUT_OF_MEMORY,
                "the stand-in device has too little memory left",
            ));
        }
        // Aligned to 64 and no more, which is all that CANN promises.
        let key = self.issue(len) + 64;
        self.blocks.insert(
            key,
            Block {
                device: self.device()?,
                len,
                mappings: 0,
                chunks: BTreeMap::new(),
            },
        );
        self.used_bytes[self.device()?] += len;
        self.memory_calls += 1;
        Ok(key)
    }

    /// Visits each stretch of a device range, with its offset in the range.
    pub(crate) fn visit(
        &mut self,
        start: usize,
        len: usize,
        mut each: impl FnMut(&mut [u8], usize),
    ) -> Outcome {
        let fault = (BAD_ARGUMENT, "the range is not device memory");
        let mut done = 0;
        while done < len {
            let (base, key) = self
                .mappings
                .range(..=start + done)
                .next_back()
                .ok_or(fault)?;
            let rest = self
                .blocks
                .get_mut(key)
                .and_then(|block| block.bytes_at(start + done - base));
            let rest = rest.filter(|rest| !rest.is_empty()).ok_or(fault)?;
            let step = rest.len().min(len - done);
            each(&mut rest[..step], done);
            done += step;
        }
        Ok(())
    }

    fn is_pinned(&self, start: usize, len: usize) -> bool {
        self.pinned
            .range(..=start)
            .next_back()
            .is_some_and(|(base, bytes)| start + len <= base + bytes.len() - 64)
    }

    fn transfer(
        &mut self,
        to: usize,
        capacity: usize,
        from: usize,
        count: usize,
        kind: i32,
    ) -> Outcome<Transfer> {
        require(
            to != 0 && from != 0 && 0 < count && count <= capacity,
            "a null pointer or a bad count",
        )?;
        let on_device = [from, to].map(|end| self.visit(end, count, |_, _| {}).is_ok());
        let fits_kind = matches!(
            (kind, on_device),
            (1, [false, true]) | (2, [true, false]) | (3, [true, true])
        );
        require(fits_kind, "the kind of copy does not match its pointers")?;
        Ok(Transfer {
            to,
            from,
            count,
            kind,
        })
    }

    pub(crate) fn copy(
        &mut self,
        Transfer {
            to,
            from,
            count,
            kind,
        }: Transfer,
    ) -> Outcome {
        let mut data = vec![0; count];
        if kind == 1 {
            // SAFETY: CANN's caller vouches for the host range.
            unsafe { data.as_mut_ptr().copy_from(from as *const u8, count) };
        } else {
            self.visit(from, count, |bytes, at| {
                data[at..][..bytes.len()].copy_from_slice(bytes)
            })?;
        }
        if kind == 2 {
            // SAFETY: CANN's caller vouches for the host range.
            unsafe { data.as_ptr().copy_to(to as *mut u8, count) };
            return Ok(());
        }
        self.visit(to, count, |bytes, at| {
            bytes.copy_from_slice(&data[at..][..bytes.len()])
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetMemInfo(
    attribute: i32,
    free: Option<&mut usize>,
    total: Option<&mut usize>,
) -> i32 {
    // The old form plays a card that has DDR and no HBM.
    let present = attribute == i32::from(cfg!(feature = "recent"));
    call_in_context(|runtime| {
        put(free, if present { runtime.free_bytes()? } else { 0 })?;
        put(total, if present { runtime.capacity() } else { 0 })
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMalloc(address: Option<&mut usize>, size: usize, policy: i32) -> i32 {
    allocate(address, size, policy, 32)
}

pub(crate) fn allocate(
    address: Option<&mut usize>,
    size: usize,
    policy: i32,
    padding: usize,
) -> i32 {
    call_in_context(|runtime| {
        require(
            size > 0 && (0..=7).contains(&policy),
            "a size of 0 or an unknown policy",
        )?;
        let base =
            runtime.new_block(size.min(runtime.capacity() + 1).next_multiple_of(32) + padding)?;
        runtime.mappings.insert(base, base);
        put(address, base)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtFree(address: usize) -> i32 {
    call_in_context(|runtime| {
        require(
            runtime.mappings.get(&address) == Some(&address)
                && !runtime.scheduler_memory.contains(&address),
            "not an allocation",
        )?;
        runtime.mappings.remove(&address);
        runtime.free_block(address)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMallocHost(address: Option<&mut usize>, size: usize) -> i32 {
    call_in_context(|runtime| {
        require(size > 0, "a size of 0")?;
        if size > CAPACITY {
            return Err((OUT_OF_MEMORY, "too much pinned memory"));
        }
        let mut bytes = vec![0xCD; size + 64];
        let base = (bytes.as_mut_ptr() as usize).next_multiple_of(64);
        runtime.pinned.insert(base, bytes);
        put(address, base)
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtFreeHost(address: usize) -> i32 {
    call_in_context(|runtime| {
        require(
            runtime.pinned.remove(&address).is_some(),
            "not pinned memory",
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMemcpy(to: usize, capacity: usize, from: usize, count: usize, kind: i32) -> i32 {
    call_in_context(|runtime| {
        runtime.may_block()?;
        runtime
            .transfer(to, capacity, from, count, kind)
            .and_then(|copy| runtime.copy(copy))
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMemcpyAsync(
    to: usize,
    capacity: usize,
    from: usize,
    count: usize,
    kind: i32,
    stream: usize,
) -> i32 {
    let delay = lock().copy_delay;
    std::thread::sleep(delay);
    call_in_context(|runtime| {
        runtime.delayed_copies += u64::from(!delay.is_zero());
        if std::mem::take(&mut runtime.fails_next_copy) {
            return Err((NOT_SUPPORTED, "this copy was told to fail"));
        }
        let transfer = runtime.transfer(to, capacity, from, count, kind)?;
        let position = runtime.enqueue(stream, Work::Copy(transfer))?;
        let deferred = kind == 3 || runtime.is_pinned(if kind == 1 { from } else { to }, count);
        require(
            deferred || runtime.capturing(stream).is_none(),
            "a captured copy needs pinned memory",
        )?;
        if deferred {
            Ok(())
        } else {
            runtime.run(stream, position)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn aclrtMemset(start: usize, capacity: usize, value: i32, count: usize) -> i32 {
    call_in_context(|runtime| {
        require(0 < count && count <= capacity, "a bad count")?;
        runtime.visit(start, count, |bytes, _| bytes.fill(value as u8))
    })
}

#[cfg(feature = "complete")]
#[unsafe(no_mangle)]
extern "C" fn aclrtMemsetAsync(
    start: usize,
    capacity: usize,
    value: i32,
    count: usize,
    stream: usize,
) -> i32 {
    call_in_context(|runtime| {
        require(0 < count && count <= capacity, "a bad count")?;
        runtime
            .enqueue(
                stream,
                Work::Fill {
                    start,
                    count,
                    value: value as u8,
                },
            )
            .map(drop)
    })
}
