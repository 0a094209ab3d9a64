//! Links between replicas, and the groups that they make.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashMap;
use parking_lot::Mutex;
use slab::Slab;
use smallvec::SmallVec;

use crate::Replica;

/// A name under which links are made, so that they can be cleared together when a graph has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Run(u64);

impl Run {
    /// A run that is equal to no earlier one.
    #[expect(clippy::new_without_default, reason = "no two are alike")]
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Sorted.
pub(crate) type Runs = SmallVec<[Run; 1]>;

#[derive(Debug, PartialEq)]
pub(crate) struct Link<End = Replica> {
    pub(crate) ends: [End; 2],
    /// Clearing any of them cuts the link.
    pub(crate) runs: Runs,
}

/// Two or more replicas that are copies of one another, oldest first, as they were when it was fetched.
#[derive(Clone, Debug)]
pub struct Group(Arc<SmallVec<[Replica; 4]>>);

impl Deref for Group {
    type Target = [Replica];
    fn deref(&self) -> &[Replica] {
        &self.0
    }
}

impl Group {
    fn position(&self, id: u64) -> usize {
        self.partition_point(|member| member.id() < id)
    }
}

/// A group, and the links between the ids of its members.
#[derive(Debug)]
struct Linked {
    group: Group,
    links: SmallVec<[Link<u64>; 2]>,
    marking: Mutex<()>,
}

impl Linked {
    fn of_pair(members: [&Replica; 2]) -> Self {
        Self {
            group: Group(Arc::new(members.into_iter().cloned().collect())),
            links: SmallVec::new(),
            marking: Mutex::new(()),
        }
    }

    fn links(&self, is_wanted: impl Fn(&Runs) -> bool) -> impl Iterator<Item = Link> {
        let wanted = self.links.iter().filter(move |link| is_wanted(&link.runs));
        wanted.map(|link| Link {
            ends: link
                .ends
                .map(|id| self.group[self.group.position(id)].clone()),
            runs: link.runs.clone(),
        })
    }
}

/// A new link grows a group in place, unless somebody holds that. Any other edit takes the links out, and makes
/// new groups from what is left of them.
#[derive(Debug, Default)]
pub(crate) struct Groups {
    all: Slab<Linked>,
    by_member: HashMap<u64, usize>,
    /// The groups that the present edit has dissolved. They keep their members alive until it is over.
    dissolved: Vec<Group>,
}

impl Groups {
    fn key_of(&self, replica: &Replica) -> Option<usize> {
        self.by_member.get(&replica.id()).copied()
    }

    pub(crate) fn of(&self, replica: &Replica) -> Option<&Group> {
        Some(&self.all[self.key_of(replica)?].group)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_member.len()
    }

    /// Makes a replica current, and its copies stale.
    pub(crate) fn mark_modified(&self, current: &Replica) {
        let linked = self.key_of(current).map(|key| &self.all[key]);
        let _marking = linked.map(|linked| linked.marking.lock());
        // In this order, a refresh on another thread always finds a current member.
        current.set_stale(false);
        let members = linked.iter().flat_map(|linked| linked.group.iter());
        members
            .filter(|member| *member != current)
            .for_each(|member| member.set_stale(true));
    }

    /// Adds a link, which can only join groups, and so needs no search for connected parts.
    pub(crate) fn link(&mut self, mut ends: [&Replica; 2], runs: Runs) {
        if ends[0] == ends[1] {
            return;
        }
        if ends[0].id() > ends[1].id() {
            ends.swap(0, 1);
        }
        let link = Link {
            ends: ends.map(Replica::id),
            runs,
        };
        let key = match ends.map(|end| self.key_of(end)) {
            [None, None] => {
                let key = self.all.insert(Linked::of_pair(ends));
                self.by_member.extend(link.ends.map(|id| (id, key)));
                key
            }
            [Some(key), None] => self.admit(key, ends[1]),
            [None, Some(key)] => self.admit(key, ends[0]),
            [Some(first), Some(second)] if first != second => self.join(first, second),
            [Some(key), _] if self.all[key].links.contains(&link) => return,
            [Some(key), _] => key,
        };
        self.all[key].links.push(link);
    }

    /// Moves the smaller group into the larger, and returns that.
    fn join(&mut self, mut key: usize, mut other: usize) -> usize {
        if self.all[key].group.len() < self.all[other].group.len() {
            (key, other) = (other, key);
        }
        let Linked { group, links, .. } = self.all.remove(other);
        self.all[key].links.extend(links);
        group
            .iter()
            .fold(key, |key, member| self.admit(key, member))
    }

    /// Returns `key`.
    fn admit(&mut self, key: usize, replica: &Replica) -> usize {
        self.by_member.insert(replica.id(), key);
        let group = &mut self.all[key].group;
        let at = group.position(replica.id());
        Arc::make_mut(&mut group.0).insert(at, replica.clone());
        key
    }

    /// Dissolves a group, and adds the links that are wanted to `links`.
    fn dissolve(&mut self, key: usize, is_wanted: impl Fn(&Runs) -> bool, links: &mut Vec<Link>) {
        let linked = self.all.remove(key);
        for member in linked.group.iter() {
            self.by_member.remove(&member.id());
        }
        links.extend(linked.links(is_wanted));
        self.dissolved.push(linked.group);
    }

    /// Dissolves a replica's group, and returns its links.
    pub(crate) fn take(&mut self, replica: &Replica) -> Vec<Link> {
        let mut links = Vec::new();
        if let Some(key) = self.key_of(replica) {
            self.dissolve(key, |_| true, &mut links);
        }
        links
    }

    pub(crate) fn take_dissolved(&mut self) -> Vec<Group> {
        std::mem::take(&mut self.dissolved)
    }

    /// Dissolves the groups that have a link of `run`, and returns their other links.
    pub(crate) fn take_run(&mut self, run: Run) -> Vec<Link> {
        let has_run = |linked: &Linked| linked.links.iter().any(|link| link.runs.contains(&run));
        let keys = self
            .all
            .iter()
            .filter_map(|(key, linked)| has_run(linked).then_some(key));
        let mut others = Vec::new();
        for key in Vec::from_iter(keys) {
            self.dissolve(key, |runs| !runs.contains(&run), &mut others);
        }
        others
    }

    /// Makes a group of each connected part of `links`.
    pub(crate) fn install(&mut self, links: Vec<Link>) {
        for Link { ends, runs } in links {
            self.link(ends.each_ref(), runs);
        }
    }
}

/// Takes `leaving` out of `links`. Its neighbours stay linked for as long as they would have through it.
pub(crate) fn bypass(links: &mut Vec<Link>, leaving: &Replica) {
    let cut: Vec<Link> = links
        .extract_if(.., |link| link.ends.contains(leaving))
        .collect();
    let mut hubs: Vec<(Replica, Runs)> = Vec::new();
    for Link {
        ends: [first, second],
        runs,
    } in cut
    {
        let neighbour = if first == *leaving { second } else { first };
        if let Some((hub, _)) = hubs.iter().find(|(_, hub_runs)| *hub_runs == runs) {
            links.push(Link {
                ends: [hub.clone(), neighbour],
                runs,
            });
            continue;
        }
        for (hub, hub_runs) in &hubs {
            let mut runs: Runs = runs.iter().chain(hub_runs).copied().collect();
            runs.sort_unstable();
            runs.dedup();
            links.push(Link {
                ends: [hub.clone(), neighbour.clone()],
                runs,
            });
        }
        hubs.push((neighbour, runs));
    }
}
