//! One suite of checks that every device must pass: the mock, a new backend, or a user's card.
//!
//! It holds a few pages of device memory at a time, makes no invalid access, and releases all that it takes.

use std::time::{Duration, Instant};

use crate::raw::MIN_ALIGNMENT;
use crate::{Context, DeviceError, DeviceInfo};

/// Not a multiple of any alignment, so that a backend that rounds lengths is caught.
const LEN: usize = 100_003;
const POLL_LIMIT: Duration = Duration::from_secs(10);

/// How one check went.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// The device behaved as required.
    Passed,
    /// It did not, for this reason.
    Failed(String),
    /// It lacks this optional capability.
    Skipped(String),
}

/// One check and its outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Check {
    /// What is required of the device.
    pub name: &'static str,
    /// How it went.
    pub outcome: Outcome,
}

/// The outcome of the whole suite.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The device that was checked.
    pub device: DeviceInfo,
    /// Every check, in the order run.
    pub checks: Vec<Check>,
}

impl Report {
    /// Whether no check failed.
    pub fn passed(&self) -> bool {
        !self
            .checks
            .iter()
            .any(|check| matches!(check.outcome, Outcome::Failed(_)))
    }
}

type Verdict = Result<(), Box<dyn std::error::Error + Send + Sync>>;
type CheckFn = fn(&Context) -> Verdict;

const CHECKS: &[(&str, CheckFn)] = &[
    ("memory information is consistent", memory_information),
    ("allocations are aligned and disjoint", allocations),
    ("copies keep every byte and touch no other", copies),
    ("fills touch only their range", fills),
    ("running out of memory is recoverable", out_of_memory),
    ("a stream runs its work in order", stream_order),
    (
        "events order streams, and can be reused",
        events_order_streams,
    ),
    ("polling an event sees its work finish", polling),
    (
        "synchronising the device waits for all streams",
        device_synchronisation,
    ),
    ("any thread can use and release memory", threads),
    (
        "mapped pages are contiguous and can be moved",
        virtual_memory,
    ),
    (
        "a pool's whole range can be reserved, and a run of pages mapped at its end",
        full_reservation,
    ),
];

/// Runs every check. A failure does not stop the later ones.
pub fn run(context: &Context) -> Report {
    let run_one = |&(name, check): &(&'static str, CheckFn)| {
        let _span = tracing::debug_span!("conformance", name).entered();
        let verdict = check(context);
        let released = context
            .take_drop_error()
            .map_or(Ok(()), |error| Err(error.into()));
        let outcome = match verdict.and(released) {
            Ok(()) => Outcome::Passed,
            Err(error) => match error.downcast_ref() {
                Some(DeviceError::Unsupported(_)) => Outcome::Skipped(error.to_string()),
                _ => Outcome::Failed(error.to_string()),
            },
        };
        Check { name, outcome }
    };
    Report {
        device: context.info().clone(),
        checks: CHECKS.iter().map(run_one).collect(),
    }
}

fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn same(found: &[u8], expected: &[u8]) -> Verdict {
    if found == expected {
        return Ok(());
    }
    let at = found
        .iter()
        .zip(expected)
        .take_while(|(found, expected)| found == expected)
        .count();
    Err(format!(
        "byte {at} is {:?}, not {:?}",
        found.get(at),
        expected.get(at)
    )
    .into())
}

fn memory_information(context: &Context) -> Verdict {
    let info = context.memory_info()?;
    if info.total == 0 || info.free > info.total {
        return Err(format!("{} of {} bytes are said to be free", info.free, info.total).into());
    }
    Ok(())
}

fn allocations(context: &Context) -> Verdict {
    let buffers = [1, 63, 512, 4097, LEN as u64].map(|len| context.alloc(len));
    let mut buffers = buffers.into_iter().collect::<Result<Vec<_>, _>>()?;
    buffers.sort_by_key(|buffer| buffer.address());
    if let Some(buffer) = buffers
        .iter()
        .find(|buffer| !buffer.address().get().is_multiple_of(MIN_ALIGNMENT))
    {
        return Err(format!("{buffer:?} is not aligned to {MIN_ALIGNMENT}").into());
    }
    match buffers
        .windows(2)
        .find(|pair| pair[0].address().offset(pair[0].len()) > pair[1].address())
    {
        Some(pair) => Err(format!("{pair:?} overlap").into()),
        None => Ok(()),
    }
}

fn copies(context: &Context) -> Verdict {
    let source = context.alloc(LEN as u64)?;
    let target = context.alloc(LEN as u64)?;
    let data = pattern(1, LEN);
    let mut expected = pattern(2, LEN);
    source.write(0, &data)?;
    target.write(0, &expected)?;
    target
        .slice(128, 1001)?
        .copy_from(&source.slice(64, 1001)?)?;
    expected[128..][..1001].copy_from_slice(&data[64..][..1001]);
    target.write(5003, &data[..7])?;
    expected[5003..][..7].copy_from_slice(&data[..7]);
    same(&source.to_vec()?, &data)?;
    same(&target.to_vec()?, &expected)
}

fn fills(context: &Context) -> Verdict {
    let buffer = context.alloc(LEN as u64)?;
    let mut expected = vec![0x11; LEN];
    buffer.fill(0x11)?;
    buffer.slice(64, 777)?.fill(0xEE)?;
    expected[64..][..777].fill(0xEE);
    same(&buffer.to_vec()?, &expected)
}

fn out_of_memory(context: &Context) -> Verdict {
    match context.alloc(context.memory_info()?.total.saturating_add(1 << 30)) {
        Ok(buffer) => Err(format!("{buffer:?} is larger than the device").into()),
        Err(error) if error.is_out_of_memory() => Ok(context.alloc(512)?.fill(0)?),
        Err(error) => Err(format!("not reported as out of memory: {error}").into()),
    }
}

fn stream_order(context: &Context) -> Verdict {
    let first = context.alloc(LEN as u64)?;
    let second = context.alloc(LEN as u64)?;
    let mut input = context.alloc_pinned(LEN)?;
    let mut output = context.alloc_pinned(LEN)?;
    let stream = context.create_stream()?;
    let mut expected = pattern(3, LEN);
    input.bytes()?.copy_from_slice(&expected);
    stream.upload(&mut input, 0, &first)?;
    stream.fill(&first.slice(256, 1000)?, 0x5A)?;
    stream.copy(&first, &second)?;
    stream.fill(&first, 0)?;
    stream.download(&second, &mut output, 0)?;
    expected[256..][..1000].fill(0x5A);
    same(output.bytes()?, &expected)
}

fn events_order_streams(context: &Context) -> Verdict {
    const ROUNDS: usize = 16;
    let shared = context.alloc(4096)?;
    let mut seen = context.alloc_pinned(4096 * ROUNDS)?;
    let writer = context.create_stream()?;
    let reader = context.create_stream()?;
    let written = context.create_event()?;
    let read = context.create_event()?;
    for round in 0..ROUNDS {
        writer.wait(&read)?;
        writer.fill(&shared, round as u8 + 1)?;
        writer.record(&written)?;
        reader.wait(&written)?;
        reader.download(&shared, &mut seen, 4096 * round)?;
        reader.record(&read)?;
    }
    let expected: Vec<u8> = (1..=ROUNDS as u8).flat_map(|round| [round; 4096]).collect();
    same(seen.bytes()?, &expected)
}

fn polling(context: &Context) -> Verdict {
    let buffer = context.alloc(LEN as u64)?;
    let stream = context.create_stream()?;
    let event = context.create_event()?;
    for value in 1..=8 {
        stream.fill(&buffer, value)?;
    }
    stream.record(&event)?;
    let start = Instant::now();
    while !event.is_done()? {
        if start.elapsed() > POLL_LIMIT {
            return Err(format!("the event is still pending after {POLL_LIMIT:?}").into());
        }
        std::thread::yield_now();
    }
    same(&buffer.to_vec()?, &[8; LEN])
}

fn device_synchronisation(context: &Context) -> Verdict {
    let buffer = context.alloc(2048)?;
    let streams = [context.create_stream()?, context.create_stream()?];
    streams[0].fill(&buffer.slice(0, 1024)?, 1)?;
    streams[1].fill(&buffer.slice(1024, 1024)?, 2)?;
    context.synchronize()?;
    same(&buffer.to_vec()?, [[1; 1024], [2; 1024]].as_flattened())
}

fn threads(context: &Context) -> Verdict {
    fn on_new_thread(work: impl FnOnce() -> Verdict + Send) -> Verdict {
        std::thread::scope(|scope| scope.spawn(work).join()).map_err(|_| "the thread panicked")?
    }
    let buffer = context.alloc(4096)?;
    let stream = context.create_stream()?;
    on_new_thread(|| {
        stream.fill(&buffer, 9)?;
        stream.synchronize()?;
        same(&buffer.to_vec()?, &[9; 4096])
    })?;
    on_new_thread(move || {
        drop((buffer, stream));
        Ok(())
    })
}

fn virtual_memory(context: &Context) -> Verdict {
    let page = context
        .page_size()
        .ok_or(DeviceError::Unsupported("virtual memory"))?;
    let space = context.reserve(4, page)?;
    space.map(1)?;
    space.map(0)?;
    let data = pattern(4, 1024);
    let across = space.buffer().slice(page - 512, 1024)?;
    across.write(0, &data)?;
    same(&across.to_vec()?, &data)?;
    space.move_page(1, 3)?;
    let moved = space.buffer().slice(3 * page, 512)?;
    moved.fill(0x77)?;
    same(&moved.to_vec()?, &[0x77; 512])?;
    same(&across.slice(0, 512)?.to_vec()?, &data[..512])?;
    Ok(space.unmap(0)?)
}

fn full_reservation(context: &Context) -> Verdict {
    /// A pool reserves about four times the device.
    const TIMES_THE_DEVICE: u64 = 4;
    const RUN: u64 = 2;
    let page = context
        .page_size()
        .ok_or(DeviceError::Unsupported("virtual memory"))?;
    let wanted = context
        .memory_info()?
        .total
        .saturating_mul(TIMES_THE_DEVICE);
    let pages = (wanted.min(context.max_reservation()) / page).max(RUN);
    let space = context.reserve(pages, page)?;
    space.map_run(pages - RUN..pages)?;
    let across = space.buffer().slice((pages - 1) * page - 512, 1024)?;
    let data = pattern(5, 1024);
    across.write(0, &data)?;
    same(&across.to_vec()?, &data)?;
    Ok(space.unmap(pages - RUN)?)
}
