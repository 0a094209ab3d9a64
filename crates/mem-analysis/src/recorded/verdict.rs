//! What a recording settles, whichever allocator is asked about.

use mem_trace::Omission;

use super::cause::DRIVER_SHARE;
use super::{Recorded, RecordedFailure};
use crate::input::OtherDevice;
use crate::note::{Note, Setting};
use crate::options::Capacity;
use crate::units::rough_size;
use crate::verdict::{Conclusion, Finding};

/// Cards of one kind differ by up to this part, as their drivers do.
pub(crate) const SAME_CARD_SHARE: u64 = 64;

impl RecordedFailure {
    fn was_on_a_smaller_card(&self, capacity: &Capacity) -> bool {
        let asked = capacity.device_bytes();
        if let Some(own) = self
            .card_bytes
            .or(self.known_room.map(|room| room.available_bytes))
        {
            return asked > own + own / SAME_CARD_SHARE;
        }
        // The file shows only what the job could have, and its card had more, by what else lay on it.
        let at_most = self.room() + self.device_free_bytes.map_or(self.requested_bytes, |_| 0);
        let slack = if capacity.is_reserve_given() {
            0
        } else {
            asked / DRIVER_SHARE
        };
        capacity.usable_bytes > at_most.saturating_add(slack)
    }
}

impl Recorded {
    /// The refusal that the job died of.
    pub(crate) fn death(&self) -> Option<&RecordedFailure> {
        self.recorded_out_of_memory
            .as_ref()
            .filter(|failure| !failure.survived)
    }

    /// What is left of a capacity for this process's allocator.
    pub(crate) fn room_in(&self, capacity: Capacity) -> Capacity {
        capacity.beside(self.outside_bytes.unwrap_or(0))
    }

    /// Whether the job's death decides the verdict. If it only leaves the rest of the job unseen, that is a gap.
    pub(crate) fn judge_death(
        &self,
        capacity: Option<&Capacity>,
        conclusion: &mut Conclusion,
    ) -> bool {
        let Some(death) = self.death() else {
            return false;
        };
        if capacity.is_some_and(|capacity| death.was_on_a_smaller_card(capacity)) {
            let gap = "The recording ends at the job's failure, and the job may need more after it. Record it on this larger card, or estimate it.";
            conclusion.gaps.push(gap.into());
            return false;
        }
        conclusion.find(Finding::Fails, death.cause.as_verdict(capacity.is_some()));
        true
    }

    /// Whether another of the job's devices decides the verdict. It does not if the user has chosen one.
    pub(crate) fn judge_other_devices(
        &self,
        is_chosen: bool,
        usable_bytes: u64,
        conclusion: &mut Conclusion,
    ) -> bool {
        let is_too_full =
            |other: &&OtherDevice| other.device != "cpu" && other.peak_live_bytes > usable_bytes;
        let Some(other) = self
            .other_devices
            .iter()
            .find(is_too_full)
            .filter(|_| !is_chosen)
        else {
            return false;
        };
        let peak = rough_size(other.peak_live_bytes);
        conclusion.find(
            Finding::Fails,
            format!("Does not fit: {} holds {peak} at once.", other.device),
        );
        true
    }

    /// Adds what the file could not show.
    pub(crate) fn qualify(&self, conclusion: &mut Conclusion, has_capacity: bool) {
        for omission in &self.omissions {
            match omission.could_overturn_fit() {
                true => conclusion.gaps.push(omission.to_string().into()),
                false => conclusion.caveat(omission.to_string()),
            }
        }
        if self.death().is_some() {
            conclusion.caveat(match has_capacity {
                true => "The refused request counts against the capacity.",
                false => "The peak leaves out the refused request.",
            });
        }
        if self.outside_bytes.is_none() {
            conclusion.caveat("Not in the recording: what the driver, communication libraries and other processes hold.");
        }
        let describe = |other: &OtherDevice| {
            let failed = if other.ran_out_of_memory {
                ", out of memory"
            } else {
                ""
            };
            format!(
                "{} (peak {}{failed})",
                other.device,
                rough_size(other.peak_live_bytes)
            )
        };
        if !self.other_devices.is_empty() {
            let others = Vec::from_iter(self.other_devices.iter().map(describe)).join(", ");
            let text = format!(
                "This is about {} alone. The file also has {others}.",
                self.recorded_device
            );
            conclusion.caveat(Note::with(text, [Setting::any("trace_device")]));
        }
    }

    /// What is left of `spare_bytes` beside the tensors that the file is known to leave out. If they take more, that
    /// is a gap, and the spare is only that of what was seen.
    pub(crate) fn spare_of(&self, spare_bytes: u64, conclusion: &mut Conclusion) -> u64 {
        let earlier = self.earlier_bytes();
        spare_bytes.checked_sub(earlier).unwrap_or_else(|| {
            conclusion.gaps.push(format!(
                "It needs up to {} more for tensors from before the pool. Install the pool before they are made.",
                rough_size(earlier)
            ).into());
            spare_bytes
        })
    }

    /// The size of the tensors from before the pool, which no figure includes.
    fn earlier_bytes(&self) -> u64 {
        let sizes = self.omissions.iter().map(|omission| match *omission {
            Omission::EarlierTensors { bytes } => bytes,
            _ => 0,
        });
        sizes.fold(0, u64::saturating_add)
    }

    /// Whether the job's true peak of live bytes is known.
    pub(crate) fn shows_its_peak(&self) -> bool {
        !self.omissions.iter().any(|it| {
            matches!(
                it,
                Omission::NoHistory
                    | Omission::NoTotals
                    | Omission::OnlyProfiledBlocks
                    | Omission::OnlyGraphEngine
            )
        })
    }
}
