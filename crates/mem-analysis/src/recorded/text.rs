//! What a recording shows, as text.

use super::{ByCategory, Holder, Recorded, RecordedFailure, Share};
use crate::units::{self, count, rough_size, share_line, size};

const OWNERS_SHOWN: usize = 8;
const SHARES_SHOWN: usize = 5;
const PIECES_SHOWN: usize = 5;

impl Recorded {
    /// The end of the heading.
    pub(crate) fn source(&self) -> String {
        format!(" on {}, from {}", self.recorded_device, self.kind)
    }

    /// Labels and values, for the answer's table.
    pub(crate) fn rows(&self) -> Vec<(&'static str, String)> {
        let mut rows = vec![("Peak live", size(self.peak_live_bytes))];
        if self.held_before_bytes > 0 {
            rows.push((
                "Held before",
                format!(
                    "{}; included while it is live",
                    size(self.held_before_bytes)
                ),
            ));
        }
        if self.waiting_at_peak_bytes > 0 {
            rows.push((
                "Waiting",
                format!(
                    "{} at the peak, freed but in use on another stream",
                    size(self.waiting_at_peak_bytes)
                ),
            ));
        }
        if let Some(reserved) = self.recorded_peak_reserved_bytes {
            rows.push((
                "Reserved",
                format!("{} at most, as recorded", size(reserved)),
            ));
        }
        if let Some(pieces) = self
            .pieces_at_peak
            .as_ref()
            .filter(|pieces| !pieces.is_empty())
        {
            rows.push((
                "Unused",
                format!(
                    "{} at the peak, {}",
                    rough_size(pieces.iter().sum()),
                    in_pieces(pieces.len(), pieces)
                ),
            ));
        }
        if let Some(outside) = self.outside_bytes {
            rows.push((
                "Outside",
                format!(
                    "{} more in this process, in GE's pool or CANN's modules",
                    size(outside)
                ),
            ));
        }
        rows.extend(
            self.allocator_settings
                .clone()
                .map(|text| ("Settings", text)),
        );
        let pools = &self.other_pools;
        if let Some((device, process)) = pools
            .device_peak_used_bytes
            .zip(pools.process_peak_reserved_bytes)
        {
            rows.push((
                "Others",
                format!(
                    "{} on the device beside this process",
                    size(device.saturating_sub(process))
                ),
            ));
        }
        rows
    }

    pub(crate) fn failure_paragraphs(&self) -> Vec<String> {
        let Some(failure) = &self.recorded_out_of_memory else {
            return Vec::new();
        };
        let mut paragraphs = vec![failure_text(failure)];
        paragraphs.extend(category_list("failure", failure.by_category.as_ref()));
        paragraphs.push(owner_list("Owners at the failure", &failure.owners));
        paragraphs
    }

    pub(crate) fn owner_paragraphs(&self) -> Vec<String> {
        let mut paragraphs = Vec::new();
        if self
            .recorded_out_of_memory
            .as_ref()
            .is_none_or(|failure| failure.owners != self.owners)
        {
            paragraphs.extend(category_list("peak", self.by_category.as_ref()));
            paragraphs.push(owner_list("Owners at the peak", &self.owners));
        }
        if !self.modules.is_empty() {
            let line = |share: &Share| share_line(share.bytes, self.peak_live_bytes, &share.name);
            let lines: Vec<String> = self.modules.iter().take(SHARES_SHOWN).map(line).collect();
            paragraphs.push(format!(
                "The largest modules at the peak\n{}",
                lines.join("\n")
            ));
        }
        paragraphs.push(match &self.growth {
            None => "The recording has too few steps to tell what grows.".into(),
            Some(growth) if growth.owners.is_empty() => growth.headline() + ".",
            Some(growth) => {
                let mut text = growth.headline();
                for owner in growth.owners.iter().take(OWNERS_SHOWN) {
                    text += &format!(
                        "\n  {:>11} each  {}",
                        rough_size(owner.bytes_per_step),
                        owner.name
                    );
                }
                text
            }
        });
        paragraphs
    }
}

fn in_pieces(all: usize, largest: &[u64]) -> String {
    let sizes: Vec<String> = largest
        .iter()
        .take(PIECES_SHOWN)
        .map(|&bytes| rough_size(bytes))
        .collect();
    match all {
        1 => "in one piece".into(),
        _ => format!(
            "in {} pieces: {}{}",
            count(all),
            sizes.join(", "),
            if all > sizes.len() { ", .." } else { "" }
        ),
    }
}

impl RecordedFailure {
    /// Labels and values.
    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let mut rows = vec![
            ("Requested", size(self.requested_bytes)),
            ("Live", size(self.live_bytes)),
        ];
        if self.waiting_bytes > 0 {
            let waiting = size(self.waiting_bytes);
            rows.push((
                "Waiting",
                format!("{waiting} of that, freed but in use on another stream"),
            ));
        }
        if let Some(reserved) = self.reserved_bytes {
            let mut unused = rough_size(reserved.saturating_sub(self.live_bytes));
            if let Some(all @ 1..) = self.unused_piece_count {
                unused += &format!(", {}", in_pieces(all, &self.unused_pieces));
            }
            rows.extend([("Reserved", size(reserved)), ("Unused", unused)]);
        }
        if self.private_unused_bytes > 0 {
            let private = rough_size(self.private_unused_bytes);
            rows.push((
                "Private",
                format!("{private} of that, in the pools of captured graphs"),
            ));
        }
        rows.extend(
            self.device_free_bytes
                .map(|free| ("Device free", size(free))),
        );
        rows
    }
}

fn failure_text(failure: &RecordedFailure) -> String {
    let rows = units::rows(failure.rows(), 13).replace('\n', "\n  ");
    format!("{}\n  {rows}\n{}", failure.headline(), failure.cause_text)
}

fn category_list(moment: &str, split: Option<&ByCategory>) -> Option<String> {
    let all = split?.total();
    let lines = split?
        .rows()
        .map(|(name, bytes)| share_line(bytes, all, name));
    Some(format!(
        "What was live at the {moment}\n{}",
        Vec::from_iter(lines).join("\n")
    ))
}

fn owner_list(title: &str, owners: &[Holder]) -> String {
    let all: u64 = owners.iter().map(|owner| owner.bytes).sum();
    let mut lines = vec![format!("{title}: {}", rough_size(all))];
    let (shown, rest) = owners.split_at(owners.len().min(OWNERS_SHOWN));
    for owner in shown {
        let mut details = match owner.blocks {
            0 => Vec::new(),
            1 => vec!["1 block".into()],
            blocks => vec![format!("{} blocks", count(blocks))],
        };
        details.extend(
            owner
                .operator
                .iter()
                .filter(|&operator| *operator != owner.name)
                .map(ToString::to_string),
        );
        details.extend(owner.called_from.iter().map(|line| format!("from {line}")));
        let details = if details.is_empty() {
            String::new()
        } else {
            format!("[{}]", details.join(", "))
        };
        lines.push(share_line(
            owner.bytes,
            all,
            &format!("{}  {details}", owner.name),
        ));
    }
    if !rest.is_empty() {
        lines.push(share_line(
            rest.iter().map(|owner| owner.bytes).sum(),
            all,
            "other owners",
        ));
    }
    lines.join("\n")
}
