//! Who made a buffer.

use serde::Serialize;

/// A line of code, or an operator, that made some of a recording's buffers.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Owner {
    name: String,
    module: String,
    operator: String,
    stack: Vec<String>,
}

impl Owner {
    /// Owners with the same name are summed up together.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    /// Its module.
    pub fn module(self, module: impl Into<String>) -> Self {
        Self {
            module: module.into(),
            ..self
        }
    }

    /// Its operator.
    pub fn operator(self, operator: impl Into<String>) -> Self {
        Self {
            operator: operator.into(),
            ..self
        }
    }

    /// Its frames, innermost first.
    pub fn stack(self, frames: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            stack: frames.into_iter().map(Into::into).collect(),
            ..self
        }
    }
}
