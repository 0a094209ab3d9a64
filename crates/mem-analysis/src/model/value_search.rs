//! Finds the largest value that fits, when a model takes only some: odd ones, multiples of a patch, or none
//! past its last position embedding.

use std::collections::BTreeMap;

/// The search ends here, for dimensions that memory does not limit.
const MAX_VALUE: u64 = 1 << 40;
/// So many refused values in a row mean that the model takes no larger one.
const MAX_GAP: u64 = 4096;

/// What became of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trial {
    Fits,
    TooLarge,
    /// The model does not take it.
    Refused,
}

/// Where the values that fit end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Boundary {
    pub(super) best: Option<u64>,
    pub(super) next: Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    /// The next value that the model takes needs too much.
    TooLarge(u64),
    /// It takes no larger one. This is the one that its stride would lead to.
    Refused(u64),
    Unlimited,
}

pub(super) struct ValueSearch<F> {
    judge: F,
    tried: BTreeMap<u64, Trial>,
}

impl<E, F: FnMut(u64) -> Result<Trial, E>> ValueSearch<F> {
    pub(super) fn new(judge: F) -> Self {
        Self {
            judge,
            tried: BTreeMap::new(),
        }
    }

    /// Takes the need to grow with the value.
    pub(super) fn run(mut self) -> Result<Boundary, E> {
        let Some((first, trial)) = self.first_taken()? else {
            return Ok(Boundary {
                best: None,
                next: Next::Refused(1),
            });
        };
        if trial == Trial::TooLarge {
            return Ok(Boundary {
                best: None,
                next: Next::TooLarge(first),
            });
        }
        let mut best = first;
        loop {
            // A refusal costs an import, so a long run of them is tried only once, just above the answer.
            best = self.climb(best)?;
            let next = match self.taken_in(best + 1..=best + MAX_GAP)? {
                _ if best >= MAX_VALUE => Next::Unlimited,
                Some((value, Trial::Fits)) => {
                    best = value;
                    continue;
                }
                Some((value, _)) => Next::TooLarge(value),
                None => self.beyond_gap(best)?,
            };
            return Ok(Boundary {
                best: Some(best),
                next,
            });
        }
    }

    fn trial(&mut self, value: u64) -> Result<Trial, E> {
        if let Some(&trial) = self.tried.get(&value) {
            return Ok(trial);
        }
        let trial = (self.judge)(value)?;
        self.tried.insert(value, trial);
        Ok(trial)
    }

    /// The first of these values that the model takes.
    fn taken_in(&mut self, values: impl Iterator<Item = u64>) -> Result<Option<(u64, Trial)>, E> {
        for value in values {
            match self.trial(value)? {
                Trial::Refused => {}
                trial => return Ok(Some((value, trial))),
            }
        }
        Ok(None)
    }

    fn first_taken(&mut self) -> Result<Option<(u64, Trial)>, E> {
        if let Some(found) = self.taken_in(1..=MAX_GAP)? {
            return Ok(Some(found));
        }
        // A long least length, as of a model for audio.
        let powers = (MAX_GAP.ilog2()..=MAX_VALUE.ilog2()).map(|power| 1 << power);
        let Some((mut taken, mut trial)) = self.taken_in(powers)? else {
            return Ok(None);
        };
        let mut refused = taken / 2;
        while trial == Trial::TooLarge && taken - refused > 1 {
            let middle = refused.midpoint(taken);
            match self.trial(middle)? {
                Trial::Refused => refused = middle,
                other => (taken, trial) = (middle, other),
            }
        }
        Ok(Some((taken, trial)))
    }

    /// The longest run of refusals that was seen just before a value that the model takes.
    fn known_gap(&self) -> u64 {
        let mut longest = 0;
        let mut run = 0;
        let mut previous = 0;
        for (&value, &trial) in &self.tried {
            if value != previous + 1 {
                run = 0;
            }
            if trial == Trial::Refused {
                run += 1;
            } else {
                longest = longest.max(run);
                run = 0;
            }
            previous = value;
        }
        longest
    }

    /// Doubles from a value that fits, then bisects. It steps over gaps as long as those seen so far.
    fn climb(&mut self, mut best: u64) -> Result<u64, E> {
        let gap = self.known_gap();
        let mut end = None;
        loop {
            let probe = match end {
                None if best >= MAX_VALUE => return Ok(best),
                None => (2 * best).min(MAX_VALUE),
                Some(end) if end - best <= 1 => return Ok(best),
                Some(end) => best.midpoint(end),
            };
            let last = (probe + gap).min(end.map_or(u64::MAX, |end| end - 1));
            match self.taken_in(probe..=last)? {
                Some((value, Trial::Fits)) => best = value,
                _ => end = Some(probe),
            }
        }
    }

    /// What stops a value after which a whole gap is refused.
    fn beyond_gap(&mut self, best: u64) -> Result<Next, E> {
        let mut above = self.tried.range(best..);
        if let Some((&value, _)) = above.find(|&(_, &trial)| trial == Trial::TooLarge) {
            return Ok(Next::TooLarge(value));
        }
        let before = self.taken_in((best.saturating_sub(MAX_GAP).max(1)..best).rev())?;
        Ok(Next::Refused(
            best + before.map_or(1, |(before, _)| best - before),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_trying_every_value() {
        let patterns: [fn(u64) -> bool; 9] = [
            |_| true,
            |n| n % 2 == 1,
            |n| n % 14 == 0,
            |n| n % 1000 == 0,
            |n| n == 1 || n % 128 == 0,
            |n| n < 4 || matches!(n % 32, 0 | 29..),
            |n| n >= 400 && n % 160 == 80,
            |n| n >= 5000,
            |n| n == 511,
        ];
        for (row, takes) in patterns.into_iter().enumerate() {
            for longest in [512, 9000, u64::MAX] {
                for room in [0, 1, 13, 511, 512, 2047, 6000, 16_367, 70_001] {
                    let takes = |n: u64| takes(n) && n <= longest;
                    let judge = |n| {
                        Ok::<_, ()>(match (takes(n), n <= room) {
                            (false, _) => Trial::Refused,
                            (true, true) => Trial::Fits,
                            (true, false) => Trial::TooLarge,
                        })
                    };
                    let found = ValueSearch::new(judge).run().unwrap();
                    let case = format!("pattern {row}, up to {longest}, room for {room}");
                    assert_eq!(found.best, (1..=room).rfind(|&n| takes(n)), "{case}");
                    match (room + 1..80_000).find(|&n| takes(n)) {
                        Some(next) => assert_eq!(found.next, Next::TooLarge(next), "{case}"),
                        None => assert!(
                            matches!(found.next, Next::Refused(n) if !takes(n)),
                            "{case}"
                        ),
                    }
                }
            }
        }
    }

    #[test]
    fn a_dimension_that_costs_nothing_is_unlimited() {
        let found = ValueSearch::new(|_| Ok::<_, ()>(Trial::Fits))
            .run()
            .unwrap();
        assert_eq!((found.best, found.next), (Some(MAX_VALUE), Next::Unlimited));
    }
}
