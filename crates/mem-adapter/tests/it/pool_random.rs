//! Random programs on a small pool, with the mock checking every access.

use device_abstraction::Stream;
use device_abstraction::mock::{Call, Fault, MockDevice};
use mem_adapter::{Block, Cause, Error, Pool, Request};

use crate::{Rig, check_books};

const PAGE: u64 = 4096;
const LIMIT: u64 = 32 * PAGE;

fn mock(seed: u64, virtual_memory: bool) -> MockDevice {
    MockDevice::builder()
        .seed(seed)
        .page_size(PAGE)
        .virtual_memory(virtual_memory)
        .build()
}

fn footprint(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(512)
}

/// Allocates, writes, reads on other streams, frees and trims at random.
struct Program<'a> {
    mock: &'a MockDevice,
    pool: &'a Pool,
    streams: &'a [Stream],
    rng: fastrand::Rng,
    /// Each block with its stream, and the byte that it is filled with once that has been queued.
    live: Vec<(Block, &'a Stream, Option<u8>)>,
    peak: u64,
    /// The bytes that the last step asked for.
    asked: u64,
}

impl<'a> Program<'a> {
    fn new(mock: &'a MockDevice, pool: &'a Pool, streams: &'a [Stream], seed: u64) -> Self {
        Self {
            mock,
            pool,
            streams,
            rng: fastrand::Rng::with_seed(seed),
            live: Vec::new(),
            peak: 0,
            asked: 0,
        }
    }

    fn live_bytes(&self) -> u64 {
        self.live.iter().map(|(block, ..)| block.size()).sum()
    }

    fn step(&mut self) -> Result<(), Error> {
        let stream = &self.streams[self.rng.usize(..self.streams.len())];
        match self.rng.u8(..40) {
            0 => self.pool.trim().map(drop),
            1..18 if !self.live.is_empty() => {
                let index = self.rng.usize(..self.live.len());
                self.read(index, stream)?;
                self.pool.free(self.live[index].0)?;
                self.live.swap_remove(index);
                Ok(())
            }
            _ => self.alloc(stream),
        }
    }

    fn alloc(&mut self, stream: &'a Stream) -> Result<(), Error> {
        let sizes: Vec<u64> = (0..self.rng.u8(..4).max(1))
            .map(|_| self.rng.u64(..6 * PAGE) >> self.rng.u8(..4))
            .collect();
        self.asked = sizes.iter().copied().map(footprint).sum();
        let persistent = self.rng.u8(..6) == 0;
        let request = |size: &u64| {
            if persistent {
                Request::new(*size).persistent()
            } else {
                Request::new(*size)
            }
        };
        let first = self.live.len();
        let blocks = self.pool.alloc_group(stream, sizes.iter().map(request))?;
        self.live
            .extend(blocks.into_iter().map(|block| (block, stream, None)));
        self.peak = self.peak.max(self.live_bytes());
        for (block, _, filled) in &mut self.live[first..] {
            let value = self.rng.u8(..);
            stream.fill(&self.pool.buffer(*block)?, value)?;
            *filled = Some(value);
        }
        Ok(())
    }

    fn read(&mut self, index: usize, reader: &Stream) -> Result<(), Error> {
        let (block, owner, Some(value)) = self.live[index] else {
            return Ok(());
        };
        if reader != owner {
            let written = self.mock.context().create_event()?;
            owner.record(&written)?;
            reader.wait(&written)?;
        }
        self.pool.record_use(block, reader)?;
        self.mock.launch(reader, "check", move |memory| {
            let mut bytes = vec![0; block.size() as usize];
            memory.read(block.address(), &mut bytes)?;
            if bytes == vec![value; bytes.len()] {
                Ok(())
            } else {
                Err("the block was overwritten".into())
            }
        })?;
        Ok(())
    }

    /// Whether a pool that knows only the live blocks could place the last request. An arena ends at `top`.
    fn could_fit(&self, top: u64) -> bool {
        let mut taken: Vec<_> = self
            .live
            .iter()
            .map(|(block, ..)| (block.address().get(), footprint(block.size())))
            .collect();
        taken.sort_unstable();
        if self.pool.uses_virtual_memory() {
            let mut pages: Vec<_> = taken
                .iter()
                .flat_map(|(start, len)| start / PAGE..(start + len).div_ceil(PAGE))
                .collect();
            pages.dedup();
            return pages.len() as u64 + self.asked.div_ceil(PAGE) <= LIMIT / PAGE;
        }
        let ends = [top - LIMIT]
            .into_iter()
            .chain(taken.iter().map(|(start, len)| start + len));
        ends.zip(taken.iter().map(|(start, _)| *start).chain([top]))
            .any(|(from, to)| to - from >= self.asked)
    }
}

#[test]
fn it_agrees_with_a_naive_model_and_refuses_only_what_cannot_fit() {
    let mut causes = Vec::new();
    for seed in 0..30 {
        let rig = Rig::new(mock(seed, seed % 2 == 0), LIMIT);
        let mut program = Program::new(
            &rig.mock,
            &rig.pool,
            &rig.streams[..=seed as usize % 3],
            seed,
        );
        let mut top = 0;
        for _ in 0..300 {
            let reserved = rig.pool.stats().reserved_bytes;
            top = top.max(
                rig.pool
                    .segments()
                    .pop()
                    .map_or(0, |last| last.address.get() + last.size),
            );
            if let Err(error) = program.step() {
                let cause = error
                    .out_of_memory()
                    .unwrap_or_else(|| panic!("seed {seed}: {error}"))
                    .cause;
                let fits_in_sum = rig.pool.stats().allocated_bytes + program.asked <= LIMIT;
                assert_eq!(
                    cause,
                    if fits_in_sum {
                        Cause::Holes
                    } else {
                        Cause::LiveData
                    }
                );
                assert!(!program.could_fit(top), "seed {seed}: {error}");
                assert_eq!(rig.pool.stats().reserved_bytes, reserved);
                causes.push(cause);
            }
            let stats = rig.pool.stats();
            assert_eq!(
                (stats.live_bytes, stats.peak_live_bytes),
                (program.live_bytes(), program.peak)
            );
            check_books(&rig.pool);
        }
        rig.mock.context().synchronize().unwrap();
        rig.finish();
    }
    assert!(causes.contains(&Cause::Holes) && causes.contains(&Cause::LiveData));
}

#[test]
fn many_threads_on_many_streams_never_race() {
    for virtual_memory in [true, false] {
        let rig = Rig::new(mock(1, virtual_memory), 3 * LIMIT);
        let more = [(); 3].map(|()| rig.mock.context().create_stream().unwrap());
        let streams = [rig.streams.clone(), more].concat();
        std::thread::scope(|scope| {
            for seed in 0..6 {
                let mut program = Program::new(&rig.mock, &rig.pool, &streams, seed);
                scope.spawn(move || {
                    for error in (0..800).filter_map(|_| program.step().err()) {
                        assert!(error.out_of_memory().is_some(), "{error}");
                    }
                    program
                        .live
                        .iter()
                        .try_for_each(|(block, ..)| program.pool.free(*block))
                        .unwrap();
                });
            }
        });
        rig.mock
            .context()
            .synchronize()
            .and_then(|()| rig.mock.check())
            .unwrap();
        rig.pool.trim().unwrap();
        assert_eq!(rig.pool.stats().reserved_bytes, 0);
        drop(streams);
        rig.finish();
    }
}

/// A whole life of a pool, which carries on after errors.
fn live_through(mock: &MockDevice, seed: u64) {
    let streams: Vec<_> = (0..3)
        .filter_map(|_| mock.context().create_stream().ok())
        .collect();
    let pool = match Pool::builder().limit(LIMIT / 2).build(mock.context()) {
        Ok(pool) => pool,
        Err(error) => return assert!(error.to_string().contains("injected"), "{error}"),
    };
    let mut program = Program::new(mock, &pool, &streams, seed);
    for _ in 0..60 {
        if let Err(error) = program.step() {
            assert!(
                error.out_of_memory().is_some() || error.to_string().contains("injected"),
                "{error}"
            );
            assert_eq!(pool.stats().live_bytes, program.live_bytes());
            check_books(&pool);
        }
    }
    if let Err(error) = mock.context().synchronize() {
        assert!(error.to_string().contains("injected"), "{error}");
    }
}

#[test]
fn a_fault_at_any_driver_call_leaks_and_corrupts_nothing() {
    let without_faults = |seed, virtual_memory| {
        let mock = mock(0, virtual_memory);
        live_through(&mock, seed);
        mock
    };
    let moves_pages = |mock: MockDevice| {
        mock.call_count(Some(Call::Map)) > mock.call_count(Some(Call::AllocPage))
    };
    let seed = (0..100)
        .find(|seed| moves_pages(without_faults(*seed, true)))
        .unwrap();
    for (virtual_memory, fault) in [
        (true, Fault::Driver),
        (true, Fault::OutOfMemory),
        (false, Fault::Driver),
    ] {
        let clean = without_faults(seed, virtual_memory);
        for skip in 0..clean.call_count(None) {
            let mock = mock(0, virtual_memory);
            mock.inject(None, skip, fault);
            live_through(&mock, seed);
            let failed = mock.failed_calls()[0];
            assert_eq!(mock.check(), Ok(()), "{failed:?} at {skip}");
            // What the driver itself refuses to take back is lost: a page at most, with its reservation.
            assert!(
                mock.leaks().len() <= if failed.releases() { 2 } else { 0 },
                "{failed:?} at {skip}: {:?}",
                mock.leaks()
            );
        }
    }
}
