//! Recomputation in words.

use kernel_graph::Graph;
use mem_recompute::{FloorCause, Link, Means, Random, Recomputation, floor};
use mem_reuse::{Fit, Plan, Search};

use super::words::{least_time, time};
use super::{RecomputeFigures, RepeatedGroup};
use crate::note::{Note, Setting};
use crate::units::{count, rough_size, size};

/// How many operators and modules the text lists.
const LISTED: usize = 6;
const BAR_WIDTH: f64 = 30.0;

pub(super) fn label(group: &RepeatedGroup) -> &str {
    if group.name.is_empty() {
        "(none)"
    } else {
        &group.name
    }
}

/// A sentence on what a schedule's repeats and moves cost.
pub(crate) fn describe_repeats(found: &Recomputation) -> String {
    let about = if found.costs().estimated_kernels() > 0 {
        "an estimated "
    } else {
        ""
    };
    let extra = time(found.extra_percent());
    match found.repeats().count() {
        repeats if found.schedule().uses_host() => format!(
            "With {} on the host and {} repeats of kernels, it takes {about}{extra} more time.",
            rough_size(found.figures().host_bytes),
            count(repeats)
        ),
        0 => "No kernel has to run again.".into(),
        1 => format!("One repeat of a kernel takes {about}{extra} more time."),
        repeats => format!(
            "{} repeats of kernels take {about}{extra} more time.",
            count(repeats)
        ),
    }
}

pub(crate) fn time_caveat(estimated_kernels: usize) -> String {
    let source = match estimated_kernels {
        0 => "Times are the graph's `seconds`".into(),
        kernels => format!(
            "Times are estimates for {} kernels without `seconds`, at 300 TFLOP/s and 1.6 TB/s",
            count(kernels)
        ),
    };
    format!("{source}, added up with no fusion or overlap.")
}

pub(super) fn reason(graph: &Graph, cause: FloorCause) -> String {
    match cause {
        FloorCause::Operands(id) => format!(
            "the inputs and the operands of kernel `{}`",
            graph[id].name()
        ),
        FloorCause::Unrepeatable(id) => format!(
            "the operands of kernel `{}` and what cannot be made again after it",
            graph[id].name()
        ),
        FloorCause::Host(id) => format!(
            "what cannot be made again after kernel `{}`, less what the host holds",
            graph[id].name()
        ),
        _ => "the inputs and the outputs".into(),
    }
}

/// Whether recomputation may help a plain plan that does not fit.
pub(crate) fn hint(graph: &Graph, plan: &Plan, capacity: u64, search: &Search) -> Option<Note> {
    let weights = plan.weight_bytes();
    if weights > capacity || !plan.placement().rules().reuse() {
        return None;
    }
    let mut lowest = floor(graph, plan, Random::Once, search);
    let mut settings = vec![Setting::on("recompute")];
    if lowest.bytes + weights > capacity && graph.kernels().any(|(_, kernel)| kernel.is_random()) {
        lowest = floor(graph, plan, Random::Replayed, search);
        settings.push(Setting::on("replay_random"));
    }
    let least = rough_size(lowest.bytes + weights);
    Some(if lowest.bytes + weights <= capacity {
        let text = format!(
            "Recomputation may help: it runs kernels again to keep fewer tensors, and its floor is {least}."
        );
        Note::with(text, settings)
    } else {
        let reason = reason(graph, lowest.cause);
        format!("Recomputation cannot help: its floor is {least}, set by {reason}.").into()
    })
}

/// Whether a link to the host may help where recomputation alone cannot.
pub(crate) fn link_hint(
    graph: &Graph,
    plan: &Plan,
    capacity: u64,
    search: &Search,
) -> Option<Note> {
    if !plan.placement().rules().reuse()
        || floor(graph, plan, Random::Replayed, search).total_bytes <= capacity
    {
        return None;
    }
    // A floor does not depend on the speed.
    let mut means = Means::default();
    means.link = Some(Link::new(1));
    let least = floor(graph, plan, means, search).total_bytes;
    let text = format!(
        "Moving results and weights to the host and back may help: its floor is {}.",
        rough_size(least)
    );
    (least <= capacity).then(|| Note::with(text, [Setting::on("recompute"), Setting::any("link")]))
}

impl RecomputeFigures {
    pub(crate) fn price(&self) -> &str {
        &self.price
    }

    pub(crate) fn below_floor(&self, capacity: u64) -> String {
        let least = self.floor_total_bytes;
        let means = self.traffic.as_ref().map_or("", |_| " and the host");
        let cause = if self.weight_bytes > capacity && self.traffic.is_none() {
            "The weights alone are too large.".into()
        } else {
            format!("That floor is set by {}.", self.floor_reason)
        };
        format!(
            "Does not fit (proved), even with recomputation{means}: it needs at least {}, which is {} too much. {cause}",
            size(least),
            size(least - capacity)
        )
    }

    /// What may make it fit, if it does not.
    pub(crate) fn advice(&self) -> Vec<Note> {
        let mut advice = Vec::new();
        let is_in_reach = self.fit == Fit::NotFound
            || matches!(
                self.floor_cause,
                FloorCause::Unrepeatable(_) | FloorCause::Host(_)
            );
        if self.has_random_kernels && !self.replay_random && is_in_reach {
            advice.push(Note::with(
                "Random kernels ran once; replaying them may help.",
                [Setting::on("replay_random")],
            ));
        }
        if self.fit != Fit::Fits && matches!(self.floor_cause, FloorCause::Host(_)) {
            advice.push(Note::with(
                "More room on the host lowers the floor.",
                [Setting::any("host")],
            ));
        }
        if self.runs_side_by_side && self.fit == Fit::NotFound {
            let text = "Kernels that may run side by side hold memory longer; one stream may help.";
            advice.push(Note::with(text, [Setting::on("single_stream")]));
        }
        advice
    }

    pub(crate) fn caveats(&self) -> Vec<String> {
        let mut caveats = vec![time_caveat(self.estimated_kernels)];
        if self.traffic.as_ref().is_some_and(|it| it.host_bytes > 0) {
            caveats.push("Copies are taken to run beside the kernels at the link's full speed. A slower link needs no more memory, but can take far longer, so plan for 80% of the speed that you measure.".into());
        }
        if self.has_random_kernels && self.replay_random {
            caveats.push(
                "The runtime must give a repeat of a random kernel the state of its first run."
                    .into(),
            );
        }
        if self.runs_side_by_side {
            caveats.push("The floor and the other budgets take kernels to run one by one. Side by side they can need much more, and a repeat's wait for other streams is not in its time.".into());
        }
        if self.fit == Fit::DoesNotFit {
            caveats.push("The plan shown has no repeats, as none can make it fit.".into());
        }
        caveats
    }

    /// Its rows of the text's table.
    pub(crate) fn rows(&self) -> Vec<(&'static str, String)> {
        let on_host = self.traffic.as_ref().map_or(0, |it| it.host_weight_bytes);
        let (weights, no_weights) = match self.weight_bytes.max(on_host) {
            0 => ("", ""),
            _ => (" with the weights", ", beside the weights"),
        };
        let mut rows = vec![
            (
                "Plain peak",
                format!(
                    "{} alive without recomputation{no_weights}",
                    size(self.plain_live_bytes)
                ),
            ),
            (
                "Floor",
                format!(
                    "{}{weights}: {}",
                    size(self.floor_total_bytes),
                    self.floor_reason
                ),
            ),
        ];
        if let Some((extra, bound)) = self.extra_percent.zip(self.extra_percent_bound) {
            let bound = least_time(bound);
            rows.push((
                "Extra time",
                format!("{}; no schedule that fits takes under {bound}", time(extra)),
            ));
            rows.extend(self.traffic.iter().flat_map(|traffic| traffic.rows()));
        }
        rows
    }

    pub(crate) fn paragraphs(&self) -> Vec<String> {
        let lists = [
            ("operator", &self.recomputed_operators),
            ("module", &self.recomputed_modules),
        ];
        let named = lists
            .into_iter()
            .filter(|(_, groups)| groups.iter().any(|group| !group.name.is_empty()));
        named
            .map(|(kind, groups)| list(kind, groups))
            .chain(self.traffic.as_ref().and_then(|it| it.paragraph(LISTED)))
            .chain((self.curve.len() > 1).then(|| self.curve_text()))
            .collect()
    }

    fn curve_text(&self) -> String {
        let slowest = self
            .curve
            .iter()
            .map(|point| point.extra_percent)
            .fold(f64::MIN_POSITIVE, f64::max);
        let mut text = format!(
            "Extra time against budget, weights included\n  {:>11}{:>9}{:>10}",
            "budget", "found", "at least"
        );
        for point in &self.curve {
            let bar = "#".repeat((BAR_WIDTH * point.extra_percent / slowest).ceil() as usize);
            let line = format!(
                "\n  {:>11}{:>9}{:>10}  {bar}{}",
                rough_size(point.total_bytes),
                time(point.extra_percent),
                least_time(point.extra_percent_bound),
                if point.is_planned {
                    " <- this plan"
                } else {
                    ""
                }
            );
            text += line.trim_end();
        }
        text + "\n  " + super::words::CURVE_CAVEAT
    }
}

fn list(kind: &str, groups: &[RepeatedGroup]) -> String {
    let line = |percent: f64, repeats: usize, name: &str| {
        format!("\n  {:>11}{:>9}  {name}", time(percent), count(repeats))
    };
    let mut text = format!(
        "Recomputed, by {kind}\n  {:>11}{:>9}",
        "extra time", "repeats"
    );
    let (listed, rest) = groups.split_at(groups.len().min(LISTED));
    for group in listed {
        text += &line(group.extra_percent, group.repeats, label(group));
    }
    if !rest.is_empty() {
        let percent = rest.iter().map(|group| group.extra_percent).sum();
        let repeats = rest.iter().map(|group| group.repeats).sum();
        text += &line(percent, repeats, &format!("{} more", count(rest.len())));
    }
    text
}
