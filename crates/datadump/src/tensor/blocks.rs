//! Strided blocks of elements, which is what every device layout is made of.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::transpose::Matrix;

/// The sides of the tile that a copy works through. It fits the first-level cache.
const TILE_ALONG_HOST: usize = 256;
const TILE_ACROSS: usize = 32;
/// For rows that are copied without transposing. More of them would evict each other from the cache.
const PLAIN_TILE_ACROSS: usize = 16;

/// A loop, with its strides in elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    extent: usize,
    device: usize,
    host: usize,
}

const ONCE: Axis = Axis {
    extent: 1,
    device: 1,
    host: 1,
};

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
        let mut sorted: SmallVec<[Axis; 6]> = axes
            .iter()
            .map(|&(extent, device, host)| Axis {
                extent,
                device,
                host,
            })
            .collect();
        sorted.retain(|axis| axis.extent > 1);
        sorted.sort_by_key(|axis| Reverse(axis.device));
        let mut axes = SmallVec::<[Axis; 6]>::new();
        for axis in sorted {
            match axes.last_mut() {
                Some(outer)
                    if outer.device == axis.extent * axis.device
                        && outer.host == axis.extent * axis.host =>
                {
                    *outer = Axis {
                        extent: outer.extent * axis.extent,
                        ..axis
                    };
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
    pub(super) fn copy<const N: usize>(&self, device: &[[u8; N]], host: &mut [[u8; N]]) {
        let mut outer = self.axes.clone();
        let mut take_least = |stride: fn(&Axis) -> usize, below: usize| {
            let least = (0..outer.len()).min_by_key(|&index| stride(&outer[index]));
            least
                .filter(|&index| stride(&outer[index]) < below)
                .map_or(ONCE, |index| outer.remove(index))
        };
        let along = take_least(|axis| axis.host, usize::MAX);
        let across = take_least(|axis| axis.device, usize::MAX);
        // Where a tile's rows are short and far apart on the device, the tiles that continue them come next.
        let is_short = across.extent <= TILE_ACROSS;
        let behind = take_least(|axis| axis.device, if is_short { along.device } else { 0 });

        for (right, along) in along.cut(TILE_ALONG_HOST) {
            for (down, across) in across.cut(if along.device == 1 {
                PLAIN_TILE_ACROSS
            } else {
                TILE_ACROSS
            }) {
                let mut loops = outer.clone();
                let mut from = self.device;
                let mut to = self.host;
                for (first, axis) in [right, down] {
                    from += first * axis.device;
                    to += first * axis.host;
                    loops.push(axis);
                }
                loops.sort_by_key(|axis| Reverse(axis.host));
                loops.push(behind);
                loops.retain(|axis| axis.extent > 1);
                copy_tiles(&loops, (along, across), &device[from..], &mut host[to..]);
            }
        }
    }
}

impl Axis {
    /// Splits it as [`tiles`] does: the first tile with the loop over tiles, and the loop within one.
    fn cut(self, unit: usize) -> impl Iterator<Item = ((usize, Self), Self)> {
        tiles(self.extent, unit).map(move |(first, extent, width)| {
            let over = Self {
                extent,
                device: self.device * unit,
                host: self.host * unit,
            };
            (
                (first, over),
                Self {
                    extent: width,
                    ..self
                },
            )
        })
    }
}

fn walk(
    axes: &[Axis],
    device: usize,
    host: usize,
    window: &Range<usize>,
    visit: &mut impl FnMut(Run),
) {
    let (axis, inner) = axes.split_first().unwrap_or((&ONCE, &[]));
    let end = window
        .end
        .saturating_sub(device)
        .div_ceil(axis.device)
        .min(axis.extent);
    let first = window.start.saturating_sub(device) / axis.device;
    if inner.is_empty() && axis.device == 1 {
        if first < end {
            let device = device + first;
            let host = host + first * axis.host;
            visit(Run {
                device,
                len: end - first,
                host,
                host_stride: axis.host,
            });
        }
        return;
    }
    for index in first..end {
        walk(
            inner,
            device + index * axis.device,
            host + index * axis.host,
            window,
            visit,
        );
    }
}

fn copy_tiles<const N: usize>(
    loops: &[Axis],
    tile: (Axis, Axis),
    device: &[[u8; N]],
    host: &mut [[u8; N]],
) {
    let (along, across) = tile;
    let matrix = Matrix {
        rows: along.extent,
        columns: across.extent,
        from_stride: along.device,
        to_stride: across.host,
    };
    if loops.len() <= 1 && (across.device, along.host) == (1, 1) && matrix.fills_vectors(N) {
        let last = loops.first().unwrap_or(&ONCE);
        return matrix.transpose(device, host, last.extent, (last.device, last.host));
    }
    if let Some((axis, inner)) = loops.split_first() {
        for index in 0..axis.extent {
            copy_tiles(
                inner,
                tile,
                &device[index * axis.device..],
                &mut host[index * axis.host..],
            );
        }
        return;
    }
    let rows = (0..across.extent).map(|row| (row * across.device, row * across.host));
    match (along.extent, along.device, along.host) {
        // The usual tile width. As a constant it is copied inline.
        (16, 1, 1) => {
            rows.for_each(|(from, to)| host[to..to + 16].copy_from_slice(&device[from..from + 16]))
        }
        (len, 1, 1) => rows
            .for_each(|(from, to)| host[to..to + len].copy_from_slice(&device[from..from + len])),
        (len, stride, 1) => {
            rows.for_each(|(from, to)| gather(&device[from..], stride, &mut host[to..to + len]))
        }
        (len, stride, host_stride) => rows.for_each(|(from, to)| {
            (0..len)
                .for_each(|index| host[to + index * host_stride] = device[from + index * stride]);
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
