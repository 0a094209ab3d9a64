//! Who made an allocation, read from its stack.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) const NO_STACK: &str = "no stack recorded";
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

/// What a block is to a training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names are the field's own")]
pub enum Category {
    Parameters,
    Gradients,
    OptimizerState,
    Activations,
    Temporaries,
}

impl Category {
    /// All of them, in order.
    pub const ALL: [Self; 5] = [
        Self::Parameters,
        Self::Gradients,
        Self::OptimizerState,
        Self::Activations,
        Self::Temporaries,
    ];

    /// As in an answer's keys.
    pub fn name(self) -> &'static str {
        match self {
            Self::Parameters => "parameters",
            Self::Gradients => "gradients",
            Self::OptimizerState => "optimizer_state",
            Self::Activations => "activations",
            Self::Temporaries => "temporaries",
        }
    }

    /// The one with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name)
    }
}

/// Who made an allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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
    /// What its blocks are for.
    pub category: Option<Category>,
    /// The Python frames, innermost first, each as `file:line (function)`.
    pub stack: Vec<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Author {
    /// PyTorch, or Python itself.
    Framework,
    Library,
    User,
}

/// What [`Frame::python`] makes.
#[derive(Clone, Debug)]
pub struct PythonFrame {
    whole: Arc<str>,
    short: Arc<str>,
    module: Arc<str>,
    author: Author,
    is_forward: bool,
}

/// A frame that says something about the owner.
#[derive(Clone, Debug)]
pub enum Frame {
    /// A call in Python.
    Python(PythonFrame),
    /// An operator, or a node of autograd.
    Operator(Arc<str>),
    /// An `nn.Module`.
    Module(Arc<str>),
    /// What the block is for.
    Category(Category),
    /// A region that the user or an optimiser named.
    Label(Arc<str>),
}

impl Frame {
    /// A call in Python.
    pub fn python(file: &str, line: u64, function: &str) -> Self {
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
    /// One that is known only by a name.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// One that is known only by its operator.
    pub fn of_operator(name: &str) -> Self {
        Self {
            operator: Some(name.into()),
            ..Self::named(name)
        }
    }

    /// From Python's frames, each a file, a line and a function, innermost first; and whatever else is known.
    pub fn of_python<'a>(
        stack: impl IntoIterator<Item = (&'a str, u64, &'a str)>,
        module: Option<&str>,
        operator: Option<&str>,
        category: Option<Category>,
    ) -> Self {
        let mut frames = Vec::from_iter(operator.map(|name| Frame::Operator(name.into())));
        let calls = stack.into_iter();
        frames.extend(calls.map(|(file, line, function)| Frame::python(file, line, function)));
        frames.extend(module.map(|name| Frame::Module(name.into())));
        frames.extend(category.map(Frame::Category));
        Self::of_stack(&frames).unwrap_or_else(|| Self::named(NO_STACK))
    }

    /// The file, the line and the function of each of its frames.
    pub fn frames(&self) -> impl Iterator<Item = (&str, u64, &str)> {
        self.stack.iter().filter_map(|frame| {
            let (place, function) = frame.strip_suffix(')')?.rsplit_once(" (")?;
            let (file, line) = place.rsplit_once(':')?;
            Some((file, line.parse().ok()?, function))
        })
    }

    /// `frames` are innermost first. `None` if they say nothing.
    pub fn of_stack<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> Option<Self> {
        let mut python = Vec::new();
        let mut modules = Vec::new();
        let mut operator = None;
        let mut label = None;
        let mut category = None;
        for frame in frames {
            match frame {
                Frame::Python(frame) => python.push(frame),
                Frame::Module(name) => modules.push(&**name),
                Frame::Operator(name) if python.is_empty() => operator = Some(name.clone()),
                Frame::Operator(_) => {}
                Frame::Category(known) => category = Some(*known),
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
        let purpose = category.map(|category| category.name().into());
        let name = line.clone().or(operator.clone()).or(label).or(purpose);
        Some(Self {
            name: name.or(module.clone())?,
            called_from: own
                .map(|frame| frame.short.clone())
                .filter(|own| Some(own) != line.as_ref()),
            line,
            module,
            operator,
            category,
            stack: python
                .iter()
                .take(MAX_FRAMES)
                .map(|frame| frame.whole.clone())
                .collect(),
        })
    }
}
