use std::ops::Range;

use mem_adapter::RangeAllocator;

/// Best fit by scanning a list that is kept oldest first.
#[derive(Default)]
struct Naive {
    holes: Vec<Range<u64>>,
    top: u64,
}

impl Naive {
    fn alloc(&mut self, size: u64) -> Option<u64> {
        let fitting = self
            .holes
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, hole)| hole.end - hole.start >= size);
        let (index, _) =
            fitting.min_by_key(|(_, hole)| (hole.end == self.top, hole.end - hole.start))?;
        let hole = self.holes.remove(index);
        self.holes
            .extend(Some(hole.start + size..hole.end).filter(|rest| !rest.is_empty()));
        Some(hole.start)
    }

    fn free(&mut self, range: Range<u64>) {
        let touching = self.holes.extract_if(.., |hole| {
            hole.end == range.start || hole.start == range.end
        });
        let merged = touching.fold(range.clone(), |all, hole| {
            all.start.min(hole.start)..all.end.max(hole.end)
        });
        self.holes.push(merged);
    }

    fn add(&mut self, range: Range<u64>) {
        if range.end > self.top {
            // The hole that was at the top counts as new from the moment that it stops being so.
            let old_top: Vec<_> = self
                .holes
                .extract_if(.., |hole| hole.end == self.top)
                .collect();
            self.holes.extend(old_top);
            self.top = range.end;
        }
        self.free(range);
    }
}

#[test]
fn every_offset_equals_the_naive_model() {
    let sizes: [fn(&mut fastrand::Rng) -> u64; 4] = [
        |rng| rng.u64(1..5),
        |rng| rng.u64(1..1 << 40) >> rng.u32(..40) | 1,
        // All in one or two bins, so that the tries grow deep.
        |rng| (1 << 20) + rng.u64(..40_000),
        |rng| (1 << 30) + (rng.u64(..16) << 20),
    ];
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let size = sizes[seed as usize % 4];
        let mut ranges = RangeAllocator::new(0);
        let mut naive = Naive::default();
        let mut end = 0;
        let mut pieces: Vec<_> = (0..400)
            .map(|_| size(&mut rng) * rng.u64(1..4))
            .map(|len| (end..end + len, end += len).0)
            .collect();
        rng.shuffle(&mut pieces);
        let mut live = Vec::new();
        for step in 0..5000 {
            if !live.is_empty() && rng.u8(..10) < [3, 7][step / 1000 % 2] {
                let (allocation, size) = live.swap_remove(rng.usize(..live.len()));
                assert_eq!(
                    (ranges.free(allocation), ranges.free(allocation)),
                    (Some(size), None)
                );
                naive.free(allocation.offset()..allocation.offset() + size);
                continue;
            }
            let size = size(&mut rng);
            let found = ranges.alloc(size);
            assert_eq!(
                found.map(|found| found.offset()),
                naive.alloc(size),
                "seed {seed}, step {step}"
            );
            live.extend(found.map(|found| (found, size)));
            if found.is_none()
                && let Some(piece) = pieces.pop()
            {
                assert_eq!(
                    [ranges.add(piece.clone()), ranges.add(piece.clone())],
                    [true, false]
                );
                naive.add(piece);
            }
        }
        naive.holes.sort_by_key(|hole| hole.start);
        assert_eq!(ranges.holes().collect::<Vec<_>>(), naive.holes);
        assert!(
            live.into_iter()
                .all(|(allocation, _)| ranges.free(allocation).is_some())
        );
        assert!(pieces.into_iter().all(|piece| ranges.add(piece)));
        assert_eq!(ranges.alloc(end).map(|all| all.offset()), Some(0));
    }
}

#[test]
fn extreme_sizes_and_foreign_handles_are_handled() {
    let mut ranges = RangeAllocator::new(u64::MAX);
    let mut other = RangeAllocator::new(u64::MAX);
    assert_eq!(ranges.alloc(0), None);
    let huge = ranges.alloc(u64::MAX - 1).unwrap();
    let last = ranges.alloc(1).unwrap();
    assert_eq!(ranges.free(other.alloc(u64::MAX - 1).unwrap()), None);
    assert_eq!(ranges.free(huge), Some(u64::MAX - 1));
    assert_eq!(ranges.alloc(u64::MAX), None);
    ranges.free(last).unwrap();
    assert!(ranges.alloc(u64::MAX).is_some());
}
