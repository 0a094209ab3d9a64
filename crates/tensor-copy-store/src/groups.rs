//! Links between replicas, and the groups that they make.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hashbrown::HashMap;
use parking_lot::Mutex;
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
type Runs = SmallVec<[Run; 1]>;

#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) ends: [Replica; 2],
    /// Clearing any of them cuts the link.
    pub(crate) runs: Runs,
}

/// Most groups are small, and then take one allocation.
type Members = SmallVec<[Replica; 3]>;
type Links = SmallVec<[Link; 2]>;

#[derive(Debug)]
struct Inner {
    members: Members,
    links: Links,
    marking: Mutex<()>,
}

/// Two or more replicas that are copies of one another, oldest first, as they were when it was fetched.
#[derive(Clone, Debug)]
pub struct Group(Arc<Inner>);

impl Deref for Group {
    type Target = [Replica];
    fn deref(&self) -> &[Replica] {
        &self.0.members
    }
}

impl Group {
    pub(crate) fn make_others_stale(&self, current: &Replica) {
        let _marking = self.0.marking.lock();
        // In this order, a refresh on another thread always finds a current member.
        current.set_stale(false);
        self.iter()
            .filter(|member| *member != current)
            .for_each(|member| member.set_stale(true));
    }
}

/// Groups never change. An edit takes their links out, and makes new groups from what is left of them.
#[derive(Debug, Default)]
pub(crate) struct Groups {
    by_member: HashMap<u64, Group>,
    /// The groups that the present edit has dissolved. They keep their members alive until it is over.
    dissolved: SmallVec<[Group; 2]>,
}

impl Groups {
    pub(crate) fn of(&self, replica: &Replica) -> Option<&Group> {
        self.by_member.get(&replica.id())
    }

    pub(crate) fn len(&self) -> usize {
        self.by_member.len()
    }

    /// Adds a link, which can only join groups, and so needs no search for connected parts.
    pub(crate) fn link(&mut self, link: Link) {
        let [first, second] = link
            .ends
            .each_ref()
            .map(|end| self.of(end).map(|group| &*group.0));
        let second =
            second.filter(|second| first.is_none_or(|first| !std::ptr::eq(first, *second)));
        let groups = first.iter().chain(&second);
        let repeats = |other: &Link| {
            other.runs == link.runs && link.ends.iter().all(|end| other.ends.contains(end))
        };
        if link.ends[0] == link.ends[1]
            || first.is_some_and(|group| group.links.iter().any(repeats))
        {
            return;
        }
        let members = groups
            .clone()
            .flat_map(|group| &group.members)
            .chain(&link.ends)
            .cloned()
            .collect();
        let links = groups
            .flat_map(|group| &group.links)
            .cloned()
            .chain([link])
            .collect();
        self.add(members, links);
    }

    fn add(&mut self, mut members: Members, links: Links) {
        members.sort_by_key(Replica::id);
        members.dedup();
        let group = Group(Arc::new(Inner {
            members,
            links,
            marking: Mutex::new(()),
        }));
        for member in group.iter() {
            self.by_member.insert(member.id(), group.clone());
        }
    }

    /// Dissolves a replica's group, and returns its links.
    pub(crate) fn take(&mut self, replica: &Replica) -> Vec<Link> {
        let Some(group) = self.of(replica).cloned() else {
            return Vec::new();
        };
        for member in group.iter() {
            self.by_member.remove(&member.id());
        }
        let links = group.0.links.to_vec();
        self.dissolved.push(group);
        links
    }

    pub(crate) fn take_dissolved(&mut self) -> SmallVec<[Group; 2]> {
        std::mem::take(&mut self.dissolved)
    }

    /// Dissolves the groups that have a link of `run`, and returns their other links.
    pub(crate) fn take_run(&mut self, run: Run) -> Vec<Link> {
        let has_run = |link: &Link| link.runs.contains(&run);
        let mut others = Vec::new();
        for (id, group) in self
            .by_member
            .extract_if(|_, group| group.0.links.iter().any(has_run))
        {
            if group[0].id() == id {
                others.extend(group.0.links.iter().filter(|link| !has_run(link)).cloned());
                self.dissolved.push(group);
            }
        }
        others
    }

    /// Makes a group of each connected part of `links`, none of whose ends is in a group.
    pub(crate) fn install(&mut self, mut links: Vec<Link>) {
        links.retain(|link| link.ends[0] != link.ends[1]);
        links
            .iter_mut()
            .for_each(|link| link.ends.sort_by_key(Replica::id));
        let key = |link: &Link| (link.ends[0].id(), link.ends[1].id(), link.runs.clone());
        links.sort_by_key(key);
        links.dedup_by_key(|link| key(link));

        let mut leaders = Leaders::default();
        for link in &links {
            leaders.join(link.ends[0].id(), link.ends[1].id());
        }
        let mut parts: BTreeMap<u64, Links> = BTreeMap::new();
        for link in links {
            parts
                .entry(leaders.find(link.ends[0].id()))
                .or_default()
                .push(link);
        }
        for links in parts.into_values() {
            self.add(
                links.iter().flat_map(|link| link.ends.clone()).collect(),
                links,
            );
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

/// Union-find. An id with no entry leads its own set.
#[derive(Default)]
struct Leaders(HashMap<u64, u64>);

impl Leaders {
    fn find(&mut self, id: u64) -> u64 {
        let mut leader = id;
        while let Some(&above) = self.0.get(&leader) {
            leader = above;
        }
        if leader != id {
            self.0.insert(id, leader);
        }
        leader
    }

    fn join(&mut self, first: u64, second: u64) {
        let first = self.find(first);
        let second = self.find(second);
        if first != second {
            self.0.insert(first.max(second), first.min(second));
        }
    }
}
