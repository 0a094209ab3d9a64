//! Many short lists in one block of memory, neighbours side by side.

use std::ops::{Index, IndexMut};

#[derive(Clone, Copy, Debug)]
struct Extent {
    start: u32,
    len: u32,
    room: u32,
}

#[derive(Debug)]
pub(crate) struct Lists<T> {
    extents: Vec<Extent>,
    items: Vec<T>,
}

impl<T: Copy + Default> Lists<T> {
    /// Empty lists with room for so many items each. One that outgrows its room moves to the end.
    pub(crate) fn new(rooms: impl Iterator<Item = usize>) -> Self {
        let mut end = 0;
        let extent = |room: usize| {
            let start = end;
            end += room as u32;
            Extent {
                start,
                len: 0,
                room: room as u32,
            }
        };
        Self {
            extents: rooms.map(extent).collect(),
            items: vec![T::default(); end as usize],
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.extents.len()
    }

    /// Adds the item before those at the list's end that `follow` it.
    #[inline]
    pub(crate) fn insert(&mut self, list: usize, item: T, follow: impl Fn(&T) -> bool) {
        if self.extents[list].len == self.extents[list].room {
            self.grow(list);
        }
        self.extents[list].len += 1;
        let items = &mut self[list];
        let mut at = items.len() - 1;
        while at > 0 && follow(&items[at - 1]) {
            items[at] = items[at - 1];
            at -= 1;
        }
        items[at] = item;
    }

    /// Returns whether it removed any.
    #[inline]
    pub(crate) fn remove(&mut self, list: usize, is_it: impl Fn(&T) -> bool) -> bool {
        let items = &mut self[list];
        let mut kept = 0;
        for at in 0..items.len() {
            let item = items[at];
            items[kept] = item;
            kept += usize::from(!is_it(&item));
        }
        std::mem::replace(&mut self.extents[list].len, kept as u32) != kept as u32
    }

    pub(crate) fn clear(&mut self, list: usize) {
        self.extents[list].len = 0;
    }

    #[cold]
    fn grow(&mut self, list: usize) {
        let Extent { start, len, .. } = self.extents[list];
        let moved = Extent {
            start: self.items.len() as u32,
            len,
            room: 2 * len + 1,
        };
        (self.items).extend_from_within(start as usize..(start + len) as usize);
        (self.items).resize((moved.start + moved.room) as usize, T::default());
        self.extents[list] = moved;
    }
}

impl<T> Index<usize> for Lists<T> {
    type Output = [T];
    fn index(&self, list: usize) -> &[T] {
        let Extent { start, len, .. } = self.extents[list];
        &self.items[start as usize..start as usize + len as usize]
    }
}

impl<T> IndexMut<usize> for Lists<T> {
    fn index_mut(&mut self, list: usize) -> &mut [T] {
        let Extent { start, len, .. } = self.extents[list];
        &mut self.items[start as usize..start as usize + len as usize]
    }
}
