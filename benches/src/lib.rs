//! Workloads and timing shared by the benchmarks.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use criterion::{Criterion, SamplingMode, Throughput};
use npumem::formats::{Lifetimes, decompress};
use npumem::trace::{Event, Recording};

/// Criterion, set to spend under a second on a benchmark unless its arguments say otherwise.
pub fn quick_criterion() -> Criterion {
    Criterion::default()
        .sample_size(20)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600))
        .configure_from_args()
}

/// Benchmarks `work`, which does `operations` operations, and returns the median nanoseconds for one.
///
/// Returns `None` if criterion took no samples: the benchmark was filtered out, or only tested.
pub fn measure(
    criterion: &mut Criterion,
    group: &str,
    name: &str,
    operations: u64,
    mut work: impl FnMut(),
) -> Option<f64> {
    let mut samples = Vec::new();
    let mut group = criterion.benchmark_group(group);
    group
        .throughput(Throughput::Elements(operations))
        .sampling_mode(SamplingMode::Flat);
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|iterations| {
            let start = Instant::now();
            (0..iterations).for_each(|_| work());
            let elapsed = start.elapsed();
            samples.push(elapsed.as_nanos() as f64 / (iterations * operations) as f64);
            elapsed
        });
    });
    group.finish();
    samples.sort_by(f64::total_cmp);
    (samples.len() > 1).then(|| samples[samples.len() / 2])
}

/// Lines that compare our times with a peer's, to print after criterion's own output.
#[derive(Debug, Default)]
pub struct Ratios(Vec<String>);

impl Ratios {
    /// Adds a line, if both times came back from [`measure`].
    pub fn add(&mut self, what: &str, ours: Option<f64>, peer_name: &str, peer: Option<f64>) {
        if let (Some(ours), Some(peer)) = (ours, peer) {
            self.0.push(format!(
                "{what:<52} {ours:>7.1} ns  {:>5.2} x {peer_name} ({peer:.1} ns)",
                ours / peer
            ));
        }
    }

    /// Prints the lines.
    pub fn print(&self) {
        if !self.0.is_empty() {
            println!(
                "\nMedian time per operation, and its ratio to the peer (lower is better):\n{}",
                self.0.join("\n")
            );
        }
    }
}

/// One step of an allocation trace.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// Allocates `bytes`, and keeps the handle in `slot`.
    Alloc {
        /// An index below [`Trace::slots`].
        slot: u32,
        /// The size.
        bytes: u64,
    },
    /// Frees the handle in `slot`.
    Free {
        /// The slot of an earlier allocation.
        slot: u32,
    },
}

/// A sequence of allocations and frees that leaves nothing allocated.
#[derive(Debug)]
pub struct Trace {
    /// The file's name, without its extensions.
    pub name: String,
    /// The steps, in order.
    pub operations: Vec<Operation>,
    /// The most blocks that are live at once.
    pub slots: usize,
}

/// The traces in `$NPUMEM_CORPUS/models/traces`, or else those in `benches/workloads`, by name.
pub fn traces() -> io::Result<Vec<Trace>> {
    let folder = match env::var_os("NPUMEM_CORPUS") {
        Some(corpus) => PathBuf::from(corpus).join("models/traces"),
        None => Path::new(env!("CARGO_MANIFEST_DIR")).join("workloads"),
    };
    let at = |path: &Path, error: Box<dyn Error>| {
        io::Error::other(format!("{}: {error}", path.display()))
    };
    let mut traces = Vec::new();
    for entry in fs::read_dir(&folder).map_err(|error| at(&folder, error.into()))? {
        let entry = entry?;
        if let Some(name) = entry.file_name().to_string_lossy().strip_suffix(".csv.gz") {
            traces.push(read_trace(name, &entry.path()).map_err(|error| at(&entry.path(), error))?);
        }
    }
    traces.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(traces)
}

fn read_trace(name: &str, path: &Path) -> Result<Trace, Box<dyn Error>> {
    let lifetimes = Lifetimes::parse(str::from_utf8(&decompress(fs::File::open(path)?)?)?)?;
    let buffers = lifetimes.buffers().iter();
    let recording = Recording::from_lifetimes(buffers.map(|it| ("", it.lifetime(), it.size())))?;

    // Slots are reused, so that the table of handles stays as small as a framework's would.
    let mut slot_of = BTreeMap::new();
    let mut vacant = Vec::new();
    let mut operations = Vec::new();
    for event in recording.events() {
        if let Event::Allocate { block, bytes, .. } = event {
            let slot = vacant.pop().unwrap_or(slot_of.len() as u32);
            slot_of.insert(block, slot);
            operations.push(Operation::Alloc { slot, bytes });
        } else if let Event::Free { block } = event
            && let Some(slot) = slot_of.remove(&block)
        {
            vacant.push(slot);
            operations.push(Operation::Free { slot });
        }
    }
    Ok(Trace {
        name: name.to_owned(),
        operations,
        slots: vacant.len(),
    })
}
