//! A dry run's timeline as a recording, with the iterations that it left out.

use hashbrown::HashMap;
use mem_trace::{
    Allocator, Category, Device, DeviceKind, Origin, Recording, RecordingBuilder, RecordingKind,
    TorchSettings,
};

use super::observed::{Kernel, Mark, Observed, Time};
use super::repeat::Pattern;
use super::timeline::{Event, Timeline};
use crate::error::{AnalysisError, Result};

impl Timeline<'_> {
    /// Scratch is a block that lives for its instant.
    pub(super) fn recording(&self, kind: DeviceKind) -> Result<Recording> {
        let Observed {
            blocks,
            kernels,
            marks,
            repeats,
            recipe,
            ..
        } = self.observed;
        let mut builder = RecordingBuilder::new(RecordingKind::DryRun, Device::new(kind, 0));
        if kind != DeviceKind::Cpu {
            let mut settings = TorchSettings::default();
            settings.expandable_segments = Some(recipe.expandable_segments);
            builder.set_allocator(Allocator::Torch(settings));
        }
        let mut origins = HashMap::new();
        let mut stream_and_origin = |builder: &mut RecordingBuilder, event| match event {
            Event::Scratch(index) => {
                let kernel: &Kernel = &kernels[index];
                let key = (
                    None,
                    &kernel.module,
                    &kernel.operator,
                    Category::Temporaries,
                );
                let origin = origins.entry(key).or_insert_with(|| {
                    let name = format!("scratch of {}", kernel.operator);
                    builder.add_origin(Origin::of_python(
                        [],
                        Some(&kernel.module),
                        Some(&name),
                        Some(Category::Temporaries),
                    ))
                });
                (
                    kernel
                        .makes
                        .first()
                        .map_or(0, |&block| blocks[block].stream),
                    *origin,
                )
            }
            Event::Alloc(index) | Event::Free(index) | Event::Mark(index) => {
                let block = &blocks[index];
                let key = (
                    Some(block.stack),
                    &block.module,
                    &block.operator,
                    block.category,
                );
                (
                    block.stream,
                    *origins
                        .entry(key)
                        .or_insert_with(|| builder.add_origin(self.origin(block))),
                )
            }
        };
        let patterns = Vec::from_iter(
            repeats
                .iter()
                .filter_map(|it| Some((Pattern::of(it, self)?, it.apart))),
        );
        // A pattern stands for what was run apart, but for its results.
        let is_apart = |born, freed: Option<Time>| {
            let span = patterns[..patterns.partition_point(|(_, [start, _])| *start < born)].last();
            span.is_some_and(|(_, [_, end])| freed.is_some_and(|freed| freed <= *end))
        };
        let mut waiting = patterns.iter().map(|(pattern, _)| pattern).peekable();
        let mut placed = vec![0; blocks.len()];
        for &(time, event) in &self.events {
            if let Some(pattern) = waiting.next_if(|pattern| pattern.end < time) {
                pattern.add_to(&mut builder, &mut placed, &mut stream_and_origin);
            }
            match event {
                Event::Alloc(index) | Event::Free(index)
                    if is_apart(blocks[index].born, blocks[index].freed) => {}
                Event::Scratch(_) if is_apart(time, Some(time)) => {}
                Event::Alloc(index) => {
                    let (stream, origin) = stream_and_origin(&mut builder, event);
                    placed[index] = builder.alloc(blocks[index].bytes, stream, origin);
                }
                Event::Free(index) => builder.free(placed[index]),
                Event::Scratch(index) => {
                    let (stream, origin) = stream_and_origin(&mut builder, event);
                    let scratch = builder.alloc(kernels[index].scratch_bytes, stream, origin);
                    builder.free(scratch);
                }
                Event::Mark(index) => match marks[index].1 {
                    Mark::Step => builder.mark_step(),
                    Mark::EmptyCache => builder.empty_cache(),
                    _ => {}
                },
            }
        }
        builder.finish().map_err(AnalysisError::failed)
    }
}
