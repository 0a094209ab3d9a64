//! `plan` for plain lifetimes and recordings.

use mem_reuse::{Buffer, PackError};

use super::answer::Planned;
use super::figures::LifetimeFigures;
use super::job::Job;
use super::{MaxLoad, PlanAnswer};
use crate::error::{AnalysisError, Result};
use crate::input::Input;
use crate::note::{Note, Setting};
use crate::recorded::Recorded;
use crate::units::count;

pub(super) fn plan(job: &Job<'_>, input: Input) -> Result<PlanAnswer> {
    let options = job.options;
    input.refuse_import_settings(&options.model)?;
    if options.planning.rules.need_kernels()
        || options.planning.reorder
        || !options.explain.is_empty()
    {
        let problem =
            "it has no kernels, so nothing can be explained, and only two of the rules apply";
        return Err(input.wrong(Note::with(
            problem,
            ["profile", "no_reuse"].map(Setting::any),
        )));
    }
    let mut loaded = input.into_buffers(options.reading.trace_device.as_deref())?;
    if job.capacity.is_some() {
        loaded.add_refusals();
    }
    loaded.apply(options.planning.rules.profile())?;
    let buffers = loaded.buffers();
    let apart: Option<Vec<Buffer>> = options
        .planning
        .no_reuse
        .then(|| buffers.iter().map(alive_throughout).collect());
    let packing = mem_reuse::pack(apart.as_deref().unwrap_or(buffers), &job.search())
        .map_err(|error| AnalysisError::content(loaded.place(culprits(&error)), error))?;

    let max_load = MaxLoad::new(packing.max_load(), None, |index| {
        let time = buffers[index].lifetime();
        (
            buffers[index].name().into(),
            format!("(alive {}..{})", time.start, time.end),
        )
    });
    let recorded = Recorded::of(&loaded, None, job.capacity.as_ref());
    let figures = LifetimeFigures {
        peak_live_bytes: recorded
            .as_ref()
            .map_or(max_load.bytes, |recorded| recorded.peak_live_bytes),
        fixed_offsets: buffers.iter().filter_map(Buffer::fixed_offset).count(),
        ignored_columns: loaded.ignored_columns().into(),
    };
    let mut contents = format!("{} buffers", count(buffers.len()));
    contents.extend(recorded.as_ref().map(Recorded::source));

    let mut answer = PlanAnswer::new(
        job,
        Planned::Buffers {
            loaded: loaded.into(),
            packing,
        },
        max_load,
        contents,
    );
    answer.proviso = (figures.fixed_offsets > 0).then(|| "around the fixed offsets".into());
    answer
        .conclusion
        .caveats
        .extend(figures.caveats().into_iter().map(Note::from));
    if let Some(recorded) = &recorded {
        recorded.qualify(&mut answer.conclusion, job.capacity.is_some());
        if recorded.streams > 1 {
            answer.conclusion.caveat(format!(
                "The plan is safe only if the {} streams keep the recorded order.",
                recorded.streams
            ));
        }
    }
    answer.lifetimes = Some(figures);
    answer.recorded = recorded;
    Ok(answer)
}

fn culprits(error: &PackError) -> &[usize] {
    match error {
        PackError::Malformed { index, .. } | PackError::Overflow { index, .. } => {
            std::slice::from_ref(index)
        }
        PackError::FixedOffsets(violation) => violation.buffers(),
        _ => &[],
    }
}

impl LifetimeFigures {
    fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        if self.fixed_offsets > 0 {
            caveats.push(format!(
                "Offsets that the input fixes: {}. To let them move, rename the column `offset` to `hint`.",
                count(self.fixed_offsets)
            ));
        }
        if !self.ignored_columns.is_empty() {
            caveats.push(format!(
                "Columns ignored: `{}`.",
                self.ignored_columns.join("`, `")
            ));
        }
        caveats
    }
}

fn alive_throughout(buffer: &Buffer) -> Buffer {
    let apart = Buffer::new(buffer.name(), 0..1, buffer.size()).with_alignment(buffer.alignment());
    match buffer.fixed_offset() {
        Some(offset) => apart.with_fixed_offset(offset),
        None => apart,
    }
}
