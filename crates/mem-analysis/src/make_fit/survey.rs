//! What one frugal step did.

use serde::Deserialize;

use super::on_host::OnHost;
use crate::card::Speeds;
use crate::error::{AnalysisError, Result};
use crate::estimate::seconds;

/// The kernels of one forward and backward pass, and the storages that they made. Both are known by their places.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Survey {
    /// Each content of each storage, but for the weights.
    pub values: Vec<SurveyValue>,
    /// Kernels, and the moments at which autograd asked for a saved tensor.
    pub steps: Vec<SurveyStep>,
}

/// The content of a storage, between two writes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SurveyValue {
    /// Its size.
    pub bytes: u64,
    /// The first step that holds it.
    pub made: usize,
    /// The first step at which the model's own code no longer does. `None` if it outlasts the passes.
    pub released: Option<usize>,
    /// Whether the model's forward pass made it, so that it can be dropped or moved.
    pub is_taped: bool,
    /// Whether it became a parameter's gradient.
    pub is_gradient: bool,
    /// Whether its size is a weight's, whatever the batch.
    pub is_fixed: bool,
}

/// A kernel, or autograd's asking for a saved tensor.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SurveyStep {
    /// Its arithmetic, the bytes that it moves, and the random numbers that it draws.
    pub cost: (f64, f64, f64),
    /// What it holds while it runs, beside its results.
    pub scratch_bytes: u64,
    /// The values that it reads.
    pub reads: Vec<usize>,
    /// Whether it can run again.
    pub can_repeat: bool,
    /// The value that autograd asked for, and the first step at which it had let go again.
    pub borrows: Option<(usize, Option<usize>)>,
}

impl SurveyStep {
    pub(super) fn seconds(&self, speeds: &Speeds) -> f64 {
        seconds(self.cost, speeds)
    }
}

impl Survey {
    pub(super) fn validate(&self) -> Result<()> {
        let named = self.steps.iter().flat_map(|step| {
            step.reads
                .iter()
                .copied()
                .chain(step.borrows.map(|it| it.0))
        });
        let is_sound = named.max() < Some(self.values.len())
            && self.values.iter().all(|it| {
                it.made < self.steps.len() && it.released.is_none_or(|end| end > it.made)
            });
        let error = || {
            AnalysisError::failed(
                "a survey names a step or a value that it lacks; please report it",
            )
        };
        is_sound.then_some(()).ok_or_else(error)
    }

    pub(super) fn seconds(&self, speeds: &Speeds) -> f64 {
        self.steps
            .iter()
            .map(|step| step.seconds(speeds))
            .sum::<f64>()
            .max(f64::MIN_POSITIVE)
    }

    pub(super) fn gradient_bytes(&self) -> u64 {
        self.values
            .iter()
            .filter(|it| it.is_gradient)
            .map(|it| it.bytes)
            .sum()
    }

    /// What outlasts the passes, such as the model's outputs.
    pub(super) fn left_over(&self) -> u64 {
        let lasts = |it: &&SurveyValue| it.released.is_none() && !it.is_gradient;
        self.values.iter().filter(lasts).map(|it| it.bytes).sum()
    }

    /// The first step of each segment. Autograd asks for a node's saved tensors together, and then runs its kernels.
    pub(super) fn segments(&self) -> Vec<usize> {
        let asks = |step: usize| self.steps[step].borrows.is_some();
        Vec::from_iter(
            (0..self.steps.len()).filter(|&step| asks(step) && (step == 0 || !asks(step - 1))),
        )
    }

    /// The values that each step makes.
    pub(super) fn results(&self) -> Vec<Vec<usize>> {
        let mut results = vec![Vec::new(); self.steps.len()];
        self.values
            .iter()
            .zip(0..)
            .for_each(|(it, value)| results[it.made].push(value));
        results
    }

    pub(super) fn grown(&self, factor: f64) -> Self {
        let grow = |bytes: &mut u64| *bytes = (*bytes as f64 * factor).ceil() as u64;
        let mut grown = self.clone();
        grown
            .values
            .iter_mut()
            .filter(|it| !it.is_fixed && !it.is_gradient)
            .for_each(|it| grow(&mut it.bytes));
        grown
            .steps
            .iter_mut()
            .for_each(|it| grow(&mut it.scratch_bytes));
        grown
    }

    /// A new gradient stays, unless it is added to an earlier one. One on the host comes back for that.
    pub(super) fn with_gradients(mut self, on_host: OnHost, accumulates: bool) -> Self {
        for value in self.values.iter_mut().filter(|it| it.is_gradient) {
            let last = value
                .released
                .map_or(self.steps.len(), |end| end.min(self.steps.len()))
                - 1;
            if on_host == OnHost::Gradients {
                self.steps[last].scratch_bytes += value.bytes;
            } else if !accumulates {
                value.released = None;
            }
        }
        self
    }
}
