//! Changes to what a plan may assume.

use mem_reuse::{Profile, Rules, Streams};

/// Changes to the rules that suit an input, or that its plan records. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RuleChanges {
    /// The size rules.
    pub profile: Option<Profile>,
    /// What orders the kernels.
    pub streams: Option<Streams>,
    /// Graph inputs may be overwritten after their last reader.
    pub donate_inputs: bool,
    /// Summary tensors are not kept to the end.
    pub free_summaries: bool,
    /// No operator writes over its input, unless the graph demands it.
    pub no_in_place: bool,
    /// No producer writes straight into a Concat's output.
    pub no_concat_parts: bool,
    /// The results of Split and Slice are copies.
    pub no_slice_views: bool,
    /// The order of kernels is chosen too.
    pub reorder: bool,
    /// Every buffer gets bytes of its own.
    pub no_reuse: bool,
}

impl RuleChanges {
    /// `rules`, with these changes.
    pub fn over(&self, rules: Rules) -> Rules {
        rules
            .with_profile(self.profile.unwrap_or(rules.profile()))
            .with_streams(self.streams.unwrap_or(rules.streams()))
            .with_donate_inputs(rules.donate_inputs() || self.donate_inputs)
            .with_keep_summaries(rules.keep_summaries() && !self.free_summaries)
            .with_in_place(rules.in_place() && !self.no_in_place)
            .with_concat_parts(rules.concat_parts() && !self.no_concat_parts)
            .with_slice_views(rules.slice_views() && !self.no_slice_views)
            .with_reorder(rules.reorder() || self.reorder)
            .with_reuse(rules.reuse() && !self.no_reuse)
    }

    /// Whether a change means nothing without kernels.
    pub(crate) fn need_kernels(&self) -> bool {
        *self
            != Self {
                profile: self.profile,
                no_reuse: self.no_reuse,
                ..Self::default()
            }
    }
}

/// The rules in a few words.
pub fn describe_rules(rules: Rules) -> String {
    let streams = match rules.streams() {
        Streams::Single => "one stream",
        Streams::AnyOrder => "any order",
        _ => "the graph's streams",
    };
    let inputs = if rules.donate_inputs() {
        "donated"
    } else {
        "preserved"
    };
    let reuse = if rules.reuse() { "" } else { ", no reuse" };
    format!(
        "{} sizes, {streams}, inputs {inputs}{reuse}",
        rules.profile().name()
    )
}
