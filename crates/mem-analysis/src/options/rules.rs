//! What a plan may assume.

use mem_recompute::{Link, Means, Random};
use mem_reuse::{Profile, Rules, Streams};
use serde::Deserialize;

use super::CapacityOptions;
use super::values::{LinkSpeed, Size, chosen, parsed};
use crate::error::{AnalysisError, Result};
use crate::note::Setting;

/// The table has a link's best speed, and a plan for more than it gives waits very long.
const TRUSTED_LINK_SHARE: f64 = 0.8;

/// How sizes are padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SizeRules {
    /// The size and 32 bytes, rounded up to 512, with guards around collectives.
    Ascend,
    /// Rounded up to 512.
    Aligned,
    /// As given.
    Exact,
}

/// Changes to the rules that suit an input, or that its plan records. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args, Deserialize)]
#[command(next_help_heading = "Rules")]
#[serde(default)]
#[non_exhaustive]
pub struct RuleOptions {
    /// Size rules. By default `ascend` for graph JSON and ONNX; other inputs keep their sizes.
    #[arg(long)]
    #[serde(deserialize_with = "chosen")]
    pub profile: Option<SizeRules>,
    /// Graph inputs may be overwritten after their last reader.
    #[arg(long)]
    pub donate_inputs: bool,
    /// Summary tensors are not kept to the end.
    #[arg(long)]
    pub free_summaries: bool,
    /// Put all kernels on one stream.
    #[arg(long)]
    pub single_stream: bool,
    /// Be safe under every order that data and events allow.
    #[arg(long)]
    pub any_order: bool,
    /// No operator writes over its input, unless the graph demands it.
    #[arg(long)]
    pub no_in_place: bool,
    /// No producer writes straight into a Concat's output.
    #[arg(long)]
    pub no_concat_parts: bool,
    /// The results of Split and Slice are copies.
    #[arg(long)]
    pub no_slice_views: bool,
    /// Random kernels may run again, as the runtime replays their state.
    #[arg(long)]
    pub replay_random: bool,
}

/// The rules of a question that makes a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, clap::Args, Deserialize)]
#[command(next_help_heading = "Rules")]
#[serde(default)]
#[non_exhaustive]
pub struct PlanningOptions {
    /// Those that a check has too.
    #[command(flatten)]
    #[serde(flatten)]
    pub rules: RuleOptions,
    /// Also choose the order of kernels. They keep their streams.
    #[arg(long)]
    pub reorder: bool,
    /// Every buffer gets bytes of its own; `view_of` and `overwrites` still hold.
    #[arg(long)]
    pub no_reuse: bool,
    /// With a capacity: run kernels again so as to fit, for the least extra time.
    #[arg(long)]
    pub recompute: bool,
    /// With recomputation: also move results and weights to the host and back, at these bytes a second each way.
    /// Without a value, at 80% of the card's speed.
    #[arg(long, value_name = "SPEED", num_args = 0..=1, default_missing_value = "card")]
    #[serde(deserialize_with = "parsed")]
    pub link: Option<LinkSpeed>,
    /// With a link: the most memory to use on the host.
    #[arg(long, value_name = "SIZE")]
    #[serde(deserialize_with = "parsed")]
    pub host: Option<Size>,
}

impl RuleOptions {
    pub(crate) fn validate(&self) -> Result<()> {
        AnalysisError::exclusive([
            ("single_stream", self.single_stream),
            ("any_order", self.any_order),
        ])
    }

    pub(crate) fn profile(&self) -> Option<Profile> {
        self.profile.map(|rules| match rules {
            SizeRules::Ascend => Profile::Ascend,
            SizeRules::Aligned => Profile::Aligned,
            SizeRules::Exact => Profile::Exact,
        })
    }

    pub(crate) fn random(&self) -> Random {
        if self.replay_random {
            Random::Replayed
        } else {
            Random::Once
        }
    }

    /// `rules`, with these changes.
    pub(crate) fn over(&self, rules: Rules) -> Rules {
        let streams = match (self.single_stream, self.any_order) {
            (true, _) => Streams::Single,
            (_, true) => Streams::AnyOrder,
            _ => rules.streams(),
        };
        rules
            .with_profile(self.profile().unwrap_or(rules.profile()))
            .with_streams(streams)
            .with_donate_inputs(rules.donate_inputs() || self.donate_inputs)
            .with_keep_summaries(rules.keep_summaries() && !self.free_summaries)
            .with_in_place(rules.in_place() && !self.no_in_place)
            .with_concat_parts(rules.concat_parts() && !self.no_concat_parts)
            .with_slice_views(rules.slice_views() && !self.no_slice_views)
    }

    /// Whether a change means nothing without kernels.
    pub(crate) fn need_kernels(&self) -> bool {
        *self
            != Self {
                profile: self.profile,
                ..Self::default()
            }
    }
}

impl PlanningOptions {
    pub(crate) fn validate(&self, capacity: &CapacityOptions) -> Result<()> {
        self.rules.validate()?;
        AnalysisError::exclusive([("recompute", self.recompute), ("no_reuse", self.no_reuse)])?;
        if self.recompute && !capacity.is_given() {
            return Err(AnalysisError::usage(
                "recomputation needs a card or a capacity",
                [Setting::any("capacity")],
            ));
        }
        if self.rules.replay_random && !self.recompute {
            let problem = "random kernels are replayed only in recomputation";
            return Err(AnalysisError::usage(problem, [Setting::on("recompute")]));
        }
        let (problem, missing) = match self.link {
            None if self.host.is_some() => {
                ("the host is used only over a link", Setting::any("link"))
            }
            Some(_) if !self.recompute => (
                "tensors move to the host only in recomputation",
                Setting::on("recompute"),
            ),
            Some(LinkSpeed::OfCard) if capacity.card.is_none() => (
                "without a card, give the link's speed",
                Setting::is("link", "25GB"),
            ),
            _ => return Ok(()),
        };
        Err(AnalysisError::usage(problem, [missing]))
    }

    /// With recomputation, what that may do.
    pub(crate) fn means(&self, capacity: &CapacityOptions) -> Option<Means> {
        let speed = self.link.and_then(|link| match link {
            LinkSpeed::OfCard => {
                Some((capacity.card?.speeds.link_bytes_per_second * TRUSTED_LINK_SHARE) as u64)
            }
            LinkSpeed::BytesPerSecond(speed) => Some(speed),
        });
        let host_bytes = self.host.map(|Size(bytes)| bytes);
        let mut means = Means::from(self.rules.random());
        means.link = speed.map(|speed| Link::new(speed).with_host_bytes(host_bytes));
        self.recompute.then_some(means)
    }

    pub(crate) fn over(&self, rules: Rules) -> Rules {
        self.rules
            .over(rules)
            .with_reorder(rules.reorder() || self.reorder)
            .with_reuse(rules.reuse() && !self.no_reuse)
    }
}

/// The rules in a few words.
pub(crate) fn describe_rules(rules: Rules) -> String {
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
