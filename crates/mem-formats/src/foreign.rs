//! Files that users bring and that hold no answer, each named with the way forward.

use crate::Error;

const FROM_PYTORCH: &str =
    "Export the model to ONNX and plan that, or record a memory snapshot or a profile of the job";
/// A zip file names its first entry near its start, and all of them at its end.
const ZIP_NAME_BYTES: usize = 1 << 16;

pub(crate) fn checkpoint(what: &str) -> Error {
    Error::whole(format!(
        "it is {what}, which holds weights but neither a graph nor allocations. {FROM_PYTORCH}"
    ))
}

/// Refuses a binary file that is known, and of no use here. `start` is its first 64 KiB or more.
///
/// # Errors
/// With what the file is, and what to give in its place.
pub fn refuse_foreign_file(start: &[u8]) -> Result<(), Error> {
    let start = &start[..start.len().min(ZIP_NAME_BYTES)];
    let holds = |name: &[u8]| start.windows(name.len()).any(|window| window == name);
    let is_safetensors = start
        .get(4..10)
        .is_some_and(|bytes| bytes == b"\0\0\0\0{\"");
    let problem = if start.starts_with(b"PK\x03\x04") {
        let is_exported = [
            &b"archive_format"[..],
            b"/models/model.json",
            b"serialized_exported_program",
            b"/data/weights/",
            b"/data/constants/",
            b"/data/sample_inputs/",
        ];
        if is_exported.into_iter().any(holds) {
            return Err(Error::whole(
                "it is a program from torch.export (.pt2), which npumem does not read. Convert it with \
                 `torch.onnx.export(torch.export.load(FILE), f=\"model.onnx\")`, and give the ONNX model",
            ));
        } else if holds(b"data.pkl") || holds(b"/data/0") {
            return Err(checkpoint("a PyTorch checkpoint or TorchScript archive"));
        } else if holds(b".npy") {
            "it is a NumPy archive (.npz); unpack it, and use `npumem dump` on the arrays"
        } else {
            return Ok(());
        }
    } else if is_safetensors {
        return Err(checkpoint("a safetensors checkpoint"));
    } else if start.starts_with(b"GGUF") {
        return Err(checkpoint("a GGUF checkpoint"));
    } else if start.starts_with(b"\x89HDF") {
        return Err(checkpoint("an HDF5 file, such as a Keras checkpoint"));
    } else if start.starts_with(b"\x93NUMPY") {
        "it is a NumPy array; use `npumem dump show` or `npumem dump scan`"
    } else {
        return Ok(());
    };
    Err(Error::whole(problem))
}

/// Refuses a text that is known, and of no use here. Call it when the text has failed to parse.
///
/// # Errors
/// As [`refuse_foreign_file`].
pub fn refuse_foreign_text(text: &str) -> Result<(), Error> {
    let start = text.trim_start();
    let has_key =
        |key: &str| start.starts_with('{') && crate::text::has_key(text, &format!("\"{key}\""));
    let problem = if has_key("kernels") || has_key("traceEvents") {
        return Ok(());
    } else if has_key("model_type")
        || has_key("architectures")
        || has_key("transformers_version")
        || has_key("_diffusers_version")
    {
        format!(
            "it is a Hugging Face configuration, which holds a model's settings but not its graph. {FROM_PYTORCH}"
        )
    } else if has_key("weight_map") {
        return Err(checkpoint("the index of a checkpoint"));
    } else if has_key("segments") && has_key("blocks") {
        "it is a memory snapshot that was converted to JSON; give the pickle that `_dump_snapshot` wrote".into()
    } else if has_key("dump_data_dir") {
        "it is msprobe's dump.json, which holds tensors' statistics; use `npumem dump scan`".into()
    } else if has_key("common_dump_settings") {
        "it is a dump configuration; give it to `npumem run --dump-config`".into()
    } else if crate::AscendProfile::is_sample_table(text) {
        "it holds the totals that Ascend's profiler sampled, but no allocations; give operator_memory.csv, or its folder".into()
    } else if text.contains("out of memory. Tried to allocate")
        || text.contains("PyTorch CUDA memory summary")
    {
        "it is PyTorch's log, which does not say who held the memory; call `_record_memory_history()` before the work \
         and `_dump_snapshot(FILE)` on the failure, and give that file"
            .into()
    } else {
        return Ok(());
    };
    Err(Error::whole(problem))
}
