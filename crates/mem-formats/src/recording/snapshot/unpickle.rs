//! Reads a pickle as plain data. Nothing in it is looked up or run.
//!
//! A snapshot refers to each frame thousands of times. `serde-pickle` copies a value at each use and refuses
//! these files, so this reader keeps references as small handles.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::Error;
use crate::error::quoted;

/// At 16 bytes each and a few references to each, this many stay within about 2 GB.
const MAX_OBJECTS: usize = 64_000_000;

/// A handle to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Value(u32);

/// The members of a container. A dictionary's keys and values alternate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Members {
    /// In the shared array, as a start and a length. Lists with the same members share one run.
    Run(u32, u32),
    /// In an array of its own, as it was added to more than once.
    Grown(u32),
}

const EMPTY: Members = Members::Run(0, 0);

#[derive(Clone, Copy, Debug)]
enum Object {
    Unsigned(u64),
    /// Its start in the file, and its length.
    Text(u32, u32),
    List(Members),
    Dict(Members),
    /// `None`, a float, a negative number or bytes.
    Other,
}

/// The opcodes of protocols 2 to 5 that build plain data.
mod op {
    pub(super) const PROTO: u8 = 0x80;
    pub(super) const FRAME: u8 = 0x95;
    pub(super) const STOP: u8 = b'.';
    pub(super) const MARK: u8 = b'(';
    pub(super) const NONE: u8 = b'N';
    pub(super) const TRUE: u8 = 0x88;
    pub(super) const FALSE: u8 = 0x89;
    pub(super) const INT1: u8 = b'K';
    pub(super) const INT2: u8 = b'M';
    pub(super) const INT4: u8 = b'J';
    pub(super) const LONG1: u8 = 0x8a;
    pub(super) const FLOAT: u8 = b'G';
    pub(super) const SHORT_TEXT: u8 = 0x8c;
    pub(super) const TEXT: u8 = b'X';
    pub(super) const SHORT_BYTES: u8 = b'C';
    pub(super) const BYTES: u8 = b'B';
    pub(super) const EMPTY_LIST: u8 = b']';
    pub(super) const EMPTY_TUPLE: u8 = b')';
    pub(super) const EMPTY_SET: u8 = 0x8f;
    pub(super) const EMPTY_DICT: u8 = b'}';
    pub(super) const TUPLE: u8 = b't';
    pub(super) const TUPLE1: u8 = 0x85;
    pub(super) const TUPLE3: u8 = 0x87;
    pub(super) const APPEND: u8 = b'a';
    pub(super) const APPENDS: u8 = b'e';
    pub(super) const ADD_ITEMS: u8 = 0x90;
    pub(super) const SET_ITEM: u8 = b's';
    pub(super) const SET_ITEMS: u8 = b'u';
    pub(super) const MEMOIZE: u8 = 0x94;
    pub(super) const PUT1: u8 = b'q';
    pub(super) const PUT4: u8 = b'r';
    pub(super) const GET1: u8 = b'h';
    pub(super) const GET4: u8 = b'j';
    pub(super) const GLOBAL: u8 = b'c';
    pub(super) const STACK_GLOBAL: u8 = 0x93;
}

#[derive(Debug, Default)]
pub(super) struct Pickle<'a> {
    bytes: &'a [u8],
    objects: Vec<Object>,
    runs: Vec<Value>,
    grown: Vec<Vec<Value>>,
}

impl<'a> Pickle<'a> {
    /// Returns the objects and the outermost one. `bytes` are fewer than 2^32.
    pub(super) fn read(bytes: &'a [u8]) -> Result<(Self, Value), Error> {
        let mut machine = Machine {
            pickle: Pickle {
                bytes,
                ..Self::default()
            },
            ..Machine::default()
        };
        loop {
            let start = machine.position;
            match machine.step() {
                Ok(None) => {}
                Ok(Some(root)) => return Ok((machine.pickle, root)),
                Err(stop) => return Err(Error::wrapping(format!("byte {start}"), stop)),
            }
        }
    }

    pub(super) fn whole(&self, value: Value) -> Option<u64> {
        match self.objects[value.0 as usize] {
            Object::Unsigned(number) => Some(number),
            _ => None,
        }
    }

    pub(super) fn text(&self, value: Value) -> Option<&'a [u8]> {
        match self.objects[value.0 as usize] {
            Object::Text(start, length) => Some(&self.bytes[start as usize..][..length as usize]),
            _ => None,
        }
    }

    pub(super) fn list(&self, value: Value) -> Option<Members> {
        match self.objects[value.0 as usize] {
            Object::List(members) => Some(members),
            _ => None,
        }
    }

    pub(super) fn members(&self, members: Members) -> &[Value] {
        match members {
            Members::Run(start, length) => &self.runs[start as usize..][..length as usize],
            Members::Grown(index) => &self.grown[index as usize],
        }
    }

    /// The members of what may be a list.
    pub(super) fn items(&self, list: Option<Value>) -> &[Value] {
        list.and_then(|list| self.list(list))
            .map_or(&[], |list| self.members(list))
    }

    /// The value under `key`, if `dict` is a dictionary that has it.
    pub(super) fn get(&self, dict: Value, key: &str) -> Option<Value> {
        let Object::Dict(members) = self.objects[dict.0 as usize] else {
            return None;
        };
        let mut pairs = self.members(members).chunks_exact(2);
        pairs
            .find(|pair| self.text(pair[0]) == Some(key.as_bytes()))
            .map(|pair| pair[1])
    }
}

#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(
        "the pickle is cut short, as when a job is killed while it writes; dump or copy it again"
    )]
    CutShort,
    #[error(
        "the pickle is damaged, or holds more than plain data; dump the snapshot again, and copy it as binary"
    )]
    Damaged,
    #[error(
        "the pickle holds Python objects ({0}), so it is a checkpoint or other saved object, and not a memory snapshot. \
         Nothing in it was run. Give the file that `torch.cuda.memory._dump_snapshot` or `torch_npu.npu.memory._dump_snapshot` writes"
    )]
    Objects(String),
    #[error(
        "the pickle holds more than the limit of {MAX_OBJECTS} objects; record with a lower `max_entries`"
    )]
    TooLarge,
}

#[derive(Default)]
struct Machine<'a> {
    pickle: Pickle<'a>,
    position: usize,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Value>,
    /// The runs that lists have, by their members.
    list_runs: HashTable<Members>,
    hasher: DefaultHashBuilder,
}

impl<'a> Machine<'a> {
    /// Returns the outermost object once the pickle has ended.
    fn step(&mut self) -> Result<Option<Value>, Stop> {
        match self.number(1)? as u8 {
            op::STOP => return self.top().map(Some),
            op::PROTO => _ = self.take(1)?,
            op::FRAME => _ = self.take(8)?,
            op::MARK => self.marks.push(self.stack.len()),
            op::NONE => self.push(Object::Other)?,
            op::TRUE => self.push(Object::Unsigned(1))?,
            op::FALSE => self.push(Object::Unsigned(0))?,
            op::INT1 => self.push_unsigned(1)?,
            op::INT2 => self.push_unsigned(2)?,
            op::INT4 => self.push_signed(4)?,
            op::LONG1 => {
                let length = self.number(1)?;
                self.push_signed(length as usize)?;
            }
            op::FLOAT => {
                self.take(8)?;
                self.push(Object::Other)?;
            }
            op::SHORT_TEXT | op::SHORT_BYTES => self.push_text(1)?,
            op::TEXT | op::BYTES => self.push_text(4)?,
            op::EMPTY_LIST | op::EMPTY_TUPLE | op::EMPTY_SET => self.push(Object::List(EMPTY))?,
            op::EMPTY_DICT => self.push(Object::Dict(EMPTY))?,
            op::TUPLE => {
                let first = self.mark()?;
                self.make_tuple(first)?;
            }
            code @ op::TUPLE1..=op::TUPLE3 => {
                let first = self.last(usize::from(code - op::TUPLE1) + 1)?;
                self.make_tuple(first)?;
            }
            op::APPEND => self.fill_from(self.last(1)?)?,
            op::SET_ITEM => self.fill_from(self.last(2)?)?,
            op::APPENDS | op::SET_ITEMS | op::ADD_ITEMS => {
                let first = self.mark()?;
                self.fill_from(first)?;
            }
            op::MEMOIZE => self.memo.push(self.top()?),
            op::PUT1 => self.remember(1)?,
            op::PUT4 => self.remember(4)?,
            op::GET1 => self.recall(1)?,
            op::GET4 => self.recall(4)?,
            op::GLOBAL => {
                let rest = &self.pickle.bytes[self.position..];
                return Err(objects(rest.split(|&byte| byte == b'\n')));
            }
            op::STACK_GLOBAL => {
                let names = self.stack[self.last(2)?..].iter();
                return Err(objects(names.filter_map(|&name| self.pickle.text(name))));
            }
            _ => return Err(Stop::Damaged),
        }
        Ok(None)
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Stop> {
        let taken = self.pickle.bytes[self.position..]
            .get(..count)
            .ok_or(Stop::CutShort)?;
        self.position += count;
        Ok(taken)
    }

    fn number(&mut self, width: usize) -> Result<u64, Stop> {
        Ok(little_endian(self.take(width)?))
    }

    fn top(&self) -> Result<Value, Stop> {
        self.stack.last().copied().ok_or(Stop::Damaged)
    }

    /// The position of the first of the last `count` values on the stack.
    fn last(&self, count: usize) -> Result<usize, Stop> {
        self.stack.len().checked_sub(count).ok_or(Stop::Damaged)
    }

    fn mark(&mut self) -> Result<usize, Stop> {
        self.marks
            .pop()
            .filter(|&first| first <= self.stack.len())
            .ok_or(Stop::Damaged)
    }

    fn push(&mut self, object: Object) -> Result<(), Stop> {
        if self.pickle.objects.len() == MAX_OBJECTS {
            return Err(Stop::TooLarge);
        }
        self.stack.push(Value(self.pickle.objects.len() as u32));
        self.pickle.objects.push(object);
        Ok(())
    }

    fn push_unsigned(&mut self, width: usize) -> Result<(), Stop> {
        let number = self.number(width)?;
        self.push(Object::Unsigned(number))
    }

    fn push_signed(&mut self, width: usize) -> Result<(), Stop> {
        let digits = self.take(width)?;
        let is_negative = digits.last().is_some_and(|&top| top >= 0x80);
        let (low, high) = digits.split_at(width.min(8));
        let fits = !is_negative && high.iter().all(|&digit| digit == 0);
        self.push(if fits {
            Object::Unsigned(little_endian(low))
        } else {
            Object::Other
        })
    }

    fn push_text(&mut self, width: usize) -> Result<(), Stop> {
        let length = self.number(width)?;
        let start = self.position;
        self.take(length as usize)?;
        self.push(Object::Text(start as u32, length as u32))
    }

    fn remember(&mut self, width: usize) -> Result<(), Stop> {
        let index = self.number(width)? as usize;
        let top = self.top()?;
        // Python counts up from 0, or from 1 in version 2.
        if index > self.memo.len() + 1 {
            return Err(Stop::Damaged);
        }
        self.memo.resize(self.memo.len().max(index + 1), top);
        self.memo[index] = top;
        Ok(())
    }

    fn recall(&mut self, width: usize) -> Result<(), Stop> {
        let index = self.number(width)? as usize;
        self.stack.push(*self.memo.get(index).ok_or(Stop::Damaged)?);
        Ok(())
    }

    fn make_tuple(&mut self, first: usize) -> Result<(), Stop> {
        let members = self.shared_run(first);
        self.stack.truncate(first);
        self.push(Object::List(members))
    }

    /// Moves the stack's values from `first` on into the container below them.
    fn fill_from(&mut self, first: usize) -> Result<(), Stop> {
        let container = self.stack[first.checked_sub(1).ok_or(Stop::Damaged)?].0 as usize;
        self.pickle.objects[container] = match self.pickle.objects[container] {
            Object::List(EMPTY) => Object::List(self.shared_run(first)),
            Object::Dict(EMPTY) => Object::Dict(self.new_run(first)),
            Object::List(members) => Object::List(self.grow(members, first)),
            Object::Dict(members) => Object::Dict(self.grow(members, first)),
            _ => return Err(Stop::Damaged),
        };
        self.stack.truncate(first);
        Ok(())
    }

    fn new_run(&mut self, first: usize) -> Members {
        let start = self.pickle.runs.len();
        self.pickle.runs.extend(&self.stack[first..]);
        Members::Run(start as u32, (self.stack.len() - first) as u32)
    }

    fn shared_run(&mut self, first: usize) -> Members {
        let values = &self.stack[first..];
        let hash = self.hasher.hash_one(values);
        if let Some(&run) = self
            .list_runs
            .find(hash, |&run| self.pickle.members(run) == values)
        {
            return run;
        }
        let run = self.new_run(first);
        self.list_runs.insert_unique(hash, run, |&run| {
            self.hasher.hash_one(self.pickle.members(run))
        });
        run
    }

    fn grow(&mut self, members: Members, first: usize) -> Members {
        let index = match members {
            Members::Grown(index) => index as usize,
            Members::Run(..) => {
                self.pickle
                    .grown
                    .push(self.pickle.members(members).to_vec());
                self.pickle.grown.len() - 1
            }
        };
        self.pickle.grown[index].extend(&self.stack[first..]);
        Members::Grown(index as u32)
    }
}

fn little_endian(digits: &[u8]) -> u64 {
    digits
        .iter()
        .rfold(0, |number, &digit| number << 8 | u64::from(digit))
}

/// `names` start with a module and a class.
fn objects<'a>(names: impl Iterator<Item = &'a [u8]>) -> Stop {
    let names: Vec<_> = names.take(2).map(String::from_utf8_lossy).collect();
    Stop::Objects(quoted(&names.join(".")))
}
