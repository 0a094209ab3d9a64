//! The first bad tensor of a run.

use std::ops::ControlFlow;
use std::path::Path;

use super::index::Pass;
use super::parallel::in_order;
use super::{BadValues, Options, Place};
use crate::read::{Folder, KernelDump, Launch, OverflowRecord, StoredTensor, Tree};
use crate::{DumpError, Io, Result, Statistics, TensorDesc};

/// How a bad value came to be in a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// The kernel made it: its inputs are clean, or hold only deliberate values.
    Kernel,
    /// It is first seen in an output, and the dump lacks some or all of that kernel's inputs.
    KernelOrItsInputs,
    /// It is first seen in an input. It came in a graph input or a weight, or from a kernel that was not dumped.
    GraphInput,
}

/// The first bad tensor.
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
    /// The first bad tensor, if there is one.
    pub finding: Option<Finding>,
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
}

/// Finds the first tensor, in execution order, with NaN, infinity or saturated float16 values.
///
/// The bad values of an ignored kernel are deliberate, and later kernels may take them in and pass them on.
/// One that turns a deliberate infinity into NaN, or adds one of the other sign, is still found.
///
/// # Errors
/// `path` cannot be read, or holds nothing that can be checked.
pub fn scan(path: impl AsRef<Path>, options: &Options) -> Result<ScanReport> {
    let _span = tracing::info_span!("scan").entered();
    let mut tree = Tree::open(path.as_ref())?;
    let pass = Pass::new(options, &mut [&mut tree]);
    let mut scan = Scan {
        options,
        pass,
        deliberate: BadValues::default(),
        report: ScanReport::default(),
    };
    for folders in tree.steps() {
        scan.step(&tree, folders)?;
        if scan.report.finding.is_some() {
            break;
        }
    }
    let Scan { pass, report, .. } = scan;
    if report.tensors == 0 && report.overflows.is_empty() {
        let advice = "none of its tensors can be checked; add \"max\" and \"min\" to statistic_category, or dump tensors";
        return Err(if report.unchecked > 0 {
            DumpError::unreadable(path.as_ref(), advice)
        } else {
            pass.nothing_in(path.as_ref())
        });
    }
    Ok(ScanReport {
        unmatched_patterns: pass.unmatched_patterns(),
        skipped: pass.skipped,
        ..report
    })
}

struct Scan<'a> {
    options: &'a Options,
    pass: Pass<'a>,
    deliberate: BadValues,
    report: ScanReport,
}

/// What is known of one tensor: `None` if nothing.
type Examined = Option<(BadValues, Option<Statistics>)>;

fn examine(tensor: &StoredTensor, options: &Options) -> Result<Examined> {
    let examined = match tensor.figures() {
        _ if tensor.is_overwritten() => None,
        _ if tensor.desc().shape.contains(&0)
            || tensor
                .desc()
                .data_type
                .scalar()
                .is_some_and(|scalar| scalar.is_integer()) =>
        {
            Some((BadValues::default(), None))
        }
        Some(figures) => {
            BadValues::shown_by(figures, tensor.desc().data_type).map(|kinds| (kinds, None))
        }
        None => tensor
            .statistics_in(options.order)?
            .map(|statistics| (BadValues::counted(&statistics), Some(statistics))),
    };
    Ok(examined.map(|(kinds, statistics)| (kinds.without(options.allowed), statistics)))
}

impl Scan<'_> {
    fn step(&mut self, tree: &Tree, folders: &[Folder]) -> Result<()> {
        let mut kernels = Vec::new();
        for folder in folders {
            let dumped = self.pass.kernels(tree, folder)?;
            self.note_overflows(folder, &dumped);
            kernels.extend(
                dumped
                    .into_iter()
                    .map(|kernel| (folder, self.pass.ignores(&kernel.launch), kernel)),
            );
        }
        kernels.sort_by_key(|(_, _, kernel)| kernel.launch.time);

        let tensors: Vec<_> = kernels
            .iter()
            .flat_map(|entry| entry.2.tensors.iter().map(move |tensor| (entry, tensor)))
            .collect();
        let (options, skipped, mut examined) = (self.options, self.pass.skipped.len(), Vec::new());
        let _ = in_order(
            &tensors,
            options.threads,
            |(_, tensor)| examine(tensor, options),
            |&((folder, ignored, kernel), tensor), result| {
                self.pass.advance(tensor.stored_bytes());
                self.report.tensors += u64::from(matches!(result, Ok(Some(_))));
                self.report.unchecked +=
                    u64::from(matches!(result, Ok(None)) && !tensor.is_overwritten());
                examined.push(
                    result
                        .map_err(|error| self.pass.skipped.push(error))
                        .unwrap_or(None),
                );
                if examined.len() == kernel.tensors.len() {
                    self.report.finding = self.judge(folder, kernel, *ignored, &examined);
                    examined.clear();
                }
                if self.report.finding.is_some() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            },
        );
        self.pass.fail_if_alone(tree, skipped)
    }

    fn note_overflows(&mut self, folder: &Folder, kernels: &[KernelDump]) {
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

    fn judge(
        &mut self,
        folder: &Folder,
        kernel: &KernelDump,
        ignored: bool,
        examined: &[Examined],
    ) -> Option<Finding> {
        self.report.kernels += 1;
        let side = |io| {
            kernel
                .tensors
                .iter()
                .zip(examined)
                .filter(move |(tensor, _)| tensor.slot().io == io)
        };
        let kinds_on = |io| {
            side(io)
                .filter_map(|(_, examined)| *examined)
                .fold(BadValues::default(), |all, (kinds, _)| all.with(kinds))
        };
        let (inputs, outputs) = (kinds_on(Io::Input), kinds_on(Io::Output));
        let mut slots = (0..).zip(side(Io::Input));
        let inputs_known = side(Io::Input).next().is_some()
            && slots.all(|(index, (tensor, examined))| {
                tensor.slot().index == index && examined.is_some()
            });
        if inputs.with(outputs).is_empty() {
            return None;
        }

        // Without all the inputs, any deliberate value may be among them.
        let taken_in = if inputs_known {
            inputs.explain_among(outputs)
        } else {
            self.deliberate
        };
        let (arrived, made) = (inputs.without(self.deliberate), outputs.without(taken_in));
        if ignored || arrived.with(made).is_empty() {
            self.deliberate = self.deliberate.with(inputs.with(outputs).consequences());
            self.report.passed_over += 1;
            return None;
        }
        let (io, sought, origin) = match (arrived.is_empty(), inputs_known) {
            (false, _) => (Io::Input, arrived, Origin::GraphInput),
            // MindSpore dumps graph inputs and weights as the outputs of kernels of this type.
            _ if kernel.launch.op_type == "Parameter" => (Io::Output, made, Origin::GraphInput),
            (true, true) => (Io::Output, made, Origin::Kernel),
            (true, false) => (Io::Output, made, Origin::KernelOrItsInputs),
        };
        let (tensor, kinds, statistics) = side(io).find_map(|(tensor, examined)| {
            let (all, statistics) = (*examined)?;
            let kinds = all.without(all.without(sought));
            (!kinds.is_empty()).then_some((tensor, kinds, statistics))
        })?;
        let element = kinds
            .first_in(tensor, self.options.order)
            .map_err(|error| self.pass.skipped.push(error))
            .unwrap_or(None);
        let place = Place::new(folder, &kernel.launch, tensor);
        Some(Finding {
            place,
            desc: tensor.desc().clone(),
            origin,
            kinds,
            statistics,
            element,
        })
    }
}
