//! Which block a run tries first.

use fastrand::Rng;

use super::board::Board;
use super::floor::Sections;
use crate::solver::instance::Layout;
use crate::solver::promotion::SIZE_TIE_BREAK;

const MAX_BONUS: f32 = 4.0;

#[derive(Debug, Default)]
pub(super) struct Preference {
    scores: Vec<f32>,
    /// Bonuses for touching a side of the valley, and for also ending level with it. Both keep the floor simple.
    flush: f32,
    level_with: f32,
}

impl Preference {
    /// Long blocks or large ones first; the first two runs without noise.
    pub(super) fn random(board: &Board, run: u64, rng: &mut Rng) -> Self {
        let (noise, by_area) = if run <= 2 {
            (0.0, run == 2)
        } else {
            (rng.f32(), rng.bool())
        };
        let flush = MAX_BONUS * rng.f32();
        let level_with = MAX_BONUS * rng.f32();
        let largest = board
            .blocks
            .iter()
            .map(|block| block.size)
            .max()
            .unwrap_or(1) as f32;
        let scores = board.blocks.iter().map(|block| {
            let length = block.sections().len() as f32;
            let size = block.size as f32 / largest;
            (if by_area {
                length * size
            } else {
                length + SIZE_TIE_BREAK * size
            }) * (1.0 + noise * rng.f32())
        });
        Self {
            scores: scores.collect(),
            flush,
            level_with,
        }
    }

    /// Whatever lies lowest in `layout` first, so that the run leaves it only where it must.
    pub(super) fn following(board: &Board, layout: &Layout) -> Self {
        let scores = board
            .blocks
            .iter()
            .map(|block| 1.0 / (1 + layout.offsets[block.item as usize]) as f32);
        Self {
            scores: scores.collect(),
            ..Self::default()
        }
    }

    /// How much it likes a block in a valley at `level` between `sides`; positive.
    pub(super) fn of(
        &self,
        board: &Board,
        index: usize,
        valley: &Sections,
        level: u64,
        sides: [u64; 2],
    ) -> f32 {
        let block = &board.blocks[index];
        let touches = [
            block.sections().start == valley.start,
            block.sections().end == valley.end,
        ];
        let bonus = |side: u64| {
            1.0 + self.flush
                + if level + 2 * block.size == side {
                    self.level_with
                } else {
                    0.0
                }
        };
        (0..2)
            .filter(|&at| touches[at])
            .fold(self.scores[index], |score, at| score * bonus(sides[at]))
    }
}
