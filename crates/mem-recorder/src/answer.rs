//! Who used an address, as plain data that serialises to what `npumem who --json` prints.

use device_abstraction::DeviceAddress;
use serde::{Serialize, Serializer};

use crate::{Operand, Record, Touch};

/// The answer of [`Record::who_answer`]. Both lists are newest first, and cut to its limit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct WhoAnswer {
    /// The address that was asked about.
    #[serde(serialize_with = "as_text")]
    pub address: DeviceAddress,
    /// How many launches the record holds.
    pub launches: usize,
    /// How many earlier ones it had no room for.
    pub dropped: u64,
    /// How many uses there are of buffers that hold the address.
    pub touches: usize,
    /// The newest of those.
    pub touching: Vec<BufferUse>,
    /// How many uses there are of the buffers that end nearest before the address.
    #[serde(skip)]
    pub uses_before: usize,
    /// The newest of those.
    pub ending_before: Vec<BufferUse>,
    /// The bytes from that end to the address.
    pub gap_bytes: Option<u64>,
}

/// One use of a buffer by one launch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct BufferUse {
    /// The kernel's name.
    pub kernel: String,
    /// Its step, if the record has steps.
    pub step: Option<u64>,
    /// Its stream, if the record has streams.
    pub stream: Option<u32>,
    /// How many launches came after it.
    pub launches_ago: usize,
    /// What the buffer is to the kernel.
    #[serde(serialize_with = "as_text")]
    pub operand: Operand,
    /// Which of its inputs, workspaces or outputs.
    pub index: usize,
    /// The buffer's first byte.
    #[serde(serialize_with = "as_text")]
    pub address: DeviceAddress,
    /// Its length.
    pub size: u64,
}

fn as_text<S: Serializer>(
    value: &impl std::fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

impl BufferUse {
    fn of(touch: &Touch<'_>) -> Self {
        Self {
            kernel: touch.launch.name.clone(),
            step: touch.launch.step,
            stream: touch.launch.stream,
            launches_ago: touch.launches_ago,
            operand: touch.operand,
            index: touch.index,
            address: touch.region.address,
            size: touch.region.size,
        }
    }
}

impl Record {
    /// As [`who`](Self::who), with at most `limit` uses of each kind, as a value that owns its data.
    pub fn who_answer(&self, address: DeviceAddress, limit: usize) -> WhoAnswer {
        let who = self.who(address);
        let newest =
            |touches: &[Touch<'_>]| touches.iter().take(limit).map(BufferUse::of).collect();
        let nearest_end = who.ending_before.first().map(|touch| touch.region.end());
        WhoAnswer {
            address,
            launches: self.launches.len(),
            dropped: self.dropped,
            touches: who.touching.len(),
            touching: newest(&who.touching),
            uses_before: who.ending_before.len(),
            ending_before: newest(&who.ending_before),
            gap_bytes: nearest_end.map(|end| address.get() - end.get()),
        }
    }
}
