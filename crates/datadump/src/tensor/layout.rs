//! Where each element of a tensor lies on the device.

use std::ops::Range;

use super::blocks::{Block, Run, tiles};
use super::{Format, Shape, TensorDesc, element_count};

/// The order of the dimensions of images and filters on the host. A dump file does not record it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostOrder {
    /// NCHW, and NCDHW for volumes.
    #[default]
    Nchw,
    /// NHWC, and NDHWC for volumes.
    Nhwc,
    /// HWCN, and DHWCN for volumes.
    Hwcn,
}

impl HostOrder {
    pub(crate) const ALL: [Self; 3] = [Self::Nchw, Self::Nhwc, Self::Hwcn];

    fn letters(self, rank: usize) -> &'static str {
        match (self, rank) {
            (Self::Nchw, 5) => "NCDHW",
            (Self::Nhwc, 5) => "NDHWC",
            (Self::Hwcn, 5) => "DHWCN",
            (Self::Nchw, _) => "NCHW",
            (Self::Nhwc, _) => "NHWC",
            (Self::Hwcn, _) => "HWCN",
        }
    }
}

/// Why a tensor cannot be put in host layout.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// There is no conversion for the format or the type, or the host shape is missing.
    #[error("{0}")]
    Unknown(String),
    /// The shapes or sizes do not agree.
    #[error("{0}")]
    Mismatch(String),
}

/// The map from a tensor's elements on the device to a dense, row-major array on the host.
#[derive(Clone, Debug)]
pub struct Layout {
    host_shape: Shape,
    width: usize,
    device_count: usize,
    /// `None` when both sides have the same order.
    blocks: Option<Vec<Block>>,
}

/// The extent and stride of each of the dimensions N, C, D, H and W of an array.
#[derive(Clone, Copy)]
struct Dims([(usize, usize); 5]);

impl Dims {
    fn new(letters: &str, shape: &[u64]) -> Self {
        let mut dims = [(1, 1); 5];
        let mut stride = 1;
        for (letter, &extent) in letters.chars().rev().zip(shape.iter().rev()) {
            dims[Self::position(letter)] = (extent as usize, stride);
            stride *= extent as usize;
        }
        Self(dims)
    }

    fn position(letter: char) -> usize {
        "NCDH".find(letter).unwrap_or(4)
    }
}

impl Layout {
    /// The layout of a tensor whose host dimensions are in `order`.
    pub fn new(desc: &TensorDesc, order: HostOrder) -> Result<Self, LayoutError> {
        let unknown = |what: String| Err(LayoutError::Unknown(what));
        let Some(mut layout) = Self::as_stored(desc) else {
            return unknown(format!("{} values cannot be decoded", desc.data_type));
        };
        let too_large = |shape| {
            element_count(shape) >= 1 << 48 || usize::try_from(element_count(shape)).is_err()
        };
        if too_large(&desc.shape) || too_large(&desc.host_shape) {
            return Err(mismatch(desc));
        }
        let blocks = match desc.format {
            format if format.is_row_major() => return Ok(layout),
            Format::NCHW | Format::NHWC | Format::HWCN | Format::CHWN => {
                return Ok(layout.permuted(desc, order, 4));
            }
            Format::NCDHW | Format::NDHWC | Format::DHWCN => {
                return Ok(layout.permuted(desc, order, 5));
            }
            format if desc.host_shape.is_empty() && layout.device_count > 1 => {
                return unknown(format!(
                    "the host shape of this {format} tensor was not recorded"
                ));
            }
            _ if desc.host_shape.contains(&0) => Some(Vec::new()),
            _ if layout.device_count == 0 => None,
            format
                if format.is_fractal_nz()
                    && desc.shape.len() < 4
                    && desc.shape == desc.host_shape =>
            {
                return Ok(layout);
            }
            format if format.is_fractal_nz() => matrices(desc),
            Format::NC1HWC0 | Format::NC1HWC0_C04 => images(desc, order, 4),
            Format::NDC1HWC0 => images(desc, order, 5),
            Format::FRACTAL_Z => filters(desc, order, 4),
            Format::FRACTAL_Z_3D => filters(desc, order, 5),
            Format::FRACTAL_Z_C04 => thin_filters(desc, order),
            Format::C1HWNCOC0 => depthwise_filters(desc, order),
            format => return unknown(format!("there is no conversion from {format}")),
        };
        layout.blocks = Some(blocks.ok_or_else(|| mismatch(desc))?);
        layout.host_shape = desc.host_shape.clone();
        Ok(layout)
    }

    /// The layout that leaves the elements where they are, padding included.
    pub(crate) fn as_stored(desc: &TensorDesc) -> Option<Self> {
        let device_count = element_count(&desc.shape) as usize;
        Some(Self {
            host_shape: desc.shape.clone(),
            width: desc.data_type.width()?,
            device_count,
            blocks: None,
        })
    }

    /// The same dimensions, stored with the first one varying fastest.
    pub(crate) fn column_major(mut self) -> Self {
        if self.device_count > 0 {
            let mut device = 1;
            let mut host = self.device_count;
            let axes = self.host_shape.iter().map(|&extent| {
                let extent = extent as usize;
                device *= extent;
                host /= extent;
                (extent, device / extent, host)
            });
            self.blocks = Some(vec![Block::new(0, 0, &axes.collect::<Vec<_>>())]);
        }
        self
    }

    fn permuted(mut self, desc: &TensorDesc, order: HostOrder, rank: usize) -> Self {
        let from = desc.format.to_string();
        let to = order.letters(rank);
        if desc.shape.len() != rank || from == to {
            return self;
        }
        self.host_shape = to
            .chars()
            .filter_map(|letter| Some(desc.shape[from.find(letter)?]))
            .collect();
        if self.device_count > 0 {
            let device = Dims::new(&from, &desc.shape);
            let host = Dims::new(to, &self.host_shape);
            let axes: [_; 5] =
                std::array::from_fn(|dim| (device.0[dim].0, device.0[dim].1, host.0[dim].1));
            self.blocks = Some(vec![Block::new(0, 0, &axes)]);
        }
        self
    }

    /// The dimensions on the host.
    pub(crate) fn host_shape(&self) -> &[u64] {
        &self.host_shape
    }

    /// The bytes on the host.
    pub fn host_bytes(&self) -> usize {
        element_count(&self.host_shape) as usize * self.width
    }

    pub(crate) fn device_bytes(&self) -> usize {
        self.device_count * self.width
    }

    pub(crate) fn width(&self) -> usize {
        self.width
    }

    pub(crate) fn is_identity(&self) -> bool {
        self.blocks.is_none()
    }

    /// Copies the elements of `device` to their places in `host`, which is [`Self::host_bytes`] long.
    pub fn to_host(&self, device: &[u8], host: &mut [u8]) -> Result<(), LayoutError> {
        if device.len() < self.device_bytes() || host.len() != self.host_bytes() {
            let needed = (self.device_bytes(), self.host_bytes());
            let given = (device.len(), host.len());
            return Err(LayoutError::Mismatch(format!(
                "the layout needs {needed:?} bytes, not {given:?}"
            )));
        }
        fn copy<const N: usize>(block: &Block, device: &[u8], host: &mut [u8]) {
            block.copy(device.as_chunks::<N>().0, host.as_chunks_mut::<N>().0);
        }
        let copy = match self.width {
            1 => copy::<1>,
            2 => copy::<2>,
            4 => copy::<4>,
            8 => copy::<8>,
            _ => copy::<16>,
        };
        match &self.blocks {
            Some(blocks) => blocks.iter().for_each(|block| copy(block, device, host)),
            None => host.copy_from_slice(&device[..host.len()]),
        }
        Ok(())
    }

    /// Visits the elements that are not padding and whose device index lies in `window`.
    pub(crate) fn runs(&self, window: Range<usize>, mut visit: impl FnMut(Run)) {
        match &self.blocks {
            Some(blocks) => blocks
                .iter()
                .for_each(|block| block.runs(&window, &mut visit)),
            None => visit(Run {
                device: window.start,
                len: window.len(),
                host: window.start,
                host_stride: 1,
            }),
        }
    }

    /// Passes on the part of `chunk` that is not padding. The chunk starts `offset` bytes into the tensor.
    pub(crate) fn without_padding(&self, offset: usize, chunk: &[u8], take: impl FnOnce(&[u8])) {
        if self.host_bytes() == self.device_bytes() {
            return take(chunk);
        }
        let mut kept = Vec::with_capacity(chunk.len());
        self.runs(
            offset / self.width..(offset + chunk.len()) / self.width,
            |run| {
                kept.extend_from_slice(
                    &chunk[run.device * self.width - offset..][..run.len * self.width],
                );
            },
        );
        take(&kept);
    }

    /// The host coordinates of the element at this row-major position.
    pub(crate) fn coordinates(&self, mut position: u64) -> Vec<u64> {
        let mut index = self.host_shape.to_vec();
        for dim in index.iter_mut().rev() {
            (*dim, position) = (position % (*dim).max(1), position / (*dim).max(1));
        }
        index
    }
}

fn mismatch(desc: &TensorDesc) -> LayoutError {
    LayoutError::Mismatch(format!(
        "the {} shape {:?} does not fit the host shape {:?}; the host's dimensions may be in another order",
        desc.format, desc.shape, desc.host_shape
    ))
}

/// The host's dimensions. Shapes shorter than four are filled out as MindSpore does.
fn host_dims(desc: &TensorDesc, order: HostOrder, rank: usize) -> Option<[(usize, usize); 5]> {
    let letters = match desc.host_shape.len() {
        len if len == rank => order.letters(rank),
        len @ ..=3 if rank == 4 => &"CHW"[..len],
        _ => return None,
    };
    Some(Dims::new(letters, &desc.host_shape).0)
}

/// The last two device dimensions: N0 and C0 of a square tile.
fn tile_shape(desc: &TensorDesc) -> Option<(usize, usize)> {
    desc.shape
        .last_chunk()
        .map(|&[rows, columns]| (rows as usize, columns as usize))
}

/// Checks the device shape. Its leading dimensions may be given apart or as their product.
fn expect(desc: &TensorDesc, leading: &[usize], trailing: &[usize]) -> Option<()> {
    let (head, tail) = desc
        .shape
        .split_at_checked(desc.shape.len().checked_sub(trailing.len())?)?;
    let leading: Shape = leading.iter().map(|&dim| dim as u64).collect();
    let same_tail = tail
        .iter()
        .zip(trailing)
        .all(|(&actual, &wanted)| actual == wanted as u64);
    (same_tail && element_count(head) == element_count(&leading)).then_some(())
}

/// NC1HWC0 and NDC1HWC0.
fn images(desc: &TensorDesc, order: HostOrder, rank: usize) -> Option<Vec<Block>> {
    let [(n, hn), (c, hc), (d, hd), (h, _), (w, hw)] = host_dims(desc, order, rank)?;
    let c0 = tile_shape(desc)?.1;
    let c1 = c.div_ceil(c0);
    expect(desc, &[n, d], &[c1, h, w, c0])?;
    let plane = h * w * c0;
    let block = |(first, count, width)| {
        let axes = [
            (n, d * c1 * plane, hn),
            (d, c1 * plane, hd),
            (count, plane, c0 * hc),
            (h * w, c0, hw),
            (width, 1, hc),
        ];
        Block::new(first * plane, first * c0 * hc, &axes)
    };
    Some(tiles(c, c0).map(block).collect())
}

/// FRACTAL_Z and FRACTAL_Z_3D. Small groups share a tile, each on its own part of the diagonal.
fn filters(desc: &TensorDesc, order: HostOrder, rank: usize) -> Option<Vec<Block>> {
    let [(n, hn), (c, hc), (d, hd), (h, _), (w, hw)] = host_dims(desc, order, rank)?;
    let (n0, c0) = tile_shape(desc)?;
    let groups = usize::from(desc.groups.max(1));
    let m = n.is_multiple_of(groups).then_some(n / groups)?;
    let by_c = c0 / gcd(c, c0);
    let by_m = n0 / gcd(m, n0);
    let shared = (by_c / gcd(by_c, by_m) * by_m).min(groups);
    let c1 = (shared * c).div_ceil(c0);
    let n1 = (shared * m).div_ceil(n0);
    expect(desc, &[groups.div_ceil(shared), d, c1, h, w], &[n1, n0, c0])?;
    let row = n1 * n0 * c0;
    let plane = h * w * n1 * n0 * c0;

    let mut blocks = Vec::new();
    for group in 0..groups {
        let place = group % shared;
        let base = group / shared * d * c1 * plane + place * m * c0;
        let before_boundary = ((place * c).next_multiple_of(c0) - place * c).min(c);
        let head = (before_boundary > 0).then_some((0, 1, before_boundary));
        let rest = tiles(c - before_boundary, c0)
            .map(|(first, count, width)| (before_boundary + first * c0, count, width));
        for (channel, count, width) in head.into_iter().chain(rest) {
            let column = place * c + channel;
            let axes = [
                (d, c1 * plane, hd),
                (count, plane, c0 * hc),
                (h * w, row, hw),
                (m, c0, hn),
                (width, 1, hc),
            ];
            blocks.push(Block::new(
                base + column / c0 * plane + column % c0,
                group * m * hn + channel * hc,
                &axes,
            ));
        }
    }
    Some(blocks)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// FRACTAL_Z_C04: each pixel takes four columns of a tile.
fn thin_filters(desc: &TensorDesc, order: HostOrder) -> Option<Vec<Block>> {
    let [(n, hn), (c, hc), _, (h, _), (w, hw)] = host_dims(desc, order, 4)?;
    let (n0, c0) = tile_shape(desc).filter(|&(_, c0)| c <= 4 && c0.is_multiple_of(4))?;
    let pixels = c0 / 4;
    let n1 = n.div_ceil(n0);
    expect(desc, &[(h * w).div_ceil(pixels)], &[n1, n0, c0])?;
    let row = n1 * n0 * c0;
    let block = |(first, count, width)| {
        Block::new(
            first * row,
            first * pixels * hw,
            &[
                (count, row, pixels * hw),
                (n, c0, hn),
                (width, 4, hw),
                (c, 1, hc),
            ],
        )
    };
    Some(tiles(h * w, pixels).map(block).collect())
}

/// C1HWNCoC0.
fn depthwise_filters(desc: &TensorDesc, order: HostOrder) -> Option<Vec<Block>> {
    let [(n, hn), (c, hc), _, (h, _), (w, hw)] = host_dims(desc, order, 4)?;
    let c0 = tile_shape(desc)?.1;
    expect(desc, &[c.div_ceil(c0)], &[h, w, n, c0, c0])?;
    let square = c0 * c0;
    let plane = h * w * n * c0 * c0;
    let block = |(first, count, width)| {
        let axes = [
            (count, plane, c0 * hc),
            (h * w, n * square, hw),
            (n, square, hn),
            (width, c0 + 1, hc),
        ];
        Block::new(first * plane, first * c0 * hc, &axes)
    };
    Some(tiles(c, c0).map(block).collect())
}

/// FRACTAL_NZ. A vector is one row.
fn matrices(desc: &TensorDesc) -> Option<Vec<Block>> {
    let (&columns, rest) = desc.host_shape.split_last()?;
    let (&rows, leading) = rest.split_last().unwrap_or((&1, &[]));
    let batch = element_count(leading) as usize;
    let n = rows as usize;
    let c = columns as usize;
    let (n0, c0) = tile_shape(desc)?;
    let c1 = c.div_ceil(c0);
    let n1 = n.div_ceil(n0);
    expect(desc, &[batch], &[c1, n1, n0, c0])?;
    let strip = n1 * n0 * c0;
    let block = |(first, count, width)| {
        Block::new(
            first * strip,
            first * c0,
            &[
                (batch, c1 * strip, n * c),
                (count, strip, c0),
                (n, c0, c),
                (width, 1, 1),
            ],
        )
    };
    Some(tiles(c, c0).map(block).collect())
}
