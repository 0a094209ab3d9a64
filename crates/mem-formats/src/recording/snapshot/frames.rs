//! The stacks in a snapshot.

use hashbrown::HashMap;
use mem_trace::{Category, DeviceKind, Frame};

use super::ours;
use super::unpickle::{Members, Pickle, Value};

/// The frames of a snapshot, each read once.
#[derive(Debug, Default)]
pub(super) struct Frames {
    pub(super) all: Vec<Frame>,
    by_value: HashMap<Value, Option<u32>>,
    by_text: HashMap<(String, u64, String), Option<u32>>,
    /// Whether npumem wrote the snapshot.
    pub(super) is_ours: bool,
    /// The kind of device that a frame has given away.
    pub(super) device_kind: Option<DeviceKind>,
}

impl Frames {
    /// The frames of `list` that say something, as indices into `all`.
    pub(super) fn stack(&mut self, pickle: &Pickle<'_>, list: Members) -> Vec<u32> {
        let frames = pickle.members(list).iter();
        frames
            .filter_map(|&frame| self.index(pickle, frame))
            .collect()
    }

    fn index(&mut self, pickle: &Pickle<'_>, frame: Value) -> Option<u32> {
        *self.by_value.entry(frame).or_insert_with(|| {
            let text = |key| {
                let bytes = pickle.get(frame, key).and_then(|text| pickle.text(text));
                String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
            };
            let line = pickle
                .get(frame, "line")
                .and_then(|line| pickle.whole(line));
            let key = (text("filename"), line.unwrap_or(0), text("name"));
            *self
                .by_text
                .entry(key)
                .or_insert_with_key(|(file, line, function)| {
                    self.is_ours |= file == ours::LABEL;
                    if file.contains("torch_npu") || function.contains("c10_npu::") {
                        self.device_kind = Some(DeviceKind::Npu);
                    } else if function.contains("c10::cuda::") {
                        self.device_kind.get_or_insert(DeviceKind::Cuda);
                    }
                    self.all
                        .push(classify(file, *line, function, self.is_ours)?);
                    Some(self.all.len() as u32 - 1)
                })
        })
    }
}

fn classify(file: &str, line: u64, function: &str, is_ours: bool) -> Option<Frame> {
    match file {
        ours::LABEL => return Some(Frame::Label(function.into())),
        ours::OPERATOR => return Some(Frame::Operator(function.into())),
        ours::MODULE => return Some(Frame::Module(function.into())),
        ours::CATEGORY => return Category::named(function).map(Frame::Category),
        _ => {}
    }
    if is_ours || file.ends_with(".py") || file.ends_with(".ipynb") || file.starts_with('<') {
        return Some(Frame::python(file, line, function));
    }
    if let Some(call) = function.strip_prefix("at::_ops::") {
        return Some(Frame::Operator(
            format!("aten::{}", call.split_once("::call")?.0).into(),
        ));
    }
    let node = function
        .strip_prefix("torch::autograd::")?
        .split_once("::apply(")?
        .0;
    Some(Frame::Operator(
        node.trim_start_matches("generated::").into(),
    ))
}
