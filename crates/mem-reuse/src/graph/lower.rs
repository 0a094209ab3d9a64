//! Lowers groups of stores to the solver's instance.

use kernel_graph::Graph;
use smallvec::{SmallVec, smallvec};

use super::contiguity::Member;
use super::precedence::{NEVER, Precedence};
use super::storage::{Storage, Store};
use super::{PlanError, Profile};
use crate::solver::{Clocks, Instance, Item, Piece, Stamp};

/// One item for each group, with one piece for each member.
pub(super) fn to_instance(
    graph: &Graph,
    profile: Profile,
    precedence: &Precedence,
    storage: &Storage,
    groups: &[Vec<Member>],
) -> Result<Instance, PlanError> {
    let rows = groups.iter().map(Vec::len).sum();
    let mut clocks =
        (!precedence.is_linear()).then(|| Clocks::new(precedence.tracked_chains(), rows));
    let mut instance = Instance::default();
    for group in groups {
        let size = group
            .iter()
            .map(|member| member.extent.end)
            .max()
            .unwrap_or(0);
        let pieces = group.iter().map(|member| {
            let store = &storage.stores[member.store];
            let piece = Piece::on_timeline(store.span(precedence.end()), member.extent.clone());
            clocks.as_mut().map_or(piece, |clocks| {
                in_partial_order(piece, store, precedence, clocks)
            })
        });
        instance.push(Item::new(size, profile.alignment()), pieces);
    }
    // Events may order every reuse, as those around copies to the host do. Plain intervals pack better.
    let is_partial = instance
        .pieces
        .iter()
        .any(|piece| piece.release > piece.death);
    instance.clocks = clocks.filter(|_| is_partial).map(Into::into);
    for (item, group) in groups.iter().enumerate() {
        let pieces = instance.pieces_of(item);
        for (at, piece) in pieces.iter().enumerate() {
            let mut overlapping =
                (at + 1..pieces.len()).take_while(|&other| pieces[other].start < piece.end);
            if let Some(other) = overlapping.find(|&other| instance.conflict(piece, &pieces[other]))
            {
                let [first, second] =
                    [at, other].map(|at| storage.stores[group[at].store].owner.name(graph));
                let problem = format!(
                    "together they put `{first}` and `{second}`, or their guards, on the same bytes"
                );
                return Err(PlanError::Contiguity {
                    demand: "the collectives and contiguous lists".into(),
                    problem,
                });
            }
        }
    }
    Ok(instance)
}

fn in_partial_order(
    piece: Piece,
    store: &Store,
    precedence: &Precedence,
    clocks: &mut Clocks,
) -> Piece {
    let mut births: SmallVec<[Stamp; 2]> = match store.from_start {
        true => smallvec![(0, 0)],
        false => store
            .first_writes
            .iter()
            .map(|&time| precedence.stamp(time))
            .collect(),
    };
    births.sort_unstable();
    births.dedup_by_key(|&mut (chain, _)| chain);
    births.sort_unstable_by_key(|&(_, time)| time);

    let mut free_from: SmallVec<[u32; 16]> =
        smallvec![if store.to_end { NEVER } else { 1 }; clocks.chains()];
    let mut release = piece.death;
    if !store.to_end && !store.touches.is_empty() {
        for &time in &store.touches {
            free_from
                .iter_mut()
                .zip(precedence.first_after(time))
                .for_each(|(free, &after)| *free = after.max(*free));
        }
        let last_unordered = free_from
            .iter()
            .enumerate()
            .map(|(chain, &free)| precedence.last_before(chain, free));
        release = last_unordered.fold(release, |release, time| release.max(time + 1));
    }
    Piece {
        birth: births[0].1,
        release,
        row: clocks.push(births, &free_from),
        ..piece
    }
}
