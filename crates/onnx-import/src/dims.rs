//! Finds a model's symbolic dimensions, and gives them the caller's values.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};

use crate::expr::Expr;
use crate::fact::{Fact, Int};
use crate::ir::{Block, Declared, Dim, Program, ValueId};
use crate::{Error, Options};

fn symbols(declared: &Option<Box<Declared>>) -> impl Iterator<Item = &str> {
    let dims = declared
        .iter()
        .flat_map(|declared| declared.dims.iter().flatten());
    dims.filter_map(|dim| match dim {
        Dim::Symbol(symbol) => Some(&**symbol),
        Dim::Fixed(_) => None,
    })
}

/// The symbols of the inputs in order of appearance, without formulas over the others such as `2*seq`.
pub(crate) fn free_dims(program: &Program) -> Vec<String> {
    let mut all = HashSet::new();
    let inputs = program
        .main
        .inputs
        .iter()
        .flat_map(|&input| symbols(&program[input].declared));
    let in_order: Vec<&str> = inputs.filter(|symbol| all.insert(*symbol)).collect();
    let is_formula = |symbol: &str| match Expr::parse(symbol) {
        Ok(Expr::Name(_)) | Err(_) => false,
        Ok(formula) => formula.names().iter().all(|name| all.contains(name)),
    };
    in_order
        .into_iter()
        .filter(|symbol| !is_formula(symbol))
        .map(str::to_owned)
        .collect()
}

/// The caller's dimensions and shapes, evaluated.
pub(crate) struct Bindings {
    pub(crate) dims: BTreeMap<String, i64>,
    pub(crate) shapes: HashMap<ValueId, Fact>,
    /// The initializers that a run may replace, and all that is computed from them.
    pub(crate) replaceable: HashSet<ValueId>,
    pub(crate) worst_case: bool,
}

impl Bindings {
    pub(crate) fn new(
        program: &Program,
        free: &[String],
        options: &Options,
    ) -> Result<Self, Error> {
        let shape_exprs = options.shapes.values().flat_map(|(_, dims)| dims);
        let used: Vec<&str> = options
            .dims
            .values()
            .chain(shape_exprs)
            .flat_map(Expr::names)
            .collect();
        check_known(program, free, &used, options)?;

        let mut bindings = Bindings {
            dims: evaluate_dims(options)?,
            shapes: HashMap::new(),
            replaceable: HashSet::new(),
            worst_case: options.worst_case,
        };
        bindings.check_bound(program, free, &used, options)?;
        if let Some((name, _)) = options
            .dims
            .iter()
            .find(|(name, _)| !bindings.dims.contains_key(*name))
        {
            return Err(Error::BadDim {
                binding: name.clone(),
                problem: "it depends on itself".to_owned(),
            });
        }
        for (tensor, (dtype, dims)) in &options.shapes {
            let bad = |problem: &str| Error::BadShape {
                tensor: tensor.clone(),
                problem: problem.to_owned(),
            };
            let dims: Option<Vec<Int>> = dims.iter().map(|dim| bindings.evaluate(dim)).collect();
            let fact = Fact::new(
                *dtype,
                dims.ok_or_else(|| bad("a dimension overflows or divides by zero"))?,
            );
            fact.check().map_err(|problem| bad(&problem))?;
            let before = bindings.shapes.len();
            let named = program.ids().filter(|&id| *program[id].name == **tensor);
            bindings.shapes.extend(named.map(|id| (id, fact.clone())));
            if bindings.shapes.len() == before {
                return Err(bad("the model has no tensor of that name"));
            }
        }
        if !bindings.shapes.is_empty() {
            bindings
                .replaceable
                .extend(program.ids().filter(|&id| program[id].is_default));
            spread(&program.main, &mut bindings.replaceable);
        }
        Ok(bindings)
    }

    fn check_bound(
        &self,
        program: &Program,
        free: &[String],
        used: &[&str],
        options: &Options,
    ) -> Result<(), Error> {
        let open_inputs = program.main.inputs.iter().map(|&input| &program[input]);
        let open_inputs = open_inputs.filter(|input| !options.shapes.contains_key(&*input.name));
        let mut needed: HashSet<String> = HashSet::new();
        for symbol in open_inputs.flat_map(|input| symbols(&input.declared)) {
            if self.symbol(symbol).is_some() || options.dims.contains_key(symbol) {
                continue;
            }
            needed.insert(symbol.to_owned());
            if let Ok(formula) = Expr::parse(symbol) {
                needed.extend(formula.names().into_iter().map(str::to_owned));
            }
        }
        let of_inputs = free
            .iter()
            .map(String::as_str)
            .filter(|name| needed.contains(*name));
        let mut seen = HashSet::new();
        let unbound = of_inputs.chain(used.iter().copied());
        let unbound =
            unbound.filter(|name| !options.dims.contains_key(*name) && seen.insert(*name));
        let dims: Vec<String> = unbound.map(str::to_owned).collect();
        if dims.is_empty() {
            Ok(())
        } else {
            Err(Error::UnboundDims { dims })
        }
    }

    fn evaluate(&self, expr: &Expr) -> Option<Int> {
        expr.evaluate(&|name| self.dims.get(name).copied())
            .map(Int::from)
    }

    fn symbol(&self, symbol: &str) -> Option<Int> {
        match self.dims.get(symbol) {
            Some(&value) => Some(value.into()),
            None => self.evaluate(&Expr::parse(symbol).ok()?),
        }
    }

    pub(crate) fn dim(&self, dim: &Dim) -> Option<Int> {
        match dim {
            Dim::Fixed(value) => Some(Int::from(*value)),
            Dim::Symbol(symbol) => self.symbol(symbol),
        }
    }

    /// What the file declares, if that is complete under these bindings.
    pub(crate) fn resolve(&self, declared: &Declared) -> Option<Fact> {
        let dims: Option<Vec<Int>> = declared
            .dims
            .as_ref()?
            .iter()
            .map(|dim| self.dim(dim))
            .collect();
        Some(Fact::new(declared.dtype.ok()?, dims?))
    }
}

/// Adds what the block computes from these values.
fn spread(block: &Block, values: &mut HashSet<ValueId>) {
    for node in &block.nodes {
        if node.reads().any(|read| values.contains(&read)) {
            values.extend(node.results());
            for body in &node.bodies {
                values.extend(&body.inputs);
                spread(body, values);
            }
        }
    }
}

/// A misspelt name would otherwise be ignored in silence.
fn check_known(
    program: &Program,
    free: &[String],
    used: &[&str],
    options: &Options,
) -> Result<(), Error> {
    let mentions = |symbol: &str, name: &str| {
        symbol == name
            || symbol.contains(name)
                && Expr::parse(symbol).is_ok_and(|expr| expr.names().contains(&name))
    };
    for name in options
        .dims
        .keys()
        .filter(|name| !free.contains(name) && !used.contains(&name.as_str()))
    {
        if !program
            .values
            .iter()
            .flat_map(|value| symbols(&value.declared))
            .any(|symbol| mentions(symbol, name))
        {
            return Err(Error::UnknownDim {
                name: name.clone(),
                known: free.to_vec(),
            });
        }
    }
    Ok(())
}

/// Evaluates the bindings whose names all have values, until none is left that does.
fn evaluate_dims(options: &Options) -> Result<BTreeMap<String, i64>, Error> {
    let mut values = BTreeMap::new();
    loop {
        let is_ready = |(name, expr): &(&String, &Expr)| {
            !values.contains_key(*name)
                && expr.names().iter().all(|name| values.contains_key(*name))
        };
        let Some((name, expr)) = options.dims.iter().find(is_ready) else {
            return Ok(values);
        };
        let problem = match expr.evaluate(&|name| values.get(name).copied()) {
            Some(value @ 0..) => {
                values.insert(name.clone(), value);
                continue;
            }
            Some(value) => format!("it comes to {value}, and a dimension cannot be negative"),
            None => "it overflows or divides by zero".to_owned(),
        };
        return Err(Error::BadDim {
            binding: name.clone(),
            problem,
        });
    }
}
