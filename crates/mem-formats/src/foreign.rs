//! Files that users bring and that hold no answer, each named with the way forward.

use crate::Error;

/// A zip file names its first entry near its start, and all of them at its end.
const ZIP_NAME_BYTES: usize = 1 << 16;
const EXPORTED_PROGRAM_ENTRIES: [&[u8]; 6] = [
    b"archive_format",
    b"/models/model.json",
    b"serialized_exported_program",
    b"/data/weights/",
    b"/data/constants/",
    b"/data/sample_inputs/",
];
const HUGGING_FACE_KEYS: [&str; 4] = [
    "model_type",
    "architectures",
    "transformers_version",
    "_diffusers_version",
];

pub(crate) fn checkpoint(kind: &'static str) -> Error {
    Error::NoGraph {
        kind,
        holds: "weights",
    }
}

fn other_kind(kind: &'static str, instead: &'static str) -> Error {
    Error::OtherKind { kind, instead }
}

/// Refuses a binary file that is known, and of no use here. `start` is its first 64 KiB or more.
///
/// # Errors
/// With what the file is, and what to give in its place.
pub fn refuse_foreign_file(start: &[u8]) -> Result<(), Error> {
    let start = &start[..start.len().min(ZIP_NAME_BYTES)];
    let is_safetensors = start
        .get(4..10)
        .is_some_and(|bytes| bytes == b"\0\0\0\0{\"");
    if start.starts_with(b"PK\x03\x04") {
        refuse_foreign_archive(start)
    } else if is_safetensors {
        Err(checkpoint("a safetensors checkpoint"))
    } else if start.starts_with(b"GGUF") {
        Err(checkpoint("a GGUF checkpoint"))
    } else if start.starts_with(b"\x89HDF") {
        Err(checkpoint("an HDF5 file, such as a Keras checkpoint"))
    } else if start.starts_with(b"\x93NUMPY") {
        Err(other_kind(
            "a NumPy array",
            "use `npumem dump show` or `npumem dump scan`",
        ))
    } else {
        Ok(())
    }
}

fn refuse_foreign_archive(start: &[u8]) -> Result<(), Error> {
    let holds = |name: &[u8]| start.windows(name.len()).any(|window| window == name);
    if EXPORTED_PROGRAM_ENTRIES.into_iter().any(holds) {
        Err(other_kind(
            "a program from torch.export (.pt2), which npumem does not read",
            "convert it with `torch.onnx.export(torch.export.load(FILE), f=\"model.onnx\")`, and give the ONNX model",
        ))
    } else if holds(b"data.pkl") || holds(b"/data/0") {
        Err(checkpoint("a PyTorch checkpoint or TorchScript archive"))
    } else if holds(b".npy") {
        Err(other_kind(
            "a NumPy archive (.npz)",
            "unpack it, and use `npumem dump` on the arrays",
        ))
    } else {
        Ok(())
    }
}

/// Refuses a text that is known, and of no use here. Call it when the text has failed to parse.
///
/// # Errors
/// As [`refuse_foreign_file`].
pub fn refuse_foreign_text(text: &str) -> Result<(), Error> {
    let start = text.trim_start();
    let has_key =
        |key: &str| start.starts_with('{') && crate::detect::has_key(text, &format!("\"{key}\""));
    if has_key("kernels") || has_key("traceEvents") {
        Ok(())
    } else if HUGGING_FACE_KEYS.into_iter().any(has_key) {
        Err(Error::NoGraph {
            kind: "a Hugging Face configuration",
            holds: "a model's settings",
        })
    } else if has_key("weight_map") {
        Err(checkpoint("the index of a checkpoint"))
    } else if has_key("segments") && has_key("blocks") {
        Err(other_kind(
            "a memory snapshot that was converted to JSON",
            "give the pickle that `_dump_snapshot` wrote",
        ))
    } else if has_key("dump_data_dir") {
        Err(other_kind(
            "msprobe's dump.json, which holds tensors' statistics",
            "use `npumem dump scan`",
        ))
    } else if has_key("common_dump_settings") {
        Err(other_kind(
            "a dump configuration",
            "give it to `npumem run` as its dump configuration",
        ))
    } else if crate::AscendProfile::is_sample_table(text) {
        Err(other_kind(
            "the table of totals that Ascend's profiler sampled, with no allocations",
            "give operator_memory.csv, or its folder",
        ))
    } else if text.contains("PyTorch CUDA memory summary") {
        Err(other_kind(
            "PyTorch's summary of memory, which does not say who held the memory",
            "call `_record_memory_history()` before the work and `_dump_snapshot(FILE)` on the failure, and give that file",
        ))
    } else {
        Ok(())
    }
}
