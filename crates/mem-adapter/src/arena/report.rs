//! An arena's statistics and blocks, as data and as text with MindSpore's labels.

use std::fmt;

use device_abstraction::DeviceAddress;

/// An arena's numbers, in bytes. All are 0 once it is released.
///
/// It displays with MindSpore's labels, in whole MiB, so that scripts written for those logs still work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaStats {
    /// The memory of the whole device.
    pub device_bytes: u64,
    /// The arena's usable size.
    pub size: u64,
    /// Its lowest address.
    pub base: DeviceAddress,
    /// What the static end occupies, pools included.
    pub static_bytes: u64,
    /// What pools have given back between the blocks of the static end. Static blocks and pools can have it;
    /// dynamic blocks cannot.
    pub hole_bytes: u64,
    /// What the dynamic end has occupied since the last reset.
    pub dynamic_bytes: u64,
    /// The dynamic end's high-water mark, which static blocks may not pass.
    pub dynamic_mark: u64,
    /// The most that the dynamic end has ever occupied.
    pub dynamic_peak: u64,
    /// The room between the static end and the mark.
    pub free_bytes: u64,
    /// The smallest size in which every request so far fits. In a dry run it can exceed `size`.
    pub needed_bytes: u64,
    /// The peak of live bytes, without fragments, or the largest value fed in.
    /// A pool's blocks count at the moments of that pool's own peaks.
    pub used_peak: u64,
    /// The peak with fragments, or the largest value fed in.
    pub actual_peak: u64,
}

impl fmt::Display for ArenaStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Device HBM memory size: {}M", self.device_bytes >> 20)?;
        writeln!(f, "MindSpore Used memory size: {}M", self.size >> 20)?;
        writeln!(f, "MindSpore memory base address: {}", self.base)?;
        writeln!(f, "Total Static Memory size: {}M", self.static_bytes >> 20)?;
        writeln!(f, "Total Dynamic memory size: {}M", self.dynamic_peak >> 20)?;
        writeln!(
            f,
            "Used peak memory usage (without fragments): {}M",
            self.used_peak >> 20
        )?;
        writeln!(
            f,
            "Actual peak memory usage (with fragments): {}M",
            self.actual_peak >> 20
        )?;
        write!(
            f,
            "Dynamic memory size of this graph: {}M",
            self.dynamic_bytes >> 20
        )?;
        if self.needed_bytes > self.size {
            write!(
                f,
                "\nNeeded beyond the arena: {}M",
                (self.needed_bytes - self.size).div_ceil(1 << 20)
            )?;
        }
        Ok(())
    }
}

/// One block of an arena.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaBlockInfo {
    /// Its first byte.
    pub address: DeviceAddress,
    /// The bytes that it occupies.
    pub size: u64,
    /// Its tag. What pools have grown into is tagged `pool`.
    pub tag: String,
}

/// An arena's live blocks, from each end inwards. It displays them as tab-separated address, size and tag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaDetails {
    /// The blocks of the static end.
    pub static_blocks: Vec<ArenaBlockInfo>,
    /// The blocks of the dynamic end since the last reset.
    pub dynamic_blocks: Vec<ArenaBlockInfo>,
}

impl fmt::Display for ArenaDetails {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (end, blocks) in [
            ("Static", &self.static_blocks),
            ("Dynamic", &self.dynamic_blocks),
        ] {
            writeln!(f, "{end} Memory Blocks:\nAddress\tSize\ttag")?;
            for ArenaBlockInfo { address, size, tag } in blocks {
                writeln!(
                    f,
                    "{address}\t{size}\t{}",
                    tag.replace(char::is_control, " ")
                )?;
            }
        }
        Ok(())
    }
}
