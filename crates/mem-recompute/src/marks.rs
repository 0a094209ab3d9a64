//! A set of small numbers that is filled and emptied all the time.

#[derive(Debug)]
pub(crate) struct Marks {
    is_marked: Vec<bool>,
    /// The first `len` are the members. There is always room for one more, so that adding needs no branch.
    members: Vec<u32>,
    len: usize,
}

impl Marks {
    /// For the numbers below `end`.
    pub(crate) fn new(end: usize) -> Self {
        Self {
            is_marked: vec![false; end],
            members: vec![0; end + 1],
            len: 0,
        }
    }

    pub(crate) fn push(&mut self, number: usize) {
        self.members[self.len] = number as u32;
        self.len += usize::from(!std::mem::replace(&mut self.is_marked[number], true));
    }

    pub(crate) fn pop(&mut self) -> Option<usize> {
        self.len = self.len.checked_sub(1)?;
        let number = self.members[self.len] as usize;
        self.is_marked[number] = false;
        Some(number)
    }
}
