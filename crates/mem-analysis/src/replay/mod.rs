//! Why did a recorded job need its memory, and what would each allocator need?

mod advice;
mod answer;
mod comparison;
mod diagnosis;
mod figures;
mod guided;
mod options;
mod page;
mod ranks;
mod remedies;
mod static_plan;
mod text;
mod verdict;

pub use answer::{PoolFailure, ReplayAnswer};
pub use diagnosis::Diagnosis;
pub use figures::{AllocatorFigures, Comparison, Difference, GuideFigures, Rank, Remedy};
pub use options::ReplayOptions;
pub(crate) use remedies::expandable_setting;

use std::path::Path;

use mem_adapter::Arena;
use mem_sim::{Refusals, Setup, TorchPolicy, replay_pool};
use mem_trace::DeviceKind;

use crate::error::{InFile, Result};
use crate::input::Input;
use crate::output::{check_writable, write_file, write_page};
use crate::question::{Asker, Question};
use crate::recorded::Recorded;
use crate::verdict::Conclusion;

impl Question for ReplayOptions {
    type Answer = Diagnosis;

    fn ask(&self, asker: &Asker) -> Result<Diagnosis> {
        let sources = self.sources()?;
        let traces = sources.iter().map(|it| &it.path);
        let inputs = Vec::from_iter(self.guide.iter().chain(traces).map(|path| &**path));
        check_writable(&self.outputs(), &inputs)?;
        let diagnosis = self.diagnose_all(&sources, asker)?;
        self.write_outputs(&diagnosis, asker)?;
        Ok(diagnosis)
    }

    fn outputs(&self) -> Vec<&Path> {
        self.report
            .iter()
            .chain(&self.snapshot)
            .map(|path| &**path)
            .collect()
    }
}

impl ReplayOptions {
    /// Replays an input that is open already, and writes no file.
    ///
    /// # Errors
    /// If it is no recording and no lifetime CSV, or more than 4 TiB are live at once. Running out of capacity
    /// is an answer.
    pub fn answer(&self, input: Input, asker: &Asker) -> Result<ReplayAnswer> {
        let first = self.measure(input, asker)?;
        self.explain(ranks::Ranks::alone(first), asker)
    }

    fn write_outputs(&self, diagnosis: &Diagnosis, asker: &Asker) -> Result<()> {
        write_page(self.report.as_deref(), diagnosis, asker)?;
        if let (Some(path), Diagnosis::Recording(answer)) = (&self.snapshot, diagnosis) {
            write_file(path, asker, |out| answer.write_snapshot(out))?;
        }
        Ok(())
    }

    /// One file's figures and verdict.
    fn measure(&self, input: Input, asker: &Asker) -> Result<ReplayAnswer> {
        let device = self.reading.trace_device.as_deref();
        let capacity = self.memory.resolve(input.subject(device))?;
        let mut conclusion = Conclusion::default();
        conclusion.caveats.extend(input.caveat());
        let (title, undecodable) = (input.title(), input.undecodable);
        let mut loaded = input.into_buffers(device)?;
        let recorded = Recorded::of(
            &loaded,
            self.recorded_on.map(|card| card.0),
            capacity.as_ref(),
        );
        let capacity = capacity.map(|it| {
            recorded
                .as_ref()
                .map_or(it, |recorded| recorded.room_in(it))
        });
        if capacity.is_some() {
            loaded.add_refusals();
        }
        // Only the diagnosis of a failure names owners.
        let recording = match capacity {
            Some(_) => loaded.to_recording()?,
            None => loaded.to_recording_with(|_| "")?,
        };
        let file = &loaded.file;
        // On a card that is named, the job has that card's allocator.
        let kind = self
            .memory
            .card
            .map_or(recording.device_kind(), |card| card.kind);
        let mut setup = Setup::new()
            .capacity(capacity.map(|it| it.usable_bytes))
            .virtual_memory(!self.no_virtual_memory)
            .learning(!self.no_learning)
            .refusals(capacity.map_or(Refusals::Skip, |_| Refusals::Fatal));
        if kind != recording.device_kind() {
            setup = setup.padding(kind.padding_bytes());
        }

        let mut replay = replay_pool(&recording, &setup, None).in_file(file)?;
        let mut guide = None;
        let mut plan = None;
        if let Some(path) = &self.guide {
            let earlier = self.reading.text.open(path, asker)?;
            let plan = plan.insert(guided::plan(
                earlier,
                device,
                setup.padding_for(&recording),
            )?);
            let guided = replay_pool(&recording, &setup, Some(plan)).in_file(file)?;
            guide = Some(GuideFigures::new(plan, &guided, &replay));
            replay = guided;
        }
        asker.go_on()?;
        // With pages, the default limit is the whole device. Without them, it is an arena's share.
        let fits_default_limit = match capacity {
            Some(capacity) if self.no_virtual_memory => {
                let setup = setup.capacity(Arena::default_size(capacity.usable_bytes));
                Some(
                    replay_pool(&recording, &setup, plan.as_ref())
                        .in_file(file)?
                        .usage
                        .fits(),
                )
            }
            capacity => capacity.map(|_| replay.usage.fits()),
        };
        let model = |of_kind, is_expandable| {
            let applies = kind == of_kind || !matches!(kind, DeviceKind::Npu | DeviceKind::Cuda);
            let policy = TorchPolicy::on(of_kind, is_expandable);
            (applies && asker.go_on().is_ok()).then(|| policy.model(&recording, &setup).into())
        };
        for (time, _) in &mut replay.reserved {
            *time = recording.file_time(*time);
        }
        let mut answer = ReplayAnswer {
            fits: Some(true),
            peak_reserved_bytes: replay.usage.peak_reserved_bytes,
            driver_calls: replay.usage.driver_calls,
            pool_fits: replay.usage.fits(),
            steady_reserved_bytes: replay.learned_bytes,
            guide,
            device: "mock",
            virtual_memory: !self.no_virtual_memory,
            capacity,
            fits_default_limit,
            peak_live_bytes: recorded
                .as_ref()
                .map_or(replay.needed_bytes, |it| it.peak_live_bytes),
            pytorch_model: model(DeviceKind::Cuda, false),
            pytorch_expandable_model: model(DeviceKind::Cuda, true),
            torch_npu_model: model(DeviceKind::Npu, false),
            torch_npu_expandable_model: model(DeviceKind::Npu, true),
            static_plan_bytes: None,
            ranks: Vec::new(),
            comparison: None,
            setup,
            failure: (replay.usage.failure)
                .map(|it| PoolFailure::new(it, &replay, &loaded, &recording)),
            remedies: Vec::new(),
            kind,
            allocator: recording.allocator().clone(),
            conclusion: Conclusion::default(),
            recorded,
            undecodable,
            title,
            loaded,
            replay,
        };
        asker.go_on()?;
        verdict::conclude(&answer, device.is_some(), &mut conclusion);
        answer.conclusion = conclusion;
        Ok(answer)
    }

    /// Adds what only the rank that is explained needs.
    fn explain(&self, mut answer: ReplayAnswer, asker: &Asker) -> Result<ReplayAnswer> {
        if let Some(recording) = &answer.loaded.recording {
            let bytes = static_plan::peak_bytes(recording, answer.loaded.refusals(), asker);
            answer.static_plan_bytes = Some(bytes.in_file(&answer.loaded.file)?);
        }
        asker.go_on()?;
        answer.remedies = remedies::try_each(&answer, &answer.setup)?;
        let mut conclusion = answer.conclusion.clone();
        advice::add(&answer, &mut conclusion);
        answer.fits = conclusion
            .verdict()
            .map_or(Some(true), |verdict| verdict.as_bool());
        answer.conclusion = conclusion;
        Ok(answer)
    }
}
