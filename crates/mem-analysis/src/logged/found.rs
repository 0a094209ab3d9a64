//! A cause in words, and the advice that several causes share.

use mem_formats::Message;
use mem_trace::DeviceKind;

use crate::recorded::Cause;

pub(super) struct Found {
    pub(super) cause: Cause,
    pub(super) text: String,
    pub(super) advice: String,
}

pub(super) fn found(cause: Cause, text: impl Into<String>, advice: impl Into<String>) -> Found {
    Found {
        cause,
        text: text.into(),
        advice: advice.into(),
    }
}

/// The command that lists a card's processes.
pub(super) fn process_lister(kind: DeviceKind) -> &'static str {
    match kind {
        DeviceKind::Npu => "npu-smi info",
        DeviceKind::Cuda => "nvidia-smi",
        _ => "npu-smi info or nvidia-smi",
    }
}

/// How to record what a message leaves out.
pub(super) fn how_to_record(message: &Message) -> &'static str {
    match (message.program, message.device_kind) {
        ("MindSpore", _) => {
            "run it with GLOG_v=1, which logs the pool's figures, or profile it with profile_memory=True, and give that log or profile"
        }
        (_, DeviceKind::Npu) => {
            "run it with OOM_SNAPSHOT_ENABLE=1, and give the snapshot that torch_npu then writes"
        }
        _ => {
            "call `torch.cuda.memory._record_memory_history()` before the work and `_dump_snapshot(FILE)` on the failure, and give that file"
        }
    }
}
