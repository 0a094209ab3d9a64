//! Joins items that follow one another while nothing else is born or dies.
//!
//! They conflict with the same others, so one offset serves them all and no layout is lost.

use super::instance::{Instance, Item, Layout, Piece};

pub(super) struct Relays {
    /// One item for each relay, as large as its largest member.
    pub(super) instance: Instance,
    relay_of: Vec<u32>,
}

impl Relays {
    /// `whole` is a timeline with no fixed item, in order of birth.
    pub(super) fn new(whole: &Instance) -> Self {
        let mut events = vec![0u32; whole.horizon() + 1];
        for piece in &whole.pieces {
            events[piece.birth as usize] += 1;
            events[piece.release as usize] += 1;
        }
        let is_brief = |item: usize| whole.is_solid(item) && whole.span(item).len() == 1;
        let hands_over = |&earlier: &usize, &later: &usize| {
            let time = whole.span(later).start;
            is_brief(earlier)
                && is_brief(later)
                && whole.span(earlier).end == time
                && events[time as usize] == 2
                && whole.items[earlier].alignment == whole.items[later].alignment
        };
        let items: Vec<usize> = (0..whole.items.len()).collect();
        let mut instance = Instance::default();
        let mut relay_of = Vec::with_capacity(items.len());
        for relay in items.chunk_by(hands_over) {
            relay_of.extend(relay.iter().map(|_| instance.items.len() as u32));
            let first = whole.items[relay[0]];
            if let [only] = *relay {
                instance.push(first, whole.pieces_of(only).iter().copied());
                continue;
            }
            let size = relay
                .iter()
                .map(|&item| whole.items[item].size)
                .max()
                .unwrap_or(0);
            let start = whole.span(relay[0]).start;
            let piece = Piece::on_timeline(start..start + relay.len() as u32, 0..size);
            instance.push(Item::new(size, first.alignment), [piece]);
        }
        instance.renumber_times();
        Self { instance, relay_of }
    }

    /// The layout of the whole, from one of the relays.
    pub(super) fn expand(&self, layout: Layout) -> Layout {
        let offsets = self
            .relay_of
            .iter()
            .map(|&relay| layout.offsets[relay as usize]);
        Layout {
            offsets: offsets.collect(),
            peak: layout.peak,
        }
    }
}
