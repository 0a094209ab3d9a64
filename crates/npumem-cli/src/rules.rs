//! The flags that say what a plan may assume.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use npumem::analysis::RuleChanges;
use npumem::recompute::Random;
use npumem::reuse::{Profile, Streams};

/// Flags for every command that plans or checks.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Rules")]
pub(crate) struct RuleArgs {
    /// Size rules. ascend: size + 32 rounded up to 512, guards around collectives; aligned: rounded up to 512;
    /// exact: as given. [default: ascend for graph JSON and ONNX; other inputs keep their sizes]
    #[arg(long, value_parser = profile_parser())]
    profile: Option<Profile>,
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
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct PlanningArgs {
    #[command(flatten)]
    rules: RuleArgs,
    /// Also choose the order of kernels. They keep their streams.
    #[arg(long, help_heading = "Rules")]
    reorder: bool,
    /// Every buffer gets bytes of its own; `view_of` and `overwrites` still hold.
    #[arg(long, help_heading = "Rules")]
    no_reuse: bool,
    /// With --capacity: run kernels again so as to fit, for the least extra time.
    #[arg(
        long,
        requires = "capacity",
        conflicts_with = "no_reuse",
        help_heading = "Rules"
    )]
    recompute: bool,
    /// Random kernels may run again, as the runtime replays their state.
    #[arg(long, requires = "recompute", help_heading = "Rules")]
    replay_random: bool,
}

pub(crate) fn random(is_replayed: bool) -> Random {
    if is_replayed {
        Random::Replayed
    } else {
        Random::Once
    }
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
    pub(crate) fn changes(&self) -> RuleChanges {
        let mut changes = RuleChanges::default();
        changes.profile = self.profile;
        changes.streams = self
            .single_stream
            .then_some(Streams::Single)
            .or(self.any_order.then_some(Streams::AnyOrder));
        changes.donate_inputs = self.donate_inputs;
        changes.free_summaries = self.free_summaries;
        changes.no_in_place = self.no_in_place;
        changes.no_concat_parts = self.no_concat_parts;
        changes.no_slice_views = self.no_slice_views;
        changes
    }
}

impl PlanningArgs {
    pub(crate) fn recompute(&self) -> Option<Random> {
        self.recompute.then(|| random(self.replay_random))
    }

    pub(crate) fn changes(&self) -> RuleChanges {
        let mut changes = self.rules.changes();
        changes.reorder = self.reorder;
        changes.no_reuse = self.no_reuse;
        changes
    }
}
