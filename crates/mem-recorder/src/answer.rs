//! Who used an address, as plain data that displays as what `npumem who` prints, and serialises to its JSON.

use std::fmt;

use device_abstraction::DeviceAddress;
use serde::{Serialize, Serializer};
use user_files::count;

use crate::{Error, Operand, Record, Result, Touch};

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
    #[serde(rename = "touches")]
    pub touching_count: usize,
    /// The newest of those.
    pub touching: Vec<BufferUse>,
    /// How many uses there are of the buffers that end nearest before the address.
    #[serde(skip)]
    pub ending_before_count: usize,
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

fn as_text<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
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
    ///
    /// # Errors
    /// If the record is empty, as "nothing holds it" would then mislead.
    pub fn who_answer(&self, address: DeviceAddress, limit: usize) -> Result<WhoAnswer> {
        if self.launches.is_empty() {
            return Err(Error::NoLaunches);
        }
        let who = self.who(address);
        let newest =
            |touches: &[Touch<'_>]| touches.iter().take(limit).map(BufferUse::of).collect();
        let nearest_end = who.ending_before.first().map(|touch| touch.region.end());
        Ok(WhoAnswer {
            address,
            launches: self.launches.len(),
            dropped: self.dropped,
            touching_count: who.touching.len(),
            touching: newest(&who.touching),
            ending_before_count: who.ending_before.len(),
            ending_before: newest(&who.ending_before),
            gap_bytes: nearest_end.map(|end| address.get() - end.get()),
        })
    }
}

impl fmt::Display for WhoAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.address;
        write!(f, "Launches recorded: {}", count(self.launches))?;
        if self.dropped > 0 {
            write!(f, ", after {} that were dropped", count(self.dropped))?;
        }
        match self.touching_count {
            0 => writeln!(f, "\n\nNo recorded buffer holds {address}.")?,
            _ => writeln!(f, "\n\nBuffers that hold {address}, newest first:")?,
        }
        list(f, &self.touching, self.touching_count)?;
        match self.gap_bytes {
            None => write!(f, "\nNo recorded buffer ends before it.")?,
            Some(0) => writeln!(f, "\nIt is the first byte after:")?,
            Some(gap) => writeln!(f, "\nThe nearest end is {} bytes before it:", count(gap))?,
        }
        list(f, &self.ending_before, self.ending_before_count)
    }
}

fn list(f: &mut fmt::Formatter<'_>, shown: &[BufferUse], total: usize) -> fmt::Result {
    for used in shown {
        writeln!(f, "  {used}")?;
    }
    if total > shown.len() {
        let older = count(total - shown.len());
        writeln!(f, "  and {older} older; raise the limit to see them")?;
    }
    Ok(())
}

impl fmt::Display for BufferUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut when = match self.launches_ago {
            0 => "the last launch".into(),
            1 => "1 launch before the last".into(),
            ago => format!("{} launches before the last", count(ago)),
        };
        if let Some((step, stream)) = self.step.zip(self.stream) {
            when += &format!(", step {step}, stream {stream}");
        }
        write!(
            f,
            "{}: {} {}, {} bytes at {} ({when})",
            self.kernel,
            self.operand,
            self.index,
            count(self.size),
            self.address
        )
    }
}
