//! Slow, obvious models of plain lifetimes, and random inputs for them.

use std::ops::Range;

use fastrand::Rng;
use mem_reuse::{Buffer, Gap};

pub(crate) fn held_at(buffer: &Buffer, time: i64) -> Range<u64> {
    match buffer
        .gaps()
        .iter()
        .find(|gap| gap.during().contains(&time))
    {
        Some(gap) => gap.held().unwrap_or(0..0),
        None if buffer.lifetime().contains(&time) => 0..buffer.size(),
        None => 0..0,
    }
}

pub(crate) fn first_clash(a: &Buffer, a_offset: u64, b: &Buffer, b_offset: u64) -> Option<i64> {
    a.lifetime().find(|&time| {
        let x = held_at(a, time);
        let y = held_at(b, time);
        (a_offset + x.start).max(b_offset + y.start) < (a_offset + x.end).min(b_offset + y.end)
    })
}

fn suits(buffer: &Buffer, offset: u64) -> bool {
    offset.is_multiple_of(buffer.alignment())
        && buffer.fixed_offset().is_none_or(|fixed| fixed == offset)
}

pub(crate) fn is_valid(buffers: &[Buffer], offsets: &[u64]) -> bool {
    (0..buffers.len()).all(|a| {
        suits(&buffers[a], offsets[a])
            && (0..a)
                .all(|b| first_clash(&buffers[a], offsets[a], &buffers[b], offsets[b]).is_none())
    })
}

/// The least peak, by trying every offset of every buffer under growing capacities.
pub(crate) fn optimum(buffers: &[Buffer]) -> u64 {
    fn fits(buffers: &[Buffer], offsets: &mut Vec<u64>, capacity: u64) -> bool {
        let Some(next) = buffers.get(offsets.len()) else {
            return true;
        };
        (0..(capacity + 1).saturating_sub(next.size()))
            .filter(|&offset| suits(next, offset))
            .any(|offset| {
                if offsets
                    .iter()
                    .zip(buffers)
                    .any(|(&at, other)| first_clash(next, offset, other, at).is_some())
                {
                    return false;
                }
                offsets.push(offset);
                let found = fits(buffers, offsets, capacity);
                offsets.pop();
                found
            })
    }
    let mut real: Vec<Buffer> = buffers
        .iter()
        .filter(|b| b.lifetime().any(|time| !held_at(b, time).is_empty()))
        .cloned()
        .collect();
    real.sort_by_key(|buffer| {
        (
            buffer.fixed_offset().is_none(),
            std::cmp::Reverse(buffer.size()),
        )
    });
    (max_load(&real)..)
        .find(|&capacity| fits(&real, &mut Vec::new(), capacity))
        .unwrap()
}

pub(crate) fn max_load(buffers: &[Buffer]) -> u64 {
    let load = |time| {
        buffers
            .iter()
            .map(|buffer| held_at(buffer, time).count() as u64)
            .sum()
    };
    buffers
        .iter()
        .flat_map(Buffer::lifetime)
        .map(load)
        .max()
        .unwrap_or(0)
}

/// Each bit of `features` allows one kind of constraint.
pub(crate) fn random_buffers(
    rng: &mut Rng,
    count: usize,
    times: i64,
    max_size: u64,
    features: u64,
) -> Vec<Buffer> {
    let common_alignment = if features & 1 != 0 { rng.u64(2..=3) } else { 1 };
    let mut buffers: Vec<Buffer> = Vec::new();
    for id in 0..count {
        let lower = rng.i64(-2..times);
        let upper = lower + rng.i64(0..=times.min(40) / 2 + 1);
        let size = rng.u64(0..=max_size);
        let mut buffer =
            Buffer::new(id.to_string(), lower..upper, size).with_alignment(common_alignment);
        if features & 2 != 0 && rng.bool() {
            buffer = buffer.with_alignment(rng.u64(1..=4));
        }
        let mut from = lower;
        while features & 4 != 0 && rng.u8(..3) == 0 {
            let start = rng.i64(from..=upper);
            from = rng.i64(start..=upper);
            let held = rng.u64(0..=size);
            buffer = buffer.with_gap(if rng.bool() {
                Gap::empty(start..from)
            } else {
                Gap::partial(start..from, held..rng.u64(held..=size))
            });
        }
        let offset = rng.u64(0..2 * max_size) / buffer.alignment() * buffer.alignment();
        let is_free = |other: &Buffer| {
            other
                .fixed_offset()
                .is_none_or(|at| first_clash(&buffer, offset, other, at).is_none())
        };
        if features & 8 != 0 && rng.u8(..4) == 0 && buffers.iter().all(is_free) {
            buffer = buffer.with_fixed_offset(offset);
        }
        if features & 16 != 0 && rng.bool() {
            buffer = buffer.with_hint(rng.u64(0..3 * max_size));
        }
        buffers.push(buffer);
    }
    buffers
}
