//! Tests of the range allocator, the arena and the pool.

mod arena;
mod pool;
mod pool_pressure;
mod pool_random;
mod ranges;
mod traces;

use device_abstraction::Stream;
use device_abstraction::mock::MockDevice;
use mem_adapter::{BlockState, Pool};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A pool with three streams, on a mock that must have no findings or leaks at the end.
struct Rig {
    pool: Pool,
    streams: [Stream; 3],
    mock: MockDevice,
}

impl Rig {
    fn new(mock: MockDevice, limit: u64) -> Self {
        let pool = Pool::builder().limit(limit).build(mock.context()).unwrap();
        Self {
            pool,
            streams: [(); 3].map(|()| mock.context().create_stream().unwrap()),
            mock,
        }
    }

    fn finish(self) {
        check_books(&self.pool);
        drop((self.pool, self.streams));
        assert_eq!((self.mock.check(), self.mock.leaks()), (Ok(()), vec![]));
    }
}

/// Runs the test on a pool of pages and on one in an arena.
fn on_both_kinds(limit: u64, test: impl Fn(&Rig)) {
    for virtual_memory in [true, false] {
        let rig = Rig::new(
            MockDevice::builder().virtual_memory(virtual_memory).build(),
            limit,
        );
        test(&rig);
        rig.finish();
    }
}

/// The segments must be disjoint, tiled by their blocks, and add up to the statistics.
fn check_books(pool: &Pool) {
    let stats = pool.stats();
    let segments = pool.segments();
    assert!(
        segments
            .windows(2)
            .all(|pair| pair[0].address.offset(pair[0].size) <= pair[1].address)
    );
    for segment in &segments {
        let end = segment.blocks.iter().fold(segment.address, |at, block| {
            assert_eq!((block.address, at.get() % 512), (at, 0));
            at.offset(block.size)
        });
        assert_eq!(end, segment.address.offset(segment.size));
    }
    let blocks = |state| {
        segments
            .iter()
            .flat_map(|segment| &segment.blocks)
            .filter(move |block| block.state == state)
    };
    assert_eq!(
        stats.live_bytes,
        blocks(BlockState::Live)
            .map(|block| block.requested)
            .sum::<u64>()
    );
    assert_eq!(
        stats.allocated_bytes,
        blocks(BlockState::Live)
            .map(|block| block.size)
            .sum::<u64>()
    );
    assert_eq!(stats.live_blocks, blocks(BlockState::Live).count() as u64);
    assert_eq!(
        stats.pending_bytes,
        blocks(BlockState::PendingFree)
            .map(|block| block.size)
            .sum::<u64>()
    );
    assert_eq!(
        stats.reserved_bytes,
        segments.iter().map(|segment| segment.size).sum::<u64>()
    );
    assert!(stats.reserved_bytes.max(stats.peak_reserved_bytes) <= stats.limit);
}
