//! Tells a model's key-value cache from its other inputs and outputs.

use hashbrown::HashSet;

use crate::infer::Facts;
use crate::ir::{Node, Program, ValueId};

/// The positions of each past input and its present output.
type Positions = &'static [(usize, usize)];

/// The inputs, then the outputs, that are cache by their place in the graph or by their name.
pub(crate) fn find(program: &Program, facts: &Facts) -> Vec<ValueId> {
    let main = &program.main;
    let inputs: HashSet<ValueId> = main.inputs.iter().copied().collect();
    let outputs: HashSet<ValueId> = main.outputs.iter().copied().collect();
    let pairs = main.nodes.iter().flat_map(|node| {
        let positions = cache_operands(node, facts).iter();
        positions.filter_map(|&(past, present)| node.input(past).zip(node.output(present)))
    });
    let pairs = pairs.filter(|(past, present)| inputs.contains(past) && outputs.contains(present));
    let by_place: HashSet<ValueId> = pairs.flat_map(|(past, present)| [past, present]).collect();

    let is_cache = |id: ValueId| {
        by_place.contains(&id) || facts[id].rank() >= 3 && has_cache_name(&program[id].name)
    };
    let mut seen = HashSet::new();
    main.inputs
        .iter()
        .chain(&main.outputs)
        .copied()
        .filter(|&id| is_cache(id) && seen.insert(id))
        .collect()
}

fn cache_operands(node: &Node, facts: &Facts) -> Positions {
    // A cache that is spelt out grows along the length of `[batch, heads, length, head size]`.
    if node.is("Concat")
        && node
            .output(0)
            .is_some_and(|output| facts[output].rank() == 4)
    {
        return if matches!(facts.context(node).int("axis"), Some(2 | -2)) {
            &[(0, 0)]
        } else {
            &[]
        };
    }
    node.op().map_or(&[], |op| op.caches)
}

fn has_cache_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<&str> = name
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| !word.is_empty())
        .collect();
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(word));
    let is_state = has(&["past", "present", "cache"]);
    is_state && (words.len() == 1 || has(&["key", "keys", "value", "values", "k", "v", "kv"]))
}
