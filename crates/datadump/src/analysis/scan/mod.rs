//! The first bad tensor of a run.

mod later;

use std::path::Path;

use hashbrown::HashSet;

use super::index::Pass;
use super::judge::{Examined, Judge, Kernel, Suspect, examine, examine_saved, follow};
use super::masks::{TensorIndex, harmless_trails, undecided_tensors};
use super::order::{Run, is_one_kernel, keep_earliest, keep_earliest_in_program};
use super::{
    BadValue, BadValues, Caveat, Fate, Finding, Gap, Mask, Options, Overflow, Place, Provenance,
};
use crate::read::{DumpedLaunch, Folder, Tree};
use crate::{DumpError, Result};

/// Finding the element takes another pass over a tensor, so only this many candidates get one.
const MOST_WITH_ELEMENT: usize = 20;

/// The result of [`scan`]. The counts end at the finding.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ScanReport {
    /// A bad tensor, if there is one. It is the first unless [`first`](Self::first) gives `None`.
    pub finding: Option<Finding>,
    /// Whether the dump shows which kernel came first.
    pub order_known: bool,
    /// Each bad tensor that may have been the first, starting with [`finding`](Self::finding).
    pub candidates: Vec<Finding>,
    /// The first NaN, which may come steps after the finding. `None` also if several could have been the first.
    pub first_nan: Option<Finding>,
    /// The first NaN that lasts to the end of its step. It is a later one if the first dies out or is skipped.
    pub first_lasting_nan: Option<Finding>,
    /// The steps whose gradients overflowed without harm to the next step's weights, as under a loss scaler.
    pub skipped_steps: Vec<u64>,
    /// Where bad values that last begin in later steps, once for each kernel.
    pub later: Vec<Finding>,
    /// What was not read or checked.
    pub gaps: Vec<Gap>,
    /// What became of the finding's values, if the order is known.
    pub fate: Option<Fate>,
    /// The first mask that was passed over.
    pub mask: Option<Mask>,
    /// What the result rests on, and what it could not see.
    pub caveats: Vec<Caveat>,
    /// The device's overflow records, up to the end of the finding's step.
    pub overflows: Vec<Overflow>,
    /// The launches that were examined.
    pub kernels: u64,
    /// The tensors that were examined.
    pub tensors: u64,
    /// The tensors that could not be, or not for every kind: their type is unknown, or their table lacks figures.
    /// Those of ignored kernels do not count.
    pub unchecked: u64,
    /// The launches with bad values that were ignored, or that only passed such values on.
    pub passed_over: u64,
    /// The patterns to ignore that matched no kernel up to the end of the finding's step.
    pub unmatched_patterns: Vec<String>,
    /// The files that could not be read.
    pub skipped: Vec<DumpError>,
    has_rivals: bool,
}

impl ScanReport {
    /// The first bad tensor. `None` if there is none, or if several kernels could have been the first.
    pub fn first(&self) -> Option<&Finding> {
        self.finding.as_ref().filter(|_| !self.has_rivals)
    }

    /// Whether it found a bad value or an overflow record. If not, the dump is clean unless there are
    /// [`gaps`](Self::gaps).
    pub fn found(&self) -> bool {
        self.finding.is_some() || !self.overflows.is_empty()
    }
}

/// Finds the first tensor, in execution order, with NaN, infinity or saturated float16 values.
///
/// The bad values of an ignored kernel are deliberate, and later kernels may take them in and pass them on.
/// One that turns a deliberate infinity into NaN, or adds to the infinities, is still found.
/// In a dump of msprobe, a [`Mask`] needs no ignoring.
///
/// It reads to the end of the first step in which a NaN that did not begin in the backward pass lasts.
///
/// # Errors
/// `path` cannot be read, or holds nothing that can be checked.
pub fn scan(path: impl AsRef<Path>, options: &Options) -> Result<ScanReport> {
    let _span = tracing::info_span!("scan").entered();
    let mut tree = Tree::open(path.as_ref())?;
    let mut scan = Scan {
        options,
        pass: Pass::new(options, &mut [&mut tree])?,
        any_kind: Judge::new(BadValues::all()),
        nan: Judge::new(BadValue::Nan.into()),
        has_read_values: false,
        unread_values: Vec::new(),
        has_seen_nan: false,
        overflow: None,
        is_done_with_nan: options.allowed.contains(BadValue::Nan),
        report: ScanReport {
            order_known: true,
            ..ScanReport::default()
        },
    };
    for folders in tree.steps() {
        scan.step(&tree, folders)?;
        if scan.report.finding.is_some() && scan.is_done_with_nan {
            break;
        }
    }
    scan.settle_overflow(false);
    let Scan {
        mut pass,
        report,
        has_read_values,
        ..
    } = scan;
    if report.tensors == 0 && report.overflows.is_empty() && !has_read_values {
        let path = path.as_ref();
        return Err(match report.unchecked {
            0 => pass.nothing_in(path),
            _ => DumpError::NoFigures { path: path.into() },
        });
    }
    if !report.order_known && report.finding.is_some() {
        pass.caveats.push(Caveat::no_order());
    }
    let mut gaps = Vec::from_iter(Gap::unread(&pass.skipped));
    if report.unchecked > 0 {
        let tensors = report.unchecked;
        pass.caveats.push(Caveat::unchecked(tensors));
        gaps.push(Gap::Unchecked { tensors });
    }
    Ok(ScanReport {
        gaps,
        unmatched_patterns: pass.unmatched_patterns(),
        caveats: pass.all_caveats(),
        skipped: pass.skipped,
        ..report
    })
}

struct Scan<'a> {
    options: &'a Options,
    pass: Pass<'a>,
    any_kind: Judge,
    nan: Judge,
    /// Also part of a tensor counts.
    has_read_values: bool,
    /// The files of msprobe's values that failed in this step. Their figures still stand.
    unread_values: Vec<DumpError>,
    has_seen_nan: bool,
    /// Set if the last step's gradients overflowed.
    overflow: Option<GradientOverflow>,
    is_done_with_nan: bool,
    report: ScanReport,
}

/// A step in which lasting bad values began as an infinity in the backward pass.
struct GradientOverflow {
    step: Option<u64>,
    nan: Option<Finding>,
}

/// Keeps the suspects that no other is known to precede, and says whether they are one kernel.
fn narrow_down(suspects: &mut Vec<Suspect<'_>>) -> bool {
    keep_earliest(suspects, |it| it.kernel.at);
    // A collective hands a rank the NaN that another rank made.
    let received = |it: &Suspect<'_>| it.kernel.at.launch().is_collective() && !it.is_in_input();
    if !suspects.iter().all(received) {
        suspects.retain(|it| !received(it));
    }
    keep_earliest_in_program(suspects, |it| it.kernel.at);
    suspects.sort_by_key(Suspect::is_in_input);
    is_one_kernel(suspects.iter().map(|it| it.kernel.at))
}

impl Scan<'_> {
    fn step(&mut self, tree: &Tree, folders: &[Folder]) -> Result<()> {
        let mut runs = Vec::new();
        for folder in folders {
            runs.push(self.pass.run(tree, folder)?);
        }
        runs.sort_by_key(|run| (run.folder.rank, &run.folder.path));
        let skipped = self.pass.skipped.len();
        let mut kernels = Vec::new();
        for run in &runs {
            kernels.extend(self.examine(run));
        }
        // Among kernels without an order, the ignored ones must first show what is deliberate.
        kernels.sort_by_key(|it| (it.at.launch().stamp(), !it.ignored, it.at.sort_key()));

        let suspects = self.any_kind.suspects(&kernels);
        let is_later = self.report.finding.is_some();
        if !is_later {
            runs.iter().for_each(|run| self.note_overflows(run));
            self.report.order_known &= runs.iter().all(Run::is_ordered);
            self.seek_first(suspects.clone(), &kernels);
        }
        if !self.is_done_with_nan {
            self.seek_lasting(&suspects, &kernels, is_later);
        }
        self.pass.fail_if_alone(tree, skipped)?;
        self.pass.skipped.append(&mut self.unread_values);
        Ok(())
    }

    fn examine<'r>(&mut self, run: &'r Run<'r>) -> Vec<Kernel<'r>> {
        let mut tensors = Vec::new();
        for kernel in &run.kernels {
            let undecided = undecided_tensors(kernel);
            let all = kernel.tensors.iter().enumerate();
            tensors.extend(all.map(|(index, tensor)| (tensor, undecided.contains(&index))));
        }
        let results: Vec<_> = self.pass.map(&tensors, |&(tensor, is_undecided)| {
            let result = examine(tensor, self.options);
            self.pass.advance(tensor.stored_bytes());
            match result {
                Ok(examined) if is_undecided || examined.is_unchecked() => {
                    match examine_saved(tensor, &examined, self.options) {
                        Ok(by_values) => (by_values.unwrap_or(examined), None),
                        Err(error) => (examined, Some(error)),
                    }
                }
                Ok(examined) => (examined, None),
                Err(error) => (Examined::Skipped, Some(error)),
            }
        });
        self.has_read_values |= tensors
            .iter()
            .any(|(it, _)| it.is_cut() && it.stored_bytes() > 0);
        let mut results = results.into_iter();
        let mut kernels = Vec::new();
        for at in run.positions() {
            let mut tensors = Vec::new();
            for (examined, error) in results.by_ref().take(at.kernel().tensors.len()) {
                match examined {
                    Examined::Skipped => self.pass.skipped.extend(error),
                    _ => self.unread_values.extend(error),
                }
                tensors.push(examined);
            }
            let ignored = self.pass.ignores(at.launch());
            if !tensors.is_empty() {
                kernels.push(Kernel {
                    at,
                    ignored,
                    adds_to_mask: false,
                    tensors,
                });
            }
        }
        self.mark_masks(run, &mut kernels);
        kernels
    }

    /// Marks the tensors that hold only a mask's values. Only msprobe's dumps have any.
    fn mark_masks(&mut self, run: &Run<'_>, kernels: &mut [Kernel<'_>]) {
        let mut tensors = run.kernels.iter().flat_map(|kernel| &kernel.tensors);
        if !tensors.all(|tensor| tensor.operand().is_some()) {
            return;
        }
        let mut overflows = HashSet::new();
        for kernel in kernels.iter_mut() {
            if !undecided_tensors(kernel.at.kernel()).is_empty()
                && let Some(output) = kernel.adds_to_infinities()
            {
                kernel.adds_to_mask = true;
                overflows.insert((kernel.at.index, output));
            }
        }
        let trails = harmless_trails(&run.kernels, &overflows);
        if let Some(trail) = trails.first()
            && self.report.mask.is_none()
        {
            let (kernel, tensor) = trail.tensors[0];
            let kernel = &run.kernels[kernel];
            let mut place = Place::new(run.folder, &kernel.launch, &kernel.tensors[tensor]);
            self.pass.add_site(&mut place);
            let died_out_in = trail.died_out_in.map(|at| run.kernels[at].launch.clone());
            self.report.mask = Some(Mask { place, died_out_in });
        }
        let masks: HashSet<TensorIndex> = trails.into_iter().flat_map(|it| it.tensors).collect();
        for kernel in kernels {
            for (index, examined) in kernel.tensors.iter_mut().enumerate() {
                if masks.contains(&(kernel.at.index, index)) {
                    *examined = Examined::Mask;
                }
            }
        }
    }

    fn seek_first(&mut self, mut suspects: Vec<Suspect<'_>>, kernels: &[Kernel<'_>]) {
        let is_decided = narrow_down(&mut suspects);
        let first = suspects.first().map(|suspect| suspect.kernel);
        for kernel in kernels {
            self.count(kernel);
            if first.is_some_and(|first| std::ptr::eq(first, kernel)) {
                if is_decided {
                    break;
                }
            } else if kernel.has_deliberate_values() && (is_decided || first.is_none()) {
                self.report.passed_over += 1;
            }
        }
        let Some(first) = first else {
            return;
        };
        self.report.has_rivals = !is_decided;
        self.report.order_known = is_decided && first.at.has_own_stamp();
        if self.report.order_known {
            self.report.fate = Some(follow(first, kernels).0);
        }
        for (index, suspect) in suspects.iter().enumerate() {
            let mut finding = self.describe(suspect, index < MOST_WITH_ELEMENT);
            if suspect.is_in_input() && !is_decided {
                finding.origin = Provenance::Input;
            }
            self.report.candidates.push(finding);
        }
        self.report.finding = self.report.candidates.first().cloned();
    }

    fn count(&mut self, kernel: &Kernel<'_>) {
        self.report.kernels += 1;
        for examined in &kernel.tensors {
            self.report.tensors += u64::from(examined.is_known());
            self.report.unchecked += u64::from(examined.is_unchecked() && !kernel.ignored);
        }
    }

    fn describe(&mut self, suspect: &Suspect<'_>, with_element: bool) -> Finding {
        let at = suspect.kernel.at;
        let tensor = &at.kernel().tensors[suspect.tensor];
        let statistics = suspect.kernel.tensors[suspect.tensor].statistics();
        let mut element = None;
        // Beside a mask, the first such element may be the mask's.
        if with_element && suspect.origin != Provenance::KernelBesideMask {
            let saved = statistics.map_or(Ok(None), |_| tensor.with_saved_values());
            let first_in = |it: &_| suspect.kinds.first_in(it, self.options.order);
            match saved.and_then(|saved| first_in(saved.as_ref().unwrap_or(tensor))) {
                Ok(found) => element = found,
                Err(error) => self.pass.skipped.push(error),
            }
        }
        let mut place = Place::new(at.run.folder, at.launch(), tensor);
        self.pass.add_site(&mut place);
        Finding {
            place,
            desc: tensor.desc().clone(),
            origin: suspect.origin,
            kinds: suspect.kinds,
            statistics,
            element,
            is_flag: tensor.figures().is_some_and(|it| it.flagged.is_some()),
        }
    }

    fn note_overflows(&mut self, run: &Run<'_>) {
        let Run { folder, kernels } = run;
        for record in kernels.iter().flat_map(|kernel| &kernel.overflows) {
            let has_ids = |launch: &&DumpedLaunch| {
                launch.task.map(u64::from) == Some(record.task)
                    && launch
                        .stream
                        .is_none_or(|stream| u64::from(stream) == record.stream)
            };
            let kernel = kernels
                .iter()
                .filter(|kernel| kernel.overflows.is_empty())
                .map(|kernel| &kernel.launch)
                .find(has_ids);
            if !kernel.is_some_and(|kernel| self.pass.ignores(kernel)) {
                self.report.overflows.push(Overflow {
                    step: folder.step,
                    kernel: kernel.cloned(),
                    record: record.clone(),
                });
            }
        }
    }
}
