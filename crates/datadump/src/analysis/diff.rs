//! The first difference between two runs.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::compare::{Outcome, compare};
use super::index::Pass;
use super::parallel::for_all;
use super::{Difference, Options, Place};
use crate::names::file_safe;
use crate::read::{Folder, KernelDump, StoredTensor, Tree};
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
    /// The first twenty tensors that differ, in the first run's execution order.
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
    let (mut left, mut right) = (Tree::open(roots[0])?, Tree::open(roots[1])?);
    let pass = Pass::new(options, &mut [&mut left, &mut right]);
    let mut diff = Diff {
        options,
        trees: [&left, &right],
        pass,
        report: DiffReport::default(),
    };

    let key = folder_key(&left, &right);
    let mut counterparts = HashMap::<_, VecDeque<usize>>::new();
    (0..).zip(&right.folders).for_each(|(index, folder)| {
        counterparts
            .entry(key(folder))
            .or_default()
            .push_back(index)
    });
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

    let Diff { pass, report, .. } = diff;
    match (report.compared, &report.first_unmatched) {
        (1.., _) => Ok(DiffReport {
            unmatched_patterns: pass.unmatched_patterns(),
            skipped: pass.skipped,
            ..report
        }),
        (_, [Some(a), Some(b)]) => Err(DumpError::Usage(format!(
            "{} and {} have no tensor in common: one starts with {a}, the other with {b}; dump the same kernels and steps",
            roots[0].display(),
            roots[1].display()
        ))),
        (_, [first, _]) => Err(pass.nothing_in(roots[usize::from(first.is_some())])),
    }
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
}

/// A tensor with what is needed to say where it is.
#[derive(Clone, Copy)]
struct Located<'a>(&'a Folder, &'a KernelDump, &'a StoredTensor);

impl Located<'_> {
    fn place(self) -> Place {
        Place::new(self.0, &self.1.launch, self.2)
    }
}

impl Diff<'_> {
    /// Compares the folders of one step, which are paired by rank.
    fn step(&mut self, folders: &[[Option<&Folder>; 2]]) -> Result<()> {
        let mut dumps = Vec::new();
        for pair in folders {
            dumps.push([self.kernels(0, pair[0])?, self.kernels(1, pair[1])?]);
        }
        let mut pairs = Vec::new();
        for [left, right] in &dumps {
            self.pair_up(located(left), located(right), &mut pairs);
        }
        pairs.sort_by_key(|[a, _]| a.1.launch.time);

        let (options, skipped) = (self.options, self.pass.skipped.len());
        for_all(
            &pairs,
            options.threads,
            |[a, b]| compare(a.2, b.2, options),
            |&[a, b], outcome| {
                self.pass.advance(a.2.stored_bytes() + b.2.stored_bytes());
                match outcome {
                    Ok(Outcome::Same) => self.report.compared += 1,
                    Ok(Outcome::Different(difference)) => self.differs(a, b, difference),
                    Ok(Outcome::Unknown) => (0..)
                        .zip([a, b])
                        .for_each(|(side, tensor)| self.unmatched(side, tensor)),
                    Err(error) => self.pass.skipped.push(error),
                }
            },
        );
        self.trees
            .into_iter()
            .try_for_each(|tree| self.pass.fail_if_alone(tree, skipped))
    }

    fn kernels<'f>(
        &mut self,
        side: usize,
        folder: Option<&'f Folder>,
    ) -> Result<Vec<(&'f Folder, KernelDump)>> {
        let Some(folder) = folder else {
            return Ok(Vec::new());
        };
        let mut kernels = self.pass.kernels(self.trees[side], folder)?;
        kernels.retain(|kernel| !self.pass.ignores(&kernel.launch));
        Ok(kernels.into_iter().map(|kernel| (folder, kernel)).collect())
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
        let key = |tensor: &Located<'_>| (file_safe(&tensor.1.launch.name), tensor.2.slot());
        let mut waiting = HashMap::<_, VecDeque<usize>>::new();
        (0..)
            .zip(&right)
            .for_each(|(index, tensor)| waiting.entry(key(tensor)).or_default().push_back(index));
        for a in left {
            match waiting
                .get_mut(&key(&a))
                .and_then(VecDeque::pop_front)
                .map(|index| right[index])
            {
                // Its output is compared instead, which has the same bytes.
                Some(b) if a.2.is_overwritten() || b.2.is_overwritten() => {}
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
        self.report.compared += 1;
        self.report.differing += 1;
        if self.report.divergences.len() < MOST_LISTED {
            self.report.divergences.push(Divergence {
                place: a.place(),
                other_path: b.2.path().into(),
                difference,
            });
        }
    }

    fn unmatched(&mut self, side: usize, tensor: Located<'_>) {
        self.report.unmatched[side] += 1;
        self.report.first_unmatched[side].get_or_insert_with(|| tensor.place());
    }
}

fn located<'a>(kernels: &'a [(&Folder, KernelDump)]) -> Vec<Located<'a>> {
    kernels
        .iter()
        .flat_map(|(folder, kernel)| {
            kernel
                .tensors
                .iter()
                .map(move |tensor| Located(folder, kernel, tensor))
        })
        .collect()
}
