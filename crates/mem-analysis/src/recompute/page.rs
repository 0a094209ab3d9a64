//! Recomputation on the page.

use mem_report::Report;

use super::text::label;
use super::words::{CURVE_CAVEAT, least_time, time};
use super::{BudgetPoint, MovedGroup, RecomputeFigures, RepeatedGroup};
use crate::units::{count, rough_size};

impl RecomputeFigures {
    pub(crate) fn add_to(&self, mut report: Report) -> Report {
        if self.curve.len() > 1 {
            for point in &self.curve {
                report = report.trade_off(
                    point.total_bytes,
                    point.extra_percent_bound..=point.extra_percent,
                );
            }
            report = report
                .table(
                    "Budgets, weights included",
                    ["Budget", "Extra time", "At least"],
                    self.curve.iter().map(budget_row),
                )
                .note(CURVE_CAVEAT);
        }
        if let Some(traffic) = self.traffic.as_ref().filter(|it| !it.moved.is_empty()) {
            let rows = traffic.moved.iter().map(MovedGroup::row);
            report = report.table("Moved", ["Tensors of", "To the host", "Back"], rows);
        }
        let lists = [
            (
                "Recomputed, by operator type",
                "Operator",
                &self.recomputed_operators,
            ),
            ("Recomputed, by module", "Module", &self.recomputed_modules),
        ];
        for (title, heading, groups) in lists.into_iter().filter(|(.., groups)| !groups.is_empty())
        {
            report = report.table(
                title,
                [heading, "Repeats", "Extra time"],
                groups.iter().map(group_row),
            );
        }
        report
    }
}

fn budget_row(point: &BudgetPoint) -> [String; 3] {
    let remark = if point.is_planned { " (this plan)" } else { "" };
    [
        rough_size(point.total_bytes) + remark,
        time(point.extra_percent),
        least_time(point.extra_percent_bound),
    ]
}

fn group_row(group: &RepeatedGroup) -> [String; 3] {
    [
        label(group).into(),
        count(group.repeats),
        time(group.extra_percent),
    ]
}
