//! A model of PyTorch's caching allocator: default settings, CUDA's rules, one stream.

use std::collections::{BTreeMap, BTreeSet};

use npumem::reuse::Buffer;

use super::{Usage, events};

const MIB: u128 = 1 << 20;
const MIN_BLOCK: u128 = 512;

/// Addresses only ever grow, so they are wider than sizes.
#[derive(Clone, Copy)]
struct Block {
    size: u128,
    segment: u128,
    is_small: bool,
}

#[derive(Default)]
struct Allocator {
    blocks: BTreeMap<u128, Block>,
    /// Free blocks by pool, size and address.
    free: BTreeSet<(bool, u128, u128)>,
    segments: BTreeMap<u128, u128>,
    next_address: u128,
    reserved: u128,
    usage: Usage,
}

/// What PyTorch's default policy would reserve. It is written from the policy's description, and runs none of
/// PyTorch's code.
pub fn model_pytorch(buffers: &[Buffer], capacity: Option<u64>) -> Usage {
    let (mut allocator, mut addresses) = (Allocator::default(), vec![0; buffers.len()]);
    for (index, allocates) in events(buffers) {
        if !allocates {
            allocator.release(addresses[index]);
        } else if let Some(address) = allocator.alloc(
            buffers[index].size().into(),
            capacity.unwrap_or(u64::MAX).into(),
        ) {
            addresses[index] = address;
        } else {
            return Usage {
                failed_at: Some(index),
                ..allocator.usage
            };
        }
    }
    allocator.usage
}

impl Allocator {
    fn alloc(&mut self, bytes: u128, capacity: u128) -> Option<u128> {
        let size = bytes.next_multiple_of(MIN_BLOCK);
        let is_small = size <= MIB;
        let address = match self
            .free
            .range((is_small, size, 0)..=(is_small, u128::MAX, 0))
            .next()
            .copied()
        {
            Some(found) => self.free.take(&found)?.2,
            None => self.add_segment(size, is_small, capacity)?,
        };
        let block = self.blocks[&address];
        let rest = block.size - size;
        if if is_small {
            rest >= MIN_BLOCK
        } else {
            rest > MIB
        } {
            self.blocks.extend([
                (address, Block { size, ..block }),
                (
                    address + size,
                    Block {
                        size: rest,
                        ..block
                    },
                ),
            ]);
            self.free.insert((is_small, rest, address + size));
        }
        Some(address)
    }

    fn add_segment(&mut self, request: u128, is_small: bool, capacity: u128) -> Option<u128> {
        let size = match request {
            _ if is_small => 2 * MIB,
            _ if request < 10 * MIB => 20 * MIB,
            _ => request.next_multiple_of(2 * MIB),
        };
        if self.reserved + size > capacity {
            self.empty_cache();
        }
        if self.reserved + size > capacity {
            return None;
        }
        let address = self.next_address;
        (self.next_address, self.reserved) = (address + size, self.reserved + size);
        self.usage.driver_calls += 1;
        self.usage.peak_reserved_bytes = self.usage.peak_reserved_bytes.max(self.reserved as u64);
        self.segments.insert(address, size);
        self.blocks.insert(
            address,
            Block {
                size,
                segment: address,
                is_small,
            },
        );
        Some(address)
    }

    fn empty_cache(&mut self) {
        let is_whole =
            |&(_, size, address): &(bool, u128, u128)| self.segments.get(&address) == Some(&size);
        for (_, size, address) in self.free.extract_if(.., is_whole).collect::<Vec<_>>() {
            self.segments.remove(&address);
            self.blocks.remove(&address);
            self.reserved -= size;
            self.usage.driver_calls += 1;
        }
    }

    fn release(&mut self, mut address: u128) {
        let mut block = self.blocks[&address];
        let neighbours = [
            self.blocks.range(address + 1..).next(),
            self.blocks.range(..address).next_back(),
        ];
        for (at, other) in neighbours
            .map(|found| found.map(|(&at, &other)| (at, other)))
            .into_iter()
            .flatten()
        {
            if other.segment == block.segment && self.free.remove(&(other.is_small, other.size, at))
            {
                self.blocks.remove(&at.max(address));
                (address, block.size) = (at.min(address), block.size + other.size);
            }
        }
        self.blocks.insert(address, block);
        self.free.insert((block.is_small, block.size, address));
    }
}
