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
    /// Of the request in that place, so many iterations before.
    Free {
        place: usize,
        age: usize,
    },
}

/// A [`Repeat`] whose iterations are alike.
pub(super) struct Pattern {
    pub(super) end: Time,
    count: u64,
    /// What made each request, in the pattern and in the iteration before.
    events: [Vec<Event>; 2],
    requests: Vec<Request>,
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
        // A block may be freed two iterations later, as the text is by older versions of transformers.
        let before = requests(earliest.saturating_sub(2 * (end - start)), earliest);
        let mut places = HashMap::new();
        for (age, requests) in [&own, &earlier, &before].into_iter().enumerate() {
            let from_the_end = requests.iter().rev().zip((0..own.len()).rev());
            places.extend(from_the_end.map(|(it, place)| (it.0, (place, age))));
        }
        let mut actions = Vec::new();
        let mut is_freed = vec![false; own.len()];
        for event in timeline.between(start, end) {
            let block = match event {
                Event::Alloc(_) | Event::Scratch(_) => {
                    actions.push(Action::Alloc(places[&event].0));
                    event
                }
                Event::Free(block) => Event::Alloc(block),
                Event::Mark(_) => continue,
            };
            if !matches!(event, Event::Alloc(_)) {
                let &(place, age) = places.get(&block)?;
                if std::mem::replace(&mut is_freed[place], true) {
                    return None;
                }
                actions.push(Action::Free { place, age });
            }
        }
        let request = |place: usize| {
            let first = own[place].1;
            Request {
                first,
                slope: first.saturating_sub(earlier[place].1),
                most: last[place].1,
            }
        };
        Some(Self {
            end,
            count: repeat.count,
            events: [&own, &earlier].map(|requests| requests.iter().map(|it| it.0).collect()),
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
        let matters = |place: usize| {
            let request = self.requests[place];
            is_exact || request.slope > 0 || request.first > SMALL_BYTES
        };
        let mut actions = self.actions.clone();
        actions.retain(|&(Action::Alloc(place) | Action::Free { place, .. })| matters(place));
        let origins = Vec::from_iter(self.events[0].iter().map(|&event| origin(builder, event)));
        let block_of = |event: &Event| match *event {
            Event::Alloc(block) => Some(block),
            _ => None,
        };
        // For each age, the builder's number of the request in each place.
        let numbers = |events: &Vec<Event>| {
            Vec::from_iter(
                events
                    .iter()
                    .map(|it| block_of(it).map_or(0, |block| placed[block])),
            )
        };
        let [own, earlier] = self.events.each_ref().map(numbers);
        let mut by_age = [own.clone(), earlier, own];
        let stride = actions
            .len()
            .saturating_mul(self.count as usize)
            .div_ceil(MOST_EVENTS)
            .max(1) as u64;
        for turn in (1..=self.count).filter(|turn| (self.count - turn).is_multiple_of(stride)) {
            // The last is made whole, as it has the peak.
            let is_last = turn == self.count;
            for place in (0..self.requests.len()).filter(|&place| is_last || matters(place)) {
                by_age[2][place] = by_age[1][place];
                by_age[1][place] = by_age[0][place];
            }
            for &action in if is_last { &self.actions } else { &actions } {
                match action {
                    Action::Alloc(place) => {
                        let bytes = self.requests[place].bytes(turn, self.count);
                        by_age[0][place] = builder.alloc(bytes, origins[place].0, origins[place].1);
                    }
                    Action::Free { place, age } => builder.free(by_age[age][place]),
                }
            }
        }
        for (events, numbers) in self.events.iter().zip(by_age) {
            for (event, number) in events.iter().zip(numbers) {
                block_of(event).inspect(|&block| placed[block] = number);
            }
        }
    }
}
