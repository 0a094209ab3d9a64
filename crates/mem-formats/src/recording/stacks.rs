//! Gives equal stacks one origin.

use hashbrown::HashMap;
use mem_trace::{Frame, Origin, RecordingBuilder};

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
            let stack = stack.iter().map(|&frame| &frames[frame as usize]);
            Origin::of_stack(stack).map(|origin| builder.add_origin(origin))
        })
    }
}
