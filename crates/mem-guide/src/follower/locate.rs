//! Finds the line of a request that is not simply the next one.

use super::{Match, Progress};
use crate::script::{Line, Script};
use crate::timeline::Kind;

/// A request may be this many times smaller than its line, if that is known to vary.
const VARYING_SHRINKAGE: u64 = 1024;
/// The same for a line that never varied.
const FIXED_SHRINKAGE: u64 = 64;
/// How many lines are tried from each starting point.
const WINDOW: usize = 8;

/// How a request of `size` matches a line, given that the same blocks are live.
fn resemblance(line: &Line, size: u64) -> Option<Match> {
    if size == line.size {
        Some(Match::Sure)
    } else if size > line.size || line.kind == Kind::Lasting {
        None
    } else if line.varies {
        (size >= line.size / VARYING_SHRINKAGE).then_some(Match::Sure)
    } else {
        (size >= line.size / FIXED_SHRINKAGE).then_some(Match::Smaller)
    }
}

impl Progress {
    /// Tries the surest evidence first.
    pub(super) fn locate(&mut self, script: &Script, size: u64) -> Option<(usize, Match)> {
        self.take_back_mistake(script, size);
        let next = &script.lines[self.cursor];
        let in_turn = resemblance(next, size)
            .filter(|_| next.before == self.footing && self.is_open(script, self.cursor))
            .map(|quality| (self.cursor, quality));
        if let Some((_, Match::Sure)) = in_turn {
            return in_turn;
        }
        let guess = |at| (at, Match::Guess);
        let by_order = self.may_be_next(script, size).then(|| guess(self.cursor));
        if size <= script.small_limit {
            // Small sizes are too common to say where the run is, so they never move it past a large line.
            let small = self.ahead(script, size, |line| line.size <= script.small_limit);
            let grade = |at: usize| match script.lines[at].before == self.footing {
                true => (at, Match::Sure),
                false => guess(at),
            };
            return small.map(grade).or(in_turn).or(by_order);
        }
        self.with_size_and_footing(script, size)
            .map(|at| (at, Match::Sure))
            .or(in_turn)
            .or_else(|| self.with_footing(script, size))
            .or(by_order)
            .or_else(|| self.ahead(script, size, |_| true).map(guess))
            .or_else(|| self.with_size(script, size).map(guess))
    }

    /// When lengths vary, a run that has lost its footing cannot find its place by size, and only order is left.
    fn may_be_next(&self, script: &Script, size: u64) -> bool {
        let next = &script.lines[self.cursor];
        // A small line of the first step may vary without our having seen it.
        let are_small = size.max(next.size) <= script.small_limit && next.kind == Kind::Apart;
        script.varies && (are_small || next.varies && resemblance(next, size).is_some())
    }

    /// If the last request was taken for a smaller form of this one, it was really a new one.
    fn take_back_mistake(&mut self, script: &Script, size: u64) {
        let next = &script.lines[self.cursor];
        if let Some(at) = self.doubtful.take()
            && script.lines[at].size == size
            && !(next.size == size && next.before == self.footing)
        {
            if self.tenants[at].serial != 0 {
                self.leave(script, at);
            }
            self.cursor = at;
        }
    }

    /// A lasting block is allocated only once.
    fn is_open(&self, script: &Script, at: usize) -> bool {
        script.lines[at].kind != Kind::Lasting || !self.tenants[at].was_used
    }

    fn ahead(&self, script: &Script, size: u64, may_pass: impl Fn(&Line) -> bool) -> Option<usize> {
        std::iter::successors(Some(self.cursor), |&at| Some(script.after(at)))
            .take(WINDOW)
            .take_while(|&at| may_pass(&script.lines[at]))
            .find(|&at| script.lines[at].size == size && self.is_open(script, at))
    }

    fn with_size_and_footing(&self, script: &Script, size: u64) -> Option<usize> {
        let key = |line: &Line| (line.size, line.before);
        let equal = equal_range(script, &script.by_size, key, (size, self.footing));
        self.choose(script, equal, |_| true)
    }

    fn with_footing(&self, script: &Script, size: u64) -> Option<(usize, Match)> {
        let equal = equal_range(script, &script.by_footing, |line| line.before, self.footing);
        let at = self.choose(script, equal, |line| resemblance(line, size).is_some())?;
        Some((at, resemblance(&script.lines[at], size)?))
    }

    /// The line of this size before which about as many bytes are live.
    fn with_size(&self, script: &Script, size: u64) -> Option<usize> {
        let bytes = |line: &Line| line.before.bytes;
        let sized = equal_range(script, &script.by_size, |line| line.size, size);
        let bytes_at = |&at: &u32| bytes(&script.lines[at as usize]);
        let above = sized.partition_point(|at| bytes_at(at) < self.footing.bytes);
        let nearest = (sized.iter().skip(above.saturating_sub(1)).take(2))
            .map(bytes_at)
            .min_by_key(|bytes| bytes.abs_diff(self.footing.bytes))?;
        let equal = equal_range(script, sized, bytes, nearest);
        let mut open = equal.iter().take(WINDOW).map(|&at| at as usize);
        open.rfind(|&at| script.lines[at].kind != Kind::Lasting)
    }

    /// Of lines in their order, the next one that fits. The lasting blocks so far tell the start from the cycle.
    fn choose(
        &self,
        script: &Script,
        lines: &[u32],
        fits: impl Fn(&Line) -> bool,
    ) -> Option<usize> {
        let first_from = |start: usize| {
            let later = &lines[lines.partition_point(|&at| (at as usize) < start)..];
            (later.iter().take(WINDOW).map(|&at| at as usize))
                .find(|&at| fits(&script.lines[at]) && self.is_open(script, at))
        };
        let unused = script
            .lasting_before
            .partition_point(|bytes| *bytes < self.lasting_bytes);
        [self.cursor, script.cycle_start, unused, 0]
            .into_iter()
            .filter_map(first_from)
            .min_by_key(|&at| {
                let lasting = script.lasting_before[at].abs_diff(self.lasting_bytes);
                lasting / (script.small_limit + 1)
            })
    }
}

/// The part of `index`, which is sorted by `key`, where that is `wanted`.
fn equal_range<'a, Key: Ord>(
    script: &Script,
    index: &'a [u32],
    key: impl Fn(&Line) -> Key,
    wanted: Key,
) -> &'a [u32] {
    let key_at = |&at: &u32| key(&script.lines[at as usize]);
    let rest = &index[index.partition_point(|at| key_at(at) < wanted)..];
    &rest[..rest.partition_point(|at| key_at(at) == wanted)]
}
