//! A plan's answer as a page.

use mem_report::Report;

use super::PlanAnswer;
use super::answer::Planned;

impl PlanAnswer {
    pub(super) fn draw(&self) -> Report {
        let mut report = match &self.planned {
            Planned::Buffers { loaded, packing } => {
                let report = Report::of_buffers(&self.title, loaded.buffers(), packing.offsets())
                    .lower_bound(self.lower_bound_bytes);
                match &self.recorded {
                    Some(recorded) => recorded.add_to(report, loaded),
                    None => report,
                }
            }
            Planned::Graph { graph, plan, .. } => Report::of_plan(&self.title, graph, plan),
        };
        let weights = self.weights().into_iter();
        report = report.weights(weights.map(|it| (it.name, it.bytes, it.remark)));
        for (label, value) in self.rows() {
            report = report.fact(label, value);
        }
        if let Some(capacity) = &self.capacity {
            report = report
                .capacity(capacity.capacity.usable_bytes)
                .setting("Capacity", capacity.capacity.describe());
        }
        for (label, value) in &self.settings {
            report = report.setting(*label, value);
        }
        if let Some(figures) = &self.recompute {
            report = figures.add_to(report);
        }
        let warnings = self.model.iter().flat_map(|model| &model.warnings);
        warnings.fold(report, Report::note)
    }
}
