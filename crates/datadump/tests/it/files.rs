//! Making dump files by hand, and looking at folders.

use std::path::{Path, PathBuf};

use datadump::proto::header::{DumpData, OpInput, OpOutput, Shape};
use datadump::{DataType, TensorDesc};
use prost::Message;

/// A tensor's description, its group count and its bytes.
pub(crate) type Tensor = (TensorDesc, i32, Vec<u8>);

pub(crate) fn bytes_of(values: &[f32]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

pub(crate) fn floats(values: &[f32]) -> Tensor {
    (
        TensorDesc::new(DataType::FLOAT32, &[values.len() as u64]),
        0,
        bytes_of(values),
    )
}

pub(crate) fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

pub(crate) fn header(inputs: &[Tensor], outputs: &[Tensor]) -> DumpData {
    macro_rules! entries {
        ($type:ident, $tensors:expr) => {
            Vec::from_iter($tensors.iter().map(|(desc, groups, bytes)| {
                let mut entry = $type::default();
                (entry.data_type, entry.format) =
                    (desc.data_type().number(), desc.format().number().into());
                entry.sub_format = *groups;
                entry.size = bytes.len() as u64;
                entry.shape.insert(Shape::default()).dim = desc.shape().into();
                entry.original_shape.insert(Shape::default()).dim = desc.host_shape().into();
                entry
            }))
        };
    }
    let mut header = DumpData::default();
    header.version = "2.0".into();
    header.input = entries!(OpInput, inputs);
    header.output = entries!(OpOutput, outputs);
    header
}

pub(crate) fn framed(header: &DumpData, payload: &[u8]) -> Vec<u8> {
    [
        &(header.encoded_len() as u64).to_le_bytes()[..],
        &header.encode_to_vec(),
        payload,
    ]
    .concat()
}

pub(crate) fn write(path: PathBuf, bytes: impl AsRef<[u8]>) -> PathBuf {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, bytes).unwrap();
    path
}

pub(crate) fn write_dump(path: PathBuf, inputs: &[Tensor], outputs: &[Tensor]) -> PathBuf {
    let payload: Vec<_> = inputs
        .iter()
        .chain(outputs)
        .flat_map(|tensor| tensor.2.clone())
        .collect();
    write(path, framed(&header(inputs, outputs), &payload))
}

/// Writes one step of float32 kernels, each a name, an input and an output, in the order given.
pub(crate) fn write_step(root: &Path, step: u64, kernels: &[(&str, &[f32], &[f32])]) {
    for (task, (name, input, output)) in (0..).zip(kernels) {
        let path = root.join(format!(
            "rank_0/Net/0/{step}/Op.{name}.{task}.0.{}",
            995 + task
        ));
        write_dump(path, &[floats(input)], &[floats(output)]);
    }
}

/// The files below `root`, sorted.
pub(crate) fn files_in(root: &Path) -> Vec<PathBuf> {
    let entries = root
        .read_dir()
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    files.sort();
    files
}

/// The paths below `root`, with `T` for each timestamp.
pub(crate) fn names_in(root: &Path) -> Vec<String> {
    let timeless = |field| {
        if str::len(field) == 16 && str::parse::<u64>(field).is_ok() {
            "T".into()
        } else {
            String::from(field)
        }
    };
    let paths = files_in(root);
    let names = paths
        .iter()
        .map(|path| path.strip_prefix(root).unwrap().to_str().unwrap());
    names
        .map(|name| name.split('.').map(timeless).collect::<Vec<_>>().join("."))
        .collect()
}

/// An overflow record in the newer layout, whose values count up from 1.
pub(crate) fn new_record(version: u32, unit: u32, words: u64) -> Vec<u8> {
    let mut record = [0x5A5A_5A5A, version, 1, unit, 0, 8 * words as u32]
        .map(u32::to_le_bytes)
        .concat();
    record.extend((1..=words).flat_map(u64::to_le_bytes));
    record.resize(2048, 0);
    record
}

pub(crate) fn write_record(folder: &Path, record: Vec<u8>) -> PathBuf {
    let tensor = (TensorDesc::new(DataType::UINT8, &[2048]), 0, record);
    write_dump(
        folder.join("Opdebug.Node_OpDebug.0.0.1700000000000000"),
        &[],
        &[tensor],
    )
}
