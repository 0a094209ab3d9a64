//! A dry run's steady step as a kernel graph.

use hashbrown::{HashMap, HashSet};
use kernel_graph::{Graph, GraphBuilder, KernelSpec, Role, TensorId, TensorSpec};

use super::cost::{is_random, seconds};
use super::observed::{Block, Observed};
use crate::card::Speeds;
use crate::error::{AnalysisError, Result};

/// It has a tensor for each value of each block, so views need no kernels.
pub(super) fn of_step(observed: &Observed, speeds: &Speeds) -> Result<Graph> {
    let span = observed.steady_step();
    let lasts = |block: &Block| block.freed.is_none_or(|freed| freed >= span.end);
    let blocks = &observed.blocks;
    let kernels = Vec::from_iter(
        observed
            .kernels
            .iter()
            .filter(|kernel| span.contains(&kernel.time)),
    );
    let read: HashSet<usize> = kernels
        .iter()
        .flat_map(|kernel| kernel.reads.iter().copied())
        .collect();
    let mut last_writer = HashMap::new();
    for (number, kernel) in kernels.iter().enumerate() {
        last_writer.extend(
            kernel
                .makes
                .iter()
                .chain(&kernel.modifies)
                .map(|&block| (block, number)),
        );
    }

    let mut graph = GraphBuilder::new();
    let mut newest: HashMap<usize, TensorId> = HashMap::new();
    let mut count = 0;
    let mut spec = |block: usize| {
        count += 1;
        TensorSpec::sized(
            format!("{}.{count}", blocks[block].category.name()),
            blocks[block].bytes,
        )
    };
    // No kernel of the step makes these.
    let made: HashSet<usize> = kernels
        .iter()
        .flat_map(|kernel| kernel.makes.iter().copied())
        .collect();
    for (index, block) in blocks
        .iter()
        .enumerate()
        .filter(|(index, _)| !made.contains(index))
    {
        let role = match lasts(block) {
            true if block.born < span.end => Role::Weight,
            false if read.contains(&index) => Role::Input,
            _ => continue,
        };
        newest.insert(index, graph.tensor(spec(index).role(role)));
    }
    for (number, kernel) in kernels.iter().enumerate() {
        let inputs = Vec::from_iter(
            kernel
                .reads
                .iter()
                .filter_map(|block| newest.get(block).copied()),
        );
        let (rewritten, updated): (Vec<usize>, Vec<usize>) = kernel
            .modifies
            .iter()
            .partition(|block| made.contains(*block));
        let updates = Vec::from_iter(
            updated
                .iter()
                .filter_map(|block| newest.get(block).copied()),
        );
        let mut outputs = Vec::new();
        for &block in rewritten
            .iter()
            .filter(|block| !kernel.makes.contains(block))
            .chain(&kernel.makes)
        {
            let mut tensor = spec(block);
            if let Some(&older) = newest.get(&block) {
                tensor = tensor.overwrites(older);
            }
            if lasts(&blocks[block]) && last_writer[&block] == number {
                tensor = tensor.role(Role::Output);
            }
            outputs.push(graph.tensor(tensor));
            newest.extend(outputs.last().map(|&tensor| (block, tensor)));
        }
        graph.kernel(
            KernelSpec::new(format!("{}.{number}", kernel.operator))
                .op(&kernel.operator)
                .module(&kernel.module)
                .inputs(inputs)
                .outputs(outputs)
                .updates(updates)
                .workspaces(Some(kernel.scratch_bytes).filter(|&bytes| bytes > 0))
                .seconds(seconds(kernel.cost, speeds))
                .random(is_random(kernel.cost))
                .once(kernel.is_once),
        );
    }
    graph.build().map_err(AnalysisError::failed)
}
