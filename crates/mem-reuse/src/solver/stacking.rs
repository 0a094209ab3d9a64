//! An exact search for long timelines on which only a few items are alive at once.
//!
//! It sweeps time away from the fullest instant, and tries each place in the stack for each item. All that the
//! past means for the future is the order of the live items and the room needed between any two, so a stack
//! that nowhere needs less than another is dropped. The lowest stack goes first, so its height is a proved bound.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use hashbrown::HashMap;

use super::first_fit::FirstFit;
use super::instance::Instance;
use super::meter::Meter;
use super::strategy::{Outcome, Task};

/// With more alive at once, there are too many orders.
const MAX_ALIVE: u64 = 12;
/// The sweep starts so many items before the fullest instant.
const LEAD_ITEMS: usize = 16;
/// The stacks that are remembered take at most 32 MB.
const MAX_WORDS: usize = 4 << 20;
const WORDS_BESIDE_ROOMS: usize = 64;
const STACK_STEPS: usize = 100;

/// A floor, the live items from the lowest up, and a ceiling.
struct Stack {
    /// Places in the sweep, with `EDGE` at both ends.
    members: Vec<u32>,
    /// For each member, the room that it needs above each lower one.
    rooms: Vec<u64>,
}

const EDGE: u32 = u32::MAX;

impl Stack {
    fn room(&self, lower: usize, upper: usize) -> u64 {
        self.rooms[upper * (upper - 1) / 2 + lower]
    }

    /// The room from the top of `lower` to that of `upper`, or from the bottom of one to that of the other.
    fn reach(&self, lower: usize, upper: usize, size: u64) -> u64 {
        if lower == upper {
            0
        } else {
            self.room(lower, upper) + size
        }
    }
}

/// An item in the sweep's own time, which starts near the fullest instant.
struct Entry {
    item: usize,
    life: Range<u32>,
    size: u64,
}

struct Sweep(Vec<Entry>);

impl Sweep {
    /// Towards the farther end of time. Items with gaps are left out, and so is alignment.
    fn new(instance: &Instance) -> Self {
        let (horizon, (_, fullest)) = (instance.horizon() as u32, instance.max_load());
        let is_backwards = fullest > horizon / 2;
        let turn = |Range { start, end }| match is_backwards {
            true => horizon - end..horizon - start,
            false => start..end,
        };
        let solid = (0..instance.items.len()).filter(|&item| instance.is_solid(item));
        let mut entries = Vec::from_iter(solid.map(|item| Entry {
            item,
            life: turn(instance.span(item)),
            size: instance.items[item].size,
        }));
        entries.sort_by_key(|entry| entry.life.start);
        let centre = turn(fullest..fullest + 1).start;
        let before = entries.partition_point(|entry| entry.life.start < centre);
        let start = entries
            .get(before.saturating_sub(LEAD_ITEMS))
            .map_or(0, |entry| entry.life.start);
        entries.retain(|entry| entry.life.end > start);
        Self(entries)
    }

    fn size(&self, member: u32) -> u64 {
        self.0.get(member as usize).map_or(0, |entry| entry.size)
    }

    /// The height of the stack with entry `new` right above its member number `below`.
    fn height_with(&self, stack: &Stack, below: usize, new: usize) -> u64 {
        self.room_with(stack, below, new, 0, stack.members.len() - 1)
    }

    /// The room between two members that then have the new one between them.
    fn room_with(
        &self,
        stack: &Stack,
        below: usize,
        new: usize,
        lower: usize,
        upper: usize,
    ) -> u64 {
        let under = stack.reach(lower, below, self.size(stack.members[below]));
        let over = stack.reach(below + 1, upper, self.size(stack.members[below + 1]));
        stack
            .room(lower, upper)
            .max(under + self.0[new].size + over)
    }

    /// That stack, without the members that the next entry does not meet.
    fn insert(&self, stack: &Stack, below: usize, new: usize) -> Stack {
        let next = self
            .0
            .get(new + 1)
            .map_or(u32::MAX, |entry| entry.life.start);
        let stays = |member: u32| member == EDGE || self.0[member as usize].life.end > next;
        // The new one has no place in the old stack.
        let mut places = Vec::from_iter((0..stack.members.len()).map(Some));
        places.insert(below + 1, None);
        let member = |place: &Option<usize>| place.map_or(new as u32, |at| stack.members[at]);
        places.retain(|place| stays(member(place)));
        let mut rooms = Vec::with_capacity(places.len() * (places.len() - 1) / 2);
        for (count, &upper) in places.iter().enumerate() {
            rooms.extend(places[..count].iter().map(|&lower| match (lower, upper) {
                (Some(lower), Some(upper)) if (lower..upper).contains(&below) => {
                    self.room_with(stack, below, new, lower, upper)
                }
                (Some(lower), Some(upper)) => stack.room(lower, upper),
                (Some(lower), None) => stack.reach(lower, below, self.size(stack.members[below])),
                (None, upper) => stack.reach(
                    below + 1,
                    upper.unwrap_or(below + 1),
                    self.size(stack.members[below + 1]),
                ),
            }));
        }
        Stack {
            members: places.iter().map(member).collect(),
            rooms,
        }
    }
}

/// A stack that was reached, from which one, and the member that its newest entry lay on.
struct Reached {
    stack: Stack,
    parent: usize,
    base: u32,
}

/// Proves a bound, and gives a layout if the sweep gets to its end. The instance is a timeline with no fixed item.
pub(super) fn search(task: &Task<'_>, meter: &mut Meter<'_>) -> Outcome {
    let mut outcome = Outcome::default();
    if task.instance.loads(|_| 1).into_iter().max() > Some(MAX_ALIVE) {
        return outcome;
    }
    let sweep = Sweep::new(task.instance);
    if sweep.0.is_empty() {
        return outcome;
    }
    // Heights within the goal count as equal, so the search dives while it can.
    let empty = Stack {
        members: vec![EDGE; 2],
        rooms: vec![task.goal],
    };
    let mut reached = vec![Reached {
        stack: empty,
        parent: 0,
        base: EDGE,
    }];
    let mut by_order: HashMap<(usize, Vec<u32>), Vec<usize>> = HashMap::new();
    let mut remembered = 0;
    // A height, an entry, a stack that was reached, and the place in it for that entry.
    let mut moves = BinaryHeap::from([(Reverse(task.goal), 0, 0, 0)]);
    while meter.has_allowance() && remembered < MAX_WORDS {
        let Some((Reverse(height), new, parent, below)) = moves.pop() else {
            outcome.lower_bound = task.best.peak;
            break;
        };
        if height > task.goal {
            outcome.lower_bound = height;
        }
        let stack = sweep.insert(&reached[parent].stack, below, new);
        let rivals = by_order.entry((new, stack.members.clone())).or_default();
        meter.charge(STACK_STEPS + 4 * (stack.rooms.len() + rivals.len()));
        let needs_no_more = |&rival: &usize| {
            reached[rival]
                .stack
                .rooms
                .iter()
                .zip(&stack.rooms)
                .all(|(its, own)| its <= own)
        };
        if rivals.iter().rev().any(needs_no_more) {
            continue;
        }
        rivals.push(reached.len());
        remembered += stack.rooms.len() + WORDS_BESIDE_ROOMS;
        if new + 1 < sweep.0.len() {
            for below in 0..stack.members.len() - 1 {
                let height = sweep.height_with(&stack, below, new + 1);
                if height < task.best.peak {
                    moves.push((Reverse(height), new + 1, reached.len(), below));
                }
            }
        }
        let base = reached[parent].stack.members[below];
        reached.push(Reached {
            stack,
            parent,
            base,
        });
        if new + 1 == sweep.0.len() {
            let order = lowest_first(task.instance, &sweep, &reached);
            outcome.layout =
                FirstFit::new(task.instance).pass(task.instance, &order, task.best.peak, meter);
            break;
        }
    }
    outcome
}

/// An order that agrees with each stack on the way to the last one, and then the items that the sweep left out.
fn lowest_first(instance: &Instance, sweep: &Sweep, reached: &[Reached]) -> Vec<usize> {
    let way = std::iter::successors(reached.last(), |it| Some(&reached[it.parent]));
    let bases = Vec::from_iter(way.take(sweep.0.len()).map(|it| it.base));
    // A list from the floor up. The floor is the last link, and each entry goes right above its base.
    let floor = sweep.0.len();
    let mut above = vec![None; floor + 1];
    for (entry, &base) in bases.iter().rev().enumerate() {
        above[entry] = above[floor.min(base as usize)].replace(entry);
    }
    let mut places = vec![usize::MAX; instance.items.len()];
    for (place, entry) in std::iter::successors(above[floor], |&entry| above[entry]).enumerate() {
        places[sweep.0[entry].item] = place;
    }
    FirstFit::order_by(instance, |item| {
        (Reverse(places[item]), instance.items[item].size)
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::solver::instance::{Item, Layout, Piece};
    use crate::solver::meter::Stop;
    use crate::{Buffer, Cancel, Search, pack};

    type Row = (Range<u32>, u64);

    fn searched(rows: &[Row], goal: u64) -> Outcome {
        let mut instance = Instance::default();
        for (life, size) in rows {
            instance.push(
                Item::new(*size, 1),
                [Piece::on_timeline(life.clone(), 0..*size)],
            );
        }
        let best = Layout {
            offsets: Vec::new(),
            peak: u64::MAX,
        };
        let stop = Stop {
            deadline: None,
            cancel: Cancel::default(),
        };
        search(
            &Task {
                instance: &instance,
                best: &best,
                goal,
            },
            &mut Meter::new(&stop, u64::MAX),
        )
    }

    /// The least peak of all the orders in which the rest can be dropped onto what is placed.
    fn brute_force(placed: &mut Vec<Row>, rest: &[Row]) -> u64 {
        let drop_one = |at: usize| {
            let (life, size) = &rest[at];
            let meets = |(other, _): &&Row| other.start < life.end && life.start < other.end;
            let top = size
                + placed
                    .iter()
                    .filter(meets)
                    .map(|it| it.1)
                    .max()
                    .unwrap_or(0);
            placed.push((life.clone(), top));
            let peak = brute_force(placed, &[&rest[..at], &rest[at + 1..]].concat());
            placed.pop();
            peak.max(top)
        };
        (0..rest.len()).map(drop_one).min().unwrap_or(0)
    }

    #[test]
    fn a_short_sweep_finds_the_optimum_and_proves_no_goal() {
        for seed in 0..200 {
            let mut rng = Rng::with_seed(seed);
            let row = |start: u32| (start..start + rng.u32(1..5), rng.u64(1..9));
            let rows = Vec::from_iter((0..7).map(row));
            let optimum = brute_force(&mut Vec::new(), &rows);
            let found = searched(&rows, 0);
            assert_eq!(
                (found.lower_bound, found.layout.unwrap().peak),
                (optimum, optimum),
                "seed {seed}"
            );
            let found = searched(&rows, optimum + 2);
            assert!(found.lower_bound == 0 && found.layout.unwrap().peak <= optimum + 2);
        }
    }

    #[test]
    fn a_long_sweep_proves_no_more_than_another_search_reaches() {
        let mut beyond_max_load = 0;
        for seed in 0..400 {
            let mut rng = Rng::with_seed(seed);
            // Two caches that grow and a result that does not, each replaced at every step.
            let (cache, growth, result) = (rng.u64(5..40), rng.u64(1..4), rng.u64(20..80));
            let row = |start: u32| match start % 3 {
                0 => (start..start + 4, result),
                _ => (start..start + 4, cache + growth * u64::from(start / 3)),
            };
            let rows = Vec::from_iter((0..48).map(row));
            let buffer =
                |(life, size): &Row| Buffer::new("", life.start.into()..life.end.into(), *size);
            let packing = pack(&Vec::from_iter(rows.iter().map(buffer)), &Search::new()).unwrap();
            let proved = searched(&rows, 0).lower_bound;
            assert!(proved <= packing.peak_bytes(), "seed {seed}");
            beyond_max_load += usize::from(proved > packing.max_load().bytes());
        }
        assert!(beyond_max_load >= 10, "{beyond_max_load}");
    }
}
