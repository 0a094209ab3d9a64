//! The first difference between two runs.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use hashbrown::{HashMap, HashSet};

use super::compare::{Outcome, compare};
use super::index::Pass;
use super::order::{Position, Run, is_one_kernel, keep_earliest, keep_earliest_in_program};
use super::{Caveat, Difference, Gap, Options, Place};
use crate::names::file_safe;
use crate::read::{Folder, StoredTensor, Tree};
use crate::{DumpError, Result};

/// The report lists this many divergences. After the first few, they are all consequences.
const MOST_LISTED: usize = 20;

/// A tensor that differs between two runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Divergence {
    /// The tensor in the first run.
    pub place: Place,
    /// Its file in the second run.
    pub other_path: PathBuf,
    /// How they differ.
    pub difference: Difference,
}

/// The result of [`diff`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DiffReport {
    /// The first twenty tensors that differ, in execution order as far as that is known.
    pub divergences: Vec<Divergence>,
    /// The pairs that were compared.
    pub compared: u64,
    /// Those that differ.
    pub differing: u64,
    /// For each run, how many of its tensors have no counterpart to be compared with.
    pub unmatched: [u64; 2],
    /// The first of those in each run.
    pub first_unmatched: [Option<Place>; 2],
    /// The patterns to ignore that matched no kernel.
    pub unmatched_patterns: Vec<String>,
    /// The files that could not be read.
    pub skipped: Vec<DumpError>,
    /// Whether the dumps show which kernel diverged first. Prefer [`first`](Self::first) to the head of the list.
    pub order_known: bool,
    /// The two runs.
    pub paths: [PathBuf; 2],
    /// The relative and the absolute tolerance.
    pub tolerance: (f64, f64),
    /// What the result rests on, and what it could not see.
    pub caveats: Vec<Caveat>,
    /// What was not read, matched or compared.
    pub gaps: Vec<Gap>,
    has_rivals: bool,
}

impl DiffReport {
    /// The first divergence. `None` if the runs agree, or if several kernels could have been the first.
    pub fn first(&self) -> Option<&Divergence> {
        self.divergences.first().filter(|_| !self.has_rivals)
    }

    /// Whether it found a difference. If not, the runs are the same unless there are [`gaps`](Self::gaps).
    pub fn found(&self) -> bool {
        self.differing > 0
    }
}

/// Compares two runs tensor by tensor, in host layout, with `b` as the reference.
///
/// Tensors are matched by rank, graph, step, kernel name and operand, so the runs may differ in route, task ids,
/// layout and type. A level of folders that has one value in each run matches whatever the values, so two steps
/// or two ranks can be compared with each other.
///
/// # Errors
/// A run cannot be read, or the two have no tensor in common.
pub fn diff(a: impl AsRef<Path>, b: impl AsRef<Path>, options: &Options) -> Result<DiffReport> {
    let _span = tracing::info_span!("diff").entered();
    let roots = [a.as_ref(), b.as_ref()];
    let mut left = Tree::open(roots[0])?;
    let mut right = Tree::open(roots[1])?;
    let pass = Pass::new(options, &mut [&mut left, &mut right])?;
    let mut diff = Diff {
        options,
        trees: [&left, &right],
        pass,
        report: DiffReport {
            order_known: true,
            paths: roots.map(Into::into),
            tolerance: (options.relative_tolerance, options.absolute_tolerance),
            ..DiffReport::default()
        },
        by_figures: 0,
        uncompared: 0,
        other_bytes: 0,
        has_pairs: false,
    };

    let key = folder_key(&left, &right);
    let mut counterparts = HashMap::<_, VecDeque<usize>>::new();
    for (index, folder) in right.folders.iter().enumerate() {
        counterparts
            .entry(key(folder))
            .or_default()
            .push_back(index);
    }
    for folders in left.steps() {
        let mut counterpart =
            |folder| Some(&right.folders[counterparts.get_mut(&key(folder))?.pop_front()?]);
        diff.step(
            &folders
                .iter()
                .map(|folder| [Some(folder), counterpart(folder)])
                .collect::<Vec<_>>(),
        )?;
    }
    let mut rest: Vec<_> = counterparts.into_values().flatten().collect();
    rest.sort_unstable();
    rest.into_iter()
        .try_for_each(|index| diff.step(&[[None, Some(&right.folders[index])]]))?;

    let Diff {
        mut pass,
        mut report,
        by_figures,
        uncompared,
        other_bytes,
        has_pairs,
        ..
    } = diff;
    if !has_pairs {
        return Err(match &report.first_unmatched {
            [Some(a), Some(b)] => DumpError::NothingInCommon {
                examples: [a.to_string(), b.to_string()],
                paths: report.paths,
            },
            [first, _] => pass.nothing_in(roots[usize::from(first.is_some())]),
        });
    }
    for divergence in &mut report.divergences {
        pass.add_site(&mut divergence.place);
    }
    if !report.order_known && report.differing > 0 {
        pass.caveats.push(Caveat::no_order());
    }
    if by_figures > 0 {
        pass.caveats.push(Caveat::figures_only(by_figures));
    }
    let mut gaps = Vec::from_iter(Gap::unread(&pass.skipped));
    let tensors = report.unmatched.iter().sum();
    gaps.extend((tensors > 0).then_some(Gap::Unmatched { tensors }));
    let tensors = uncompared;
    gaps.extend((tensors > 0).then_some(Gap::Uncompared { tensors }));
    let tensors = other_bytes;
    gaps.extend((tensors > 0).then_some(Gap::OtherChecksums { tensors }));
    Ok(DiffReport {
        gaps,
        unmatched_patterns: pass.unmatched_patterns(),
        caveats: pass.all_caveats(),
        skipped: pass.skipped,
        ..report
    })
}

fn folder_key(a: &Tree, b: &Tree) -> impl Fn(&Folder) -> [Option<u64>; 3] + use<> {
    let levels = |folder: &Folder| [folder.rank, folder.graph, folder.step];
    let varies = |tree: &Tree, level: usize| {
        let mut values = tree
            .folders
            .iter()
            .filter_map(|folder| levels(folder)[level]);
        values
            .next()
            .is_some_and(|first| values.any(|value| value != first))
    };
    let counts: [_; 3] = std::array::from_fn(|level| varies(a, level) || varies(b, level));
    // A stray file makes a folder without levels, which must not take the place of a step.
    let both_have_steps = [a, b]
        .iter()
        .all(|tree| tree.folders.iter().any(|folder| folder.step.is_some()));
    move |folder| {
        std::array::from_fn(|level| {
            levels(folder)[level]
                .filter(|_| counts[level] || both_have_steps && level == 2)
                .map(|value| if counts[level] { value } else { 0 })
        })
    }
}

struct Diff<'a> {
    options: &'a Options,
    trees: [&'a Tree; 2],
    pass: Pass<'a>,
    report: DiffReport,
    /// The pairs that were compared without their values.
    by_figures: u64,
    /// The pairs with no figure in common.
    uncompared: u64,
    /// The pairs that differ only in their checksums.
    other_bytes: u64,
    has_pairs: bool,
}

/// A tensor with what is needed to say where it is.
#[derive(Clone, Copy)]
struct Located<'a> {
    at: Position<'a>,
    tensor: &'a StoredTensor,
}

impl Located<'_> {
    fn place(self) -> Place {
        Place::new(self.at.run.folder, self.at.launch(), self.tensor)
    }
}

impl Diff<'_> {
    /// Compares the folders of one step, which are paired by rank.
    fn step(&mut self, folders: &[[Option<&Folder>; 2]]) -> Result<()> {
        let mut runs = Vec::new();
        for pair in folders {
            runs.push([self.run(0, pair[0])?, self.run(1, pair[1])?]);
        }
        let mut pairs = Vec::new();
        for [left, right] in &runs {
            let left = located(left);
            let right = located(right);
            refuse_ambiguous_names(&left)?;
            refuse_ambiguous_names(&right)?;
            self.pair_up(left, right, &mut pairs);
        }
        // The second run gives the order only if the first has none.
        let is_ordered = |side: usize| runs.iter().flat_map(|it| &it[side]).all(Run::is_ordered);
        let clock = usize::from(!is_ordered(0) && is_ordered(1));
        pairs.sort_by_key(|pair| pair[clock].at.sort_key());

        self.has_pairs |= !pairs.is_empty();
        let outcomes: Vec<_> = self.pass.map(&pairs, |[a, b]| {
            let outcome = compare_closely(a.tensor, b.tensor, self.options);
            self.pass
                .advance(a.tensor.stored_bytes() + b.tensor.stored_bytes());
            outcome
        });
        let skipped = self.pass.skipped.len();
        let agreed_so_far = self.report.differing == 0;
        let mut differing = Vec::new();
        for (pair @ [a, b], outcome) in pairs.into_iter().zip(outcomes) {
            match outcome {
                Ok((Outcome::Same, by_figures)) => self.count(by_figures),
                Ok((Outcome::Different(difference), by_figures)) => {
                    self.count(by_figures);
                    self.differs(a, b, difference);
                    differing.push(pair[clock].at);
                }
                Ok((Outcome::Unknown, _)) => self.uncompared += 1,
                Ok((Outcome::OtherBytes, _)) => self.other_bytes += 1,
                Ok((Outcome::Cut, _)) => {}
                Err(error) => self.pass.skipped.push(error),
            }
        }
        if agreed_so_far && differing.is_empty() {
            self.report.order_known &= is_ordered(clock);
        } else if agreed_so_far {
            keep_earliest(&mut differing, |at| *at);
            keep_earliest_in_program(&mut differing, |at| *at);
            self.report.has_rivals = !is_one_kernel(differing.iter().copied());
            self.report.order_known = !self.report.has_rivals && differing[0].has_own_stamp();
        }
        self.trees
            .into_iter()
            .try_for_each(|tree| self.pass.fail_if_alone(tree, skipped))
    }

    fn run<'f>(&mut self, side: usize, folder: Option<&'f Folder>) -> Result<Option<Run<'f>>> {
        let Some(folder) = folder else {
            return Ok(None);
        };
        let mut run = self.pass.run(self.trees[side], folder)?;
        run.kernels
            .retain(|kernel| !self.pass.ignores(&kernel.launch));
        Ok(Some(run))
    }

    fn count(&mut self, by_figures: bool) {
        self.report.compared += 1;
        self.by_figures += u64::from(by_figures);
    }

    fn pair_up<'t>(
        &mut self,
        left: Vec<Located<'t>>,
        right: Vec<Located<'t>>,
        pairs: &mut Vec<[Located<'t>; 2]>,
    ) {
        // Two files of one tensor each are meant for each other, whatever they are called.
        if let ([a], [b], true) = (
            &left[..],
            &right[..],
            self.trees.iter().all(|tree| tree.is_one_file),
        ) {
            return pairs.push([*a, *b]);
        }
        // msprobe leaves out gradients that are `None`, so its names match better than positions do.
        let key = |located: &Located<'t>| {
            let operand = located.tensor.operand().ok_or(located.tensor.slot());
            (file_safe(&located.at.launch().name), operand)
        };
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        for (index, tensor) in right.iter().enumerate() {
            waiting.entry(key(tensor)).or_default().push_back(index);
        }
        for a in left {
            match waiting
                .get_mut(&key(&a))
                .and_then(VecDeque::pop_front)
                .map(|index| right[index])
            {
                // The output that takes its place is compared instead.
                Some(b) if a.tensor.is_meaningless() || b.tensor.is_meaningless() => {}
                Some(b) => pairs.push([a, b]),
                None => self.unmatched(0, a),
            }
        }
        let mut rest: Vec<_> = waiting.into_values().flatten().collect();
        rest.sort_unstable();
        rest.into_iter()
            .for_each(|index| self.unmatched(1, right[index]));
    }

    fn differs(&mut self, a: Located<'_>, b: Located<'_>, difference: Difference) {
        self.report.differing += 1;
        if self.report.divergences.len() < MOST_LISTED {
            self.report.divergences.push(Divergence {
                place: a.place(),
                other_path: b.tensor.path().into(),
                difference,
            });
        }
    }

    fn unmatched(&mut self, side: usize, tensor: Located<'_>) {
        if tensor.tensor.is_meaningless() {
            return;
        }
        self.report.unmatched[side] += 1;
        self.report.first_unmatched[side].get_or_insert_with(|| tensor.place());
    }
}

/// By values, if both runs saved them. Also says whether it had to go by figures.
fn compare_closely(
    a: &StoredTensor,
    b: &StoredTensor,
    options: &Options,
) -> Result<(Outcome, bool)> {
    let saved = a.with_saved_values()?.zip(b.with_saved_values()?);
    let (a, b) = saved.as_ref().map_or((a, b), |(a, b)| (a, b));
    let by_figures = a.figures().is_some() || b.figures().is_some();
    Ok((compare(a, b, options)?, by_figures))
}

/// Tensors of one name are paired in their order, which is wrong for different kernels.
fn refuse_ambiguous_names(tensors: &[Located<'_>]) -> Result<()> {
    let mut seen = HashSet::new();
    for Located { at, tensor } in tensors {
        let name = &at.launch().name;
        if name.contains(char::REPLACEMENT_CHARACTER)
            && !seen.insert((name.clone(), tensor.slot(), tensor.operand()))
        {
            return Err(DumpError::AmbiguousName {
                path: tensor.path().into(),
                name: name.clone(),
            });
        }
    }
    Ok(())
}

fn located<'a>(run: &'a Option<Run<'a>>) -> Vec<Located<'a>> {
    let positions = run.iter().flat_map(Run::positions);
    positions
        .flat_map(|at| {
            at.kernel()
                .tensors
                .iter()
                .map(move |tensor| Located { at, tensor })
        })
        .collect()
}
