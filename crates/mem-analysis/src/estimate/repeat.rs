//! The iterations that a dry run left out, for the allocator's model: those of one that it ran, each grown to its size.

use hashbrown::HashMap;
use mem_trace::RecordingBuilder;

use super::observed::{Repeat, Time};
use super::timeline::{Event, Timeline};

/// Up to so many events in all, every one is made.
const MOST_EXACT: usize = 200_000;
/// Beyond that, blocks of a fixed size up to this are left out. PyTorch keeps them in segments of their own.
const SMALL_BYTES: u64 = 1 << 20;
/// Beyond so many of the others, only some iterations are made, and the last.
const MOST_EVENTS: usize = 4_000_000;

/// A request of the pattern.
#[derive(Clone, Copy)]
struct Request {
    first: u64,
    slope: u64,
    /// Its size at the end, where a window may have stopped its growth.
    most: u64,
}

impl Request {
    /// What the line falls short of at the end grew with the square of the length, as attention's scores do.
    fn bytes(self, turn: u64, count: u64) -> u64 {
        let line = |turn: u64| self.first.saturating_add(self.slope.saturating_mul(turn));
        let square = |turn: u64| turn as f64 * (turn as f64 + 1.0);
        let bend = self.most.saturating_sub(line(count)) as f64 * square(turn) / square(count);
        line(turn)
            .saturating_add(bend.round() as u64)
            .min(self.most)
    }
}

#[derive(Clone, Copy)]
enum Action {
    Alloc(usize),
    Free(usize),
    /// Of the request in that place in the iteration before.
    FreeEarlier(usize),
}

/// A [`Repeat`] whose iterations are alike.
pub(super) struct Pattern {
    pub(super) end: Time,
    count: u64,
    requests: Vec<(Event, Request)>,
    actions: Vec<Action>,
}

impl Pattern {
    pub(super) fn of(repeat: &Repeat, timeline: &Timeline<'_>) -> Option<Self> {
        let [earliest, start, end] = repeat.times;
        let requests = |from, to| {
            Vec::from_iter(
                timeline
                    .between(from, to)
                    .filter_map(|event| Some((event, timeline.bytes(event)?))),
            )
        };
        let [earlier, own, last] = [
            requests(earliest, start),
            requests(start, end),
            requests(repeat.last[0], repeat.last[1]),
        ];
        if earlier.len() != own.len() || last.len() != own.len() {
            return None;
        }
        let places = |requests: &[(Event, u64)]| {
            HashMap::<Event, usize>::from_iter(requests.iter().map(|it| it.0).zip(0..))
        };
        let (own_places, earlier_places) = (places(&own), places(&earlier));
        let mut actions = Vec::new();
        for event in timeline.between(start, end) {
            match event {
                Event::Alloc(_) => actions.push(Action::Alloc(own_places[&event])),
                Event::Scratch(_) => actions
                    .extend([Action::Alloc, Action::Free].map(|action| action(own_places[&event]))),
                // That of a still older block, as by Python's collector, is no part of the pattern.
                Event::Free(block) => {
                    let own = own_places.get(&Event::Alloc(block)).copied();
                    let earlier = earlier_places.get(&Event::Alloc(block)).copied();
                    actions.extend(own.map(Action::Free).or(earlier.map(Action::FreeEarlier)));
                }
                Event::Mark(_) => {}
            }
        }
        let request = |place: usize| {
            let (event, first) = own[place];
            (
                event,
                Request {
                    first,
                    slope: first.saturating_sub(earlier[place].1),
                    most: last[place].1,
                },
            )
        };
        Some(Self {
            end,
            count: repeat.count,
            requests: (0..own.len()).map(request).collect(),
            actions,
        })
    }

    /// `placed` has the builder's number of each block, and `origin` gives an event's stream and origin.
    pub(super) fn add_to(
        &self,
        builder: &mut RecordingBuilder,
        placed: &mut [usize],
        mut origin: impl FnMut(&mut RecordingBuilder, Event) -> (u64, usize),
    ) {
        let is_exact = self.actions.len().saturating_mul(self.count as usize) <= MOST_EXACT;
        let matters = |action: &Action| {
            let (Action::Alloc(place) | Action::Free(place) | Action::FreeEarlier(place)) = *action;
            let request = self.requests[place].1;
            is_exact || request.slope > 0 || request.first > SMALL_BYTES
        };
        let actions = Vec::from_iter(self.actions.iter().copied().filter(matters));
        let origins = Vec::from_iter(
            self.requests
                .iter()
                .map(|&(event, _)| origin(builder, event)),
        );
        let block_of = |place: usize| match self.requests[place].0 {
            Event::Alloc(block) => Some(block),
            _ => None,
        };
        let mut now = Vec::from_iter(
            (0..self.requests.len()).map(|place| block_of(place).map_or(0, |block| placed[block])),
        );
        let stride = actions
            .len()
            .saturating_mul(self.count as usize)
            .div_ceil(MOST_EVENTS)
            .max(1) as u64;
        for turn in (1..=self.count).filter(|turn| (self.count - turn).is_multiple_of(stride)) {
            let earlier = now.clone();
            for &action in &actions {
                match action {
                    Action::Alloc(place) => {
                        let bytes = self.requests[place].1.bytes(turn, self.count);
                        now[place] = builder.alloc(bytes, origins[place].0, origins[place].1);
                    }
                    Action::Free(place) => builder.free(now[place]),
                    Action::FreeEarlier(place) => builder.free(earlier[place]),
                }
            }
        }
        for (place, number) in now.into_iter().enumerate() {
            block_of(place).inspect(|&block| placed[block] = number);
        }
    }
}
