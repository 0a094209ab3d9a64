//! The first bad tensor of a run.

use std::path::Path;

use hashbrown::HashSet;
use serde::Serialize;

use super::index::Pass;
use super::judge::{Examined, Judge, Kernel, Suspect, examine, follow, lasting};
use super::masks::{TensorIndex, harmless_trails};
use super::order::{Run, is_one_kernel, keep_earliest, keep_earliest_in_program};
use super::{BadValue, BadValues, Caveat, Options, Place, Verdict};
use crate::read::{Folder, Launch, OverflowRecord, Tree};
use crate::{DumpError, Result, Statistics, TensorDesc};

/// Finding the element takes another pass over a tensor, so only this many candidates get one.
const MOST_WITH_ELEMENT: usize = 20;

/// How a bad value came to be in a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// The kernel made it: its inputs are clean, or hold only deliberate values.
    Kernel,
    /// It is first seen in an output, and the dump lacks some or all of that kernel's inputs.
    KernelOrItsInputs,
    /// It is first seen in an input. It came in a graph input or a weight, or from a kernel that was not dumped.
    GraphInput,
    /// It is in an input, and for want of an order another candidate may have made it.
    Input,
}

/// What became of a bad value in the rest of its step, on its rank.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It reached the step's last kernel, its loss, or the gradient of a parameter.
    Lasted,
    /// This kernel took it in and gave ordinary values, and no later one received it.
    DiedOut(Launch),
    /// It is last seen in this kernel, and the dump does not show what read it.
    LastSeen(Launch),
}

/// A −infinity or −65504 in a dump of msprobe that did no harm, and is taken for a mask.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mask {
    /// Where it first appears.
    pub place: Place,
    /// The kernel in which it died out, if the dump shows one.
    pub died_out_in: Option<Launch>,
}

/// A bad tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Finding {
    /// The tensor.
    pub place: Place,
    /// Its type and shapes.
    pub desc: TensorDesc,
    /// Where its bad values come from.
    pub origin: Origin,
    /// Their kinds.
    pub kinds: BadValues,
    /// Its figures, if the dump has its values.
    pub statistics: Option<Statistics>,
    /// The host coordinates and the value of the first such element, if the dump has its values.
    pub element: Option<(Vec<u64>, f64)>,
}

/// An overflow that the device reported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// The step, if the folders give it.
    pub step: Option<u64>,
    /// The kernel with the record's ids, if it was dumped.
    pub kernel: Option<Launch>,
    /// The report.
    pub record: OverflowRecord,
}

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
    /// The first NaN that lasts to the end of its step. It is a later one if the first dies out.
    pub first_lasting_nan: Option<Finding>,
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
    /// The tensors that could not be: their type cannot be decoded, or their table lacks the figures.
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

    /// [`Verdict::Clean`], [`Verdict::BadValue`] or [`Verdict::Overflow`].
    pub fn verdict(&self) -> Verdict {
        match (&self.finding, &self.overflows[..]) {
            (Some(_), _) => Verdict::BadValue,
            (None, []) => Verdict::Clean,
            (None, _) => Verdict::Overflow,
        }
    }
}

/// Finds the first tensor, in execution order, with NaN, infinity or saturated float16 values.
///
/// The bad values of an ignored kernel are deliberate, and later kernels may take them in and pass them on.
/// One that turns a deliberate infinity into NaN, or adds one of the other sign, is still found.
/// In a dump of msprobe, a [`Mask`] needs no ignoring.
///
/// It reads to the end of the first step in which a NaN lasts.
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
        has_seen_nan: false,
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
    let Scan {
        mut pass, report, ..
    } = scan;
    if report.tensors == 0 && report.overflows.is_empty() {
        let path = path.as_ref();
        return Err(match report.unchecked {
            0 => pass.nothing_in(path),
            _ => DumpError::NoFigures { path: path.into() },
        });
    }
    if !report.order_known && report.finding.is_some() {
        pass.caveats.push(Caveat::no_order());
    }
    if report.unchecked > 0 {
        pass.caveats.push(Caveat::unchecked(report.unchecked));
    }
    Ok(ScanReport {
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
    has_seen_nan: bool,
    is_done_with_nan: bool,
    report: ScanReport,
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

        if self.report.finding.is_none() {
            runs.iter().for_each(|run| self.note_overflows(run));
            self.report.order_known &= runs.iter().all(Run::is_ordered);
            self.seek_first(&kernels);
        }
        if !self.is_done_with_nan {
            self.seek_nan(&kernels);
        }
        self.pass.fail_if_alone(tree, skipped)
    }

    fn examine<'r>(&mut self, run: &'r Run<'r>) -> Vec<Kernel<'r>> {
        let masks = self.find_masks(run);
        let tensors: Vec<_> = run.kernels.iter().flat_map(|it| &it.tensors).collect();
        let results: Vec<_> = self.pass.map(&tensors, |tensor| {
            let result = examine(tensor, self.options);
            self.pass.advance(tensor.stored_bytes());
            result
        });
        let mut results = results.into_iter();
        let mut kernels = Vec::new();
        for at in run.positions() {
            let mut tensors = Vec::new();
            let own_results = results.by_ref().take(at.kernel().tensors.len());
            for (index, result) in own_results.enumerate() {
                tensors.push(match result {
                    Ok(_) if masks.contains(&(at.index, index)) => Examined::Mask,
                    Ok(examined) => examined,
                    Err(error) => {
                        self.pass.skipped.push(error);
                        Examined::Skipped
                    }
                });
            }
            let ignored = self.pass.ignores(at.launch());
            if !tensors.is_empty() {
                kernels.push(Kernel {
                    at,
                    ignored,
                    tensors,
                });
            }
        }
        kernels
    }

    /// The tensors that hold only a mask's values. Only msprobe's dumps have any.
    fn find_masks(&mut self, run: &Run<'_>) -> HashSet<TensorIndex> {
        let mut tensors = run.kernels.iter().flat_map(|kernel| &kernel.tensors);
        if !tensors.all(|tensor| tensor.operand().is_some()) {
            return HashSet::new();
        }
        let trails = harmless_trails(&run.kernels);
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
        trails.into_iter().flat_map(|trail| trail.tensors).collect()
    }

    fn seek_first(&mut self, kernels: &[Kernel<'_>]) {
        let mut suspects = self.any_kind.suspects(kernels);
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
                finding.origin = Origin::Input;
            }
            self.report.candidates.push(finding);
        }
        self.report.finding = self.report.candidates.first().cloned();
    }

    fn seek_nan(&mut self, kernels: &[Kernel<'_>]) {
        let suspects = self.nan.suspects(kernels);
        if suspects
            .first()
            .is_none_or(|it| it.kernel.at.has_own_stamp())
        {
            let mut lasting = lasting(&suspects, kernels);
            self.is_done_with_nan = !lasting.is_empty();
            if narrow_down(&mut lasting) {
                self.report.first_lasting_nan = Some(self.describe(&lasting[0], true));
            }
        } else {
            // Without an order, no value can be followed.
            self.is_done_with_nan = true;
        }
        if !self.has_seen_nan {
            self.note_first_nan(suspects);
        }
    }

    fn note_first_nan(&mut self, mut suspects: Vec<Suspect<'_>>) {
        self.has_seen_nan = !suspects.is_empty();
        if narrow_down(&mut suspects) {
            self.report.first_nan = Some(self.describe(&suspects[0], true));
        } else if self.has_seen_nan {
            self.pass
                .caveats
                .push(Caveat::unordered_nan(suspects.len()));
        }
    }

    fn count(&mut self, kernel: &Kernel<'_>) {
        self.report.kernels += 1;
        for examined in &kernel.tensors {
            match examined {
                Examined::Skipped => {}
                Examined::Unchecked => self.report.unchecked += 1,
                _ => self.report.tensors += 1,
            }
        }
    }

    fn describe(&mut self, suspect: &Suspect<'_>, with_element: bool) -> Finding {
        let at = suspect.kernel.at;
        let tensor = &at.kernel().tensors[suspect.tensor];
        let mut element = None;
        if with_element {
            match suspect.kinds.first_in(tensor, self.options.order) {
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
            statistics: suspect.kernel.tensors[suspect.tensor].statistics(),
            element,
        }
    }

    fn note_overflows(&mut self, run: &Run<'_>) {
        let Run { folder, kernels } = run;
        for record in kernels.iter().flat_map(|kernel| &kernel.overflows) {
            let has_ids = |launch: &&Launch| {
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
