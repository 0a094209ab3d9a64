//! A set of small integers with fast predecessor and successor.

/// Bitmaps in tiers: a bit of one tier says that a word of the tier below is not empty.
#[derive(Debug)]
pub(super) struct SlotSet {
    tiers: Vec<Vec<u64>>,
}

impl SlotSet {
    pub(super) fn new(slots: usize) -> Self {
        let mut tiers = vec![vec![0; slots / 64 + 1]];
        while let Some(words) = tiers.last().map(Vec::len).filter(|&words| words > 1) {
            tiers.push(vec![0; words / 64 + 1]);
        }
        Self { tiers }
    }

    pub(super) fn clear(&mut self) {
        self.tiers.iter_mut().for_each(|tier| tier.fill(0));
    }

    pub(super) fn insert(&mut self, mut slot: u32) {
        for tier in &mut self.tiers {
            tier[slot as usize / 64] |= 1 << (slot % 64);
            slot /= 64;
        }
    }

    pub(super) fn remove(&mut self, mut slot: u32) {
        for tier in &mut self.tiers {
            let word = &mut tier[slot as usize / 64];
            *word &= !(1 << (slot % 64));
            if *word != 0 {
                break;
            }
            slot /= 64;
        }
    }

    /// The least member that is at least `slot`, which may be one past the last slot.
    pub(super) fn first_from(&self, mut slot: u32) -> Option<u32> {
        for (height, tier) in self.tiers.iter().enumerate() {
            let rest = tier.get(slot as usize / 64)? >> (slot % 64);
            if rest != 0 {
                let below = self.tiers[..height].iter().rev();
                return Some(below.fold(slot + rest.trailing_zeros(), |at, t| {
                    at * 64 + t[at as usize].trailing_zeros()
                }));
            }
            slot = slot / 64 + 1;
        }
        None
    }

    /// The greatest member that is at most `slot`.
    pub(super) fn last_to(&self, mut slot: u32) -> Option<u32> {
        for (height, tier) in self.tiers.iter().enumerate() {
            let rest = tier[slot as usize / 64] << (63 - slot % 64);
            if rest != 0 {
                let below = self.tiers[..height].iter().rev();
                return Some(below.fold(slot - rest.leading_zeros(), |at, t| {
                    at * 64 + t[at as usize].ilog2()
                }));
            }
            slot = (slot / 64).checked_sub(1)?;
        }
        None
    }
}
