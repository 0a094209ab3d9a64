//! The flags that say what a plan may assume.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use npumem::reuse::{Profile, Rules, Streams};

/// Flags for every command that plans or checks.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Rules")]
pub(crate) struct RuleArgs {
    /// Size rules. ascend: size + 32 rounded up to 512, guards around collectives; aligned: rounded up to 512;
    /// exact: as given. [default: ascend for graph JSON and ONNX; other inputs keep their sizes]
    #[arg(long, value_parser = profile_parser())]
    pub(crate) profile: Option<Profile>,
    /// Graph inputs may be overwritten after their last reader.
    #[arg(long)]
    donate_inputs: bool,
    /// Summary tensors are not kept to the end.
    #[arg(long)]
    free_summaries: bool,
    /// Put all kernels on one stream.
    #[arg(long, conflicts_with = "any_order")]
    single_stream: bool,
    /// Be safe under every order that data and events allow.
    #[arg(long)]
    any_order: bool,
    /// No operator writes over its input, unless the graph demands it.
    #[arg(long)]
    no_in_place: bool,
    /// No producer writes straight into a Concat's output.
    #[arg(long)]
    no_concat_parts: bool,
    /// The results of Split and Slice are copies.
    #[arg(long)]
    no_slice_views: bool,
}

/// Flags for the commands that make a plan.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct PlanningArgs {
    #[command(flatten)]
    pub(crate) rules: RuleArgs,
    /// Also choose the order of kernels. They keep their streams.
    #[arg(long, help_heading = "Rules")]
    pub(crate) reorder: bool,
    /// Every buffer gets bytes of its own; `view_of` and `overwrites` still hold.
    #[arg(long, help_heading = "Rules")]
    pub(crate) no_reuse: bool,
}

fn profile_parser() -> impl TypedValueParser<Value = Profile> {
    let named = |name: String| {
        Profile::ALL
            .iter()
            .copied()
            .find(|profile| profile.name() == name)
            .unwrap_or_default()
    };
    PossibleValuesParser::new(Profile::ALL.iter().map(|profile| profile.name())).map(named)
}

impl RuleArgs {
    /// `rules`, changed by the flags that were given.
    pub(crate) fn over(&self, rules: Rules) -> Rules {
        let streams = self
            .single_stream
            .then_some(Streams::Single)
            .or(self.any_order.then_some(Streams::AnyOrder));
        rules
            .with_profile(self.profile.unwrap_or(rules.profile()))
            .with_streams(streams.unwrap_or(rules.streams()))
            .with_donate_inputs(rules.donate_inputs() || self.donate_inputs)
            .with_keep_summaries(rules.keep_summaries() && !self.free_summaries)
            .with_in_place(rules.in_place() && !self.no_in_place)
            .with_concat_parts(rules.concat_parts() && !self.no_concat_parts)
            .with_slice_views(rules.slice_views() && !self.no_slice_views)
    }

    /// Whether a flag was given that means nothing without kernels.
    pub(crate) fn needs_graph(&self) -> bool {
        *self
            != Self {
                profile: self.profile,
                ..Self::default()
            }
    }
}

impl PlanningArgs {
    /// `rules`, changed by the flags that were given.
    pub(crate) fn over(&self, rules: Rules) -> Rules {
        self.rules
            .over(rules)
            .with_reorder(rules.reorder() || self.reorder)
            .with_reuse(rules.reuse() && !self.no_reuse)
    }
}

/// The rules in a few words.
pub(crate) fn describe(rules: Rules) -> String {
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
    format!(
        "{} sizes, {streams}, inputs {inputs}{}",
        rules.profile().name(),
        if rules.reuse() { "" } else { ", no reuse" }
    )
}
