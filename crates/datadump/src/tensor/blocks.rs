//! Strided blocks of elements, which is what every device layout is made of.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

/// The sides of the tile that a copy works through. It fits the first-level cache.
const TILE_ALONG_HOST: usize = 256;
const TILE_ACROSS: usize = 16;

/// A loop, with its strides in elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    extent: usize,
    device: usize,
    host: usize,
}

const ONCE: Axis = Axis { extent: 1, device: 1, host: 1 };

/// Nested loops over elements that exist on both sides, outermost on the device first.
#[derive(Clone, Debug)]
pub(super) struct Block {
    device: usize,
    host: usize,
    axes: SmallVec<[Axis; 6]>,
}

/// Elements that are adjacent on the device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) device: usize,
    pub(crate) len: usize,
    pub(crate) host: usize,
    pub(crate) host_stride: usize,
}

/// Cuts `extent` into tiles of `unit`: (first tile, tiles, width) of the full ones, then of the rest.
pub(super) fn tiles(extent: usize, unit: usize) -> impl Iterator<Item = (usize, usize, usize)> {
    [(0, extent / unit, unit), (extent / unit, 1, extent % unit)]
        .into_iter()
        .filter(|&(_, tiles, width)| tiles > 0 && width > 0)
}

impl Block {
    /// Takes each axis as (extent, device stride, host stride), in any order. No extent is zero.
    pub(super) fn new(device: usize, host: usize, axes: &[(usize, usize, usize)]) -> Self {
        let mut sorted: SmallVec<[Axis; 6]> =
            axes.iter().map(|&(extent, device, host)| Axis { extent, device, host }).collect();
        sorted.retain(|axis| axis.extent > 1);
        sorted.sort_by_key(|axis| Reverse(axis.device));
        let mut axes = SmallVec::<[Axis; 6]>::new();
        for axis in sorted {
            match axes.last_mut() {
                Some(outer)
                    if outer.device == axis.extent * axis.device && outer.host == axis.extent * axis.host =>
                {
                    *outer = Axis { extent: outer.extent * axis.extent, ..axis };
                }
                _ => axes.push(axis),
            }
        }
        Self { device, host, axes }
    }

    /// Visits the elements whose device index lies in `window`.
    pub(super) fn runs(&self, window: &Range<usize>, visit: &mut impl FnMut(Run)) {
        walk(&self.axes, self.device, self.host, window, visit);
    }

    /// Copies its elements from their places in `device` to their places in `host`.
    pub(super) fn copy<T: Copy>(&self, device: &[T], host: &mut [T]) {
        let mut outer = self.axes.clone();
        let mut take_least = |stride: fn(&Axis) -> usize| {
            let least = (0..outer.len()).min_by_key(|&index| stride(&outer[index]));
            least.map_or(ONCE, |index| outer.remove(index))
        };
        let (along, across) = (take_least(|axis| axis.host), take_least(|axis| axis.device));
        for (first_along, tiles_along, width) in tiles(along.extent, TILE_ALONG_HOST) {
            for (first_across, tiles_across, height) in tiles(across.extent, TILE_ACROSS) {
                let (right, down) =
                    (along.scaled(tiles_along, TILE_ALONG_HOST), across.scaled(tiles_across, TILE_ACROSS));
                let mut loops = outer.clone();
                loops.extend([right, down].into_iter().filter(|axis| axis.extent > 1));
                loops.sort_by_key(|axis| Reverse(axis.host));
                let from = self.device + first_along * right.device + first_across * down.device;
                let to = self.host + first_along * right.host + first_across * down.host;
                let tile = (Axis { extent: width, ..along }, Axis { extent: height, ..across });
                copy_tiles(&loops, tile, &device[from..], &mut host[to..]);
            }
        }
    }
}

impl Axis {
    fn scaled(self, extent: usize, unit: usize) -> Self {
        Self { extent, device: self.device * unit, host: self.host * unit }
    }
}

fn walk(axes: &[Axis], device: usize, host: usize, window: &Range<usize>, visit: &mut impl FnMut(Run)) {
    let (axis, inner) = axes.split_first().unwrap_or((&ONCE, &[]));
    let end = window.end.saturating_sub(device).div_ceil(axis.device).min(axis.extent);
    let first = window.start.saturating_sub(device) / axis.device;
    if inner.is_empty() && axis.device == 1 {
        if first < end {
            let (device, host) = (device + first, host + first * axis.host);
            visit(Run { device, len: end - first, host, host_stride: axis.host });
        }
        return;
    }
    for index in first..end {
        walk(inner, device + index * axis.device, host + index * axis.host, window, visit);
    }
}

fn copy_tiles<T: Copy>(loops: &[Axis], tile: (Axis, Axis), device: &[T], host: &mut [T]) {
    if let Some((axis, inner)) = loops.split_first() {
        for index in 0..axis.extent {
            copy_tiles(inner, tile, &device[index * axis.device..], &mut host[index * axis.host..]);
        }
        return;
    }
    let (along, across) = tile;
    let rows = (0..across.extent).map(|row| (row * across.device, row * across.host));
    match (along.extent, along.device, along.host) {
        // The usual tile width. As a constant it is copied inline.
        (16, 1, 1) => rows.for_each(|(from, to)| host[to..to + 16].copy_from_slice(&device[from..from + 16])),
        (len, 1, 1) => {
            rows.for_each(|(from, to)| host[to..to + len].copy_from_slice(&device[from..from + len]))
        }
        (len, stride, 1) => {
            rows.for_each(|(from, to)| gather(&device[from..], stride, &mut host[to..to + len]))
        }
        (len, stride, host_stride) => rows.for_each(|(from, to)| {
            (0..len).for_each(|index| host[to + index * host_stride] = device[from + index * stride]);
        }),
    }
}

/// Reads every `stride`-th element. Taking four at a time shares the bounds checks and merges the stores.
#[inline(always)]
fn gather<T: Copy>(from: &[T], stride: usize, to: &mut [T]) {
    let (fours, rest) = to.as_chunks_mut::<4>();
    let mut at = 0;
    for four in fours {
        let part = &from[at..=at + 3 * stride];
        *four = [part[0], part[stride], part[2 * stride], part[3 * stride]];
        at += 4 * stride;
    }
    for value in rest {
        *value = from[at];
        at += stride;
    }
}
