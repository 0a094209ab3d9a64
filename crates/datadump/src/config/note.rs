//! Reasons why a dump holds less than its configuration asks for.

/// Something that the user should be told, though it stops nothing.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[non_exhaustive]
pub enum Note {
    /// A setting is not supported, is overridden by another, or is not known.
    #[display("{key}: {effect}")]
    Setting {
        /// Its key.
        key: String,
        /// What happens instead.
        effect: String,
    },
    /// An entry of `kernels` matches no kernel of the graph.
    #[display("kernels: {_0:?} matches no kernel")]
    UnmatchedKernel(String),
    /// An item of `iteration` names only steps that did not run.
    #[display("iteration: {_0:?} matches no step that ran")]
    UnmatchedSteps(String),
    /// `support_device` does not list this device, so nothing is dumped.
    #[display(
        "support_device: {listed:?} does not list this device ({device}), so nothing is dumped"
    )]
    UnlistedDevice {
        /// This device's index.
        device: u32,
        /// The indices that are listed.
        listed: Vec<u32>,
    },
    /// A selected kernel cannot be dumped, or not all of it.
    #[display("kernel {name}: {effect}")]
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
