//! Who this process is, among those of its job.

use std::time::{Duration, SystemTime};

use npumem::trace::Process;
use parking_lot::Mutex;
use user_files::launched;

/// The system gives a process's start in ticks of this length.
const TICK: Duration = Duration::from_millis(10);

/// `fallback` counts if no launcher gives one.
pub(crate) fn rank(fallback: Option<u32>) -> Option<u32> {
    launched().map(|(rank, _)| rank).or(fallback)
}

/// The caller is inside the gate.
pub(super) fn current(fallback_rank: Option<u32>) -> Process {
    let (parent, started_at) = birth();
    Process {
        rank: rank(fallback_rank),
        ranks: launched().and_then(|(_, ranks)| ranks).unwrap_or(0),
        parent,
        started_at,
        recorded_at: milliseconds(SystemTime::now()),
    }
}

/// Whether two files have one writer.
pub(crate) fn is_same(one: Process, other: Process) -> bool {
    (one.rank, one.parent, one.started_at) == (other.rank, other.parent, other.started_at)
}

/// The process's parent and start. They are looked up once, so that all its files agree.
fn birth() -> (u32, u64) {
    static KNOWN: Mutex<Option<(u32, (u32, u64))>> = Mutex::new(None);
    let id = std::process::id();
    let mut known = KNOWN.lock();
    known.take_if(|(forebear, _)| *forebear != id);
    let (_, birth) = known.get_or_insert_with(|| {
        let (parent, age) = parent_and_age().unwrap_or_default();
        (id, (parent, milliseconds(SystemTime::now() - age)))
    });
    *birth
}

pub(super) fn milliseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.map_or(0, |since| since.as_millis() as u64)
}

/// The age is rounded down, so that what happened before the process started never seems to lie in its life.
fn parent_and_age() -> Option<(u32, Duration)> {
    const PARENT: usize = 1;
    const START: usize = 19;
    let status = std::fs::read_to_string("/proc/self/stat").ok()?;
    // The fields after the program's name, which may hold anything.
    let fields = Vec::from_iter(status.rsplit_once(") ")?.1.split(' '));
    let started: u64 = fields.get(START)?.parse().ok().filter(|&ticks| ticks > 0)?;
    let uptime = std::fs::read_to_string("/proc/uptime").ok()?;
    let uptime = Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?;
    let started = Duration::from_millis(started.checked_mul(TICK.as_millis() as u64)?) + TICK;
    Some((
        fields.get(PARENT)?.parse().ok()?,
        uptime.saturating_sub(started),
    ))
}
