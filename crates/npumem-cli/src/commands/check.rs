//! `npumem check`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use npumem::reuse::{self, Violation};
use serde_json::json;

use super::Answer;
use crate::input::{self, Input, LoadedBuffers, ModelArgs, name};
use crate::output::Printer;
use crate::rules::{self, RuleArgs};
use crate::units::{count, size};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
A plan JSON is checked under the options that it records; flags override them.

Examples:
  npumem check plan.csv
  npumem check graph.json plan.json --any-order
  npumem check CPU_somas_tensor_offset_0.ir")]
pub(crate) struct Args {
    /// A lifetime CSV, SOMAS dump, graph JSON, ONNX model or profiler trace.
    input: PathBuf,
    /// Its plan, unless the input holds offsets itself.
    plan: Option<PathBuf>,
    /// The device to read from a profiler trace, such as cuda:0.
    #[arg(long, value_name = "DEVICE")]
    trace_device: Option<String>,
    #[command(flatten)]
    text: input::TextArgs,
    #[command(flatten)]
    rules: RuleArgs,
    #[command(flatten)]
    model: ModelArgs,
}

/// What was checked and its peak, or the fault.
type Verdict = Result<(String, u64), String>;

pub(super) fn run(args: &Args, printer: &Printer) -> Result<Answer> {
    let input = input::read(&args.input, args.text.encoding)?;
    let verdict = match input {
        Input::Plan(_) => bail!(
            "{}: it is a plan; give its graph first, as in `npumem check GRAPH PLAN`",
            name(&args.input)
        ),
        Input::Lifetimes(_) | Input::Trace(_) => check_buffers(args, input)?,
        _ => check_graph(args, input)?,
    };
    match &verdict {
        Ok((what, peak)) => printer.print(
            &format!("Valid: {what}, peak {}.", size(*peak)),
            &json!({ "valid": true, "peak_bytes": peak }),
        ),
        Err(fault) => printer.print(
            &format!("Invalid: {fault}"),
            &json!({ "valid": false, "violation": fault }),
        ),
    }?;
    Ok(verdict.is_ok().into())
}

fn check_graph(args: &Args, input: Input) -> Result<Verdict> {
    let plan = args.plan.as_deref().map(input::read_plan).transpose()?;
    let model = args.model.or_recorded(
        plan.as_ref().map_or(&[], |plan| plan.import_flags()),
        &input,
    )?;
    let loaded = input.into_graph(&args.input, &model)?;
    let holder = name(args.plan.as_ref().unwrap_or(&args.input));
    let mut placement = match (plan, loaded.somas) {
        (Some(plan), _) => plan
            .to_placement(&loaded.graph, loaded.default_rules)
            .with_context(|| holder.clone())?,
        (None, Some(own)) => own,
        (None, None) => {
            bail!("{holder}: it holds no offsets; add its plan, as in `npumem check GRAPH PLAN`")
        }
    };
    placement.set_rules(args.rules.over(placement.rules()));
    let what = format!(
        "{} kernels under {}",
        count(loaded.graph.kernels().len()),
        // Whether the planner was allowed to reuse bytes is not checked, so it is not claimed.
        rules::describe(placement.rules().with_reuse(true))
    );
    let verified = reuse::verify_graph(&loaded.graph, &placement);
    Ok(verified
        .map(|()| (what, placement.peak_bytes()))
        .map_err(|violation| format!("{holder}: {violation}")))
}

fn check_buffers(args: &Args, input: Input) -> Result<Verdict> {
    args.model.refuse_unless_model(&input, &args.input)?;
    ensure!(
        !args.rules.needs_graph(),
        "{}: it has no kernels, so of the rules only --profile applies; remove the others",
        name(&args.input)
    );
    let mut problem = input.into_buffers(&args.input, args.trace_device.as_deref())?;
    problem.apply(args.rules.profile, &args.input)?;
    let offsets = match &args.plan {
        None => offsets_in(&problem, &args.input)?,
        Some(path) => {
            let plan = input::read_written(path)?.into_buffers(path, None)?;
            let by_name: HashMap<&str, u64> = plan
                .buffers()
                .iter()
                .map(reuse::Buffer::name)
                .zip(offsets_in(&plan, path)?)
                .collect();
            let offsets = problem
                .buffers()
                .iter()
                .map(|buffer| by_name.get(buffer.name()).copied().ok_or(buffer.name()));
            match offsets.collect() {
                Ok(offsets) => offsets,
                Err(missing) => {
                    return Ok(Err(format!(
                        "{}: buffer `{missing}` has no row; check that the plan was made for this input",
                        name(path)
                    )));
                }
            }
        }
    };
    let what = format!("{} buffers", count(offsets.len()));
    Ok(reuse::verify(problem.buffers(), &offsets)
        .map(|peak| (what, peak))
        .map_err(|violation: Violation| {
            format!(
                "{}: {violation}",
                problem.place(&args.input, violation.buffers())
            )
        }))
}

fn offsets_in(plan: &LoadedBuffers, path: &Path) -> Result<Vec<u64>> {
    let offset = |(index, buffer): (usize, &reuse::Buffer)| {
        buffer.fixed_offset().with_context(|| {
            format!(
                "{}: buffer `{}` has no `offset`; make a plan with `npumem plan --output`",
                plan.place(path, &[index]),
                buffer.name()
            )
        })
    };
    plan.buffers().iter().enumerate().map(offset).collect()
}
