//! Which kernels of a step are to blame for a bad value, and what became of it.

use hashbrown::HashMap;

use super::order::Position;
use super::{BadValue, BadValues, Fate, Options, Provenance};
use crate::read::StoredTensor;
use crate::{DumpError, Io, Result, Statistics};

/// What is known of one tensor.
pub(super) enum Examined {
    /// Its file could not be read to the end, or its values mean nothing.
    Skipped,
    /// Its type cannot be decoded, or its table lacks the figures.
    Unchecked,
    /// Its figures show no bad value, and could not show every kind.
    PartlyChecked,
    Clean,
    Mask,
    Bad(BadValues, Option<Box<Statistics>>),
}

impl Examined {
    pub(super) fn is_known(&self) -> bool {
        !matches!(self, Self::Skipped | Self::Unchecked)
    }

    pub(super) fn is_unchecked(&self) -> bool {
        matches!(self, Self::Unchecked | Self::PartlyChecked)
    }

    pub(super) fn kinds(&self) -> BadValues {
        match self {
            Self::Bad(kinds, _) => *kinds,
            _ => BadValues::default(),
        }
    }

    pub(super) fn statistics(&self) -> Option<Statistics> {
        match self {
            Self::Bad(_, statistics) => statistics.as_deref().copied(),
            _ => None,
        }
    }
}

pub(super) fn examine(tensor: &StoredTensor, options: &Options) -> Result<Examined> {
    if tensor.is_meaningless() {
        return Ok(Examined::Skipped);
    }
    if tensor.is_always_finite() {
        return Ok(Examined::Clean);
    }
    let statistics = tensor.statistics_in(options.order)?;
    let kinds = match tensor.figures() {
        Some(figures) => BadValues::shown_by(figures, tensor.desc().data_type),
        None => statistics.as_ref().map(BadValues::counted),
    };
    let hidden = tensor
        .figures()
        .map(BadValues::hidden_by)
        .unwrap_or_default();
    Ok(match kinds.map(|kinds| kinds.without(options.allowed)) {
        None => Examined::Unchecked,
        Some(kinds) if !kinds.is_empty() => Examined::Bad(kinds, statistics.map(Box::new)),
        Some(_) if tensor.is_cut() => Examined::Skipped,
        Some(_) if hidden.without(options.allowed).is_empty() => Examined::Clean,
        Some(_) => Examined::PartlyChecked,
    })
}

/// What the values that msprobe saved add to `by_figures`. `None` if they are not there, or show less.
pub(super) fn examine_saved(
    tensor: &StoredTensor,
    by_figures: &Examined,
    options: &Options,
) -> Result<Option<Examined>> {
    let Some(saved) = tensor.with_saved_values()? else {
        return Ok(None);
    };
    if saved.is_cut() {
        return Err(DumpError::unreadable(saved.path(), "it is cut short"));
    }
    let by_values = examine(&saved, options)?;
    let shows_all = by_figures.kinds().without(by_values.kinds()).is_empty();
    Ok((by_values.is_known() && shows_all).then_some(by_values))
}

/// A kernel whose tensors have been examined.
pub(super) struct Kernel<'a> {
    pub(super) at: Position<'a>,
    pub(super) ignored: bool,
    /// An output has more infinities than the masks that it took in.
    pub(super) adds_to_mask: bool,
    /// In the order of the kernel's own.
    pub(super) tensors: Vec<Examined>,
}

impl Kernel<'_> {
    fn side(&self, io: Io) -> impl Iterator<Item = (&StoredTensor, &Examined)> {
        let all = self.at.kernel().tensors.iter().zip(&self.tensors);
        all.filter(move |(tensor, _)| tensor.slot().io == io)
    }

    fn kinds(&self, io: Io) -> BadValues {
        let kinds = self.side(io).map(|(_, examined)| examined.kinds());
        kinds.fold(BadValues::default(), BadValues::with)
    }

    fn has_all_inputs(&self) -> bool {
        let mut inputs = (0..).zip(self.side(Io::Input)).peekable();
        inputs.peek().is_some()
            && inputs.all(|(index, (tensor, it))| tensor.slot().index == index && it.is_known())
    }

    /// An index or a comparison's result says nothing of whether a bad value lives on.
    fn has_telling_output(&self) -> bool {
        self.side(Io::Output)
            .any(|(tensor, examined)| examined.is_known() && !tensor.is_always_finite())
    }

    /// Whether a bad output is a single number. If nothing reads that, it is a result of the step, such as the loss.
    fn gives_bad_number(&self) -> bool {
        self.side(Io::Output)
            .any(|(tensor, examined)| tensor.is_one_number() && !examined.kinds().is_empty())
    }

    /// The index of an output in which more values are infinite or saturated than its inputs can explain.
    ///
    /// Broadcasting and moving keep their share of a tensor. A smaller output may have picked them out.
    pub(super) fn adds_to_infinities(&self) -> Option<usize> {
        let share = |it: &Statistics| {
            let unbounded = it.negative_infinity + it.positive_infinity + it.saturated;
            unbounded as f64 / it.count as f64
        };
        let mut explained = 0.0;
        let mut largest = 0;
        for (_, input) in self.side(Io::Input) {
            if matches!(input, Examined::Mask | Examined::Bad(..)) {
                let statistics = input.statistics()?;
                explained += share(&statistics);
                largest = largest.max(statistics.count);
            }
        }
        // Half a value is room for rounding.
        let has_more =
            |it: Statistics| it.count >= largest && share(&it) > explained + 0.5 / it.count as f64;
        let mut all = self.at.kernel().tensors.iter().zip(&self.tensors);
        all.position(|(tensor, examined)| {
            tensor.slot().io == Io::Output && examined.statistics().is_some_and(has_more)
        })
    }

    /// For a kernel before the first suspect, where any bad value is deliberate.
    pub(super) fn has_deliberate_values(&self) -> bool {
        let is_unusual = |it: &Examined| matches!(it, Examined::Mask | Examined::Bad(..));
        self.tensors.iter().any(is_unusual)
    }
}

/// A kernel with a bad value that is not deliberate.
#[derive(Clone, Copy)]
pub(super) struct Suspect<'a> {
    pub(super) kernel: &'a Kernel<'a>,
    /// The index of its first such tensor.
    pub(super) tensor: usize,
    pub(super) kinds: BadValues,
    pub(super) origin: Provenance,
}

impl Suspect<'_> {
    pub(super) fn is_in_input(&self) -> bool {
        self.kernel.at.kernel().tensors[self.tensor].slot().io == Io::Input
    }
}

/// Looks for some kinds of bad value, and remembers which of them ignored kernels have made.
pub(super) struct Judge {
    sought: BadValues,
    deliberate: BadValues,
}

impl Judge {
    pub(super) fn new(sought: BadValues) -> Self {
        Self {
            sought,
            deliberate: BadValues::default(),
        }
    }

    pub(super) fn suspects<'a>(&mut self, kernels: &'a [Kernel<'a>]) -> Vec<Suspect<'a>> {
        kernels.iter().filter_map(|it| self.judge(it)).collect()
    }

    fn judge<'a>(&mut self, kernel: &'a Kernel<'a>) -> Option<Suspect<'a>> {
        let inputs = kernel.kinds(Io::Input).among(self.sought);
        let outputs = kernel.kinds(Io::Output).among(self.sought);
        let has_all_inputs = kernel.has_all_inputs();
        // Without all the inputs, any deliberate value may be among them.
        let taken_in = if has_all_inputs {
            inputs.explain_among(outputs)
        } else {
            self.deliberate
        };
        let arrived = inputs.without(self.deliberate);
        let made = outputs.without(taken_in);
        let is_explained = arrived.with(made).is_empty();
        let infinities = outputs.without(BadValue::Nan.into());
        if is_explained
            && has_all_inputs
            && !kernel.ignored
            && !infinities.is_empty()
            && let Some(tensor) = kernel.adds_to_infinities()
        {
            return Some(Suspect {
                kernel,
                tensor,
                kinds: kernel.tensors[tensor].kinds().among(infinities),
                origin: Provenance::KernelBesideMask,
            });
        }
        if kernel.ignored || is_explained {
            self.deliberate = self.deliberate.with(inputs.with(outputs).consequences());
            return None;
        }
        let (io, blamed, origin) = match (arrived.is_empty(), has_all_inputs) {
            (false, _) => (Io::Input, arrived, Provenance::GraphInput),
            // MindSpore dumps graph inputs and weights as the outputs of kernels of this type.
            _ if kernel.at.launch().op_type == "Parameter" => {
                (Io::Output, made, Provenance::GraphInput)
            }
            _ if kernel.adds_to_mask => (Io::Output, made, Provenance::KernelBesideMask),
            (true, true) => (Io::Output, made, Provenance::Kernel),
            (true, false) => (Io::Output, made, Provenance::KernelOrItsInputs),
        };
        let mut all = kernel.at.kernel().tensors.iter().zip(&kernel.tensors);
        let tensor = all.position(|(tensor, examined)| {
            tensor.slot().io == io && !examined.kinds().among(blamed).is_empty()
        })?;
        Some(Suspect {
            kernel,
            tensor,
            kinds: kernel.tensors[tensor].kinds().among(blamed),
            origin,
        })
    }
}

/// For each folder, the first suspect whose values last to the end of the step. Both lists are in one order.
pub(super) fn lasting<'a>(suspects: &[Suspect<'a>], step: &[Kernel<'a>]) -> Vec<Suspect<'a>> {
    let mut found = Vec::new();
    // By folder, the last kernel that has been followed.
    let mut followed_to = HashMap::new();
    for suspect in suspects {
        let at = suspect.kernel.at;
        let folder = &at.run.folder.path;
        if followed_to
            .get(folder)
            .is_some_and(|&last| at.index <= last)
        {
            continue;
        }
        let position = step.element_offset(suspect.kernel).unwrap_or(0);
        match follow(suspect.kernel, &step[position..]) {
            (Fate::Lasted, _) => {
                found.push(*suspect);
                followed_to.insert(folder, usize::MAX)
            }
            (_, last) => followed_to.insert(folder, last),
        };
    }
    found
}

/// Follows the bad values of `first` through the later kernels of its folder. Also gives the index of the last
/// kernel that has them.
pub(super) fn follow(first: &Kernel<'_>, step: &[Kernel<'_>]) -> (Fate, usize) {
    let onwards = step
        .iter()
        .filter(|it| std::ptr::eq(it.at.run, first.at.run) && it.at.index >= first.at.index);
    let mut last_seen = first;
    let mut is_absorbed = false;
    let mut is_at_end = true;
    let mut is_in_gradient = false;
    for kernel in onwards {
        let takes_in = !kernel.kinds(Io::Input).is_empty();
        let gives_out = !kernel.kinds(Io::Output).is_empty();
        let has_ended = is_absorbed || last_seen.gives_bad_number() && !std::ptr::eq(kernel, first);
        // This is a new fault, whose values must not count for the old one.
        if has_ended && gives_out && !takes_in && kernel.has_all_inputs() {
            break;
        }
        if gives_out && kernel.at.launch().is_parameter_gradient() {
            return (Fate::Lasted, kernel.at.index);
        }
        if takes_in || gives_out {
            last_seen = kernel;
            is_absorbed = !gives_out && kernel.has_telling_output();
            is_at_end = true;
            is_in_gradient |= gives_out && kernel.at.launch().is_backward();
        } else if kernel.has_telling_output() {
            is_at_end = false;
        }
    }
    let launch = last_seen.at.launch().clone();
    // A gradient that nothing absorbs is a parameter's, also where the dump does not show those.
    let is_a_result = is_in_gradient || last_seen.gives_bad_number();
    let fate = match (is_absorbed, is_at_end || is_a_result) {
        (true, _) => Fate::DiedOut(launch),
        (false, true) => Fate::Lasted,
        (false, false) => Fate::LastSeen(launch),
    };
    (fate, last_seen.at.index)
}
