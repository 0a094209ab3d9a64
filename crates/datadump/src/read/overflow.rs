//! The record that the device writes when a kernel overflows.

use std::fmt;

#[cfg(feature = "mock")]
use device_abstraction::{DumpControl, OverflowMode, TaskId};

pub(crate) const OVERFLOW_NAME: &str = "Node_OpDebug";
pub(crate) const OVERFLOW_TYPE: &str = "Opdebug";

const NEW_MAGIC: [u8; 4] = [0x5A; 4];

/// The blocks of the old layout: the unit, where its ids are, and where its status is.
const OLD_BLOCKS: [(OverflowUnit, usize, usize); 3] = [
    (OverflowUnit::DhaAtomicAdd, 0, 512),
    (OverflowUnit::L2AtomicAdd, 128, 768),
    (OverflowUnit::AiCore, 256, 1040),
];

const AI_CORE_FLOAT_OVERFLOW: u64 = 0x20;
const AI_CORE_BITS: [(u64, &str); 6] = [
    (0x8, "the smallest signed integer was negated"),
    (0x10, "integer overflow in an add, subtract or multiply"),
    (AI_CORE_FLOAT_OVERFLOW, "floating-point overflow"),
    (
        0x80,
        "a negative float was converted to an unsigned integer",
    ),
    (0x100, "overflow in a conversion to float16"),
    (0x400, "overflow in the cube accumulator"),
];
const ATOMIC_CAUSES: [&str; 5] = [
    "overflow",
    "underflow",
    "the source is NaN",
    "the destination is NaN",
    "both operands are NaN",
];

/// The part of the chip that overflowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum OverflowUnit {
    /// An AI Core, or its cube part.
    #[display("AI Core")]
    AiCore,
    /// A vector core.
    #[display("vector core")]
    VectorCore,
    /// An AI CPU.
    #[display("AI CPU")]
    AiCpu,
    /// The copy engine.
    #[display("SDMA")]
    Sdma,
    /// An atomic add in the L2 cache.
    #[display("L2 atomic add")]
    L2AtomicAdd,
    /// An atomic add in the memory controller.
    #[display("DHA atomic add")]
    DhaAtomicAdd,
}

/// One unit's report of an overflow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OverflowRecord {
    /// The unit.
    pub unit: OverflowUnit,
    /// The model of the kernel at fault.
    pub model: u64,
    /// Its stream id.
    pub stream: u64,
    /// Its task id.
    pub task: u64,
    /// The unit's status: one word, or four.
    pub status: Vec<u64>,
    /// The status in words. Empty in the newer layout, whose codes are not published.
    pub causes: Vec<&'static str>,
    /// The other fields, by name.
    pub details: Vec<(&'static str, u64)>,
}

fn word(bytes: &[u8], offset: usize) -> Result<u64, String> {
    let word = bytes.get(offset..).and_then(|rest| rest.first_chunk());
    word.map(|&word| u64::from_le_bytes(word))
        .ok_or_else(|| format!("its overflow record is cut off at {} bytes", bytes.len()))
}

impl OverflowRecord {
    /// The units that report an overflow, in either layout.
    pub(super) fn decode(bytes: &[u8]) -> Result<Vec<Self>, String> {
        if bytes.starts_with(&NEW_MAGIC) {
            return Ok(Self::decode_new(bytes)?.into_iter().collect());
        }
        let mut records = Vec::new();
        for (unit, ids, status) in OLD_BLOCKS {
            let (mut record, _) =
                Self::fields(unit, bytes, ids, &["task_type", "pc_start", "para_base"])?;
            let code = word(bytes, status)?;
            let atomic = |cause: Option<u64>| {
                cause
                    .and_then(|cause| ATOMIC_CAUSES.get(cause as usize))
                    .copied()
                    .into_iter()
                    .collect()
            };
            record.causes = match unit {
                OverflowUnit::DhaAtomicAdd => atomic((code >> 8 & 0xFF).checked_sub(9)),
                OverflowUnit::L2AtomicAdd => atomic((code >> 16 & 7).checked_sub(1)),
                _ => {
                    record.details.extend([
                        ("kernel_code", word(bytes, 1024)?),
                        ("block_idx", word(bytes, 1032)?),
                    ]);
                    AI_CORE_BITS
                        .iter()
                        .filter(|(bit, _)| code & bit != 0)
                        .map(|&(_, cause)| cause)
                        .collect()
                }
            };
            record.status.push(code);
            records.extend((code != 0).then_some(record));
        }
        Ok(records)
    }

    fn decode_new(bytes: &[u8]) -> Result<Option<Self>, String> {
        let version = word(bytes, 0)? >> 32;
        let valid = word(bytes, 8)? as u32;
        let unit = word(bytes, 8)? >> 32;
        let core = [
            "task_type",
            "context_id",
            "thread_id",
            "pc_start",
            "para_base",
            "core_id",
            "block_id",
        ];
        let (unit, names): (_, &[_]) = match unit {
            _ if valid != 1 => return Ok(None),
            0 => (OverflowUnit::AiCore, &core),
            1 => (OverflowUnit::VectorCore, &core),
            2 => (
                OverflowUnit::AiCpu,
                &["task_type", "context_id", "cpu_id", "thread_id"],
            ),
            3 => (
                OverflowUnit::Sdma,
                &[
                    "task_type",
                    "context_id",
                    "thread_id",
                    "src_addr",
                    "dst_addr",
                    "channel_id",
                ],
            ),
            other => {
                return Err(format!(
                    "its overflow record is for unit {other}, which is not known"
                ));
            }
        };
        let (mut record, end) = Self::fields(unit, bytes, 24, names)?;
        let words = if version == 1 && names == core { 4 } else { 1 };
        record.status = (0..words)
            .map(|index| word(bytes, end + 8 * index))
            .collect::<Result<_, _>>()?;
        Ok(Some(record))
    }

    /// Reads the three ids and then `names`, and says where they end.
    fn fields(
        unit: OverflowUnit,
        bytes: &[u8],
        start: usize,
        names: &[&'static str],
    ) -> Result<(Self, usize), String> {
        let at = |index: usize| word(bytes, start + 8 * index);
        let details = (3..)
            .zip(names)
            .map(|(index, &name)| Ok((name, at(index)?)))
            .collect::<Result<_, String>>()?;
        let (status, causes) = Default::default();
        let record = Self {
            unit,
            model: at(0)?,
            stream: at(1)?,
            task: at(2)?,
            status,
            causes,
            details,
        };
        Ok((record, start + 8 * (3 + names.len())))
    }
}

impl fmt::Display for OverflowRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status: Vec<_> = self
            .status
            .iter()
            .map(|word| format!("{word:#x}"))
            .collect();
        let causes = if self.causes.is_empty() {
            "an overflow".into()
        } else {
            self.causes.join("; ")
        };
        let Self {
            unit,
            model,
            stream,
            task,
            ..
        } = self;
        write!(
            f,
            "{unit}, task {task} of stream {stream}, model {model}: {causes} (status {})",
            status.join(" ")
        )
    }
}

/// A record in the old layout, for the simulated device.
#[cfg(feature = "mock")]
pub(crate) fn old_overflow_record(kind: OverflowMode, model: u32, task: TaskId) -> Vec<u8> {
    let mut record = vec![0; DumpControl::OVERFLOW_BUFFER_BYTES as usize];
    let mut put = |offset: usize, value: u64| {
        record[offset..offset + 8].copy_from_slice(&value.to_le_bytes())
    };
    let [dha, _, core] = OLD_BLOCKS;
    for (mode, (_, ids, status), code) in [
        (OverflowMode::AtomicAdd, dha, 0x900),
        (OverflowMode::AiCore, core, AI_CORE_FLOAT_OVERFLOW),
    ] {
        if kind.overlaps(mode) {
            (0..)
                .zip([model, task.stream, task.task])
                .for_each(|(index, id)| put(ids + 8 * index, id.into()));
            put(status, code);
        }
    }
    record
}
