//! Launches as plain data, and questions about them.

use std::fmt;

use device_abstraction::DeviceAddress;

use crate::Region;

/// What a region is to its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operand {
    /// It is read.
    Input,
    /// It is scratch memory.
    Workspace,
    /// It is written.
    Output,
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Input => "input",
            Self::Workspace => "workspace",
            Self::Output => "output",
        })
    }
}

/// A launch in a [`Record`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordedLaunch {
    /// The kernel's name.
    pub name: String,
    /// Its step. The text form has none.
    pub step: Option<u64>,
    /// Its stream. The text form has none.
    pub stream: Option<u32>,
    /// What it reads.
    pub inputs: Vec<Region>,
    /// Its scratch memory.
    pub workspaces: Vec<Region>,
    /// What it writes.
    pub outputs: Vec<Region>,
}

impl RecordedLaunch {
    pub(crate) fn operands(&self) -> [(Operand, &[Region]); 3] {
        [
            (Operand::Input, &self.inputs),
            (Operand::Workspace, &self.workspaces),
            (Operand::Output, &self.outputs),
        ]
    }
}

/// What a recorder held at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The launches, oldest first.
    pub launches: Vec<RecordedLaunch>,
    /// How many others there was no room for. The text form does not say.
    pub dropped: u64,
}

/// One use of a region by one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Touch<'a> {
    /// The launch.
    pub launch: &'a RecordedLaunch,
    /// How many launches came after it.
    pub launches_ago: usize,
    /// What the region is to it.
    pub operand: Operand,
    /// Which of its inputs, workspaces or outputs. The text form does not count absent ones.
    pub index: usize,
    /// The region.
    pub region: Region,
}

/// The answer of [`Record::who`]. Both lists are newest first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Who<'a> {
    /// The uses of regions that hold the address.
    pub touching: Vec<Touch<'a>>,
    /// The uses of the regions that end nearest before it, which an overrun would come from.
    pub ending_before: Vec<Touch<'a>>,
}

impl Record {
    /// Which kernels touched `address`, and whose buffer ends just before it.
    pub fn who(&self, address: DeviceAddress) -> Who<'_> {
        let below =
            |touch: &Touch<'_>| touch.region.end() <= address && !touch.region.contains(address);
        let nearest = self
            .touches()
            .filter(below)
            .map(|touch| touch.region.end())
            .max();
        Who {
            touching: self
                .touches()
                .filter(|touch| touch.region.contains(address))
                .collect(),
            ending_before: self
                .touches()
                .filter(below)
                .filter(|t| Some(t.region.end()) == nearest)
                .collect(),
        }
    }

    /// Newest first, and within a launch outputs first.
    fn touches(&self) -> impl Iterator<Item = Touch<'_>> {
        let launches = self.launches.iter().rev().enumerate();
        let all = launches.flat_map(|(launches_ago, launch)| {
            launch
                .operands()
                .into_iter()
                .rev()
                .flat_map(move |(operand, regions)| {
                    let touch = move |(index, &region)| Touch {
                        launch,
                        launches_ago,
                        operand,
                        index,
                        region,
                    };
                    regions.iter().enumerate().map(touch)
                })
        });
        all.filter(|touch| !touch.region.is_null())
    }
}
