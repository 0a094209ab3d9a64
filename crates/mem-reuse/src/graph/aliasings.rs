//! The ways to take up a graph's permissions that are worth packing.
//!
//! Permissions are taken greedily, and one can spoil another: an in-place chain that ends in a part keeps the
//! whole Concat alive from its start. So each kind is also tried switched off.

use kernel_graph::{Graph, Tensor};

use super::Rules;
use super::permissions::{InPlace, Kinds, Permissions};
use super::precedence::Precedence;
use super::storage::Storage;
use crate::solver::Stop;

pub(super) struct Aliasing {
    pub(super) storage: Storage,
    /// The most bytes alive at once if kernels run one by one.
    pub(super) load: u64,
}

pub(super) struct Aliasings {
    /// Distinct, the lowest load first; among equals, that which asks least of the runtime.
    pub(super) found: Vec<Aliasing>,
    /// Whether time ran out before all were tried.
    pub(super) was_cut_short: bool,
}

/// The first aliasing may take until `last_stop`, and the others until `stop`.
pub(super) fn aliasings(
    graph: &Graph,
    rules: Rules,
    precedence: &Precedence,
    demanded: Storage,
    stop: &Stop,
    last_stop: &Stop,
) -> Aliasings {
    let choices = choices(graph, rules);
    if choices.len() == 1 {
        let load = demanded.max_load(precedence.end());
        return Aliasings {
            found: vec![Aliasing {
                load,
                storage: demanded,
            }],
            was_cut_short: false,
        };
    }
    let mut found: Vec<(Kinds, Aliasing)> = Vec::new();
    let mut was_cut_short = false;
    for kinds in choices {
        if was_cut_short || (!found.is_empty() && stop.is_due()) {
            was_cut_short = true;
            break;
        }
        let mut storage = demanded.clone();
        let stop = if found.is_empty() { last_stop } else { stop };
        was_cut_short = !Permissions::take(graph, rules, kinds, precedence, &mut storage, stop);
        match found
            .iter_mut()
            .find(|(_, known)| known.storage.has_same_homes(&storage))
        {
            Some((known, _)) => *known = std::cmp::min_by_key(*known, kinds, rank),
            None => found.push((
                kinds,
                Aliasing {
                    load: storage.max_load(precedence.end()),
                    storage,
                },
            )),
        }
    }
    found.sort_by_key(|(kinds, aliasing)| (aliasing.load, rank(kinds)));
    Aliasings {
        found: found.into_iter().map(|(_, aliasing)| aliasing).collect(),
        was_cut_short,
    }
}

/// In-place writes leave fewer buffers to pack, and nearly every runtime has them.
fn rank(kinds: &Kinds) -> (u8, InPlace) {
    (
        u8::from(kinds.parts) + u8::from(kinds.slices),
        kinds.in_place,
    )
}

/// Everything that is allowed comes first, and nothing last.
fn choices(graph: &Graph, rules: Rules) -> Vec<Kinds> {
    let options = |is_allowed: bool, is_offered: fn(&Tensor) -> bool| {
        let has_any =
            is_allowed && rules.reuse() && graph.tensors().any(|(_, tensor)| is_offered(tensor));
        if has_any {
            &[true, false][..]
        } else {
            &[false]
        }
    };
    let may_write_in_place = options(rules.in_place(), |tensor| {
        !tensor.may_overwrite().is_empty()
    })[0];
    let slice_options = options(rules.slice_views(), |tensor| tensor.may_view().is_some());
    let mut choices = Vec::new();
    for &parts in options(rules.concat_parts(), |tensor| tensor.may_lie_in().is_some()) {
        let in_place: &[InPlace] = match (may_write_in_place, parts) {
            (true, true) => &[InPlace::Everywhere, InPlace::NotForParts, InPlace::Nowhere],
            (true, false) => &[InPlace::Everywhere, InPlace::Nowhere],
            (false, _) => &[InPlace::Nowhere],
        };
        for &slices in slice_options {
            choices.extend(in_place.iter().map(|&in_place| Kinds {
                in_place,
                parts,
                slices,
            }));
        }
    }
    choices
}
