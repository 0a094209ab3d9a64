//! `npumem fit`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mem_sim::model::{Error, Limit, largest_fitting, largest_fitting_with_scores};
use npumem::onnx;
use npumem::reuse::Rules;
use serde_json::json;

use super::{Answer, scores};
use crate::input::{self, Input, ModelArgs, name};
use crate::output::Printer;
use crate::progress;
use crate::rules::{self, PlanningArgs};
use crate::units::{count, parse_size, size};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  npumem fit resnet.onnx --capacity 16GiB --max batch
  npumem fit llama.onnx --capacity 8GiB --dtype float16 --max past --dim batch=1 --dim seq=1 --dim total=past+seq")]
pub(crate) struct Args {
    /// An ONNX model.
    #[arg(value_name = "MODEL")]
    input: PathBuf,
    /// The memory that may be used, weights included.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    capacity: u64,
    /// The dimension to make as large as possible. Other dimensions may be expressions of it.
    #[arg(long, value_name = "DIM")]
    max: String,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    planning: PlanningArgs,
    #[command(flatten)]
    model: ModelArgs,
}

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let (dim, file) = (&args.max, name(&args.input));
    ensure!(
        !args.model.binds(dim),
        "`{dim}` is both bound by --dim and asked for by --max; remove its --dim"
    );
    let model = match input::read(&args.input, args.text.encoding)? {
        Input::Model(model) => model,
        other => bail!(
            "{file}: it is {}, which has no dimensions to vary; give an ONNX model, or use `npumem plan --capacity`",
            other.kind()
        ),
    };
    let rules = args.planning.over(Rules::new());
    let bar = progress::bar(40);
    let show = |value: u64| {
        bar.inc(1);
        bar.set_message(format!("trying {dim}={value}"));
    };
    let choose_folds = args.model.folding().is_none();
    let options = args.model.options()?;
    let found = largest_fitting(
        &model,
        &options,
        choose_folds,
        rules,
        dim,
        args.capacity,
        show,
    )
    .map_err(|error| blame_max(error, dim))
    .context(file.clone())?;
    let mut max_with_scores = None;
    if found.best.is_some() && found.scores.bytes() > 0 {
        let with_scores = largest_fitting_with_scores(
            &model,
            &options,
            choose_folds,
            rules,
            dim,
            args.capacity,
            show,
        )
        .context(file.clone())?;
        max_with_scores = Some(with_scores.best.map_or(0, |(value, _)| value));
    }
    bar.finish_and_clear();
    input::warn_of(&args.input, &found.warnings);

    let mut lines = vec![format!(
        "{file}: capacity {}\nRules: {}\n",
        size(args.capacity),
        rules::describe(rules)
    )];
    let mut json = json!({ "dim": dim, "max": found.best.map_or(0, |(value, _)| value), "capacity_bytes": args.capacity });
    match found.best {
        Some((value, total)) => {
            lines.push(format!(
                "The largest {dim} that fits is {value}, which needs {}.",
                size(total)
            ));
            json["total_bytes"] = total.into();
        }
        None => lines.push(format!("No {dim} fits.")),
    }
    let (limited_by, why) = match &found.limit {
        Limit::Memory {
            value,
            least_bytes,
            proved: true,
            ..
        } => (
            "capacity",
            format!("{dim}={value} needs at least {}.", size(*least_bytes)),
        ),
        Limit::Memory {
            value, total_bytes, ..
        } => (
            "capacity",
            format!(
                "For {dim}={value} the best plan found needs {}.",
                size(*total_bytes)
            ),
        ),
        Limit::Model { value, problem, .. } => (
            "model",
            format!(
                "Memory is not the limit: the model takes no larger {dim}. At {dim}={value}: {problem}"
            ),
        ),
        _ => (
            "nothing",
            format!("The search ends there: memory does not limit {dim}."),
        ),
    };
    json["limited_by"] = limited_by.into();
    json["bounded_tensors"] = found.bounded_tensors.into();
    if let (None, Limit::Memory { total_bytes, .. }) = (found.best, &found.limit) {
        json["needed_bytes"] = (*total_bytes).into();
        json["short_bytes"] = total_bytes.saturating_sub(args.capacity).into();
    }
    json["warnings"] = found.warnings.into();
    for (key, value) in scores::keys(&found.scores) {
        json[key] = value;
    }
    if let Limit::Memory {
        value, least_bytes, ..
    } = found.limit
    {
        json["next"] = value.into();
        json["next_least_bytes"] = least_bytes.into();
        if let Some((best, _)) = found.best.filter(|&(best, _)| value > best + 1) {
            lines.push(format!(
                "The model takes no {dim} between {best} and {value}."
            ));
        }
    }
    lines.push(why);
    if let Some(max) = max_with_scores {
        json["max_with_attention_scores"] = max.into();
        if found.best.is_some_and(|(best, _)| max < best) {
            let instead = match max {
                0 => format!("no {dim} fits"),
                _ => format!("the largest {dim} that fits is {max}"),
            };
            lines.push(format!("That holds only with flash attention. With a kernel that holds the attention scores, {instead}."));
        }
    }
    lines.extend(scores::caveat(&found.scores));
    if found.bounded_tensors > 0 {
        lines.push(format!(
            "Planned at an upper bound, as the size depends on data: {} tensors. \
             \"Does not fit\" holds for those bounds only: with smaller data, a larger {dim} may fit.",
            count(found.bounded_tensors)
        ));
    }
    let fixed = args.model.fixed_shapes();
    if let Some(first) = fixed.first() {
        lines.push(format!(
            "A --shape of plain numbers does not grow with {dim}: {}. \
             If it should, write an expression, such as --shape '{first}=DTYPE[100*{dim},..]'.",
            fixed.join(", ")
        ));
    }
    lines.push("Not counted: scratch inside kernels, and training state.".into());
    printer.print(&lines.join("\n"), &json)?;
    Ok(found.best.is_some().into())
}

/// The importer knows the dimension of `--max` only as one more `--dim`.
fn blame_max(error: Error, dim: &str) -> anyhow::Error {
    match &error {
        Error::Import(onnx::Error::UnknownDim { name, known, .. }) if name == dim => {
            match &known[..] {
                [] => anyhow!(
                    "--max {dim}: the model's shapes are all fixed; use `npumem plan --capacity`"
                ),
                _ => anyhow!(
                    "--max {dim}: the model has no such dimension; it has {}",
                    known.join(", ")
                ),
            }
        }
        _ => error.into(),
    }
}
