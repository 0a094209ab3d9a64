//! The range allocator and the pool beside the `offset-allocator` crate, and the guided pool beside the pool.
//! The pool runs on the mock device.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::hint::black_box;

use benches::{Operation, Ratios, Trace, measure};
use criterion::Criterion;
use device_abstraction::Stream;
use device_abstraction::mock::MockDevice;
use mem_adapter::{ALIGNMENT, Allocation, Block, Pool, PoolBuilder, RangeAllocator};
use mem_guide::{Event, Guide, Recorder, Recording};
use npumem_capi::ffi;

const PEER: &str = "offset-allocator";
/// The most that the peer can manage in units of 512 bytes is 2 TiB.
const CAPACITY: u64 = 1 << 40;

trait Allocator {
    type Handle: Copy;
    fn take(&mut self, bytes: u64) -> Self::Handle;
    fn give(&mut self, handle: Self::Handle);
}

impl Allocator for offset_allocator::Allocator {
    type Handle = offset_allocator::Allocation;
    fn take(&mut self, bytes: u64) -> Self::Handle {
        self.allocate(bytes.max(1).div_ceil(ALIGNMENT) as u32)
            .expect("the peer has room")
    }
    fn give(&mut self, handle: Self::Handle) {
        self.free(handle);
    }
}

impl Allocator for RangeAllocator {
    type Handle = Allocation;
    fn take(&mut self, bytes: u64) -> Allocation {
        self.alloc(bytes.max(1).next_multiple_of(ALIGNMENT))
            .expect("the range has room")
    }
    fn give(&mut self, handle: Allocation) {
        self.free(handle).expect("the handle is live");
    }
}

struct PoolOnStream(Pool, Stream);

impl Allocator for PoolOnStream {
    type Handle = Block;
    fn take(&mut self, bytes: u64) -> Block {
        self.0.alloc(&self.1, bytes).expect("the pool has room")
    }
    fn give(&mut self, handle: Block) {
        self.0.free(handle).expect("the block is live");
    }
}

/// The C library, on the host.
struct CLibrary;

impl Allocator for CLibrary {
    type Handle = usize;
    fn take(&mut self, bytes: u64) -> usize {
        // The traces are a card's. Scaled down they fit a small host, and no byte is touched.
        let size = bytes.div_ceil(64) as usize;
        // SAFETY: the host ignores the stream.
        unsafe { ffi::npumem_alloc(size, ffi::NPUMEM_HOST, std::ptr::null_mut()) }.addr()
    }
    fn give(&mut self, handle: usize) {
        assert_eq!(ffi::npumem_release(handle as *mut c_void), ffi::NPUMEM_OK);
    }
}

fn peer(blocks: usize) -> offset_allocator::Allocator {
    // Its holes take nodes too.
    offset_allocator::Allocator::with_max_allocs(
        (CAPACITY / ALIGNMENT) as u32,
        2 * blocks as u32 + 16,
    )
}

fn pool_on_streams<const N: usize>(builder: PoolBuilder) -> [PoolOnStream; N] {
    let mock = MockDevice::builder()
        .capacity(CAPACITY)
        .backed(false)
        .build();
    let pool = builder.build(mock.context()).expect("the mock has room");
    [(); N].map(|()| {
        PoolOnStream(
            pool.clone(),
            mock.context()
                .create_stream()
                .expect("the mock has streams"),
        )
    })
}

/// A closure that replays the trace. It has run once, so a pool has already grown.
fn replayer<A: Allocator>(mut allocator: A, trace: &Trace) -> impl FnMut() {
    let placeholder = allocator.take(1);
    allocator.give(placeholder);
    let mut handles = vec![placeholder; trace.slots];
    let mut replay = move || {
        for operation in &trace.operations {
            match *operation {
                Operation::Alloc { slot, bytes } => handles[slot as usize] = allocator.take(bytes),
                Operation::Free { slot } => allocator.give(handles[slot as usize]),
            }
        }
        black_box(&mut handles);
    };
    replay();
    replay
}

fn on_trace(criterion: &mut Criterion, ratios: &mut Ratios, trace: &Trace) {
    let group = format!("trace/{}", trace.name);
    let operations = trace.operations.len() as u64;
    let [pool] = pool_on_streams(Pool::builder());
    let theirs = measure(
        criterion,
        &group,
        PEER,
        operations,
        replayer(peer(trace.slots), trace),
    );
    let ranges = measure(
        criterion,
        &group,
        "ranges",
        operations,
        replayer(RangeAllocator::new(CAPACITY), trace),
    );
    let pool = measure(criterion, &group, "pool", operations, replayer(pool, trace));
    ratios.add(
        &format!("range allocator, {}", trace.name),
        ranges,
        PEER,
        theirs,
    );
    ratios.add(&format!("whole pool, {}", trace.name), pool, PEER, theirs);

    let recorder = Recorder::with_limit(usize::MAX);
    let [recorded] = pool_on_streams(recorder.attach(Pool::builder()));
    let mut replay = replayer(recorded, trace);
    replay();
    replay();
    // The whole trace is one step here, since it is played over and over.
    let guide = Guide::new(&recorder.recording()).expect("the trace can be planned");
    let recording = measure(criterion, &group, "recording", operations, replay);
    let [guided] = pool_on_streams(guide.attach(Pool::builder()));
    let guided = measure(
        criterion,
        &group,
        "guided",
        operations,
        replayer(guided, trace),
    );
    ratios.add(
        &format!("guided pool, {}", trace.name),
        guided,
        "pool",
        pool,
    );
    ratios.add(
        &format!("guided pool, {}", trace.name),
        guided,
        PEER,
        theirs,
    );
    ratios.add(
        &format!("recorded pool, {}", trace.name),
        recording,
        "pool",
        pool,
    );
}

/// Making a guide is slowest when nothing repeats, as every request is then planned.
fn making_a_guide() {
    const REQUESTS: u64 = 100_000;
    const MOST_LIVE: usize = 300;
    for (kind, step) in [
        ("a step of 5,000 repeats", 5000),
        ("nothing repeats", REQUESTS),
    ] {
        let mut events = Vec::new();
        for first in (0..REQUESTS).step_by(step as usize) {
            let mut rng = fastrand::Rng::with_seed(1);
            let mut live = Vec::new();
            for block in first..first + step {
                let bytes = rng.u64(..64 << 20) >> rng.u8(..12);
                events.push(Event::Allocate {
                    block,
                    stream: 0,
                    bytes,
                });
                live.push(block);
                if live.len() > MOST_LIVE {
                    let block = live.swap_remove(rng.usize(..live.len()));
                    events.push(Event::Free { block });
                }
            }
            events.extend(live.into_iter().map(|block| Event::Free { block }));
        }
        let recording = Recording::from_events(events).expect("the events are in order");
        let start = std::time::Instant::now();
        black_box(Guide::new(&recording).expect("the recording can be planned"));
        println!(
            "making a guide for {REQUESTS} requests, {kind}: {:.2?}",
            start.elapsed()
        );
    }
}

const BATCH: usize = 256;
type Sizes = fn(&mut fastrand::Rng) -> u64;

/// A closure that replaces a batch of random blocks, among `live` blocks and about half as many holes.
fn churner<A: Allocator>(mut allocator: A, live: usize, size: Sizes) -> impl FnMut() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut handles: Vec<_> = (0..2 * live)
        .map(|_| allocator.take(size(&mut rng)))
        .collect();
    rng.shuffle(&mut handles);
    handles
        .drain(live..)
        .for_each(|handle| allocator.give(handle));
    move || {
        let start = rng.usize(..=live - BATCH);
        let batch = &mut handles[start..][..BATCH];
        batch.iter().for_each(|handle| allocator.give(*handle));
        batch.fill_with(|| allocator.take(size(&mut rng)));
    }
}

fn by_live_blocks(criterion: &mut Criterion, ratios: &mut Ratios) {
    let kinds: [(&str, Sizes); 2] = [
        ("equal", |_| 4096),
        ("mixed", |rng| rng.u64(..1 << 20) >> rng.u8(..10)),
    ];
    for (kind, size) in kinds {
        for live in [1000, 10_000, 100_000, 1_000_000] {
            let group = format!("live/{kind}/{live}");
            let operations = 2 * BATCH as u64;
            let theirs = measure(
                criterion,
                &group,
                PEER,
                operations,
                churner(peer(2 * live), live, size),
            );
            let ours = measure(
                criterion,
                &group,
                "ranges",
                operations,
                churner(RangeAllocator::new(CAPACITY), live, size),
            );
            ratios.add(
                &format!("range allocator, {live} live blocks of {kind} sizes"),
                ours,
                PEER,
                theirs,
            );
        }
    }
}

/// Each thread replays the trace on one of `allocators`.
fn on_threads<const N: usize>(
    criterion: &mut Criterion,
    group: &str,
    allocators: [impl Allocator<Handle: Send> + Send; N],
    trace: &Trace,
) -> Option<f64> {
    // Enough work that starting the threads does not count.
    let repeats = 300_000usize.div_ceil(trace.operations.len());
    let mut replayers = allocators.map(|allocator| replayer(allocator, trace));
    let operations = (N * repeats * trace.operations.len()) as u64;
    measure(criterion, group, &N.to_string(), operations, || {
        std::thread::scope(|scope| {
            for replay in &mut replayers {
                scope.spawn(move || (0..repeats).for_each(|_| replay()));
            }
        });
    })
}

fn main() -> std::io::Result<()> {
    let mut criterion = benches::quick_criterion();
    let mut ratios = Ratios::default();
    let traces = benches::traces()?;
    for trace in &traces {
        on_trace(&mut criterion, &mut ratios, trace);
    }
    by_live_blocks(&mut criterion, &mut ratios);
    if let Some(trace) = traces.first() {
        let one = on_threads::<1>(
            &mut criterion,
            "threads",
            pool_on_streams(Pool::builder()),
            trace,
        );
        let two = on_threads::<2>(
            &mut criterion,
            "threads",
            pool_on_streams(Pool::builder()),
            trace,
        );
        ratios.add(
            "whole pool, two threads on two streams",
            two,
            "one thread",
            one,
        );
        let one = on_threads(&mut criterion, "c/threads", [CLibrary], trace);
        let two = on_threads(&mut criterion, "c/threads", [CLibrary, CLibrary], trace);
        ratios.add("C library on the host, two threads", two, "one thread", one);
    }
    criterion.final_summary();
    ratios.print();
    making_a_guide();
    Ok(())
}
