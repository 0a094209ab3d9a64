//! Where the gradients and the optimiser's state wait.

use serde::{Deserialize, Serialize};

/// What waits on the host between its uses. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnHost {
    /// Only saved tensors, if any.
    #[default]
    Nothing,
    /// The optimiser's state.
    State,
    /// The gradients too.
    Gradients,
}
