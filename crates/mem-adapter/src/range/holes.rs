//! The index of holes by size.
//!
//! Sizes fall into bins like floating-point numbers, and bitmaps find the next bin that is not empty. Within a
//! bin, distinct sizes form a trie on their remaining bits, and equal sizes a ring. So the search is exact, and
//! no step depends on how many holes there are.

use super::node::{Links, NONE, Node};

const MANTISSA_BITS: u32 = 5;
const BINS: usize = 2048;
/// The `parent` of a hole that is in a ring, but is not the ring's member in the trie.
const IN_RING: u32 = u32::MAX;

pub(super) struct Holes {
    /// The newest hole waits outside the bins, as it is often the next to be cut or merged.
    newest: u32,
    words_in_use: u32,
    bins_in_use: [u64; BINS / 64],
    roots: [u32; BINS],
}

/// A size's bin, and the bits that the bin leaves open, moved to the top.
#[inline]
fn classify(size: u64) -> (usize, u64) {
    let exponent = (size | 1 << MANTISSA_BITS).ilog2() - MANTISSA_BITS;
    (
        ((exponent << MANTISSA_BITS) as usize + (size >> exponent) as usize) % BINS,
        size.rotate_right(exponent),
    )
}

impl Holes {
    pub(super) fn new() -> Self {
        Self {
            newest: NONE,
            words_in_use: 0,
            bins_in_use: [0; _],
            roots: [NONE; _],
        }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, nodes: &mut [Node], id: u32) {
        let older = std::mem::replace(&mut self.newest, id);
        if older != NONE {
            self.put_in_bin(nodes, older);
        }
    }

    #[inline(always)]
    fn put_in_bin(&mut self, nodes: &mut [Node], id: u32) {
        let node = &mut nodes[id as usize];
        let (bin, key) = classify(node.size);
        node.links = Links {
            bin: bin as u32,
            parent: NONE,
            children: [NONE; 2],
            ring_next: id,
            ring_prev: id,
        };
        if self.roots[bin] == NONE {
            self.roots[bin] = id;
            self.bins_in_use[bin / 64] |= 1 << (bin % 64);
            self.words_in_use |= 1 << (bin / 64);
        } else {
            insert_below(nodes, self.roots[bin], id, key);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, nodes: &mut [Node], id: u32) {
        if id == self.newest {
            self.newest = NONE;
            return;
        }
        let links = &nodes[id as usize].links;
        let bin = links.bin as usize % BINS;
        if links.ring_next == id && links.parent | links.children[0] | links.children[1] == NONE {
            self.roots[bin] = NONE;
            self.bins_in_use[bin / 64] &= !(1 << (bin % 64));
            self.words_in_use &= !(u32::from(self.bins_in_use[bin / 64] == 0) << (bin / 64));
        } else {
            remove_from_company(nodes, &mut self.roots[bin], id);
        }
    }

    /// The newest of the smallest holes of at least `size`, or `NONE`.
    #[inline(always)]
    pub(super) fn best_fit(&self, nodes: &[Node], size: u64) -> u32 {
        let newest_size = nodes[self.newest as usize].size;
        if newest_size == size {
            return self.newest;
        }
        let binned = self.best_in_bins(nodes, size);
        if newest_size > size && (binned == NONE || newest_size <= nodes[binned as usize].size) {
            self.newest
        } else {
            binned
        }
    }

    #[inline(always)]
    fn best_in_bins(&self, nodes: &[Node], size: u64) -> u32 {
        let (bin, mut key) = classify(size);
        let mut best = NONE;
        let mut best_size = u64::MAX;
        // The deepest subtree passed by whose sizes are all above `size`.
        let mut larger = NONE;
        let mut at = self.roots[bin];
        while at != NONE {
            let node = &nodes[at as usize];
            if node.size == size {
                return node.links.ring_next;
            }
            if node.size > size && node.size < best_size {
                best = node.links.ring_next;
                best_size = node.size;
            }
            let [left, right] = node.links.children;
            if key >> 63 == 0 && right != NONE {
                larger = right;
            }
            at = if key >> 63 == 0 { left } else { right };
            key <<= 1;
        }
        at = if best | larger == NONE {
            self.first_root_from(bin + 1)
        } else {
            larger
        };
        while at != NONE {
            let node = &nodes[at as usize];
            if node.size < best_size {
                best = node.links.ring_next;
                best_size = node.size;
            }
            let [left, right] = node.links.children;
            at = if left == NONE { right } else { left };
        }
        best
    }

    #[inline(always)]
    fn first_root_from(&self, bin: usize) -> u32 {
        let mut word = bin / 64 % (BINS / 64);
        let mut bins = self.bins_in_use[word] & u64::MAX << (bin % 64);
        if bins == 0 {
            let words = self.words_in_use & !1 << word;
            if words == 0 {
                return NONE;
            }
            word = words.trailing_zeros() as usize;
            bins = self.bins_in_use[word];
        }
        self.roots[(word * 64 + bins.trailing_zeros() as usize) % BINS]
    }
}

fn insert_below(nodes: &mut [Node], mut at: u32, id: u32, mut key: u64) {
    let size = nodes[id as usize].size;
    loop {
        let node = &mut nodes[at as usize];
        if node.size == size {
            let newest = std::mem::replace(&mut node.links.ring_next, id);
            nodes[newest as usize].links.ring_prev = id;
            let links = &mut nodes[id as usize].links;
            links.parent = IN_RING;
            links.ring_prev = at;
            links.ring_next = newest;
            return;
        }
        let child = &mut node.links.children[(key >> 63) as usize];
        if *child == NONE {
            *child = id;
            nodes[id as usize].links.parent = at;
            return;
        }
        at = *child;
        key <<= 1;
    }
}

/// Removes a hole that is not alone in its bin.
fn remove_from_company(nodes: &mut [Node], root: &mut u32, id: u32) {
    let Links {
        parent,
        ring_next,
        ring_prev,
        ..
    } = nodes[id as usize].links;
    let heir = if ring_next == id {
        detach_leaf_below(nodes, id)
    } else {
        nodes[ring_next as usize].links.ring_prev = ring_prev;
        nodes[ring_prev as usize].links.ring_next = ring_next;
        ring_prev
    };
    if parent == IN_RING {
        return;
    }
    if parent == NONE {
        *root = heir;
    } else {
        let children = &mut nodes[parent as usize].links.children;
        children[usize::from(children[1] == id)] = heir;
    }
    if heir != NONE {
        let children = nodes[id as usize].links.children;
        let links = &mut nodes[heir as usize].links;
        links.parent = parent;
        links.children = children;
        for child in children {
            if child != NONE {
                nodes[child as usize].links.parent = heir;
            }
        }
    }
}

/// Any leaf shares the prefix of each node above it, so it can take that node's place.
fn detach_leaf_below(nodes: &mut [Node], id: u32) -> u32 {
    let mut at = id;
    let mut way_in = None;
    loop {
        let children = nodes[at as usize].links.children;
        let side = usize::from(children[1] != NONE);
        if children[side] == NONE {
            break;
        }
        way_in = Some((at, side));
        at = children[side];
    }
    let Some((parent, side)) = way_in else {
        return NONE;
    };
    nodes[parent as usize].links.children[side] = NONE;
    at
}
