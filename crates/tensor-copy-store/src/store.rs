//! The store.

use std::slice;
use std::sync::{Arc, PoisonError};

use crossbeam::sync::{ShardedLock, ShardedLockReadGuard};
use device_abstraction::Stream;

use crate::conversion::Converter;
use crate::groups::{Groups, Runs, bypass};
use crate::transfer::{End, Staging, room_for};
use crate::{Conversion, ConversionResult, Error, Group, Replica, Result, Run};

/// Which replicas are copies of one another. Clones share it, on any thread.
///
/// It keeps its members alive until they are removed or cleared. Readers do not wait for each other, and
/// nobody waits for a refresh, except another refresh of the same replica.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("CopyStore({} replicas)", self.len())]
pub struct CopyStore(Arc<Inner>);

#[derive(Default)]
struct Inner {
    /// Sharded, since readers of a plain lock contend for its one word.
    groups: ShardedLock<Groups>,
    staging: Staging,
    converter: Option<Box<Converter>>,
}

impl CopyStore {
    /// An empty store, for replicas of one layout each.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store that calls `convert` to refresh a replica from one of another layout.
    pub fn with_converter(
        convert: impl Fn(Conversion<'_>) -> ConversionResult + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Inner {
            converter: Some(Box::new(convert)),
            ..Inner::default()
        }))
    }

    /// Makes `copy` a copy of `original`, which joins their groups. **`original` holds the value**: `copy` and
    /// its earlier copies are stale, and the next [`refresh`](Self::refresh) overwrites them.
    ///
    /// Between two members of one group it only adds a link.
    ///
    /// # Errors
    /// If the joint group would hold two sizes of one layout, or two layouts and there is no converter.
    pub fn insert(&self, copy: &Replica, original: &Replica) -> Result<()> {
        self.link(copy, original, None)
    }

    /// As [`insert`](Self::insert), until [`clear_run`](Self::clear_run).
    pub fn insert_for(&self, run: Run, copy: &Replica, original: &Replica) -> Result<()> {
        self.link(copy, original, Some(run))
    }

    fn groups(&self) -> ShardedLockReadGuard<'_, Groups> {
        self.0.groups.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the groups. The replicas that leave them are let go after the unlock, since that may wait for a
    /// stream or run the destructor of adopted memory.
    fn edit<T>(&self, change: impl FnOnce(&mut Groups) -> T) -> T {
        let mut groups = self
            .0
            .groups
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut groups);
        let dissolved = groups.take_dissolved();
        drop(groups);
        drop(dissolved);
        result
    }

    fn link(&self, copy: &Replica, original: &Replica, run: Option<Run>) -> Result<()> {
        self.edit(|groups| {
            for joining in self.admit(groups, copy, original, None)? {
                joining.set_stale(true);
            }
            groups.link(
                [copy, original],
                run.map_or_else(Runs::new, |run| [run].into()),
            );
            Ok(())
        })
    }

    /// Checks that the group of `copy` can join that of `original`, and returns the replicas that are new to it.
    fn admit<'a>(
        &self,
        groups: &'a Groups,
        copy: &'a Replica,
        original: &'a Replica,
        leaving: Option<&Replica>,
    ) -> Result<&'a [Replica]> {
        let members = |replica| {
            groups
                .of(replica)
                .map_or(slice::from_ref(replica), |group| &group[..])
        };
        let copies = members(copy);
        let originals = members(original);
        if originals.contains(copy) {
            return Ok(&[]);
        }
        for (first, second) in copies
            .iter()
            .flat_map(|first| originals.iter().map(move |second| (first, second)))
        {
            let same_layout = first.layout() == second.layout();
            let agree = if same_layout {
                first.len() == second.len()
            } else {
                self.0.converter.is_some()
            };
            if !agree && Some(second) != leaving {
                let first = first.clone();
                let second = second.clone();
                return Err(match same_layout {
                    true => Error::SizeMismatch { first, second },
                    false => Error::NoConverter { first, second },
                });
            }
        }
        copy.settle_layout();
        original.settle_layout();
        Ok(copies)
    }

    /// The replica's group, itself included; `None` if it has no copies. After a thread's first call, this never allocates.
    pub fn fetch(&self, replica: &Replica) -> Option<Group> {
        self.groups().of(replica).cloned()
    }

    /// Takes a replica out of its group, and says whether it was in one. The rest stay copies of each other.
    pub fn remove(&self, replica: &Replica) -> bool {
        self.edit(|groups| {
            let mut links = groups.take(replica);
            let was_linked = !links.is_empty();
            bypass(&mut links, replica);
            groups.install(links);
            was_linked
        })
    }

    /// Puts `new` in the place of `old`, whose value it has taken over.
    ///
    /// # Errors
    /// As for [`insert`](Self::insert).
    pub fn replace(&self, old: &Replica, new: &Replica) -> Result<()> {
        self.edit(|groups| {
            let joining = self.admit(groups, new, old, Some(old))?;
            if old.is_stale() {
                joining.iter().for_each(|copy| copy.set_stale(true));
            }
            let mut links = groups.take(old);
            links.extend(groups.take(new));
            for end in links
                .iter_mut()
                .flat_map(|link| &mut link.ends)
                .filter(|end| *end == old)
            {
                *end = new.clone();
            }
            groups.install(links);
            Ok(())
        })
    }

    /// Cuts the links that were made for `run`, and no others.
    pub fn clear_run(&self, run: Run) {
        self.edit(|groups| {
            let links = groups.take_run(run);
            groups.install(links);
        })
    }

    /// Cuts every link.
    pub fn clear(&self) {
        drop(self.edit(std::mem::take));
    }

    /// How many replicas have copies.
    pub fn len(&self) -> usize {
        self.groups().len()
    }

    /// Whether no replica has copies.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Declares that a write to the replica has been made or queued. It is now current, and its copies stale.
    pub fn mark_modified(&self, replica: &Replica) {
        self.groups().mark_modified(replica);
    }

    /// Copies to the stale members of the replica's group from a current one, and returns how many there were.
    ///
    /// Each copy follows the work queued on the streams of both ends, and precedes their later work. On one
    /// device, and between it and its [pinned](Replica::pinned) memory, the host does not wait.
    /// Any other copy, and a conversion, goes through the host and waits for
    /// the source's stream.
    ///
    /// # Errors
    /// [`Error::Refresh`] lists the members that are still stale.
    pub fn refresh(&self, replica: &Replica) -> Result<usize> {
        self.refresh_group(replica, None)
    }

    /// As [`refresh`](Self::refresh), for a replica that is being used on `stream` instead of its own.
    pub fn refresh_on(&self, replica: &Replica, stream: &Stream) -> Result<usize> {
        self.refresh_group(replica, Some(stream))
    }

    fn refresh_group(&self, replica: &Replica, stream: Option<&Stream>) -> Result<usize> {
        let group = self.fetch(replica);
        let members = group.as_deref().unwrap_or_default();
        let Some(source) = [replica]
            .into_iter()
            .chain(members)
            .find(|member| !member.is_stale())
        else {
            return Err(Error::NoCurrentCopy {
                replica: replica.clone(),
            });
        };
        let stream_of = |member: &Replica| stream.filter(|_| member == replica);
        let mut copied = 0;
        let mut stale = Vec::new();
        let mut first_cause = None;
        for target in members
            .iter()
            .filter(|member| *member != source && member.is_stale())
        {
            let ends = [source.end(stream_of(source)), target.end(stream_of(target))];
            // A source that another thread has just made stale must not be passed on as current.
            let copy = || match source.is_stale() {
                true => Ok(false),
                false => self.copy(source, target, ends).map(|()| true),
            };
            match target.renew(copy) {
                Ok(renewed) => copied += usize::from(renewed),
                Err(cause) => {
                    stale.push(target.clone());
                    first_cause.get_or_insert(cause);
                }
            }
        }
        first_cause.map_or(Ok(copied), |cause| {
            Err(Error::Refresh {
                from: source.clone(),
                stale,
                cause,
            })
        })
    }

    fn copy(
        &self,
        from: &Replica,
        to: &Replica,
        [reading, writing]: [End<'_>; 2],
    ) -> ConversionResult {
        let staging = &self.0.staging;
        let Some(convert) = self
            .0
            .converter
            .as_ref()
            .filter(|_| from.layout() != to.layout())
        else {
            return Ok(staging.copy(reading, writing)?);
        };
        let mut target = room_for(to.len())?;
        target.resize(to.len() as usize, 0);
        convert(Conversion {
            from,
            to,
            source: &staging.read(reading)?,
            target: &mut target,
        })?;
        Ok(staging.write(writing, 0, &target)?)
    }
}
