//! `plan` for ONNX models: where the memory goes, and what each saving is worth.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use mem_sim::model::{Saving, Scores, savings, smallest_import};
use npumem::graph::{Role, TensorId};
use npumem::onnx::{Folding, Imported, Model};
use npumem::reuse::{Plan, Rules};
use serde_json::json;

use super::summary::Summary;
use super::{Job, graph};
use crate::commands::scores;
use crate::input::{Fold, name, warn_of};
use crate::units::{count, rough_size};

pub(super) fn plan(job: &Job<'_>, model: &Model) -> Result<Summary> {
    let mut flags = job.args.model.clone();
    let (options, rules) = (flags.options()?, job.args.planning.over(Rules::new()));
    let imported = if job.args.capacity.is_some() && flags.folding().is_none() {
        let (folding, imported) =
            smallest_import(model, &options, rules).with_context(|| name(job.path))?;
        flags.fold = Fold::of(folding);
        imported
    } else {
        model.import(&options).with_context(|| name(job.path))?
    };
    warn_of(job.path, imported.warnings());
    let folds = flags.folding() != Some(Folding::Off);
    let savings = match flags.literal || !rules.reuse() {
        true => Vec::new(),
        false => savings(
            model,
            &options,
            !flags.no_views,
            folds.then_some(imported.graph()),
            rules,
        )
        .with_context(|| name(job.path))?,
    };
    let (plan, mut summary) = graph::plan_graph(job, imported.graph(), rules, flags.to_flags())?;

    let dims: Vec<String> = imported
        .dims()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    if !dims.is_empty() {
        summary.contents += &format!("\nDims: {}", dims.join(", "));
    }
    if !flags.values.is_empty() {
        summary.contents += &format!("\nValues: {}", flags.values.join(", "));
    }
    summary
        .keys
        .insert("warnings".into(), imported.warnings().into());
    summary.keys.insert(
        "dims".into(),
        imported
            .dims()
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    );
    summary.keys.insert("fold".into(), flags.fold_name().into());
    if flags.fold != job.args.model.fold {
        summary.contents += &format!(
            "\nFolding: {}, which makes the total smallest",
            flags.fold_name()
        );
    }
    add_breakdown(&mut summary, &imported, &plan);
    add_savings(&mut summary, savings, &plan);
    let mut notes = vec![
        "Not counted, as an ONNX file does not hold them: scratch inside kernels, and training state."
            .to_owned(),
    ];
    let scores = Scores::of(&imported);
    notes.extend(scores::caveat(&scores));
    summary.keys.extend(scores::keys(&scores));
    summary.score_bytes = scores.bytes();
    if let Some(&first) = imported.bounded().first() {
        let (tensors, first) = (
            count(imported.bounded().len()),
            imported.graph()[first].name(),
        );
        notes.push(format!(
            "Planned at an upper bound, as the size depends on data: {tensors} tensors, such as `{first}`."
        ));
        let others = summary
            .proviso
            .take()
            .map_or(String::new(), |others| format!(", {others}"));
        summary.proviso = Some(format!("for the upper bounds{others}"));
        if !summary.fits() {
            notes.push(
                "\"Does not fit\" holds for those bounds only: with smaller data, it may fit."
                    .into(),
            );
        }
    }
    summary
        .keys
        .insert("bounded_tensors".into(), imported.bounded().len().into());
    summary.paragraphs.push(notes.join("\n"));
    Ok(summary)
}

/// Splits the bytes alive at the fullest step by what they are.
fn add_breakdown(summary: &mut Summary, imported: &Imported, plan: &Plan) {
    let graph = imported.graph();
    let cache: BTreeSet<TensorId> = imported.kv_cache().iter().copied().collect();
    let class = |id: &TensorId| match graph[*id].role() {
        _ if cache.contains(id) => 0,
        Role::Input => 1,
        Role::Output => 2,
        _ => 3,
    };
    let (mut at_peak, mut in_all) = ([0u64; 4], [0u64; 4]);
    for &(index, bytes) in plan.max_load().alive() {
        at_peak[plan.buffers()[index]
            .tensors()
            .iter()
            .map(class)
            .min()
            .unwrap_or(3)] += bytes;
    }
    for (id, tensor) in graph
        .tensors()
        .filter(|&(id, _)| class(&id) < 3 && plan.placement().tensor(id).is_some())
    {
        in_all[class(&id)] = in_all[class(&id)].saturating_add(tensor.bytes());
    }
    let mut lines = vec![format!(
        "{:<17}{:>12}{:>14}",
        "Where it goes", "in all", "at the peak"
    )];
    let mut line = |label: &str, all: String, peak: u64| {
        lines.push(format!("  {label:<15}{all:>12}{:>14}", rough_size(peak)))
    };
    line(
        "weights",
        rough_size(plan.weight_bytes()),
        plan.weight_bytes(),
    );
    for (class, label) in [(1, "inputs"), (2, "outputs"), (0, "KV cache")]
        .into_iter()
        .filter(|&(class, _)| class > 0 || !cache.is_empty())
    {
        line(label, rough_size(in_all[class]), at_peak[class]);
    }
    line("activations", String::new(), at_peak[3]);
    summary.paragraphs.push(lines.join("\n"));
    let keys = [
        ("kv_cache_bytes", in_all[0]),
        ("input_bytes", in_all[1]),
        ("output_bytes", in_all[2]),
        ("activation_bytes", at_peak[3]),
    ];
    summary
        .keys
        .extend(keys.map(|(key, bytes)| (key.to_owned(), bytes.into())));
}

fn add_savings(summary: &mut Summary, mut savings: Vec<Saving>, plan: &Plan) {
    if savings.is_empty() {
        return;
    }
    if plan.given_order_peak_bytes().is_some() {
        savings.push(Saving::new("reordering", plan));
    }
    let signed = |before: u64, after: u64| {
        format!(
            "{}{}",
            if after > before { "-" } else { "" },
            rough_size(before.abs_diff(after))
        )
    };
    let mut lines = vec![format!(
        "{:<17}{:>12}{:>12}{:>12}{:>12}",
        "Savings, in turn", "least peak", "saved", "total", "saved"
    )];
    let mut objects = Vec::new();
    for (before, step) in std::iter::once(&savings[0]).chain(&savings).zip(&savings) {
        let (saved, saved_in_total) = (
            signed(before.peak_bytes, step.peak_bytes),
            signed(before.total_bytes, step.total_bytes),
        );
        let (peak, total) = (rough_size(step.peak_bytes), rough_size(step.total_bytes));
        lines.push(format!(
            "  {:<15}{peak:>12}{saved:>12}{total:>12}{saved_in_total:>12}",
            step.name
        ));
        let difference = |before: u64, after: u64| (i128::from(before) - i128::from(after)) as i64;
        objects.push(json!({
            "name": step.name,
            "lower_bound_bytes": step.peak_bytes,
            "total_bytes": step.total_bytes,
            "saved_bytes": difference(before.peak_bytes, step.peak_bytes),
            "total_saved_bytes": difference(before.total_bytes, step.total_bytes),
        }));
    }
    summary.paragraphs.push(lines.join("\n"));
    summary.keys.insert("savings".into(), objects.into());
}
