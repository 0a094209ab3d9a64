//! The second stage: walks the program and gives every value its [`Fact`].

mod bodies;
mod bounds;
mod branches;
mod cases;
mod control;
pub(crate) mod dims;
mod facts;
mod inference;
mod loops;
mod turns;
mod unknown;

pub(crate) use facts::Facts;
use hashbrown::HashMap;

use crate::Error;
use crate::ir::Program;
use cases::Cases;
use dims::Bindings;
use inference::{BodyRule, Inference, Outcome, covering};

pub(crate) fn infer(program: &Program, bindings: &Bindings) -> Result<Facts, Error> {
    let mut inference = Inference {
        program,
        body_rule: control::rule,
        bindings,
        facts: Facts::new(program),
        cases: Cases::default(),
        bounds_taken: 0,
        earlier: HashMap::new(),
        steps: 0,
        held: 0,
        clash_is_certain: false,
    };
    let inputs = program
        .main
        .inputs
        .iter()
        .map(|&input| inference.input(input))
        .collect::<Result<_, _>>()?;
    inference.run(&program.main, inputs)?;

    let Inference {
        mut facts, earlier, ..
    } = inference;
    for (id, earlier) in earlier {
        facts.by_value[id.index()] = Some(covering(&earlier, &facts[id]));
    }
    Ok(facts)
}
