//! `plan` for ONNX models: where the memory goes, and what each saving is worth.

use std::collections::BTreeSet;

use kernel_graph::{Role, TensorId};
use mem_reuse::{Fit, Rules};
use onnx_import::{Imported, Model};

use super::PlanAnswer;
use super::figures::{ByClass, Class, ModelFigures, SavingStep};
use super::graph::GraphPlan;
use super::job::Job;
use crate::attention::Attention;
use crate::error::{InFile, Result};
use crate::input::warn_of;
use crate::model::{Saving, Scores, savings, smallest_import};
use crate::note::Note;
use crate::options::Fold;
use crate::units::{count, rough_size};

pub(super) fn plan(job: &Job<'_>, model: &Model) -> Result<PlanAnswer> {
    let mut settings = job.options.model.clone();
    let options = settings.options().in_file(&job.file)?;
    let rules = job.options.planning.over(Rules::new());
    let chooses_fold = job.capacity.is_some() && settings.chosen_fold().is_none();
    let imported = if chooses_fold {
        let (folding, imported) = smallest_import(model, &options, rules).in_file(&job.file)?;
        settings.fold = Some(Fold::of(folding));
        imported
    } else {
        model.import(&options).in_file(&job.file)?
    };
    warn_of(&job.file, imported.warnings());
    let fold = settings.chosen_fold().unwrap_or(Fold::All);
    let mut steps = Vec::new();
    if !settings.literal && rules.reuse() {
        let folded = (fold != Fold::Off).then_some(imported.graph());
        steps = savings(model, &options, !settings.no_views, folded, rules).in_file(&job.file)?;
    }
    let planned = GraphPlan::new(job, imported.graph(), rules)?;
    if !steps.is_empty() && planned.plan.given_order_peak_bytes().is_some() {
        steps.push(Saving::new("reordering", &planned.plan));
    }
    let figures = ModelFigures::new(&imported, &planned, fold, &steps);
    let fits = job
        .capacity
        .is_none_or(|capacity| planned.plan.fit(capacity.usable_bytes) == Fit::Fits);
    let caveats = caveats(
        &imported,
        Some(&figures.attention).filter(|_| !settings.flash_attention),
        fits,
    );
    let dims: Vec<String> = imported
        .dims()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();

    let mut answer = planned.into_answer(job, imported.into_graph(), settings.to_flags(), None);
    for (label, bindings) in [("Dims", &dims), ("Values", &settings.value)] {
        if !bindings.is_empty() {
            answer.settings.push((label, bindings.join(", ")));
        }
    }
    if chooses_fold {
        answer.settings.push((
            "Folding",
            format!("{}, which makes the total smallest", fold.name()),
        ));
    }
    if figures.bounded_tensors > 0 {
        let others = answer
            .proviso
            .take()
            .map_or(String::new(), |others| format!(", {others}"));
        answer.proviso = Some(format!("for the upper bounds{others}"));
    }
    answer
        .conclusion
        .caveats
        .extend(caveats.into_iter().map(Note::from));
    answer.model = Some(figures);
    Ok(answer)
}

fn caveats(imported: &Imported, attention: Option<&Attention>, fits: bool) -> Vec<String> {
    let mut caveats = vec!["Not counted, as an ONNX file does not hold them: scratch inside kernels, and training state.".to_owned()];
    caveats.extend(attention.and_then(Attention::caveat));
    if let Some(&first) = imported.bounded().first() {
        caveats.push(format!(
            "Planned at an upper bound, as the size depends on data: {} tensors, such as `{}`.",
            count(imported.bounded().len()),
            imported.graph()[first].name()
        ));
        if !fits {
            caveats.push(
                "\"Does not fit\" holds for those bounds only: with smaller data, it may fit."
                    .into(),
            );
        }
    }
    caveats
}

/// The bytes of each class in all, and those alive at the fullest step.
fn breakdown(imported: &Imported, planned: &GraphPlan) -> (ByClass, ByClass) {
    let graph = planned.unrolled.as_ref().unwrap_or(imported.graph());
    let plan = &planned.plan;
    let cache: BTreeSet<TensorId> = imported.kv_cache().iter().copied().collect();
    let class = |&id: &TensorId| match graph[id].role() {
        _ if cache.contains(&id) => Class::KvCache,
        Role::Input => Class::Input,
        Role::Output => Class::Output,
        _ if graph[graph[id].result_of().unwrap_or(id)].role() == Role::Host => Class::Weight,
        _ => Class::Activation,
    };
    let mut in_all = ByClass::default();
    for (id, tensor) in graph
        .tensors()
        .filter(|&(id, _)| plan.placement().tensor(id).is_some())
    {
        let sum = &mut in_all[class(&id) as usize];
        *sum = sum.saturating_add(tensor.bytes());
    }
    let mut at_peak = ByClass::default();
    for &(index, bytes) in plan.max_load().alive() {
        let first = plan.buffers()[index].tensors().iter().map(class).min();
        at_peak[first.unwrap_or(Class::Activation) as usize] += bytes;
    }
    (in_all, at_peak)
}

impl ModelFigures {
    fn new(imported: &Imported, planned: &GraphPlan, fold: Fold, steps: &[Saving]) -> Self {
        let (in_all, at_peak) = breakdown(imported, planned);
        let difference = |before: u64, after: u64| (i128::from(before) - i128::from(after)) as i64;
        let savings = steps
            .first()
            .into_iter()
            .chain(steps)
            .zip(steps)
            .map(|(before, step)| SavingStep {
                name: step.name,
                lower_bound_bytes: step.peak_bytes,
                total_bytes: step.total_bytes,
                saved_bytes: difference(before.peak_bytes, step.peak_bytes),
                total_saved_bytes: difference(before.total_bytes, step.total_bytes),
            });
        Self {
            dims: imported
                .dims()
                .map(|(name, value)| (name.into(), value))
                .collect(),
            fold,
            input_bytes: in_all[Class::Input as usize],
            output_bytes: in_all[Class::Output as usize],
            kv_cache_bytes: in_all[Class::KvCache as usize],
            activation_bytes: at_peak[Class::Activation as usize],
            savings: savings.collect(),
            bounded_tensors: imported.bounded().len(),
            warnings: imported.warnings().into(),
            attention: Attention::new(&Scores::of(imported)),
            at_peak,
            has_kv_cache: !imported.kv_cache().is_empty(),
        }
    }

    pub(super) fn paragraphs(&self, weight_bytes: u64) -> Vec<String> {
        let mut text = format!(
            "{:<17}{:>12}{:>14}",
            "Where it goes", "in all", "at the peak"
        );
        let mut line = |label: &str, all: Option<u64>, peak: u64| {
            text += &format!(
                "\n  {label:<15}{:>12}{:>14}",
                all.map(rough_size).unwrap_or_default(),
                rough_size(peak)
            );
        };
        line(
            "weights",
            Some(weight_bytes),
            weight_bytes + self.at_peak[Class::Weight as usize],
        );
        line(
            "inputs",
            Some(self.input_bytes),
            self.at_peak[Class::Input as usize],
        );
        line(
            "outputs",
            Some(self.output_bytes),
            self.at_peak[Class::Output as usize],
        );
        if self.has_kv_cache {
            line(
                "KV cache",
                Some(self.kv_cache_bytes),
                self.at_peak[Class::KvCache as usize],
            );
        }
        line("activations", None, self.activation_bytes);
        [text]
            .into_iter()
            .chain((!self.savings.is_empty()).then(|| self.savings_table()))
            .collect()
    }

    fn savings_table(&self) -> String {
        let signed = |bytes: i64| {
            format!(
                "{}{}",
                if bytes < 0 { "-" } else { "" },
                rough_size(bytes.unsigned_abs())
            )
        };
        let mut text = format!(
            "{:<17}{:>12}{:>12}{:>12}{:>12}",
            "Savings, in turn", "least peak", "saved", "total", "saved"
        );
        for step in &self.savings {
            text += &format!(
                "\n  {:<15}{:>12}{:>12}{:>12}{:>12}",
                step.name,
                rough_size(step.lower_bound_bytes),
                signed(step.saved_bytes),
                rough_size(step.total_bytes),
                signed(step.total_saved_bytes)
            );
        }
        text
    }
}
