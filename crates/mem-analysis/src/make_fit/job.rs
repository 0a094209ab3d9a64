//! What a job holds beside the survey's values.

use serde::Deserialize;

use super::on_host::OnHost;
use super::survey::Survey;
use crate::card::{Card, Speeds};
use crate::estimate::Target;

/// What a survey does not show. Sizes are in bytes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Job {
    /// The device. The CPU if none.
    pub device: Option<Target>,
    /// The most that the device may hold.
    pub budget: u64,
    /// The most that the host may hold, beside parked weights.
    pub host: Option<u64>,
    /// The measured speed of a copy.
    pub link_bytes_per_second: f64,
    /// How many times larger the batch's tensors may be than the surveyed ones. Less than 1 counts as 1.
    pub growth: f64,
    /// The same for the step as it is, which must also allow for layers that the survey skipped.
    pub plain_growth: f64,
    /// Weights, buffers, the batch, and whatever else no plan moves.
    pub resident: u64,
    /// The frozen weights among them that wait on the host.
    pub parked: u64,
    /// The gradients that can move.
    pub gradients: u64,
    /// Whether they are there as the step begins.
    pub accumulates: bool,
    /// The optimiser's state that can move.
    pub state: u64,
    /// The state that cannot.
    pub fixed_state: u64,
    /// The largest gradient.
    pub largest_gradient: u64,
    /// The size of a weight of the layers.
    pub usual_weight: u64,
    /// How many times their size the gradients or the state take in pinned memory. Less than 1 counts as 1.
    pub pinned_growth: f64,
    /// The largest parameter's state.
    pub largest_state: u64,
    /// What the optimiser needs while it works, beside gradients and state.
    pub optimizer_scratch: u64,
    /// What an ordinary loss would hold of the logits.
    pub logits: u64,
    /// The least that is on the host, as it is there already.
    pub least_on_host: OnHost,
    /// Whether state and gradients must stay on the device.
    pub moves_only_saved: bool,
    /// Whether the budget is for the passes alone, and not for what comes between them.
    pub is_only_passes: bool,
    /// Whether only the step as it is would be of use, so that no search is wanted.
    pub must_be_plain: bool,
    /// Kernels that gave other bytes when they were run again.
    pub unrepeatable: Vec<usize>,
}

impl Job {
    pub(super) fn speeds(&self) -> Speeds {
        match self.device {
            None | Some(Target::Cpu) => Speeds::CPU,
            Some(target) => Card::usual(target.kind()).speeds,
        }
    }

    /// Whether copies run beside the kernels.
    pub(super) fn overlaps(&self) -> bool {
        self.device.is_some_and(|target| target != Target::Cpu)
    }

    /// What the budget leaves beyond `needed`, if copies have a use for it.
    pub(super) fn room_for_copies(&self, needed: u64) -> u64 {
        u64::from(self.overlaps()) * self.budget.saturating_sub(needed)
    }

    /// What these bytes take on the host. PyTorch pins powers of two.
    pub(super) fn footprint(&self, bytes: u64) -> u64 {
        if self.overlaps() && bytes > 0 {
            bytes.checked_next_power_of_two().unwrap_or(u64::MAX)
        } else {
            bytes
        }
    }

    pub(super) fn lasting_footprint(&self, on_host: OnHost) -> u64 {
        (self.lasting_on_host(on_host) as f64 * self.pinned_growth.max(1.0)) as u64
    }

    pub(super) fn lasting_on_host(&self, on_host: OnHost) -> u64 {
        match on_host {
            OnHost::Nothing => 0,
            OnHost::State => self.state,
            OnHost::Gradients => self.state + self.gradients,
        }
    }

    fn unmoved(&self) -> u64 {
        self.resident.saturating_sub(self.parked) + self.fixed_state
    }

    /// What the device holds from end to end of the passes, beside the survey's values.
    pub(super) fn base(&self, survey: &Survey, on_host: OnHost) -> u64 {
        let unseen = self.gradients.saturating_sub(survey.gradient_bytes());
        let gradients = if self.accumulates {
            self.gradients
        } else {
            unseen
        };
        let movable = match on_host {
            OnHost::Nothing => self.state + gradients,
            OnHost::State => gradients,
            OnHost::Gradients => 0,
        };
        // The last step's outputs live until this one's replace them.
        let earlier = if self.is_only_passes {
            0
        } else {
            survey.left_over()
        };
        self.unmoved() + movable + earlier
    }

    /// From the end of the passes to the end of the optimiser's step, which takes at most the largest parameter's bytes at a time.
    pub(super) fn after_passes(&self, survey: &Survey, on_host: OnHost) -> u64 {
        let lasting = match on_host {
            OnHost::Nothing => self.state + self.gradients,
            OnHost::State => self.largest_state + self.gradients,
            OnHost::Gradients => self.largest_state + self.largest_gradient,
        };
        // Clipping may take a copy of a gradient.
        let clipping = if self.is_only_passes {
            0
        } else {
            self.largest_gradient
        };
        self.unmoved() + survey.left_over() + lasting + self.optimizer_scratch.max(clipping)
    }
}
