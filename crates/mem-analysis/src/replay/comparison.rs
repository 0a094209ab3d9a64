//! How the card that is explained differs from the job's others.

use std::cmp::Reverse;
use std::sync::Arc;

use hashbrown::HashMap;

use super::answer::ReplayAnswer;
use super::figures::{Comparison, Difference};
use crate::input::OtherDevice;
use crate::units::{count, rough_size};

/// Ranks that differ by less than this part are alike, and so are owners.
const ALIKE_SHARE: u64 = 50;
/// A card is full among idle ones if it needs this many times the most that any other holds.
const LONE_FACTOR: u64 = 2;
const DIFFERENCES_LISTED: usize = 8;
const DATA_PARALLEL_FILES: [&str; 3] =
    ["data_parallel.py", "parallel_apply.py", "scatter_gather.py"];

/// What a rank held at its failure, or else at its peak.
#[derive(Default)]
pub(super) struct Load {
    /// With the refused request.
    pub(super) needed_bytes: u64,
    has_died: bool,
    owners: HashMap<Arc<str>, u64>,
    device: String,
    other_devices: Vec<OtherDevice>,
}

impl Load {
    pub(super) fn of(answer: &ReplayAnswer) -> Self {
        let Some(recorded) = &answer.recorded else {
            return Self {
                needed_bytes: answer.peak_live_bytes,
                ..Self::default()
            };
        };
        let death = recorded.death();
        let holders = death.map_or(&recorded.owners, |it| &it.owners);
        let mut owners = HashMap::from_iter(holders.iter().map(|it| (it.name.clone(), it.bytes)));
        if let Some(death) = death {
            *owners.entry(death.requested_by.clone()).or_default() += death.requested_bytes;
        }
        let cards = recorded
            .other_devices
            .iter()
            .filter(|it| it.device != "cpu");
        Self {
            needed_bytes: death.map_or(recorded.peak_live_bytes, |it| it.needed()),
            has_died: death.is_some(),
            owners,
            device: recorded.recorded_device.clone(),
            other_devices: cards.cloned().collect(),
        }
    }
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values
        .get(values.len().saturating_sub(1) / 2)
        .copied()
        .unwrap_or(0)
}

impl Comparison {
    /// `None` if the job shows only one card.
    pub(super) fn of(answer: &ReplayAnswer, own: &Load, ranks: &[&Load]) -> Option<Self> {
        let (noun, peaks) = match ranks {
            [] => (
                "card",
                Vec::from_iter(own.other_devices.iter().map(|it| it.peak_live_bytes)),
            ),
            _ => (
                "rank",
                Vec::from_iter(ranks.iter().map(|it| it.needed_bytes)),
            ),
        };
        let most = *peaks.iter().max()?;
        let (needed, usual) = (own.needed_bytes, median(peaks.iter().copied()));
        let least_difference = needed / ALIKE_SHARE;
        let others = match peaks.len() {
            1 => format!("the other {noun}"),
            many => format!("the median of the {} other {noun}s", count(many)),
        };
        let with_request = if own.has_died {
            ", with the refused request"
        } else {
            ""
        };
        let mut text = format!("This {noun} needed {}{with_request}: ", rough_size(needed));
        let is_alike = needed.abs_diff(usual) <= least_difference;
        text += &match is_alike {
            true => format!("about as much as {others}."),
            false => format!(
                "{} {} than {others} ({}).",
                rough_size(needed.abs_diff(usual)),
                if needed > usual { "more" } else { "less" },
                rough_size(usual)
            ),
        };
        let mut advice = Vec::new();
        let full_among_idle = needed > 0 && needed / LONE_FACTOR >= most;
        if full_among_idle {
            text += &format!(
                " It is one full card among idle ones, of which none held over {}.",
                rough_size(most)
            );
            advice.push(spread_the_work(answer, ranks.is_empty()).into());
        } else if !is_alike && needed > usual && !ranks.is_empty() {
            advice.push("Even out the ranks, starting with the owners that differ: by batches of equal length, an even split of layers or experts, or work that only this rank does.".into());
        } else if own.has_died && !is_alike && needed < usual && ranks.iter().all(|it| !it.has_died)
        {
            text += " As they got further, look at what else was on its card.";
        }
        let visitors = ranks
            .iter()
            .filter(|it| it.device != own.device)
            .flat_map(|it| &it.other_devices);
        let visiting = visitors
            .filter(|it| it.device == own.device)
            .map(|it| it.peak_live_bytes);
        if let bytes @ 1.. = visiting.fold(0, u64::saturating_add) {
            text += &format!(
                " Other ranks held up to {} on {} too.",
                rough_size(bytes),
                own.device
            );
            advice.push("Keep each rank on its own card: call `set_device(local_rank)` first, and load checkpoints with `map_location=\"cpu\"`.".into());
        }
        Some(Self {
            needed_bytes: needed,
            usual_bytes: usual,
            full_among_idle,
            differences: differences(own, ranks, least_difference),
            text,
            advice,
        })
    }

    pub(super) const HEADINGS: [&str; 3] = ["owner", "here", "on the others"];

    pub(super) fn cells(&self) -> impl Iterator<Item = [String; 3]> {
        (self.differences.iter()).map(|it| {
            [
                it.name.to_string(),
                rough_size(it.bytes),
                rough_size(it.usual_bytes),
            ]
        })
    }
}

fn spread_the_work(answer: &ReplayAnswer, is_one_process: bool) -> &'static str {
    let origins = answer.loaded.recording.iter().flat_map(|it| it.origins());
    let mut frames = origins.flat_map(|it| &it.stack);
    if frames.any(|frame| DATA_PARALLEL_FILES.iter().any(|file| frame.contains(file))) {
        "The job uses DataParallel, which keeps the optimiser, the gradients and every card's outputs on the first card. Use DistributedDataParallel, with a process for each card."
    } else if is_one_process {
        "Spread the work over the cards. DataParallel loads its first card in this way, and DistributedDataParallel does not; so can an uneven `device_map`."
    } else {
        "Spread the work over the cards. Look for what only this rank does, such as gathering outputs or a checkpoint, as the first card does under DataParallel."
    }
}

fn differences(own: &Load, ranks: &[&Load], least: u64) -> Vec<Difference> {
    let names = ranks.iter().flat_map(|it| it.owners.keys());
    let mut names = Vec::from_iter(names.chain(own.owners.keys().filter(|_| !ranks.is_empty())));
    names.sort_unstable();
    names.dedup();
    let bytes = |load: &Load, name: &Arc<str>| load.owners.get(name).copied().unwrap_or(0);
    let difference = |name: &Arc<str>| Difference {
        name: name.clone(),
        bytes: bytes(own, name),
        usual_bytes: median(ranks.iter().map(|it| bytes(it, name))),
    };
    let gap = |it: &Difference| it.bytes.abs_diff(it.usual_bytes);
    let mut all = Vec::from_iter(
        names
            .into_iter()
            .map(difference)
            .filter(|it| gap(it) > least),
    );
    all.sort_by_key(|it| Reverse(gap(it)));
    all.truncate(DIFFERENCES_LISTED);
    all
}
