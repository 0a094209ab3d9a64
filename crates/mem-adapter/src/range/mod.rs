//! Best fit over ranges of numbers. It knows nothing of devices.

mod exact;
mod holes;
mod node;

use std::collections::BTreeMap;
use std::ops::Range;

use holes::Holes;
use node::{ABSENT, END, HOLE, NONE, Node};

/// A range that a [`RangeAllocator`] handed out. Once it is freed, every copy of it is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Allocation {
    offset: u64,
    serial: u64,
    node: u32,
    allocator: u32,
}

impl Allocation {
    /// Where the range starts.
    pub fn offset(self) -> u64 {
        self.offset
    }

    /// A small index that no other live allocation of its allocator has.
    #[inline]
    pub(crate) fn index(self) -> usize {
        self.node as usize
    }
}

/// Exact best fit with immediate coalescing, in a time that does not grow with the number of blocks.
///
/// A request takes the low end of the smallest hole that fits, and among equals the newest. The hole at the
/// very top is used last, since it is the one that growth can extend. Nothing is rounded: if all sizes and
/// ranges are multiples of an alignment, so are all offsets.
///
/// ```
/// let mut ranges = mem_adapter::RangeAllocator::new(1000);
/// let first = ranges.alloc(600).unwrap();
/// assert!(ranges.alloc(600).is_none());
/// assert!(ranges.add(1000..1200));
/// assert_eq!(ranges.alloc(600).unwrap().offset(), 600);
/// assert_eq!((ranges.free(first), ranges.free(first)), (Some(600), None));
/// ```
#[derive(derive_more::Debug)]
#[debug("RangeAllocator(end {})", nodes[END as usize].offset)]
pub struct RangeAllocator {
    nodes: Vec<Node>,
    /// The first unused node; the rest follow through `next`.
    spare: u32,
    identity: u32,
    serial: u64,
    /// Every hole but the one at the top.
    holes: Box<Holes>,
    /// The stretches below the top that are not ours, by offset.
    absent: BTreeMap<u64, u32>,
}

impl RangeAllocator {
    /// An allocator of `0..len`.
    pub fn new(len: u64) -> Self {
        let fence = Node {
            state: ABSENT,
            prev: NONE,
            next: END,
            ..Node::default()
        };
        let mut allocator = Self {
            nodes: vec![fence; 2],
            spare: NONE,
            identity: crate::new_identity(),
            serial: ABSENT,
            holes: Box::new(Holes::new()),
            absent: BTreeMap::new(),
        };
        allocator.add(0..len);
        allocator
    }

    /// Takes `size` numbers, or returns `None` if `size` is 0 or no hole is that large.
    #[inline(always)]
    pub fn alloc(&mut self, size: u64) -> Option<Allocation> {
        if size == 0 {
            return None;
        }
        let mut id = self.holes.best_fit(&self.nodes, size);
        let indexed = id != NONE;
        if indexed {
            self.holes.remove(&mut self.nodes, id);
        } else {
            id = self.nodes[END as usize].prev;
            let top = &self.nodes[id as usize];
            if top.state != HOLE || top.size < size {
                return None;
            }
        }
        if self.nodes[id as usize].size > size {
            let rest = id;
            id = self.cut_front(rest, size);
            if indexed {
                self.holes.insert(&mut self.nodes, rest);
            }
        }
        Some(self.issue(id))
    }

    /// Gives a range back and returns its size; `None` if it is not a live allocation of this allocator.
    #[inline]
    pub fn free(&mut self, allocation: Allocation) -> Option<u64> {
        let size = self.size_of(allocation)?;
        self.release(allocation.node);
        Some(size)
    }

    /// The size of a live allocation of this allocator.
    #[inline]
    pub fn size_of(&self, allocation: Allocation) -> Option<u64> {
        let node = self.nodes.get(allocation.index())?;
        (node.state == allocation.serial && allocation.allocator == self.identity)
            .then_some(node.size)
    }

    /// Adds free numbers, which merge with any holes that they touch.
    /// Returns `false`, and changes nothing, if the range is empty or some of it is already managed.
    pub fn add(&mut self, range: Range<u64>) -> bool {
        let top = self.nodes[END as usize];
        if range.is_empty() {
            return false;
        }
        let mut id = if range.start >= top.offset {
            if self.nodes[top.prev as usize].state == HOLE {
                self.holes.insert(&mut self.nodes, top.prev);
            }
            self.nodes[END as usize].size = range.end - top.offset;
            self.cut_front(END, range.end - top.offset)
        } else {
            match self.absent.range(..=range.start).next_back() {
                Some((&offset, &id)) if range.end <= offset + self.nodes[id as usize].size => {
                    self.absent.remove(&offset);
                    id
                }
                _ => return false,
            }
        };
        let offset = self.nodes[id as usize].offset;
        if offset < range.start {
            let below = self.cut_front(id, range.start - offset);
            self.absent.insert(offset, below);
        }
        if self.nodes[id as usize].size > range.end - range.start {
            self.absent.insert(range.end, id);
            id = self.cut_front(id, range.end - range.start);
        }
        self.release(id);
        true
    }

    /// The holes, lowest first.
    pub fn holes(&self) -> impl Iterator<Item = Range<u64>> {
        self.pieces()
            .filter(|(_, index)| index.is_none())
            .map(|(range, _)| range)
    }

    /// Holes and allocations in order, the latter with their [`Allocation::index`].
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (Range<u64>, Option<usize>)> {
        let next = |id: &u32| Some(self.nodes[*id as usize].next).filter(|next| *next != END);
        std::iter::successors(Some(NONE), next).filter_map(|id| {
            let Node {
                offset,
                size,
                state,
                ..
            } = self.nodes[id as usize];
            (state != ABSENT).then(|| {
                (
                    offset..offset + size,
                    (state != HOLE).then_some(id as usize),
                )
            })
        })
    }

    /// The size of the hole that ends at `end`, where numbers that are not ours begin; or 0.
    pub(crate) fn hole_ending_at(&self, end: u64) -> u64 {
        let after = if end == self.nodes[END as usize].offset {
            Some(&END)
        } else {
            self.absent.get(&end)
        };
        let before = after.map(|id| &self.nodes[self.nodes[*id as usize].prev as usize]);
        before
            .filter(|node| node.state == HOLE)
            .map_or(0, |node| node.size)
    }

    /// Makes the first `size` numbers of a live allocation into one of their own. `rest` keeps the others.
    pub(crate) fn split(&mut self, rest: &mut Allocation, size: u64) -> Allocation {
        assert!(
            self.size_of(*rest)
                .is_some_and(|whole| 0 < size && size < whole),
            "bad split"
        );
        let front = self.cut_front(rest.node, size);
        rest.offset += size;
        self.issue(front)
    }

    /// The size of the hole that [`alloc`](Self::alloc) would take `size` numbers from.
    pub(crate) fn hole_for(&self, size: u64) -> Option<u64> {
        let id = match self.holes.best_fit(&self.nodes, size) {
            NONE => self.nodes[END as usize].prev,
            indexed => indexed,
        };
        let node = &self.nodes[id as usize];
        (node.state == HOLE && node.size >= size).then_some(node.size)
    }

    /// Stops managing some hole, and returns it.
    pub(crate) fn take_hole(&mut self) -> Option<Range<u64>> {
        // The top goes last: were it to go first, the next hole down could be left at the top and indexed.
        let mut id = self.holes.best_fit(&self.nodes, 1);
        if id == NONE {
            id = Some(self.nodes[END as usize].prev)
                .filter(|top| self.nodes[*top as usize].state == HOLE)?;
        } else {
            self.holes.remove(&mut self.nodes, id);
        }
        let Node {
            offset,
            size,
            prev,
            next,
            ..
        } = self.nodes[id as usize];
        if prev != NONE && self.nodes[prev as usize].state == ABSENT {
            self.absent.remove(&self.nodes[prev as usize].offset);
            self.absorb_previous(id);
        }
        if self.nodes[next as usize].state == ABSENT {
            self.absent.remove(&(offset + size));
            self.absorb_previous(next);
            id = next;
        }
        let node = &mut self.nodes[id as usize];
        node.state = ABSENT;
        if id == END {
            node.size = 0;
        } else {
            self.absent.insert(node.offset, id);
        }
        Some(offset..offset + size)
    }

    #[inline(always)]
    fn issue(&mut self, id: u32) -> Allocation {
        self.serial += 1;
        let node = &mut self.nodes[id as usize];
        node.state = self.serial;
        Allocation {
            offset: node.offset,
            serial: self.serial,
            node: id,
            allocator: self.identity,
        }
    }

    /// Turns a node into a hole, merged with its neighbours.
    #[inline(always)]
    fn release(&mut self, mut id: u32) {
        let node = &mut self.nodes[id as usize];
        node.state = HOLE;
        let prev = node.prev;
        let mut next = node.next;
        if self.nodes[prev as usize].state == HOLE {
            self.holes.remove(&mut self.nodes, prev);
            self.absorb_previous(id);
        }
        let after = &self.nodes[next as usize];
        if after.state == HOLE {
            id = next;
            next = after.next;
            if next != END {
                self.holes.remove(&mut self.nodes, id);
            }
            self.absorb_previous(id);
        }
        if next != END {
            self.holes.insert(&mut self.nodes, id);
        }
    }

    /// Moves the first `size` numbers of a node to a new, absent one.
    #[inline(always)]
    fn cut_front(&mut self, id: u32, size: u64) -> u32 {
        if self.spare == NONE {
            self.add_spare();
        }
        let nodes = &mut self.nodes[..];
        let front = self.spare;
        let node = &mut nodes[id as usize];
        let offset = node.offset;
        let prev = node.prev;
        node.offset = offset + size;
        node.size -= size;
        node.prev = front;
        nodes[prev as usize].next = front;
        let node = &mut nodes[front as usize];
        self.spare = node.next;
        node.offset = offset;
        node.size = size;
        node.state = ABSENT;
        node.prev = prev;
        node.next = id;
        front
    }

    #[cold]
    fn add_spare(&mut self) {
        // Reaching this bound takes 224 GiB of host memory for the nodes alone.
        assert!(self.nodes.len() < u32::MAX as usize, "too many blocks");
        self.spare = self.nodes.len() as u32;
        self.nodes.push(Node::default());
    }

    /// Extends a node over the one before it, which must not be an allocation.
    #[inline(always)]
    fn absorb_previous(&mut self, id: u32) {
        let nodes = &mut self.nodes[..];
        let gone = nodes[id as usize].prev;
        let node = &mut nodes[gone as usize];
        let offset = node.offset;
        let size = node.size;
        let prev = node.prev;
        node.next = std::mem::replace(&mut self.spare, gone);
        nodes[prev as usize].next = id;
        let node = &mut nodes[id as usize];
        node.offset = offset;
        node.size += size;
        node.prev = prev;
    }
}
