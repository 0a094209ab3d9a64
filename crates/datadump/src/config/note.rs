//! Reasons why a dump holds less than its configuration asks for.

use std::fmt;

/// Something that the user should be told, though it stops nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Note {
    /// A setting is not supported, is overridden by another, or is not known.
    Setting {
        /// Its key.
        key: String,
        /// What happens instead.
        effect: String,
    },
    /// An entry of `kernels` matches no kernel of the graph.
    UnmatchedKernel(String),
    /// An item of `iteration` names only steps that did not run.
    UnmatchedSteps(String),
    /// `support_device` does not list this device, so nothing is dumped.
    UnlistedDevice {
        /// This device's index.
        device: u32,
        /// The indices that are listed.
        listed: Vec<u32>,
    },
    /// A selected kernel cannot be dumped, or not all of it.
    Kernel {
        /// Its name.
        name: String,
        /// Why, and what happens instead.
        effect: String,
    },
}

impl Note {
    pub(crate) fn setting(key: impl Into<String>, effect: impl Into<String>) -> Self {
        Self::Setting {
            key: key.into(),
            effect: effect.into(),
        }
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting { key, effect } => write!(f, "{key}: {effect}"),
            Self::UnmatchedKernel(entry) => write!(f, "kernels: {entry:?} matches no kernel"),
            Self::UnmatchedSteps(item) => write!(f, "iteration: {item:?} matches no step that ran"),
            Self::UnlistedDevice { device, listed } => {
                write!(
                    f,
                    "support_device: {listed:?} does not list this device ({device}), so nothing is dumped"
                )
            }
            Self::Kernel { name, effect } => write!(f, "kernel {name}: {effect}"),
        }
    }
}
