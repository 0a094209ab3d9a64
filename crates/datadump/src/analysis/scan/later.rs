//! Reading on after the first bad tensor, which often does no harm.
//!
//! A loss scaler lets the gradients overflow now and then, and skips those steps. So a fault in the backward pass
//! does not end the search, and an overflow there counts only if the next step shows that it reached the weights.

use super::{GradientOverflow, Scan, narrow_down};
use crate::analysis::judge::{Kernel, Suspect, lasting};
use crate::analysis::{BadValue, BadValues, Caveat, Provenance};

impl Scan<'_> {
    /// `suspects` are those for any kind of value. `is_later` if the first bad tensor was in an earlier step.
    pub(super) fn seek_lasting(
        &mut self,
        suspects: &[Suspect<'_>],
        kernels: &[Kernel<'_>],
        is_later: bool,
    ) {
        let nans = self.nan.suspects(kernels);
        if !self.has_seen_nan {
            self.note_first_nan(nans.clone());
        }
        if kernels.is_empty() {
            return;
        }
        if nans.first().is_some_and(|it| !it.kernel.at.has_own_stamp()) {
            // Without an order, no value can be followed.
            self.is_done_with_nan = true;
            return;
        }
        let mut sources = lasting(suspects, kernels);
        let mut nans = lasting(&nans, kernels);
        let has_one_source = narrow_down(&mut sources);
        let nan = narrow_down(&mut nans).then(|| self.describe(&nans[0], true));

        if is_later && has_one_source {
            self.note_later(&sources[0]);
        }

        let is_backward = |it: &Suspect<'_>| it.kernel.at.launch().is_backward();
        let may_be_in_weights = |it: &Suspect<'_>| {
            !is_backward(it)
                && !matches!(it.origin, Provenance::Kernel | Provenance::KernelBesideMask)
        };
        self.settle_overflow(!sources.iter().any(may_be_in_weights));

        let began_backward = !sources.is_empty() && sources.iter().all(is_backward);
        if began_backward && sources.iter().all(|it| has_infinity(it.kernel)) {
            let step = sources[0].kernel.at.run.folder.step;
            self.overflow = Some(GradientOverflow { step, nan });
            return;
        }
        self.is_done_with_nan = !began_backward && !nans.iter().all(is_backward);
        self.report.first_lasting_nan = self.report.first_lasting_nan.take().or(nan);
    }

    /// Judges the last step's overflow, if it had one.
    pub(super) fn settle_overflow(&mut self, was_skipped: bool) {
        match self.overflow.take() {
            Some(overflow) if was_skipped => self.report.skipped_steps.extend(overflow.step),
            Some(overflow) if self.report.first_lasting_nan.is_none() => {
                self.report.first_lasting_nan = overflow.nan;
            }
            _ => {}
        }
    }

    fn note_later(&mut self, source: &Suspect<'_>) {
        let name = &source.kernel.at.launch().name;
        let mut named = self.report.candidates.iter().chain(&self.report.later);
        if !named.any(|it| it.place.launch.name == *name) {
            let finding = self.describe(source, false);
            self.report.later.push(finding);
        }
    }

    fn note_first_nan(&mut self, mut suspects: Vec<Suspect<'_>>) {
        self.has_seen_nan = !suspects.is_empty();
        if narrow_down(&mut suspects) {
            self.report.first_nan = Some(self.describe(&suspects[0], true));
        } else if self.has_seen_nan {
            let caveat = Caveat::unordered_nan(suspects.len());
            self.pass.caveats.push(caveat);
        }
    }
}

/// Saturation counts, as that is what some devices make of an overflow.
fn has_infinity(kernel: &Kernel<'_>) -> bool {
    let nan = BadValues::from(BadValue::Nan);
    let mut kinds = kernel.tensors.iter().map(|tensor| tensor.kinds());
    kinds.any(|kinds| !kinds.without(nan).is_empty())
}
