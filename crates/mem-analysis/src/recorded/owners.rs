//! Who held the memory at one time.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use mem_trace::{Category, Origin, Recording, RecordingKind};
use serde::Serialize;

use super::categories::{GRADIENTS, is_unnamed_gradient};
use crate::units::count;

/// Further owners are summed up as one.
const MAX_OWNERS: usize = 200;

/// The live blocks that one line or operator made. A detail is `None` unless they all share it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holder {
    /// The line if it is known, or else the operator, or else why neither is.
    pub name: Arc<str>,
    /// Their sizes.
    pub bytes: u64,
    /// How many they are. What only the file's totals show is not counted.
    pub blocks: usize,
    /// The source line.
    pub line: Option<Arc<str>>,
    /// The user's own line, if `line` is a library's.
    pub called_from: Option<Arc<str>>,
    /// The module.
    pub module: Option<Arc<str>>,
    /// The operator.
    pub operator: Option<Arc<str>>,
    /// The stack of the largest of them, innermost first.
    pub stack: Vec<Arc<str>>,
}

/// A module's or an operator's part of the live bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// The module or operator.
    pub name: Arc<str>,
    /// Its bytes.
    pub bytes: u64,
}

/// The owners' bytes add up to all that is live at `time`.
pub(super) fn by_name(
    recording: &Recording,
    categories: &[Option<Category>],
    time: i64,
) -> Vec<Holder> {
    let blocks = recording.allocations().iter().zip(categories);
    let mut live =
        Vec::from_iter(blocks.filter(|(block, _)| recording.live_span(block).contains(&time)));
    live.sort_by_key(|(block, _)| Reverse(block.bytes));
    let mut owners: BTreeMap<&str, Holder> = BTreeMap::new();
    for (block, &category) in live {
        let origin = &recording.origins()[block.origin];
        let name = if is_unnamed_gradient(origin, category) {
            GRADIENTS
        } else {
            &origin.name
        };
        let owner = owners.entry(name).or_insert_with(|| Holder {
            name: name.into(),
            line: origin.line.clone(),
            called_from: origin.called_from.clone(),
            module: origin.module.clone(),
            operator: origin.operator.clone(),
            stack: origin.stack.clone(),
            ..Holder::default()
        });
        owner.bytes += block.bytes;
        owner.blocks +=
            usize::from(block.number().is_some() || recording.kind() == RecordingKind::Snapshot);
        for (shared, own) in [
            (&mut owner.called_from, &origin.called_from),
            (&mut owner.module, &origin.module),
            (&mut owner.operator, &origin.operator),
        ] {
            if shared != own {
                *shared = None;
            }
        }
    }
    let mut owners: Vec<Holder> = owners.into_values().collect();
    owners.sort_by_key(|owner| Reverse(owner.bytes));
    if owners.len() > MAX_OWNERS {
        let rest = owners.split_off(MAX_OWNERS - 1);
        owners.push(Holder {
            name: format!("{} smaller owners", count(rest.len())).into(),
            bytes: rest.iter().map(|owner| owner.bytes).sum(),
            blocks: rest.iter().map(|owner| owner.blocks).sum(),
            ..Holder::default()
        });
    }
    owners
}

/// The largest sums by `key`. Blocks that lack it are left out.
pub(super) fn by_key(
    recording: &Recording,
    time: i64,
    key: impl Fn(&Origin) -> &Option<Arc<str>>,
) -> Vec<Share> {
    let mut sums: BTreeMap<&Arc<str>, u64> = BTreeMap::new();
    for block in recording.live_at(time) {
        if let Some(name) = key(&recording.origins()[block.origin]) {
            *sums.entry(name).or_default() += block.bytes;
        }
    }
    let mut shares: Vec<Share> = sums
        .into_iter()
        .map(|(name, bytes)| Share {
            name: name.clone(),
            bytes,
        })
        .collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares.truncate(MAX_OWNERS);
    shares
}
