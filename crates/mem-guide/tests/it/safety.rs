//! No advice may corrupt memory. The mock reports any two unordered accesses to the same bytes.

use std::collections::HashSet;
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use mem_adapter::device_abstraction::mock::MockDevice;
use mem_adapter::{Advisor, Block, Place, Pool, PoolBuilder, Spot};
use mem_guide::{Guide, Recorder};

const UNIT: u64 = 64 << 10;
const LIMIT: u64 = 512 * UNIT;

/// Gives any advice at all.
struct Fool(Rng);

impl Advisor for Fool {
    fn region_bytes(&self) -> u64 {
        LIMIT / 4
    }

    fn spot_count(&self) -> u32 {
        8
    }

    fn advise(&mut self, _: u64, _: bool) -> (Place, NonZeroU64) {
        let rng = &mut self.0;
        let offset = match rng.u8(..10) {
            0 => rng.u64(..),
            1 => rng.u64(..LIMIT),
            _ => UNIT * rng.u64(..LIMIT / 4 / UNIT),
        };
        let spot = Spot::new(offset, rng.u32(..10), rng.u32(..10));
        (Place::At(spot), NonZeroU64::MIN)
    }

    fn missed(&mut self, size: u64, has_region: bool, _: NonZeroU64) -> Place {
        let places = [
            Place::Aside,
            Place::Anywhere,
            self.advise(size, has_region).0,
        ];
        places[self.0.usize(..places.len())]
    }

    fn freed(&mut self, _: NonZeroU64, _: bool) {}
}

/// Repeats one random step on two streams, with a share of `noise` of other requests. Returns how many followed.
fn churn(builder: PoolBuilder, seed: u64, noise: f64) -> u64 {
    let mock = MockDevice::builder()
        .capacity(2 * LIMIT)
        .backed(false)
        .seed(seed)
        .build();
    let builder = builder.limit(LIMIT).virtual_memory(seed.is_multiple_of(2));
    let pool = builder.build(mock.context()).unwrap();
    let streams = [(); 2].map(|()| mock.context().create_stream().unwrap());
    let event = mock.context().create_event().unwrap();
    let mut chance = Rng::with_seed(seed + 1000);
    for _ in 0..5 {
        let mut step = Rng::with_seed(seed);
        let mut live: Vec<Block> = Vec::new();
        for _ in 0..100 {
            let own = step.usize(..2);
            let mut bytes = step.u64(1..24 * UNIT);
            let mut is_shared = step.u8(..10) == 0;
            if chance.f64() < noise {
                bytes = chance.u64(..100 * UNIT);
                is_shared = chance.bool();
            }
            if chance.f64() < noise / 10.0 {
                pool.trim().unwrap();
            }
            match pool.alloc(&streams[own], bytes) {
                Ok(block) => {
                    let start = block.address().get();
                    let is_apart = |other: &Block| {
                        start + bytes <= other.address().get()
                            || other.address().get() + other.size() <= start
                    };
                    assert!(live.iter().all(is_apart) && start.is_multiple_of(512));
                    let buffer = pool.buffer(block).unwrap();
                    streams[own].fill(&buffer, 1).unwrap();
                    if is_shared {
                        streams[own].record(&event).unwrap();
                        streams[1 - own].wait(&event).unwrap();
                        streams[1 - own].fill(&buffer, 2).unwrap();
                        pool.record_use(block, &streams[1 - own]).unwrap();
                    }
                    live.push(block);
                }
                Err(error) => assert!(error.out_of_memory().is_some(), "{error}"),
            }
            if live.len() > 12 {
                pool.free(live.swap_remove(step.usize(..live.len())))
                    .unwrap();
            }
        }
        live.into_iter().for_each(|block| pool.free(block).unwrap());
    }
    mock.check().unwrap();
    pool.trim().unwrap();
    let stats = pool.stats();
    assert_eq!((stats.live_bytes, stats.reserved_bytes), (0, 0));
    assert!(stats.peak_reserved_bytes <= LIMIT);
    stats.followed_requests
}

#[test]
fn foolish_advice_corrupts_nothing() {
    let fools = |size| Some(Box::new(Fool(Rng::with_seed(size))) as Box<dyn Advisor>);
    let runs = (0..16).map(|seed| churn(Pool::builder().advisors(fools), seed, 0.1));
    assert!(runs.sum::<u64>() > 500);
}

#[test]
fn a_run_that_strays_from_its_recording_corrupts_nothing() {
    let mut followed = 0;
    for seed in 0..8 {
        let recorder = Recorder::new();
        churn(recorder.attach(Pool::builder()), seed, 0.0);
        let guide = Guide::new(&recorder.recording()).unwrap();
        for noise in [0.0, 0.02, 0.3] {
            followed += churn(guide.attach(Pool::builder()), seed, noise);
        }
    }
    assert!(followed > 2000, "{followed}");
}

/// Knows the labels that it has given out.
#[derive(Default)]
struct Bookkeeper(HashSet<NonZeroU64>);

impl Advisor for Bookkeeper {
    fn region_bytes(&self) -> u64 {
        0
    }

    fn spot_count(&self) -> u32 {
        0
    }

    fn advise(&mut self, size: u64, _: bool) -> (Place, NonZeroU64) {
        let label = NonZeroU64::new(size).unwrap();
        assert!(self.0.insert(label));
        (Place::Anywhere, label)
    }

    fn missed(&mut self, _: u64, _: bool, _: NonZeroU64) -> Place {
        Place::Anywhere
    }

    fn freed(&mut self, label: NonZeroU64, _: bool) {
        assert!(self.0.remove(&label), "another advisor's label");
    }
}

#[test]
fn an_advisor_outlasts_a_trim_while_its_first_request_is_placed() {
    let mock = MockDevice::new(1 << 30);
    let [first, second] = [(); 2].map(|()| mock.context().create_stream().unwrap());
    let hoard = Arc::new(Mutex::new(None::<(Arc<Pool>, Block)>));
    let relief = hoard.clone();
    // As another thread might do at any time.
    let builder = Pool::builder().limit(LIMIT).before_refusing(move || {
        let (pool, block) = relief.lock().unwrap().take().unwrap();
        pool.free(block).unwrap();
        pool.trim().unwrap();
    });
    let bookkeepers = builder.advisors(|_| Some(Box::new(Bookkeeper::default())));
    let pool = Arc::new(bookkeepers.build(mock.context()).unwrap());
    *hoard.lock().unwrap() = Some((pool.clone(), pool.alloc(&first, LIMIT / 2).unwrap()));

    let blocks = [LIMIT / 4 * 3, UNIT].map(|bytes| pool.alloc(&second, bytes).unwrap());
    for block in blocks {
        pool.free(block).unwrap();
    }
    assert!(hoard.lock().unwrap().is_none());
}
