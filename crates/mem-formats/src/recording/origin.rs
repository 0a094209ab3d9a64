//! Who made an allocation, read from its stack.

use std::sync::Arc;

use hashbrown::HashMap;

use super::RecordingBuilder;

/// Deeper stacks keep their innermost frames.
const MAX_FRAMES: usize = 64;
const PACKAGE_FOLDERS: [&str; 2] = ["site-packages/", "dist-packages/"];
const FRAMEWORKS: [&str; 3] = ["torch/", "torch_npu/", "mindspore/"];
/// How PyTorch is known when it was built in place, and lies in no package folder.
const FRAMEWORK_PARTS: [&str; 6] = [
    "/torch/nn/",
    "/torch/_",
    "/torch/autograd/",
    "/torch/optim/",
    "/torch/utils/",
    "/torch/functional.py",
];

/// Who made an allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// Its line if that is known, or else its operator, or else why neither is.
    pub name: Arc<str>,
    /// The innermost line of the user's code, or of a library model's `forward`.
    pub line: Option<Arc<str>>,
    /// The user's own line, if `line` is a library's.
    pub called_from: Option<Arc<str>>,
    /// The path of `nn.Module`s, or the Python module of the innermost `forward`.
    pub module: Option<Arc<str>>,
    /// The operator that Python or autograd called.
    pub operator: Option<Arc<str>>,
    /// The Python frames, innermost first.
    pub stack: Vec<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Author {
    /// PyTorch, or Python itself.
    Framework,
    Library,
    User,
}

#[derive(Clone, Debug)]
pub(super) struct PythonFrame {
    whole: Arc<str>,
    short: Arc<str>,
    module: Arc<str>,
    author: Author,
    is_forward: bool,
}

/// A frame that says something about the owner.
#[derive(Clone, Debug)]
pub(super) enum Frame {
    Python(PythonFrame),
    Operator(Arc<str>),
    Module(Arc<str>),
    /// A region that the user or an optimiser named.
    Label(Arc<str>),
}

impl Frame {
    pub(super) fn python(file: &str, line: u64, function: &str) -> Self {
        let path = file.replace('\\', "/");
        let in_package = PACKAGE_FOLDERS
            .iter()
            .find_map(|folder| Some(path.rsplit_once(folder)?.1));
        let relative = in_package.unwrap_or(&path);
        let is_python_itself =
            in_package.is_none() && (path.contains("/lib/python3") || path.starts_with("<frozen"));
        let is_framework = FRAMEWORKS.iter().any(|name| relative.starts_with(name))
            || FRAMEWORK_PARTS.iter().any(|part| path.contains(part));
        let author = match in_package {
            _ if is_framework || is_python_itself => Author::Framework,
            Some(_) => Author::Library,
            None => Author::User,
        };
        let short = match path.rmatch_indices('/').nth(1) {
            Some((slash, _)) if in_package.is_none() && !is_framework => &path[slash + 1..],
            _ => relative,
        };
        Self::Python(PythonFrame {
            whole: format!("{file}:{line} ({function})").into(),
            short: format!("{short}:{line} ({function})").into(),
            module: short
                .trim_end_matches(".py")
                .trim_start_matches('/')
                .replace('/', ".")
                .into(),
            author,
            is_forward: matches!(function, "forward" | "construct"),
        })
    }
}

impl Origin {
    pub(super) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub(super) fn of_operator(name: &str) -> Self {
        Self {
            operator: Some(name.into()),
            ..Self::named(name)
        }
    }

    /// `frames` are innermost first.
    fn of_stack(frames: &[&Frame]) -> Option<Self> {
        let mut python = Vec::new();
        let mut modules = Vec::new();
        let mut operator = None;
        let mut label = None;
        for frame in frames {
            match frame {
                Frame::Python(frame) => python.push(frame),
                Frame::Module(name) => modules.push(&**name),
                Frame::Operator(name) if python.is_empty() => operator = Some(name.clone()),
                Frame::Operator(_) => {}
                Frame::Label(name) => label = label.or(Some(name.clone())),
            }
        }
        modules.reverse();
        let first = |is_wanted: fn(&PythonFrame) -> bool| {
            python.iter().copied().find(|frame| is_wanted(frame))
        };
        let own = first(|frame| frame.author == Author::User);
        let line = first(|frame| {
            frame.author == Author::User || (frame.author == Author::Library && frame.is_forward)
        })
        .or(first(|frame| frame.author == Author::Library))
        .or(python.first().copied())
        .map(|frame| frame.short.clone());
        let module = if modules.is_empty() {
            let frame = first(|frame| frame.is_forward).or(python.first().copied());
            frame.map(|frame| frame.module.clone()).or(label.clone())
        } else {
            Some(modules.join("/").into())
        };
        Some(Self {
            name: line.clone().or(operator.clone()).or(label)?,
            called_from: own
                .map(|frame| frame.short.clone())
                .filter(|own| Some(own) != line.as_ref()),
            line,
            module,
            operator,
            stack: python
                .iter()
                .take(MAX_FRAMES)
                .map(|frame| frame.whole.clone())
                .collect(),
        })
    }
}

/// The origins of one recording, so that equal stacks share one.
#[derive(Debug, Default)]
pub(super) struct Stacks(HashMap<Vec<u32>, Option<usize>>);

impl Stacks {
    /// `stack` holds indices into `frames`, innermost first. `None` if they say nothing.
    pub(super) fn origin(
        &mut self,
        stack: &[u32],
        frames: &[Frame],
        builder: &mut RecordingBuilder,
    ) -> Option<usize> {
        *self.0.entry_ref(stack).or_insert_with(|| {
            let stack: Vec<&Frame> = stack.iter().map(|&frame| &frames[frame as usize]).collect();
            Origin::of_stack(&stack).map(|origin| builder.add_origin(origin))
        })
    }
}
