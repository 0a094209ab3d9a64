//! Transposing small matrices in vector registers.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x16, u16x8, u32x4};

/// Where a matrix lies on both sides. Strides are in elements, from one row to the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Matrix {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) from_stride: usize,
    pub(super) to_stride: usize,
}

impl Matrix {
    /// Whether [`Self::transpose`] takes it, with elements of `width` bytes.
    pub(super) fn fills_vectors(self, width: usize) -> bool {
        matches!(width, 1 | 2 | 4) && self.rows.min(self.columns) * width >= 16
    }

    /// Makes each column of `from` a row of `to`, for `count` matrices that are `steps` apart on the two sides.
    pub(super) fn transpose<const N: usize>(
        self,
        from: &[[u8; N]],
        to: &mut [[u8; N]],
        count: usize,
        steps: (usize, usize),
    ) {
        dispatch!(Level::new(), simd => for index in 0..count {
            let from = from[index * steps.0..].as_flattened();
            let to = to[index * steps.1..].as_flattened_mut();
            match N {
                1 => self.in_squares::<_, u8x16<_>, 16>(simd, from, to),
                2 => self.in_squares::<_, u16x8<_>, 8>(simd, from, to),
                4 => self.in_squares::<_, u32x4<_>, 4>(simd, from, to),
                _ => unreachable!("`fills_vectors` refuses other widths"),
            }
        });
    }

    /// The last square of a side overlaps the one before it, so there is no remainder.
    #[inline(always)]
    fn in_squares<S: Simd, V: SimdBase<S, ByteVector = u8x16<S>>, const SIDE: usize>(
        self,
        simd: S,
        from: &[u8],
        to: &mut [u8],
    ) {
        let width = 16 / SIDE;
        let from_stride = self.from_stride * width;
        let to_stride = self.to_stride * width;
        for column in 0..self.columns.div_ceil(SIDE) {
            let column = (column * SIDE).min(self.columns - SIDE);
            for row in 0..self.rows.div_ceil(SIDE) {
                let row = (row * SIDE).min(self.rows - SIDE);
                let from =
                    &from[row * from_stride + column * width..][..(SIDE - 1) * from_stride + 16];
                let to = &mut to[column * to_stride + row * width..][..(SIDE - 1) * to_stride + 16];
                let mut square = [V::from_bytes(u8x16::splat(simd, 0)); SIDE];
                for (index, line) in square.iter_mut().enumerate() {
                    *line =
                        V::from_bytes(u8x16::from_slice(simd, &from[index * from_stride..][..16]));
                }
                // Each perfect shuffle moves one bit of an element's row number to its column number.
                for _ in 0..SIDE.ilog2() {
                    let old = square;
                    for index in 0..SIDE / 2 {
                        square[2 * index] = old[index].zip_low(old[index + SIDE / 2]);
                        square[2 * index + 1] = old[index].zip_high(old[index + SIDE / 2]);
                    }
                }
                for (index, line) in square.into_iter().enumerate() {
                    line.to_bytes()
                        .store_slice(&mut to[index * to_stride..][..16]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<const N: usize>(rng: &mut fastrand::Rng) {
        let rows = rng.usize(16 / N..40);
        let columns = rng.usize(16 / N..40);
        let from_stride = columns + rng.usize(..3);
        let to_stride = rows + rng.usize(..3);
        let from: Vec<[u8; N]> = (0..rows * from_stride)
            .map(|_| [0; N].map(|_| rng.u8(..)))
            .collect();
        let mut to = vec![[0; N]; columns * to_stride];
        Matrix {
            rows,
            columns,
            from_stride,
            to_stride,
        }
        .transpose(&from, &mut to, 1, (0, 0));
        for (at, &element) in to.iter().enumerate() {
            let column = at / to_stride;
            let row = at % to_stride;
            assert_eq!(
                element,
                if row < rows {
                    from[row * from_stride + column]
                } else {
                    [0; N]
                }
            );
        }
    }

    #[test]
    fn every_element_moves_and_the_gaps_between_rows_stay() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            [check::<1>, check::<2>, check::<4>]
                .iter()
                .for_each(|check| check(&mut rng));
        }
    }
}
