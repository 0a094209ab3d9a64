//! Turns SOMAS's unions into aliases.

use std::collections::{BTreeMap, BTreeSet};

use kernel_graph::Lifelong;

use super::syntax::{Ref, Syntax};

/// What Ascend puts before a contiguous list.
const GUARD: u64 = 512;

/// How a member of a union comes to its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alias {
    /// Its node has this earlier member as an input.
    Reads(Ref),
    /// Its node writes over this earlier member without reading any.
    Replaces(Ref),
}

/// Also gives each union's members one size, and moves offsets that point past a guard back to its start.
pub(super) fn resolve(syntax: &mut Syntax<'_>) -> BTreeMap<Ref, Alias> {
    let unions = merge_overlapping(&syntax.unions);
    let union_of: BTreeMap<Ref, usize> = unions
        .iter()
        .enumerate()
        .flat_map(|(at, union)| union.iter().map(move |&id| (id, at)))
        .collect();
    for first in guarded_firsts(syntax) {
        let offset = syntax.rows[&first].offset;
        let members = union_of
            .get(&first)
            .map_or(vec![first], |&at| unions[at].clone());
        for id in members {
            syntax
                .rows
                .entry(id)
                .and_modify(|row| row.offset -= if row.offset == offset { GUARD } else { 0 });
        }
    }
    for union in &unions {
        let rows = || union.iter().map(|id| &syntax.rows[id]);
        let original = rows().map(|row| row.original).max().unwrap_or(0);
        let aligned = rows()
            .map(|row| row.aligned)
            .max()
            .filter(|_| rows().all(|row| row.aligned > 0))
            .unwrap_or(0);
        for &id in union {
            syntax.rows.entry(id).and_modify(|row| {
                row.aligned = aligned;
                row.original = original;
            });
        }
    }
    let mut aliases = BTreeMap::new();
    let mut latest = vec![None; unions.len()];
    for node in &syntax.nodes {
        for (&output, &union) in node
            .outputs
            .iter()
            .filter_map(|output| union_of.get_key_value(output))
        {
            let read = node
                .inputs
                .iter()
                .find(|input| union_of.get(input) == Some(&union))
                .copied();
            let earlier = latest[union].replace(output);
            aliases.extend(
                read.map(Alias::Reads)
                    .or(earlier.map(Alias::Replaces))
                    .map(|alias| (output, alias)),
            );
        }
    }
    for (union, last) in unions.iter().zip(latest) {
        let is_rewritten = union
            .iter()
            .any(|id| matches!(aliases.get(id), Some(Alias::Replaces(_))));
        if let Some(last) = last.filter(|_| is_rewritten) {
            keep_only_the_last_value(syntax, union, last);
        }
    }
    aliases
}

/// SOMAS's lifelong kinds stretch a union's bytes, and ours a value. Only the last value can reach the end.
fn keep_only_the_last_value(syntax: &mut Syntax<'_>, union: &[Ref], last: Ref) {
    let kinds: Vec<Lifelong> = union
        .iter()
        .filter_map(|id| syntax.rows.get_mut(id)?.lifelong.take())
        .collect();
    let whole = kinds
        .into_iter()
        .reduce(|a, b| if a == b { a } else { Lifelong::Always });
    if let Some(row) = syntax.rows.get_mut(&last) {
        row.lifelong = whole;
    }
}

fn merge_overlapping(lists: &[Vec<Ref>]) -> Vec<Vec<Ref>> {
    let mut neighbours: BTreeMap<Ref, Vec<Ref>> = BTreeMap::new();
    for pair in lists
        .iter()
        .flat_map(|list| list.windows(2))
        .filter(|pair| pair.iter().all(|id| matches!(id, Ref::Tensor(_))))
    {
        neighbours.entry(pair[0]).or_default().push(pair[1]);
        neighbours.entry(pair[1]).or_default().push(pair[0]);
    }
    let mut unions = Vec::new();
    while let Some((first, mut pending)) = neighbours.pop_first() {
        let mut members = vec![first];
        while let Some(id) = pending.pop() {
            if let Some(more) = neighbours.remove(&id) {
                members.push(id);
                pending.extend(more);
            }
        }
        unions.push(members);
    }
    unions
}

/// The first members of lists, if the dump gives their address after the guard that their size includes.
fn guarded_firsts(syntax: &Syntax<'_>) -> BTreeSet<Ref> {
    let row = |id: &Ref| &syntax.rows[id];
    let lists = || {
        syntax
            .contiguous
            .iter()
            .filter(|list| !list.is_empty() && list.iter().all(|id| row(id).aligned > 0))
    };
    let starts_at_guard = |list: &Vec<Ref>| {
        list.len() > 1
            && row(&list[0]).offset.checked_add(row(&list[0]).aligned) == Some(row(&list[1]).offset)
    };
    if lists().any(starts_at_guard) {
        return BTreeSet::new();
    }
    let has_guard = |list: &&Vec<Ref>| {
        let first = row(&list[0]);
        first.offset >= GUARD
            && first.aligned.saturating_sub(first.original)
                >= if list.len() == 1 { 2 * GUARD } else { GUARD }
    };
    // Two lists that a union ties together are shifted once.
    let by_offset: BTreeMap<_, _> = lists()
        .filter(has_guard)
        .map(|list| (list[0], row(&list[0]).offset))
        .collect();
    let unions = merge_overlapping(&syntax.unions);
    let repeats: BTreeSet<Ref> = unions
        .iter()
        .flat_map(|union| {
            union
                .iter()
                .filter(|id| by_offset.contains_key(id))
                .skip(1)
                .copied()
        })
        .collect();
    by_offset
        .into_keys()
        .filter(|first| !repeats.contains(first))
        .collect()
}
